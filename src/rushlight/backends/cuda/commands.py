"""A linked plan's steps as commands, which become CUDA graphs once the plan proves to repeat.

A kernel that is launched by itself is given its addresses. One in a graph looks them up in a table,
which each run refreshes, so the graph fits every run. cuBLAS cannot do that. Its operands are
*pinned* while they stay put, as parameters and temporaries do. Those that move, such as each new
batch, are copied through the arena, or if they are large, their product runs between two graphs.
"""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import accumulate, chain, groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.cuda.codegen.builder import PtxBuilder
from rushlight.backends.cuda.device import Command, Gpu, Queue
from rushlight.backends.cuda.linking import Action, CudaLinked
from rushlight.backends.cuda.products import Gemm
from rushlight.backends.gpu.dispatch import Dispatch, Form
from rushlight.backends.gpu.host_calls import HostCallStep
from rushlight.backends.gpu.templates import maps
from rushlight.compiler.passes.link import ARENA

# So many kernels stay loaded, besides those that cached plans use.
MAX_LOADED = 2048
# A graph and its table cost about as much to queue as this many kernels do...
_SHORTEST_GRAPH = 4
# ...and one of at most this many starts soon.
_LONGEST_GRAPH = 1024
# An operand whose address has changed this often is expected to change again.
_RESTLESS = 2

# What a run queues: a command as it is, or a step that needs the run's bases.
Piece = Command | Gemm | HostCallStep


@lru_cache(MAX_LOADED)
def _loaded(gpu: Gpu, form: Form) -> Any:
    return gpu.load(form.text(PtxBuilder(form.threads)))


class _Kernels:
    """Launches, with the memory that their commands point into.

    The words of each begin as `PtxBuilder.starts` reads them.
    """

    def __init__(self, gpu: Gpu, launches: Sequence[Dispatch], table: int) -> None:
        self._launches = launches
        self._functions = [_loaded(gpu, launch.form) for launch in launches]
        words = [
            (table, *(p.offset for p in x.places), *(8 * p.slot for p in x.places), *x.words)
            for x in launches
        ]
        self._words = np.array([*chain(*words)], np.int64)
        starts = list(accumulate(map(len, words), initial=0))[:-1]
        first = self._words.ctypes.data
        self._pointers = (ctypes.c_void_p * len(starts))(*(first + 8 * at for at in starts))
        pairs = zip(launches, starts, strict=True)
        self._at = np.array([1 + at + n for x, at in pairs for n in range(len(x.places))], np.intp)
        self._slots = np.array([p.slot for x in launches for p in x.places], np.intp)
        self._offsets = self._words[self._at]

    def commands(self, queue: Queue) -> Iterator[Command]:
        first = ctypes.addressof(self._pointers)
        for at, (launch, function) in enumerate(zip(self._launches, self._functions, strict=True)):
            yield queue.launch(function, launch.blocks, launch.form.threads, first + 8 * at)

    def bind(self, words: NDArray[np.int64]) -> None:
        """Give the launches a run's bases, for lack of a table."""
        self._words[self._at] = words[self._slots] + self._offsets


def product_command(queue: Queue, gemm: Gemm, bases: Sequence[Any]) -> Command:
    return queue.multiply(gemm, *[bases[place.slot] + place.offset for place in gemm.places])


def _launches_in(actions: Iterable[Action]) -> list[Dispatch]:
    return [action for action in actions if isinstance(action, Dispatch)]


class Commands:
    def __init__(self, gpu: Gpu, linked: CudaLinked) -> None:
        self._gpu, self._staging = gpu, linked.staging
        self._actions = [step.action for step in linked.steps]
        self._kernels = _Kernels(gpu, _launches_in(self._actions), 0)
        commands = self._kernels.commands(gpu.queue)
        self._stepwise = [next(commands) if isinstance(x, Dispatch) else x for x in self._actions]
        self._is_short = len(self._actions) < _SHORTEST_GRAPH
        self._recorded: list[Piece] | None = None
        self._table: tuple[object, int] | None = None
        self._in_graphs: list[_Kernels] = []
        # The slots whose addresses graphs would hold, and those addresses in the last run.
        gemms = (x for x in self._actions if isinstance(x, Gemm))
        self._pinned = sorted({ARENA, *(x.slot for gemm in gemms for x in gemm.places)})
        self._addresses: list[int] | None = None
        self._moves: Counter[int] = Counter()

    def stepwise(self, words: NDArray[np.int64]) -> list[Piece]:
        """One piece for each step, for the run whose bases have the bits `words`."""
        self._kernels.bind(words)
        return self._stepwise

    def pieces(self, bases: Sequence[Any], words: NDArray[np.int64]) -> list[Piece]:
        """Like `stepwise`, but with graphs where there can be any."""
        if self._is_short or self._has_moved(bases):
            return self.stepwise(words)
        if self._table is None:
            self._table = self._gpu.allocate(words.nbytes)
        if self._recorded is None:
            self._in_graphs = []
            self._recorded = list(self._record(bases, self._table[1]))
        self._gpu.write(self._table[1], words)
        return self._recorded

    def _has_moved(self, bases: Sequence[Any]) -> bool:
        addresses = [bases[slot] for slot in self._pinned]
        if addresses == self._addresses:
            return False
        self._recorded = None
        pairs = zip(self._pinned, addresses, self._addresses or addresses, strict=True)
        # The arena moves only when it grows, which soon ends.
        self._moves.update(slot for slot, now, then in pairs if now != then and slot != ARENA)
        pinned = [slot for slot in self._pinned if self._moves[slot] < _RESTLESS]
        self._pinned, self._addresses = pinned, [bases[slot] for slot in pinned]
        return True

    def _record(self, bases: Sequence[Any], table: int) -> Iterator[Piece]:
        pinned, actions = set(self._pinned), list[Action]()
        for action in self._actions:
            if isinstance(action, Gemm):
                parts = action.staged(pinned, self._staging)
                actions += (x if isinstance(x, Gemm) else maps.schedule(x) for x in parts)
            else:
                actions.append(action)

        def can_record(action: Action) -> bool:
            if isinstance(action, Gemm):
                return all(place.slot in pinned for place in action.places)
            return isinstance(action, Dispatch)

        def commands(run: list[Action], queue: Queue) -> Iterator[Command]:
            self._in_graphs.append(_Kernels(self._gpu, _launches_in(run), table))
            launches = self._in_graphs[-1].commands(queue)
            for x in run:
                yield product_command(queue, x, bases) if isinstance(x, Gemm) else next(launches)

        for is_recordable, group in groupby(actions, can_record):
            run = list(group)
            if not is_recordable:
                yield from (action for action in run if not isinstance(action, Dispatch))
            elif len(run) == 1:
                yield from commands(run, self._gpu.queue)
            else:
                for first in range(0, len(run), _LONGEST_GRAPH):
                    yield self._gpu.record(partial(commands, run[first : first + _LONGEST_GRAPH]))
