"""What `no_grad` and `autocast` have in common."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextvars import ContextVar
from functools import update_wrapper
from inspect import isgeneratorfunction
from typing import Any, TypeVar

from rushlight.ir.modes import setting

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

# The open `with` blocks of this thread or task, outermost first, each with the mode that it found.
_blocks: ContextVar[tuple[tuple[Switch, Any], ...]] = ContextVar("blocks", default=())


class Switch:
    """A context, or a decorator, in which `_variable` is `_mode` for this thread or task."""

    _variable: ContextVar[Any]
    _mode: Any

    def __enter__(self) -> None:
        _blocks.set((*_blocks.get(), (self, self._variable.get())))
        self._variable.set(self._mode)

    def __exit__(self, *_: object) -> None:
        """It also ends the blocks that suspended generators have opened since.

        Those then restore nothing, since what they found belongs to a block that is over.
        """
        blocks = _blocks.get()
        for at, (switch, outer) in reversed(list(enumerate(blocks))):
            if switch is self:
                self._variable.set(outer)
                others = (x for x in blocks[at:] if x[0]._variable is not self._variable)
                _blocks.set((*blocks[:at], *others))
                return

    def __call__(self, function: Decorated) -> Decorated:
        variable, mode = self._variable, self._mode

        def call(*args: Any, **kwargs: Any) -> Any:
            with setting(variable, mode):
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            """The mode holds while the generator runs, and not while it waits."""
            steps = function(*args, **kwargs)
            resume, given = steps.send, None
            while True:
                try:
                    with setting(variable, mode):
                        item = resume(given)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, given = steps.send, (yield item)
                except BaseException as error:
                    resume, given = steps.throw, error

        wrapper: Any = generate if isgeneratorfunction(function) else call
        decorated: Decorated = update_wrapper(wrapper, function)  # type: ignore[assignment]
        return decorated
