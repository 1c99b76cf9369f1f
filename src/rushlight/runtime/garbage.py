"""Keeping Python's garbage collector out of work that makes many objects and no cycles.

It would scan them over and over, and now and then the whole heap too, which takes as long as the
work itself. Objects that are freed before the work ends are never scanned.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Callable
from functools import wraps
from threading import get_ident
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_pausers: set[int] = set()


def uncollected(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, with the collector paused while it runs."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if not gc.isenabled():
            return function(*args, **kwargs)
        try:
            _pausers.add(get_ident())
            gc.disable()
            return function(*args, **kwargs)
        finally:
            gc.enable()
            _pausers.discard(get_ident())

    return call


def _after_fork_in_child() -> None:
    if _pausers:  # Those threads do not exist here.
        gc.enable()
        _pausers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
