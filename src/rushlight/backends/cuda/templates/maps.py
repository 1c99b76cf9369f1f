"""The map template: neighbouring threads take neighbouring points."""

from __future__ import annotations

from math import prod

from rushlight.backends.cuda.loops import Loops
from rushlight.backends.cuda.templates.frame import (
    ENOUGH_THREADS,
    USUAL_BLOCK,
    Frame,
    Launch,
    ceil_div,
    launch_of,
)
from rushlight.backends.cuda.templates.point import (
    Point,
    affordable_elements,
    in_lanes,
    lanes_for,
)
from rushlight.compiler.ir.kernels import WRITES, steps_of

# Memory is kept busy when each thread is waiting for about this many elements of each operand.
_IN_FLIGHT = 4


def schedule(loops: Loops) -> Launch:
    shape = loops.outer + loops.inner
    is_large = prod(shape) > ENOUGH_THREADS
    lanes = lanes_for(loops) if is_large else 1
    turns = max(affordable_elements(loops.body, _IN_FLIGHT) // lanes, 1) if is_large else 1
    space = in_lanes(shape, lanes)
    blocks = ceil_div(prod(space), USUAL_BLOCK * turns)
    return launch_of(emit, turns, loops, [space], blocks=blocks, threads=USUAL_BLOCK, lanes=lanes)


def emit(frame: Frame, turns: int) -> None:
    k, (space,) = frame.k, frame.spaces
    first = frame.first_of_block(k.threads * turns) + k.thread().to(frame.index_type)
    points = [Point(frame, *space.point(first + turn * k.threads)) for turn in range(turns)]
    writes = steps_of(frame.body, *WRITES)
    # A result may take the place of an operand, so every load comes first.
    for point in points:
        point.prepare(writes)
    for point in points:
        with k.when(point.exists):
            for at in writes:
                point.write(at)
