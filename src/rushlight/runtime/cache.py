"""The programs that have been compiled, for lazy evaluation and `compile` alike."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count
from typing import Generic, TypeVar

from rushlight.compiler import Program, Signature, compile_graph
from rushlight.compiler.pipeline import Binder, family_of
from rushlight.ir.generalize import Generalizer
from rushlight.ir.graph import Graph
from rushlight.runtime.devices import backend
from rushlight.runtime.execution import counters
from rushlight.runtime.garbage import uncollected

T = TypeVar("T")

# The cache holds at most this many programs, made from this many operations in all. The same limits
# hold for the plans that they are bound from.
MAX_PROGRAMS = 256
MAX_OPERATIONS = 100_000

_tick = count().__next__


@dataclass(slots=True)
class _Entry(Generic[T]):
    value: T
    operations: int
    last_used: int


class _Recent(Generic[T]):
    """Drops what was used longest ago. Threads need no lock: at worst, two make the same entry."""

    def __init__(self) -> None:
        self.entries: dict[Hashable, _Entry[T]] = {}
        self._operations = 0

    def find(self, key: Hashable) -> T | None:
        """What was added under `key`, if it is still there."""
        if (entry := self.entries.get(key)) is None:
            return None
        entry.last_used = _tick()
        return entry.value

    def add(self, key: Hashable, value: T, operations: int) -> None:
        if len(self.entries) >= MAX_PROGRAMS or self._operations > MAX_OPERATIONS:
            # A quarter goes at a time, which spares most additions the sorting.
            kept = sorted(self.entries.copy().items(), key=lambda item: -item[1].last_used)
            self._operations = sum(entry.operations for _, entry in kept)
            while 4 * len(kept) > 3 * MAX_PROGRAMS or 4 * self._operations > 3 * MAX_OPERATIONS:
                oldest, entry = kept.pop()
                self._operations -= entry.operations
                self.entries.pop(oldest, None)
        self.entries[key] = _Entry(value, operations, _tick())
        self._operations += operations


_programs: _Recent[Program] = _Recent()
_families: _Recent[Generalizer[Binder]] = _Recent()
find = _programs.find


@uncollected
def add(key: Hashable, graph: Graph, signature: Signature, device: str) -> Program:
    """Compile `graph` and keep the program. `key` must determine the other arguments."""
    kind = device, family_of(graph, signature)
    family = _families.find(kind)
    family = Generalizer() if family is None else family
    made, target = family.made, backend(device)
    program = compile_graph(graph, signature, target, family)
    if family.made > made or target.target is None:
        counters.plans_made += 1
        _families.add(kind, family, len(graph.ops) * len(family))
    else:
        counters.plans_bound += 1
    _programs.add(key, program, len(graph.ops))
    return program


def clear() -> None:
    """Forget every program and every plan."""
    _programs.entries.clear()
    _families.entries.clear()
