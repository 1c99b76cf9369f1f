"""The row template: a team of threads passes over each row, reducing or scanning it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from math import prod
from typing import NamedTuple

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
from rushlight.backends.gpu.templates.point import (
    Point,
    affordable_elements,
    in_lanes,
    lanes_for,
)
from rushlight.backends.gpu.templates.team import Combine, Team
from rushlight.codegen import pointwise
from rushlight.codegen.body import identity
from rushlight.codegen.builder import Local
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.row_passes import ready_steps, row_passes
from rushlight.codegen.values import Value
from rushlight.compiler import Target
from rushlight.compiler.ir.kernels import WRITES, Instruction, steps_of
from rushlight.ir.dtypes import float32

# A thread keeps at most this many elements of a row in registers from pass to pass...
_RESIDENT = 16
# ...and where the row is too long for that, it waits for this many at a time.
_STREAMED = 8
# Across rows, a block takes at least this many, which for float32 is one 32-byte sector of memory.
_NEIGHBOURS = 8


class Options(NamedTuple):
    team: int
    along: bool
    # How many points each member has at a time, and whether those cover the row.
    turns: int
    is_resident: bool


def schedule(loops: Loops, target: Target) -> Dispatch:
    largest = target.largest_block
    rows, is_scan = prod(loops.outer), bool(steps_of(loops.body, "scan"))
    lanes = lanes_for(loops) if loops.along and not is_scan else 1
    inner = in_lanes(loops.inner, lanes)
    length = prod(inner)
    resident, streamed = (
        max(affordable_elements(loops.body, most) // lanes, 1) for most in (_RESIDENT, _STREAMED)
    )
    team = min(power_of_two(ceil_div(ENOUGH_THREADS, rows)), power_of_two(length), largest)
    if loops.along:
        # A team reads whole cache lines, and is large enough to hold its row if any can be.
        team = max(team, min(power_of_two(length), _NEIGHBOURS))
        team = min(max(team, power_of_two(ceil_div(length, resident))), largest)
        threads = max(team, USUAL_BLOCK)
    else:
        team = min(team, largest // min(power_of_two(rows), _NEIGHBOURS))
        threads = min(max(team * min(power_of_two(rows), WARP), USUAL_BLOCK), largest)
    turns = ceil_div(length, team)
    if turns <= (resident if loops.along else streamed):
        options = Options(team, loops.along, turns, is_resident=True)
    else:
        options = Options(team, loops.along, streamed, is_resident=False)
    blocks = ceil_div(rows, threads // team)
    spaces = [loops.outer, inner]
    return dispatch_of(emit, options, loops, spaces, blocks=blocks, threads=threads, lanes=lanes)


def emit(scope: Scope, options: Options) -> None:
    k, body, (outer, inner) = scope.k, scope.body, scope.spaces
    team = Team(k, options.team, options.along)
    index, exists = outer.point(scope.first_of_block(team.rows) + team.row.to(scope.index_type))
    row = Point(scope, [*index, *[0] * inner.rank], exists)

    def points_from(first: Value | int) -> list[Point]:
        mine = team.member.to(scope.index_type) + first
        places = (inner.point(mine + turn * options.team) for turn in range(options.turns))
        return [Point(scope, [*index, *at], exists & is_inside, row) for at, is_inside in places]

    resident = points_from(0) if options.is_resident else None

    @contextmanager
    def each_stretch() -> Iterator[list[Point]]:
        if resident is not None:
            yield resident
            return
        with k.loop(0, inner.count, options.team * options.turns) as first:
            yield points_from(first)

    for goals in row_passes(body):
        row.evaluate(at for at in ready_steps(body, row.values) if body[at].op not in WRITES)
        folds = [at for at in goals if body[at].op not in WRITES]
        writes = [at for at in goals if body[at].op in WRITES]
        totals = {at: k.variable(identity(k, body[at])) for at in folds}
        errors = {
            at: k.variable(identity(k, body[at]))
            for at in folds
            if resident is None and (body[at].detail, body[at].dtype) == ("add", float32)
        }
        with each_stretch() as points:
            for point in points:
                point.prepare(folds)
            for point in points:
                for at, total in totals.items():
                    step, combine = body[at], _combiner(body[at])
                    share = reduce(combine, point.lanes_of(step.args[0]))
                    share = k.select(point.exists, share, identity(k, step))
                    if step.op == "scan":
                        own, share = team.running_total(share, total.get(), combine)
                        point.values[at] = [own]
                        total.set(share)
                    elif at in errors:
                        _add_compensated(total, errors[at], share)
                    else:
                        total.set(combine(total.get(), share))
                point.prepare(writes)
            for point in points if writes else ():
                with k.when(point.exists):
                    for at in writes:
                        point.write(at)
        for at in folds:
            if body[at].op == "reduce":
                row.values[at] = [team.total(totals[at].get(), _combiner(body[at]))]

    writes = [at for at in steps_of(body, *WRITES) if body[at].per_row]
    with k.when(exists & team.member.equals(0)):
        row.prepare(writes)
        for at in writes:
            row.write(at)


def _add_compensated(total: Local, error: Local, term: Value) -> None:
    """Kahan's summation, for a total that `legalize` has left in float32."""
    before, corrected = total.get(), term - error.get()
    total.set(after := before + corrected)
    lost = after - before - corrected
    error.set(term.k.select(abs(lost) < math.inf, lost, 0.0))


def _combiner(step: Instruction) -> Combine:
    return partial(pointwise.apply, str(step.detail), step.dtype)
