"""Making Ctrl-C wait."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import copy_context


def uninterrupted(action: Callable[[], None]) -> None:
    """Finish `action`, which must be safe to start again, and only then let Ctrl-C through.

    A signal handler can raise any error, so only one that comes again is taken for `action`'s own.
    """
    interrupt: BaseException | None = None
    while True:
        try:
            copy_context().run(action)  # Each attempt starts in the caller's modes.
            break
        except BaseException as caught:
            if isinstance(caught, Exception) and isinstance(interrupt, Exception):
                raise
            interrupt = caught
    if interrupt is not None:
        raise interrupt
