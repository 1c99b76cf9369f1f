"""The template for scattering whole rows, as segment sums and embeddings' gradients do.

Each task owns a range of the places, which its thread has in its cache from the kernel before. It
reads every index, and makes only the updates that fall to it, in their order. So no two tasks meet,
and the result does not depend on how many there are.
"""

from __future__ import annotations

from math import prod
from typing import Generic, NamedTuple

from rushlight.backends.cpu.launch import Launch, Operand, task_count
from rushlight.backends.cpu.templates.sweep import Sweeper, Unrolling, Values, body_cycles
from rushlight.codegen.body import clamped, needed
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.loops import ceil_div, nested
from rushlight.codegen.machine import Machine
from rushlight.codegen.parameters import fixed
from rushlight.codegen.pointers import LINE_BYTES, Pointer
from rushlight.codegen.values import I64, Int, N, Value
from rushlight.compiler.ir.kernels import WRITES, Body, LoopKernel, steps_of
from rushlight.ir.symbols import opaque

# So many indices are looked through at a time, which takes no branch.
_BATCH = 1024
# Memory is asked for this many updates before it is needed, as the processor cannot guess it. It is
# asked for so many elements of a row, after which a stream is plain to see.
_UPDATES_AHEAD, _ELEMENTS_AHEAD = 16, 64
# In cycles: looking at an index, and waiting for a row that it chooses.
_INDEX_CYCLES, _ROW_CYCLES = 2, 16


class ScatterParameters(NamedTuple, Generic[N]):
    body: Body
    operands: tuple[Operand, ...]
    # The steps that touch another row for each update.
    streams: tuple[int, ...]
    row: tuple[N, ...]
    updates: N
    owners: N


def schedule(kernel: LoopKernel, machine: Machine, threads: int) -> Launch | None:
    """The launch, if `kernel` scatters, with one index for all of each row."""
    body, writes, rank = kernel.body, steps_of(kernel.body, *WRITES), len(kernel.outer)
    if kernel.along or len(kernel.inner) != 1 or len(writes) != 1:
        return None
    (target,), choice = kernel.writes, needed(body, body[writes[0]].args[1:])
    sources = [
        kernel.operands[int(body[at].detail)]
        for at in choice
        if body[at].op in ("load", "position")
    ]
    if not target.indexed or any(any(x.strides[:rank]) for x in sources):
        return None
    is_short = prod(kernel.outer) * target.block.dtype.itemsize < LINE_BYTES
    if is_short or any(step > target.indexed[1] for step in target.strides):
        return None

    (*outer, width), (updates,) = kernel.outer, kernel.inner
    each = prod(outer) * ceil_div(width, machine.lanes) * body_cycles(body) + _ROW_CYCLES
    operands = tuple(Operand.of(x, rank - 1) for x in kernel.operands)
    streams = tuple(
        at
        for at in steps_of(body, "load", *WRITES)
        if (x := kernel.operands[int(body[at].detail)]).strides[rank - 1] == 1
        if x.indexed or x.strides[rank]
    )
    parameters = ScatterParameters(
        body=fixed(body),
        operands=operands,
        streams=fixed(streams),
        row=kernel.outer,
        updates=updates,
        owners=(owners := _owners(each, updates, threads)),
    )
    return Launch(_emit, parameters, owners, updates * (each + owners * _INDEX_CYCLES), 8 * _BATCH)


@opaque
def _owners(each: float, updates: int, threads: int) -> int:
    """Each has to look at every index, which should not take longer than its updates do."""
    return min(
        task_count(each * updates, threads),
        max(threads, task_count(each * updates, 1)),
        int(each / _INDEX_CYCLES),
    )


def _emit(k: KernelBuilder, p: ScatterParameters[Value], task: Value, scratch: Pointer) -> None:
    (write,), (*outer, width), mine = steps_of(p.body, *WRITES), p.row, scratch.cast(I64)
    sweeper = Sweeper(k, p.body, p.operands, len(outer), k.machine.lanes, Unrolling())
    choice, length = p.body[write].args[-1], p.operands[int(p.body[write].detail)].indexed[0]
    low, high = (length * (task + n) // p.owners for n in (0, 1))
    with k.loop(0, p.updates, _BATCH) as first:
        count = k.variable(0)
        with k.loop(first, k.smaller(first + _BATCH, p.updates)) as update:
            values: Values = {}
            sweeper.evaluate(needed(p.body, [choice]), values, [*[0] * len(p.row), update], 1)
            place = clamped(values[choice], length)
            mine[count.get()] = update
            count.set(count.get() + ((low <= place) & (place < high)).to(I64))
        with k.loop(count.get()) as number, nested(k, outer) as row:
            later = mine[k.smaller(number + _UPDATES_AHEAD, count.get() - 1)]
            for at in p.streams:
                sweeper.prefetch_row(at, [*row, 0, later], k.smaller(width, _ELEMENTS_AHEAD))
            index: list[Int] = [*row, 0, mine[number]]
            sweeper.sweep([write], index, (0, width))
