"""The calls of one thread, seen by `sys.monitoring` or, on Python 3.11, `sys.setprofile`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from types import BuiltinFunctionType, CodeType, FrameType, MethodDescriptorType
from typing import Any

from rushlight.runtime.garbage import uncollected
from rushlight.runtime.interrupts import uninterrupted
from rushlight.transforms.compilation.guards.purity import is_trusted_module

# Told of a frame that starts, with `None`, and of each built-in function that a frame calls.
Listener = Callable[[FrameType, Any], None]

_monitoring: Any = getattr(sys, "monitoring", None)
_TOOL_IDS = (3, 4)  # The others are set aside for debuggers, coverage, profilers and optimizers.
_lock = threading.Lock()
# The monitors at work in any thread, and what the last of them has to put back.
_active: list[Monitor] = []
_cleanups: list[Callable[[], object]] = []


class Monitor:
    """Reports to `listener` what code that is not trusted does in this thread, during `run`.

    `is_blind` says afterwards that calls went unreported, because another tool was in the way.
    """

    def __init__(self, listener: Listener) -> None:
        self.listener, self.thread, self.is_blind = listener, threading.get_ident(), True
        self._previous: Any = sys.getprofile()
        self._hook: Any = None

    # Finalizers of unrelated garbage would pass for the function's code.
    @uncollected
    def run(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        try:
            self._start()
            _probe()
            result = function(*args, **kwargs)
            self.is_blind |= self._hook is not None and sys.getprofile() is not self._hook
            return result
        finally:
            uninterrupted(self._stop)

    def _start(self) -> None:
        with _lock:
            _active.append(self)
            if _monitoring and len(_active) == 1:
                _claim_tool()
        previous = self._previous
        if not _monitoring and (previous is None or callable(previous) or _is_cprofile(previous)):
            self._hook = self._profiler(previous if callable(previous) else None)
            sys.setprofile(self._hook)

    def _stop(self) -> None:
        if self._hook is not None and sys.getprofile() in (self._hook, None):
            if _is_cprofile(self._previous):
                self._previous.enable()
            else:
                sys.setprofile(self._previous)
        self._hook = None
        with _lock:
            if self in _active:
                _active.remove(self)
            while _cleanups and not _active:
                _cleanups[-1]()
                _cleanups.pop()

    def _profiler(self, previous: Any) -> Callable[[FrameType, str, Any], None]:
        def hook(frame: FrameType, event: str, callee: Any) -> None:
            if previous is not None:
                previous(frame, event, callee)
            if event == "call" or event == "c_call":
                if not is_trusted_module(frame.f_globals.get("__name__")):
                    self.listener(frame, callee)
                elif frame.f_code is _PROBE:
                    self.is_blind = False

        return hook


def _probe() -> None:
    """A call that must be seen. None is, inside a debugger's own callback."""


_PROBE = _probe.__code__


def _is_cprofile(profiler: object) -> bool:
    """It hooks in natively, so it cannot be called in turn. It is paused instead."""
    return any(kind.__module__ == "_lsprof" for kind in type(profiler).__mro__)


def _claim_tool() -> None:
    tool = next((x for x in _TOOL_IDS if _monitoring.get_tool(x) is None), None)
    if tool is not None:
        events = _monitoring.events
        _cleanups.append(lambda: _monitoring.free_tool_id(tool))
        _monitoring.use_tool_id(tool, "rushlight")
        _cleanups.append(lambda: _monitoring.set_events(tool, 0))
        _monitoring.register_callback(tool, events.PY_START, _on_event)
        _monitoring.register_callback(tool, events.CALL, _on_event)
        _monitoring.set_events(tool, events.PY_START | events.CALL)


def _on_event(code: CodeType, offset: int, callee: Any = None, first: Any = None) -> Any:
    frame = sys._getframe(1)
    if code is not _PROBE and is_trusted_module(frame.f_globals.get("__name__")):
        return _monitoring.DISABLE
    if type(callee) is MethodDescriptorType and issubclass(type(first), callee.__objclass__):
        callee = callee.__get__(first, type(first))
    if callee is None or issubclass(type(callee), BuiltinFunctionType | MethodDescriptorType):
        for monitor in tuple(_active):
            if monitor.thread == threading.get_ident():
                if code is _PROBE:
                    monitor.is_blind = False
                else:
                    monitor.listener(frame, callee)
    return None
