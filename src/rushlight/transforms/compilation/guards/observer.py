"""Watching a trace run, to give the guards of its replays or the reason to have none."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable
from inspect import CO_VARARGS, CO_VARKEYWORDS
from types import CodeType, FrameType
from typing import Any

from rushlight.tensors.cell import Cell
from rushlight.transforms.compilation.guards.checks import Computed, Guard, GuardSet
from rushlight.transforms.compilation.guards.monitoring import Monitor
from rushlight.transforms.compilation.guards.purity import (
    Purity,
    is_pure,
    is_standard,
    is_trusted_module,
    native_name,
    purity_of,
)
from rushlight.transforms.compilation.guards.reachable import Reachable

TOO_RARE = "such arguments had been too rare to keep a trace for"


class Observer:
    """`run` a function once. Its trace may be replayed while `guards()` hold, but for `obstacle()`.

    `cells` names the tensors within its reach, and `objects` has all that is in reach by its id.
    """

    def __init__(self) -> None:
        self._originals: dict[Any, Guard] = {}
        # What is not to be guarded must still be put back if the trace fails.
        self._state, self._unguarded = Reachable(self._originals), Reachable(self._originals)
        self.cells, self.objects = self._state.cells, self._state.objects
        # Cells that were first seen through `watch`, and so may have been made by the trace.
        self.watched_cells: set[Cell] = set()
        self._obstacle: str | None = None

    def run(
        self, function: Callable[..., Any], args: Any, kwargs: Any, objects: Iterable[Any] = ()
    ) -> Any:
        """Call `function`. `objects` are those of its arguments that every replay is given too."""
        self._state.add_call(function, (*args, *kwargs.values()), objects)
        monitor = Monitor(self._see)
        result = monitor.run(function, args, kwargs)
        if monitor.is_blind:
            self._obstacle = "a debugger or a profiler kept its calls from being observed"
        return result

    def watch(self, obj: object, except_for: Collection[str] = ()) -> None:
        """Guard all of `obj` but the attributes named, for our code that is about to read it."""
        count = len(self.cells)
        self._state.add(obj, except_for)
        for name in except_for:
            self._unguarded.add(getattr(obj, name, None))
        if len(self.cells) > count:
            self.watched_cells.update(list(self.cells)[count:])

    def guard(self, label: str, getter: Callable[[], object]) -> None:
        self._state.note(Computed(label, getter))

    def guards(self) -> GuardSet:
        """The state as the trace found it. If one is broken already, the trace has changed it."""
        return GuardSet(self._state.guards.values())

    def obstacle(self) -> str | None:
        return self._state.obstacle() or self._obstacle

    def restore(self) -> None:
        """Put the Python state back as it was first seen."""
        for guard in reversed(self._originals.values()):
            if not guard.holds():
                guard.restore()

    def _see(self, frame: FrameType, callee: Any) -> None:
        if self._obstacle is not None:
            return
        try:
            if callee is not None:
                is_output = _is_console(getattr(callee, "__self__", None))
                if not (is_output or is_pure(callee) or self._is_ignored(frame)):
                    self._refuse(native_name(callee))
            elif not self._is_ignored(frame):
                if purity_of(_name(frame)) is Purity.IMPURE:
                    self._refuse(_name(frame))
                else:
                    self._state.add_frame(frame.f_code, frame.f_globals, _variables(frame))
        except Exception as error:  # It would be raised in the user's code, which is not to blame.
            self._obstacle = f"the state that it uses could not be read ({error!r})"

    def _is_ignored(self, innermost: FrameType) -> bool:
        """Whether a frame is part of output or an import, or Python's own work for trusted code."""
        frame: FrameType | None = innermost
        is_helper = True
        while frame is not None and frame.f_code is not Monitor.run.__code__:
            code = frame.f_code
            if purity_of(_name(frame)) is Purity.IGNORED:
                return True
            if code.co_name in ("write", "flush") and _is_console(frame.f_locals.get("self")):
                return True
            if is_helper and is_trusted_module(frame.f_globals.get("__name__")):
                return True
            is_helper = is_helper and is_standard(code) and not self._state.reaches(code)
            frame = frame.f_back
        return False

    def _refuse(self, name: str) -> None:
        self._obstacle = f"it calls {name}, which a replay would not call again"


class Inattentive(Observer):
    """Costs nothing, for a trace that will not be kept.

    `borrowed` are guards that hold, from a trace at other shapes. If they still hold afterwards,
    the function has kept none of its tensors, so this trace can run on that one's plan.
    """

    def __init__(self, borrowed: GuardSet | None) -> None:
        super().__init__()
        self._borrowed = borrowed

    def run(
        self, function: Callable[..., Any], args: Any, kwargs: Any, objects: Iterable[Any] = ()
    ) -> Any:
        return function(*args, **kwargs)

    def watch(self, obj: object, except_for: Collection[str] = ()) -> None:
        pass

    def guard(self, label: str, getter: Callable[[], object]) -> None:
        pass

    def guards(self) -> GuardSet:
        return self._borrowed or super().guards()

    def obstacle(self) -> str | None:
        return None if self._borrowed else TOO_RARE


def _name(frame: FrameType) -> str:
    return f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"


def _is_console(x: object) -> bool:
    return x is not None and (x is sys.stdout or x is sys.stderr)


def _variables(frame: FrameType) -> list[tuple[str | None, Any]]:
    """What a frame starts with. The values within `*args` and `**kwargs` have no names."""
    code: CodeType = frame.f_code
    values = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
    found: list[tuple[str | None, Any]] = list(values.items())
    starred = bool(code.co_flags & CO_VARARGS) + bool(code.co_flags & CO_VARKEYWORDS)
    for name in code.co_varnames[code.co_argcount + code.co_kwonlyargcount :][:starred]:
        if type(rest := values.get(name)) in (tuple, dict):
            found += [(None, x) for x in (rest.values() if type(rest) is dict else rest or ())]
    return found
