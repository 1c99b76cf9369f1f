"""What a template's schedule gives: tasks, their parameters, and what writes their code."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, TypeVar

from rushlight.backends.cpu.jit import Routine, routine
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.parameters import filled, fixed, leaves, outline
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import I64, POINTER, U8, Value, type_of
from rushlight.compiler.ir.blocks import Access
from rushlight.ir.dtypes import DType
from rushlight.ir.symbols import example, opaque

# Every kernel is `void(addresses, task, scratch)`, where the first address is its parameters'.
KERNEL_TYPES = (POINTER, I64, POINTER)
# Work is counted in rough cycles. Less than this does not repay waking another core's cache.
PARALLEL_FROM = 8_000
# Threads get several tasks each, so that one which falls behind can be relieved of some...
TASKS_PER_THREAD = 4
# ...and no task is longer than this, so that Ctrl-C is heard.
LONGEST_TASK = 50_000_000


# A routine as the schedule has it, or its address in the kernel.
R = TypeVar("R", Routine, Value)


class Operand(NamedTuple):
    """An access as parameters. The address of `POSITIONS` is a plain number."""

    address: Any
    strides: tuple[Any, ...]
    indexed: tuple[Any, ...]

    @classmethod
    def of(cls, access: Access, vector_axis: int | None = None) -> Operand:
        """Code depends on whether the stride along `vector_axis` is 0, 1 or something else."""
        strides: list[Any] = list(access.strides)
        if vector_axis is not None and strides[vector_axis] in (0, 1):
            strides[vector_axis] = fixed(strides[vector_axis])
        return cls(access, tuple(strides), access.indexed or ())


@dataclass
class Launch:
    """`tasks` independent calls of the kernel that `emit(k, parameters, task, scratch)` writes."""

    emit: Callable[[KernelBuilder, Any, Value, Pointer], None]
    parameters: tuple[Any, ...]
    tasks: int
    cycles: float
    scratch_bytes: int = 0

    @property
    def routine(self) -> Routine:
        return routine(_emit_kernel, KERNEL_TYPES, self.emit, outline(self.parameters, _kind_of))

    def values(self) -> Iterator[int | Routine]:
        """The words of the parameters. An access is the number of an address, and an offset."""
        for leaf in leaves(self.parameters):
            yield from (leaf.block.index, leaf.offset) if isinstance(leaf, Access) else (leaf,)


@opaque
def task_count(cycles: float, threads: int) -> int:
    """How many tasks to cut work into, where cutting it costs nothing."""
    shared = 1 if cycles < PARALLEL_FROM or threads == 1 else threads
    if shared > 1:
        shared *= min(TASKS_PER_THREAD, max(int(cycles / (threads * PARALLEL_FROM)), 1))
        shared = min(shared, int(2 * cycles / PARALLEL_FROM))
    return max(shared, threads * int(cycles / LONGEST_TASK))


def _kind_of(leaf: int | Access | Routine) -> Hashable:
    if isinstance(leaf, Access):
        return "position" if leaf.block.kind == "positions" else leaf.block.dtype
    return "routine" if isinstance(example(leaf), Routine) else "number"


def _emit_kernel(k: KernelBuilder, emit: Callable[..., None], kinds: Any) -> None:
    table, task, scratch = k.arguments
    addresses, places = Pointer(table, I64), count()
    words = Pointer(addresses[0], I64)

    def load(kind: Any) -> Any:
        word = words[next(places)]
        if isinstance(kind, DType):
            return Pointer(addresses[word + 1], type_of(kind)) + words[next(places)]
        if kind == "position":
            return addresses[word + 1] + words[next(places)]
        return word.to(POINTER) if kind == "routine" else word

    emit(k, filled(kinds, load), task, Pointer(scratch, U8))
