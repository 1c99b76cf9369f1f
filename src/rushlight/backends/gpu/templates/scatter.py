"""The scatter template, in which updates that meet are applied in their order.

Each place of a row has one thread as its owner. Every owner reads all of the row's indices, which
is cheap because they read them together, and applies only its own updates. So nothing is atomic,
and a sum has the same bits as on the CPU. With few rows, a whole warp may search for each owner.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import prod

from rushlight.backends.gpu.builder import WARP
from rushlight.backends.gpu.dispatch import (
    ENOUGH_THREADS,
    USUAL_BLOCK,
    Dispatch,
    Scope,
    dispatch_of,
    power_of_two,
)
from rushlight.backends.gpu.loops import Loops
from rushlight.backends.gpu.templates.point import Point, affordable_elements
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.values import I64, Value
from rushlight.compiler import Target
from rushlight.compiler.ir.kernels import WRITES, LoopKernel, steps_of

# A thread fetches this many indices before it looks at any.
_LOOKAHEAD = 8
# One dispatch takes at most this many updates of each row, so that no thread runs for long.
_LONGEST_ROW = 1 << 17


def parts(kernel: LoopKernel) -> Iterator[LoopKernel]:
    """Scatters that have the effect of `kernel`, if they run in this order."""
    (length, *within), origin = kernel.inner, (0,) * len(kernel.outer)
    step = ceil_div(_LONGEST_ROW, prod(within))
    for first in range(0, length, step):
        operands = tuple(x.at((*origin, first)) for x in kernel.operands)
        yield replace(kernel, operands=operands, inner=(min(step, length - first), *within))


def schedule(loops: Loops, target: Target) -> Dispatch:
    (write,) = steps_of(loops.body, *WRITES)
    indexed = loops.operands[int(loops.body[write].detail)].indexed
    assert indexed is not None
    rows = prod(loops.outer)
    length = prod(loops.inner)
    searchers = WARP if rows < WARP < length else 1
    owners = power_of_two(min(ENOUGH_THREADS // (rows * searchers), indexed[0], length))
    searchers = searchers if target.has_ballots else 1
    spaces = [(owners, *loops.outer), (owners,), loops.inner]
    options = affordable_elements(loops.body, _LOOKAHEAD), searchers
    blocks = ceil_div(owners * rows * searchers, USUAL_BLOCK)
    return dispatch_of(emit, options, loops, spaces, blocks=blocks, threads=USUAL_BLOCK)


def emit(scope: Scope, options: tuple[int, int]) -> None:
    k, (teams, owners, inner), (turns, searchers) = scope.k, scope.spaces, options
    (write,) = steps_of(scope.body, *WRITES)
    target, choice = scope.operands[int(scope.body[write].detail)], scope.body[write].args[1]
    thread = k.thread().to(scope.index_type)
    member, team = thread & searchers - 1, thread // searchers
    (me, *row), exists = teams.point(scope.first_of_block(k.threads // searchers) + team)

    def point_at(position: Value) -> Point:
        at, is_inside = inner.point(position)
        return Point(scope, [*row, *at], is_inside)

    def is_mine(point: Point) -> Value:
        point.evaluate([choice])
        owner = target.chosen(*point.values[choice]) & (owners.count - 1).to(I64)
        return point.exists & owner.to(scope.index_type).equals(me)

    def apply(point: Point, condition: Value) -> None:
        with k.when(condition):
            point.prepare([write])
            point.write(write)

    with k.when(exists), k.loop(0, inner.count, turns * searchers) as first:
        starts = [first + turn * searchers for turn in range(turns)]
        points = [point_at(start + member) for start in starts]
        for start, point, found in zip(starts, points, list(map(is_mine, points)), strict=True):
            if searchers == 1:
                apply(point, found)
                continue
            waiting = k.variable(k.ballot(found))
            with k.repeat() as leave_if:
                bits = waiting.get()
                leave_if(bits.equals(0))
                earliest = k.trailing_zeros(bits).to(scope.index_type)
                apply(point_at(start + earliest), member.equals(0))
                waiting.set(bits & bits - 1)
