"""What `no_grad` and `autocast` have in common."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextvars import ContextVar
from functools import update_wrapper
from inspect import isgeneratorfunction
from typing import Any, TypeVar

from rushlight.ir.modes import setting

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class Switch:
    """A context, or a decorator, in which `_variable` is `_mode` for this thread."""

    _variable: ContextVar[Any]
    _mode: Any

    def __init__(self) -> None:
        self._outer: list[Any] = []

    def __enter__(self) -> None:
        self._outer.append(self._variable.get())
        self._variable.set(self._mode)

    def __exit__(self, *_: object) -> None:
        self._variable.set(self._outer.pop())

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
