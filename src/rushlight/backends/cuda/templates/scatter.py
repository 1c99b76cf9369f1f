"""The scatter template, in which updates that meet are applied in their order.

Each place of a row has one thread as its owner. Every owner reads all of the row's indices, which
is cheap because they read them together, and applies only its own updates. So nothing is atomic,
and a sum has the same bits as on the CPU.
"""

from __future__ import annotations

from math import prod

from rushlight.backends.cpu.codegen.values import I64
from rushlight.backends.cuda.loops import Loops
from rushlight.backends.cuda.templates.frame import (
    ENOUGH_THREADS,
    USUAL_BLOCK,
    Frame,
    Launch,
    ceil_div,
    launch_of,
    power_of_two,
)
from rushlight.backends.cuda.templates.point import Point, affordable_elements, steps_of
from rushlight.planner.kernels import WRITES

# A thread fetches this many indices before it looks at any.
_LOOKAHEAD = 8


def schedule(loops: Loops) -> Launch:
    (write,) = steps_of(loops.body, *WRITES)
    indexed = loops.operands[int(loops.body[write].detail)].indexed
    assert indexed is not None
    rows = prod(loops.outer)
    owners = power_of_two(min(ENOUGH_THREADS // rows, indexed[0], prod(loops.inner)))
    spaces = [(owners, *loops.outer), (owners,), loops.inner]
    turns, blocks = (
        affordable_elements(loops.body, _LOOKAHEAD),
        ceil_div(owners * rows, USUAL_BLOCK),
    )
    return launch_of(emit, turns, loops, spaces, blocks=blocks, threads=USUAL_BLOCK)


def emit(frame: Frame, turns: int) -> None:
    k, (threads, owners, inner) = frame.k, frame.spaces
    (write,) = steps_of(frame.body, *WRITES)
    target, choice = frame.operands[int(frame.body[write].detail)], frame.body[write].args[1]
    thread = frame.first_of_block(k.threads) + k.thread().to(frame.index_type)
    (me, *row), exists = threads.point(thread)
    with k.when(exists), k.loop(0, inner.count, turns) as first:
        places = (inner.point(first + turn) for turn in range(turns))
        points = [Point(frame, [*row, *at], is_inside) for at, is_inside in places]
        for point in points:
            point.evaluate([choice])
        for point in points:
            owner = target.chosen(*point.values[choice]) & (owners.count - 1).to(I64)
            with k.when(point.exists & owner.to(frame.index_type).equals(me)):
                point.prepare([write])
                point.write(write)
