"""The programs that have been compiled, for lazy evaluation and `compile` alike."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import count

from rushlight.compiler import Program, Signature, compile_graph
from rushlight.ir.graph import Graph
from rushlight.runtime.devices import backend
from rushlight.runtime.execution import counters

# The cache holds at most this many programs, made from this many operations in all.
MAX_PROGRAMS = 256
MAX_OPERATIONS = 100_000


@dataclass(slots=True)
class _Entry:
    program: Program
    operations: int
    last_used: int


# Threads need no lock here: at worst, two compile the same program.
_entries: dict[Hashable, _Entry] = {}
_tick = count().__next__


def find(key: Hashable) -> Program | None:
    """The program that was added under `key`, if it is still there."""
    if (entry := _entries.get(key)) is None:
        return None
    entry.last_used = _tick()
    return entry.program


def add(key: Hashable, graph: Graph, signature: Signature, device: str) -> Program:
    """Compile `graph` and keep the program. `key` must determine the other arguments."""
    program = compile_graph(graph, signature, backend(device))
    counters.plans_made += 1
    kept = sorted(_entries.copy().items(), key=lambda item: -item[1].last_used)
    operations = sum(entry.operations for _, entry in kept)
    while len(kept) >= MAX_PROGRAMS or operations > MAX_OPERATIONS:
        oldest, entry = kept.pop()
        operations -= entry.operations
        _entries.pop(oldest, None)
    _entries[key] = _Entry(program, len(graph.ops), _tick())
    return program


def clear() -> None:
    """Forget every program."""
    _entries.clear()
