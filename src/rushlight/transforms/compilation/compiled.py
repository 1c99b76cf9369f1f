"""Compiled functions and modules: the cache of traces, and when to make another."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, Generic, ParamSpec, TypeVar, cast
from weakref import WeakSet

from rushlight.ir.dtypes import Number
from rushlight.ir.errors import TraceError
from rushlight.ir.modes import active_trace, setting, sparing_modes, watcher
from rushlight.lazy import claims
from rushlight.lazy.evaluation import evaluate
from rushlight.runtime.garbage import uncollected
from rushlight.tensors.cell import Cell
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.checks import checks_behind
from rushlight.transforms.compilation.admission import Admission, recent_uses
from rushlight.transforms.compilation.arguments import (
    Arguments,
    Given,
    Key,
    difference,
    shapes_in,
    without_shapes,
)
from rushlight.transforms.compilation.guards.checks import Guard
from rushlight.transforms.compilation.guards.observer import TOO_RARE, Inattentive, Observer
from rushlight.transforms.compilation.recording import Recording, record
from rushlight.transforms.compilation.replay import Replay
from rushlight.transforms.compilation.tracing import NotReplayable, Recorder
from rushlight.transforms.inspection.origins import OriginRecorder, debugger_in
from rushlight.transforms.modules import is_module, require_callable, sharing_attributes, subclass

P = ParamSpec("P")
R = TypeVar("R")
Function = TypeVar("Function", bound=Callable[..., Any])

# Room for training and evaluation, each at a dozen batch shapes.
CACHE_SIZE = 32
# Warming up takes a few traces. This many calls in a row without a replay is no warm-up.
_PATIENCE = 16
_REASONS_KEPT = 1000


class RetraceWarning(UserWarning):
    """A compiled function is traced at every call, so compiling it gains nothing."""


class Compiled(Generic[P, R]):
    """A compiled function. `traces` has the reason for each time that it was traced."""

    def __init__(self, function: Callable[P, R], cache_size: int) -> None:
        update_wrapper(self, function, updated=())
        self._function, self._cache_size = function, cache_size
        self._name: str = getattr(function, "__name__", type(function).__name__)
        self.traces: list[str] = []
        self._replays: dict[Key, list[Replay]] = {}
        self._calls = self._misses = 0
        self._admission = Admission()
        # Calls that trace or write take turns. Those that only compute run side by side.
        self._turn = threading.RLock()
        _every.add(self)
        # The key of the latest trace, and what kept that from being replayed.
        self._latest: tuple[Key, str | None] | None = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        if getattr(sys.modules.get(self.__module__), self._name, None) is self:
            return self._name  # As a decorator it has taken the name that pickle would look up.
        return Compiled, (self._function, self._cache_size)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        watch = watcher.get()
        if active_trace.get() is not None or debugger_in(watch):
            # Another transform, or a debugging mode, wants to see each operation.
            return self._function(*args, **kwargs)
        arguments = Arguments(args, kwargs)
        self._calls += 1
        for replay in self._replays.get(arguments.key, ()):
            if replay.has_effects:
                break
            if type(cells := replay.match(arguments)) is list:
                return self._replayed(replay, cells, arguments.views)
        with self._turn:
            replays, mismatch = self._replays.get(arguments.key, []), None
            for replay in replays:
                cells = replay.match(arguments)
                if type(cells) is list:
                    if mismatch is not None:
                        others = [x for x in replays if x is not replay]
                        self._replays[arguments.key] = [replay, *others]
                    return self._replayed(replay, cells, arguments.views)
                mismatch = mismatch or cells
            if not replays and (found := self._regrouped(arguments)):
                return self._replayed(*found)
            is_repeat = self._latest is not None and self._latest[0] == arguments.key
            self._report(arguments.key, mismatch)
            observer = Observer() if replays or is_repeat else self._observer_for(arguments.key)
            return cast(R, self._trace(arguments, observer))

    def _replayed(self, replay: Replay, cells: list[Cell], views: list[Tensor]) -> R:
        replay.last_used, replay.uses, self._misses = self._calls, replay.uses + 1, 0
        return replay.run(cells, views, None)  # type: ignore[no-any-return]

    def _again(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """A call that takes the Python state to be as the last call found it.

        It is for a loop of the library's own. A large model's guards can take a tenth of its time.
        """
        if active_trace.get() is None and watcher.get() is None:
            arguments = Arguments(args, kwargs)
            with self._turn:
                for replay in self._replays.get(arguments.key, ()):
                    is_latest = replay.last_used == self._calls
                    if is_latest and type(cells := replay.match_tensors(arguments)) is list:
                        return cast(R, replay.run(cells, arguments.views, None))
        return self(*args, **kwargs)

    def _regrouped(self, arguments: Arguments) -> tuple[Replay, list[Cell], list[Tensor]] | None:
        """A replay whose trace had a view where this call has a whole tensor, or the reverse."""
        for key, replays in self._replays.items():
            if (found := arguments.regrouped(key)) is None:
                continue
            other, copies = found
            for replay in replays:
                if (
                    all(map(replay.only_reads, copies))
                    and type(cells := replay.match(other)) is list
                ):
                    shown = [x._cell for x in other.views] + [*copies.values()]
                    if not any(x.aliases or x in cells for x in shown):
                        return replay, cells, other.views
        return None

    def _observer_for(self, key: Key) -> Observer:
        """One that guards, if a first trace for `key` is worth keeping."""
        rival, uses, kind = self._next_to_go(), 0, without_shapes(key)
        if rival is not None:
            uses = recent_uses(rival[1].uses, rival[1].made_at, self._calls)
        alike = [
            x
            for other, kept in self._replays.items()
            if without_shapes(other) == kind
            for x in kept
        ]
        if self._admission.admits(key, self._calls, uses, is_new_shape=bool(alike)):
            return Observer()
        guards = (x.recording.guards for x in alike)
        return Inattentive(next((x for x in guards if x.broken() is None), None))

    def _next_to_go(self) -> tuple[Key, Replay] | None:
        """The replay that was used longest ago, if there is no room for another."""
        kept = [(key, x) for key, replays in self._replays.items() for x in replays]
        is_full = len(kept) >= self._cache_size
        return min(kept, key=lambda pair: pair[1].last_used) if is_full else None

    def _report(self, key: Key, mismatch: Any) -> None:
        if self._latest is None:
            reason = "first call"
        elif self._latest[1] is not None and self._latest[0] == key:
            reason = f"the call before could not be replayed: {self._latest[1]}"
        elif mismatch is not None:
            reason = mismatch.change() if isinstance(mismatch, Guard) else mismatch
        elif self._latest[0] == key:
            reason = "the call before failed"
        else:
            reason = difference(self._latest[0], key)
        self.traces.append(reason)
        del self.traces[:-_REASONS_KEPT]
        # New shapes cost no more than plain code, and their author can do nothing about them.
        if self._latest is None or shapes_in(self._latest[0]) == shapes_in(key):
            self._misses += 1
        self._latest = key, None
        if self._misses == _PATIENCE:
            self._misses += 1
            warnings.warn(
                f"{self._name} was traced at each of its last {_PATIENCE} calls, this time because "
                f"{reason}. Keep what changes in tensors, and write to them in place.",
                RetraceWarning,
                stacklevel=3,
            )

    @sparing_modes
    @uncollected
    def _trace(self, arguments: Arguments, observer: Observer) -> Any:
        given = arguments.for_tracing()
        trace = Recorder(observer)
        # A thread that needs what the function has written waits until that is taken back or final.
        with (claim := threading.Lock()):
            claims.stake(claim, trace)
            try:
                is_kept = type(observer) is not Inattentive
                with trace.running(
                    OriginRecorder(trace.origins, trace.see) if is_kept else trace.see
                ):
                    result = observer.run(self._function, given.args, given.kwargs, given.objects())
                trace.reserve_draws()
                recorded = self._record(trace, arguments, given, result)
            except BaseException:
                trace.undo()
                observer.restore()
                raise
            else:
                if recorded is None:
                    written = trace.let_stand()
                else:
                    trace.undo()
            finally:
                claims.withdraw(claim)
        if recorded is None:
            del trace, given  # They hold old values, which the plan may now overwrite.
            evaluate(written)
            return result
        del trace, given, result
        replay = Replay(recorded[0])
        cells = replay.match(arguments)
        assert isinstance(cells, list), cells
        try:
            result = replay.run(cells, arguments.views, recorded[1])
        except Exception:
            observer.restore()
            raise
        if type(observer) is Inattentive:
            self._latest = arguments.key, TOO_RARE
        else:
            self._remember(arguments.key, replay)
        return result

    def _record(
        self, trace: Recorder, arguments: Arguments, given: Given, result: Any
    ) -> tuple[Recording, list[Number]] | None:
        """The recording and its first numbers, unless the trace holds for this call alone."""
        if not trace.written.keys().isdisjoint(given.arrays):
            raise TraceError(
                f"{self._name} writes to a NumPy argument, of which compile gives it a copy",
                hint="Pass a tensor, or write to a .copy() and return that.",
            )
        if given.is_copied and given.was_changed():
            raise TraceError(
                f"{self._name} changes a list or dict argument, which compile had to copy",
                hint="Return the new value, or write to the tensors in it in place.",
            )
        try:
            with setting(active_trace, trace):
                return record(self._name, trace, arguments, given, result)
        except NotReplayable as obstacle:
            self._latest = arguments.key, str(obstacle)
        evaluate(checks_behind(trace.seen, trace.start))
        return None

    def _remember(self, key: Key, replay: Replay) -> None:
        if (oldest := self._next_to_go()) is not None:
            self._replays[oldest[0]].remove(oldest[1])
            if not self._replays[oldest[0]]:
                del self._replays[oldest[0]]
        self._admission.nodes += len(replay.recording.origins)
        replay.last_used = replay.made_at = self._calls
        self._replays.setdefault(key, []).insert(0, replay)


_every: WeakSet[Compiled[Any, Any]] = WeakSet()


def _after_fork_in_child() -> None:
    """A thread that had its turn does not exist in the child, so it would never give it up."""
    for compiled in _every:
        compiled._turn = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)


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
    require_callable("compile", function)
    if cache_size < 1:
        raise ValueError(f"compile needs a cache_size of at least 1, not {cache_size}")
    if not is_module(function):
        return cast(Function, Compiled(function, cache_size))
    call = Compiled(type(function).__call__, cache_size)
    call._name = type(function).__name__
    report = {} if hasattr(function, "traces") else {"traces": call.traces}
    again = partial(compile, cache_size=cache_size)
    kind = subclass(type(function), again, __call__=call, **report)
    return cast(Function, sharing_attributes(kind, function))
