"""The template for a map that reads memory across the direction in which it writes.

It goes square by square. Each transposed operand's square is turned in registers into scratch
memory, and the body then runs on whole vectors.
"""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Generic, NamedTuple

from rushlight.backends.cpu.launch import Launch, Operand, R, task_count
from rushlight.backends.cpu.templates.sweep import Sweeper, Unrolling, body_cycles
from rushlight.backends.cpu.templates.tile import transposer
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.loops import ceil_div, each_point
from rushlight.codegen.machine import Machine
from rushlight.codegen.parameters import fixed
from rushlight.codegen.pointers import Pointer, dot
from rushlight.codegen.values import Int, N, Value
from rushlight.compiler.ir.kernels import WRITES, Body, LoopKernel, steps_of
from rushlight.compiler.passes.settle import over

# The side of a square, so that both directions use several cache lines at a stretch.
_SIDE = 64
# No instruction turns elements of more bytes than this, so complex128 is read where it lies.
_WIDEST = 8
_SQUARE_BYTES = _WIDEST * _SIDE**2
# A loop that is shorter than this leaves too much of each vector unused.
_SHORTEST = 8
# What turning one vector costs, in cycles.
_TURN_CYCLES = 8


class TransposingParameters(NamedTuple, Generic[N, R]):
    body: Body
    operands: tuple[Operand, ...]
    # The steps that load a transposed operand, and the routine that turns each.
    turned: tuple[int, ...]
    turners: tuple[R, ...]
    # The loops, of which the last two count squares, and the extents of those two.
    grid: tuple[N, ...]
    extents: tuple[N, N]
    squares_per_task: N


def schedule(kernel: LoopKernel, machine: Machine, threads: int) -> Launch | None:
    """The launch, if `kernel` is such a map."""
    body, shape, written = kernel.body, kernel.outer, kernel.writes
    if kernel.inner or 1 not in written[0].strides or any(x.indexed for x in written):
        return None
    along = written[0].strides.index(1)
    loads = {at: kernel.operands[int(body[at].detail)] for at in steps_of(body, "load")}
    strided = {
        at: x.strides.index(1)
        for at, x in loads.items()
        if not x.indexed and x.strides[along] not in (0, 1) and 1 in x.strides
        if x.block.dtype.itemsize <= _WIDEST
    }
    across = next((axis for axis in strided.values() if shape[axis] >= _SHORTEST), None)
    if across is None or shape[along] < _SHORTEST:
        return None

    turned = tuple(at for at, axis in strided.items() if axis == across)
    others = [axis for axis in range(len(shape)) if axis not in (across, along)]
    loops = [(axis, shape[axis]) for axis in (*others, across, along)]
    grid = (*(shape[axis] for axis in others), *(ceil_div(n, _SIDE) for _, n in loops[-2:]))
    cycles = prod(shape) / machine.lanes * (body_cycles(body) + len(turned) * _TURN_CYCLES)
    each = ceil_div(prod(grid), task_count(cycles, threads))
    parameters = TransposingParameters(
        body=fixed(body),
        operands=tuple(Operand.of(over(loops, x), len(shape) - 1) for x in kernel.operands),
        turned=fixed(turned),
        turners=tuple(transposer(loads[at].block.dtype, machine) for at in turned),
        grid=grid,
        extents=(shape[across], shape[along]),
        squares_per_task=each,
    )
    scratch = len(turned) * _SQUARE_BYTES
    return Launch(_emit, parameters, ceil_div(prod(grid), each), cycles, scratch)


def _emit(
    k: KernelBuilder, p: TransposingParameters[Value, Value], task: Value, scratch: Pointer
) -> None:
    lanes, first = k.machine.lanes, task * p.squares_per_task
    sweeper = Sweeper(k, p.body, p.operands, len(p.grid) - 1, lanes, Unrolling())
    with each_point(k, p.grid, first, k.smaller(first + p.squares_per_task, prod(p.grid))) as point:
        *others, top, left = *point[:-2], point[-2] * _SIDE, point[-1] * _SIDE
        height, width = (
            k.smaller(n - at, _SIDE) for n, at in zip(p.extents, (top, left), strict=True)
        )
        squares = {}
        for n, (at, turner) in enumerate(zip(p.turned, p.turners, strict=True)):
            operand = p.operands[int(p.body[at].detail)]
            source = operand.address + dot([*others, top, left], operand.strides)
            squares[at] = square = (scratch + n * _SQUARE_BYTES).cast(source.element)
            step, side = k.alike(operand.strides[-1], _SIDE)
            k.run(turner, source.address, step, height, width, square.address, side)
        with k.loop(height) as row:
            lines = {at: partial(_load, x + (row * _SIDE - left)) for at, x in squares.items()}
            index: list[Int] = [*others, top + row, 0]
            sweeper.sweep(
                steps_of(p.body, *WRITES), index, (left, left + width), provided={**lines}
            )


def _load(line: Pointer, position: Value) -> Value:
    return (line + position).load(line.k.machine.lanes)
