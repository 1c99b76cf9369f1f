"""The map template: neighbouring threads take neighbouring points."""

from __future__ import annotations

from math import prod

from rushlight.backends.gpu.dispatch import (
    ENOUGH_THREADS,
    USUAL_BLOCK,
    Dispatch,
    Scope,
    dispatch_of,
)
from rushlight.backends.gpu.loops import Loops
from rushlight.backends.gpu.templates.point import (
    Point,
    affordable_elements,
    in_lanes,
    lanes_for,
)
from rushlight.codegen.loops import ceil_div
from rushlight.compiler.ir.kernels import WRITES, steps_of

# Memory is kept busy when each thread is waiting for about this many elements of each operand.
_IN_FLIGHT = 4


def schedule(loops: Loops) -> Dispatch:
    shape = loops.outer + loops.inner
    is_large = prod(shape) > ENOUGH_THREADS
    lanes = lanes_for(loops) if is_large else 1
    turns = max(affordable_elements(loops.body, _IN_FLIGHT) // lanes, 1) if is_large else 1
    space = in_lanes(shape, lanes)
    blocks = ceil_div(prod(space), USUAL_BLOCK * turns)
    return dispatch_of(emit, turns, loops, [space], blocks=blocks, threads=USUAL_BLOCK, lanes=lanes)


def emit(scope: Scope, turns: int) -> None:
    k, (space,) = scope.k, scope.spaces
    first = scope.first_of_block(k.threads * turns) + k.thread().to(scope.index_type)
    points = [Point(scope, *space.point(first + turn * k.threads)) for turn in range(turns)]
    writes = steps_of(scope.body, *WRITES)
    # A result may take the place of an operand, so every load comes first.
    for point in points:
        point.prepare(writes)
    for point in points:
        with k.when(point.exists):
            for at in writes:
                point.write(at)
