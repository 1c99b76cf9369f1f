"""Refusing draws from `random` and `np.random` in a function that runs once to stand for many.

Observing a call takes several times as long as the call. So a function that has been seen to have
no such generator in reach is trusted, for as long as the global generators stay as they are.
"""

from __future__ import annotations

import gc
import pickle
import random
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from rushlight.ir.errors import TraceError
from rushlight.transforms.compilation.guards.observer import Observer

# More than the functions that one program maps or scans.
_REMEMBERED = 1024


class _DrawObserver(Observer):
    """Other hidden state is no obstacle here, so it watches to the end."""

    used_entropy = False

    def _refuse(self, name: str) -> None:
        self.used_entropy |= name.endswith(".urandom")

    def source(self) -> str | None:
        """What the function has drawn from, if anything."""
        used = (guard.label for guard in self._state.generators if not guard.holds())
        return next(used, "the system's entropy" if self.used_entropy else None)

    def could_draw(self) -> bool:
        return bool(self._state.generators)


def _kind(x: Any, depth: int = 2) -> Any:
    """The code that a call of `x`, or with it, can run, `depth` closures deep. It holds no data."""
    if isinstance(x, partial):
        return tuple([_kind(part, depth) for part in (x.func, *x.args, *x.keywords.values())])
    if isinstance(x, MethodType):
        return _kind(x.__func__, depth), type(x.__self__)
    if not isinstance(x, FunctionType):
        return type(x)
    cells = (x.__closure__ or ()) if depth else ()
    # A cell that is still empty has no referent.
    return x.__code__, *[_kind(held, depth - 1) for held in gc.get_referents(*cells)]


@lru_cache(_REMEMBERED)
def _trusted(kinds: tuple[Any, ...]) -> set[bool]:
    """It holds `True` once a call with such a function and arguments has been cleared."""
    return set()


def _global_states() -> tuple[Any, ...]:
    return random.getstate(), pickle.dumps(np.random.get_state(legacy=False))


def call_without_draws(
    transform: str,
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
    objects: Sequence[Any] = (),
) -> Any:
    """`function(*args, **kwargs)`. `objects` are those within the arguments that are not mapped."""
    trusted = _trusted(tuple([_kind(x) for x in (function, *objects)]))
    if trusted:
        before, result, source = _global_states(), function(*args, **kwargs), None
        if _global_states() != before:
            trusted.clear()  # Another thread may be to blame, which the next call will tell.
            source = "random or np.random" if threading.active_count() == 1 else None
    else:
        observer = _DrawObserver()
        result, source = observer.run(function, args, kwargs, objects), observer.source()
        if source is None and not observer.could_draw():
            trusted.add(True)
    if source is not None:
        repair = "Use rl.random, or pass" if transform == "vmap" else "Pass"
        raise TraceError(
            f"{transform} runs once, so a draw from {source} would be the same every time",
            hint=f"{repair} the draws in as a tensor, with one for each position of the axis.",
        )
    return result
