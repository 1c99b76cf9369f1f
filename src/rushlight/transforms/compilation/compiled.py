"""Compiled functions and modules: the cache of traces, and when to make another."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, cast

from rushlight.array.tensor import Tensor
from rushlight.graph.errors import DTypeError, TraceError
from rushlight.graph.modes import active_trace, setting, watcher
from rushlight.runtime.evaluation import evaluate, guard
from rushlight.transforms.checks import checks_behind
from rushlight.transforms.compilation.arguments import Arguments, Key, difference
from rushlight.transforms.compilation.facts import Fact
from rushlight.transforms.compilation.reach import Reach
from rushlight.transforms.compilation.recording import NotReplayable, record
from rushlight.transforms.compilation.replay import Replay
from rushlight.transforms.compilation.tracing import Recorder
from rushlight.transforms.inspection.lines import LineRecorder

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])

# Room for training and evaluation, each at a dozen batch shapes.
CACHE_SIZE = 32
# Warming up takes a few traces. This many calls in a row without a replay is no warm-up.
_PATIENCE = 16
_REASONS_KEPT = 1000


class RetraceWarning(UserWarning):
    """A compiled function is traced at every call, which is slower than not compiling it."""


class Compiled(Generic[P, R]):
    """A compiled function. `traces` has the reason for each time that it was traced."""

    def __init__(self, function: Callable[P, R], cache_size: int) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._cache_size = function, cache_size
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self.traces: list[str] = []
        self._replays: dict[Key, list[Replay]] = {}
        self._calls = self._misses = 0
        # The key of the latest trace, and what kept that from being replayed.
        self._latest: tuple[Key, str | None] | None = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return Compiled, (self._function, self._cache_size)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        watch = watcher.get()
        if active_trace.get() is not None or (watch and not isinstance(watch, LineRecorder)):
            # Another transform, or a debugging mode, wants to see each operation.
            return self._function(*args, **kwargs)
        arguments = Arguments(args, kwargs)
        with guard.lock:
            self._calls += 1
            replays, mismatch = self._replays.get(arguments.key, ()), None
            for replay in replays:
                cells = replay.match(arguments)
                if type(cells) is list:
                    replay.last_used, self._misses = self._calls, 0
                    if mismatch is not None:
                        self._replays[arguments.key].sort(key=lambda x: -x.last_used)
                    return cast(R, replay.run(cells, arguments.views, None))
                mismatch = mismatch or cells
            self._report(arguments.key, mismatch)
            return cast(R, self._trace(arguments))

    def _report(self, key: Key, mismatch: Any) -> None:
        if self._latest is None:
            reason = "first call"
        elif self._latest[1] is not None and self._latest[0] == key:
            reason = f"the call before could not be replayed: {self._latest[1]}"
        elif mismatch is not None:
            reason = mismatch.change() if isinstance(mismatch, Fact) else mismatch
        elif self._latest[0] == key:
            reason = "the call before failed"
        else:
            reason = difference(self._latest[0], key)
        self.traces.append(reason)
        del self.traces[:-_REASONS_KEPT]
        self._latest = key, None
        self._misses += 1
        if self._misses == _PATIENCE:
            warnings.warn(
                f"{self._name} was traced at each of its last {_PATIENCE} calls, this time because "
                f"{reason}. Keep what changes in tensors, and write to them in place.",
                RetraceWarning,
                stacklevel=3,
            )

    def _trace(self, arguments: Arguments) -> Any:
        reach = Reach()
        try:
            replay, outcome = self._record(arguments, reach)
            if replay is None:
                return outcome
            cells = replay.match(arguments)
            assert isinstance(cells, list), cells
            result = replay.run(cells, arguments.views, outcome)
        except Exception:
            reach.restore()
            raise
        self._remember(arguments.key, replay)
        return result

    def _record(self, arguments: Arguments, reach: Reach) -> tuple[Replay | None, Any]:
        """A replay and its first numbers, or else the result of a trace that was let stand."""
        given = arguments.for_tracing()
        objects = [x for x in given.leaves if not isinstance(x, Tensor)]
        # Only an object that is an argument by itself can be followed by its parameter's name.
        direct = [x if any(x is y for y in objects) else None for x in given.args]
        nested = [x for x in objects if not any(x is y for y in direct)]
        reach.add_call(self._function, direct, nested)
        trace, stands = Recorder(reach), False
        try:
            with setting(active_trace, trace), setting(watcher, trace.see):
                result = self._function(*given.args, **given.kwargs)
            trace.reserve_draws()
            try:
                if given.was_changed():
                    raise self._changed_argument(given.is_copied)
                with setting(active_trace, trace):
                    recording, numbers = record(self._name, trace, arguments, given, result)
                return Replay(recording), numbers
            except NotReplayable as obstacle:
                self._latest = arguments.key, str(obstacle)
            evaluate(checks_behind(trace.lines, trace.start))
            stands = True
        finally:
            if not stands:
                trace.undo()
        trace.let_stand()
        written = [cell.node for cell in trace.written]
        del trace, given
        evaluate(written)
        return None, result

    def _changed_argument(self, is_copied: bool) -> Exception:
        if not is_copied:
            return NotReplayable("it changes a list or dict among its arguments")
        return TraceError(
            f"{self._name} changes a list or dict among its arguments, which compile had to copy",
            hint="Return the new value, or write to the tensors in it in place.",
        )

    def _remember(self, key: Key, replay: Replay) -> None:
        replay.last_used = self._calls
        self._replays.setdefault(key, []).insert(0, replay)
        kept = [(x, key) for key, replays in self._replays.items() for x in replays]
        if len(kept) > self._cache_size:
            oldest, key = min(kept, key=lambda pair: pair[0].last_used)
            self._replays[key].remove(oldest)
            if not self._replays[key]:
                del self._replays[key]


def compile(function: Function, *, cache_size: int = CACHE_SIZE) -> Function:
    """`function`, traced once and then replayed without its Python time.

    It may be a whole training step, with `backward` and an optimizer, or a module, which stays a
    module with the same parameters. It is traced again when the shapes or plain values among its
    arguments change, or the Python state that it uses. `cache_size` traces are kept, and the
    result's `traces` lists why each was made. It cannot read a tensor's value.

    >>> w = rl.tensor(16.0)
    >>> @rl.compile
    ... def halve():
    ...     w[...] = w / 2
    >>> halve(), halve(), w.item(), halve.traces
    (None, None, 4.0, ['first call'])
    """
    if not callable(function):
        raise DTypeError(f"compile needs a function or a module, not {type(function).__name__}")
    if cache_size < 1:
        raise ValueError(f"compile needs a cache_size of at least 1, not {cache_size}")
    is_module = hasattr(type(function), "forward") and hasattr(function, "__dict__")
    compiler = _compiled_module if is_module else Compiled
    return cast(Function, compiler(function, cache_size))


def _compiled_module(module: Any, cache_size: int) -> Any:
    """A module with the very attributes of `module`, whose calls are compiled."""
    kind = type(module)
    call = Compiled(kind.__call__, cache_size)
    call._name = kind.__name__

    def reduce(self: Any, protocol: int) -> Any:
        return _compiled_module, (_sharing_attributes(kind, self), cache_size)

    members = {"__call__": call, "__reduce_ex__": reduce, "__module__": kind.__module__}
    if not hasattr(module, "traces"):
        members["traces"] = call.traces
    return _sharing_attributes(type(kind.__name__, (kind,), members), module)


def _sharing_attributes(kind: type, module: object) -> Any:
    twin: Any = object.__new__(kind)
    object.__setattr__(twin, "__dict__", module.__dict__)
    return twin
