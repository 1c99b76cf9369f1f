"""The map and row templates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Generic, NamedTuple

from rushlight.backends.cpu.launch import Launch, Operand, task_count
from rushlight.backends.cpu.templates import scatter, transposing
from rushlight.backends.cpu.templates.sweep import Sweeper, Turn, Unrolling, Values, body_cycles
from rushlight.codegen import pointwise
from rushlight.codegen.body import identity, needed, step_cost
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.loops import ceil_div, each_point, nested, round_up
from rushlight.codegen.machine import Machine
from rushlight.codegen.parameters import Fixed, fixed
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.row_passes import kept_values, ready_steps, row_passes
from rushlight.codegen.values import I64, Int, N, Value, type_of
from rushlight.compiler.ir.kernels import (
    FOR_TOTAL,
    WRITES,
    Body,
    Instruction,
    LoopKernel,
    steps_of,
)
from rushlight.ir.dtypes import float32
from rushlight.ir.symbols import smaller

# Across rows, so many running totals are kept at a time, which stay in the first-level cache.
_TOTALS = 1024
# Tasks that share a row meet at a multiple of this many elements, and so not within a cache line.
_SEAM = 64
# What starting on a row costs, in cycles.
_ROW_CYCLES = 12
# Across rows, a reduction of at least so many terms takes a bunch of them at a time, and combines
# those before they join the totals.
_BUNCH, _BUNCHED_FROM = 4, 64
# A body of more instructions than this hides the work on its totals anyway.
_LONGEST_BUNCHED = 64


class RowParameters(NamedTuple, Generic[N]):
    body: Body
    operands: tuple[Operand, ...]
    unrolling: Unrolling
    bunch: int
    # The operands whose next row is worth asking for.
    streams: tuple[int, ...]
    # Tasks share out `row_count` points of `rows`, and where vectors run across rows, `columns`.
    rows: tuple[N, ...]
    row_count: N
    rows_per_task: N
    columns: N
    columns_per_task: N
    inner: tuple[N, ...]
    # As in the kernel.
    whole: N | None
    # The size of each array in scratch memory.
    array_bytes: N


_InKernel = RowParameters[Value]


def schedule(kernel: LoopKernel, machine: Machine, threads: int) -> Launch:
    for special in (transposing.schedule, scatter.schedule):
        if (launch := special(kernel, machine, threads)) is not None:
            return launch
    body, along = kernel.body, kernel.along
    axis = len(kernel.shape if along else kernel.outer) - 1
    accesses = kernel.operands
    if kernel.shape[axis] == 1:
        accesses = tuple(
            x.with_strides((*x.strides[:axis], 1, *x.strides[axis + 1 :])) for x in accesses
        )
    rows, columns = (kernel.outer, 1) if along else (kernel.outer[:-1], kernel.outer[-1])
    runs = prod(kernel.shape) // kernel.shape[axis]
    lanes = _lanes(body, machine) if along else machine.lanes
    cycles = runs * (ceil_div(kernel.shape[axis], lanes) * body_cycles(body) + _ROW_CYCLES)

    tasks, row_count = task_count(cycles, threads), prod(rows)
    rows_per_task = ceil_div(row_count, tasks)
    columns_per_task = round_up(ceil_div(columns, ceil_div(tasks, row_count)), _SEAM)
    if along:
        arrays, length = len(kept_values(body)), prod(kernel.inner)
    else:
        arrays = sum(step.op in ("reduce", "scan") for step in body)
        length = columns_per_task = (
            smaller(columns_per_task, _TOTALS) if arrays else columns_per_task
        )
    array_bytes = round_up(8 * (length + machine.lanes), 64) if arrays else 0
    operands = tuple(Operand.of(access, axis) for access in accesses)
    unrolling = Unrolling.best_for(body, operands, axis, [kernel.shape[axis] / lanes], cycles)
    if kernel.whole is not None and along:
        unrolling = Unrolling(unrolling.vectors)  # The last piece may have any length.
    bunch = 1
    if not along and _can_be_bunched(kernel, operands, axis):
        bunch, unrolling = _BUNCH, Unrolling(has_remainder=bool(columns % lanes))
    parameters = RowParameters(
        body=fixed(body),
        operands=operands,
        unrolling=fixed(unrolling if lanes > 1 else Unrolling()),
        bunch=fixed(bunch),
        streams=fixed(_streams(kernel) if along and unrolling.vectors > 1 else ()),
        rows=rows,
        row_count=row_count,
        rows_per_task=rows_per_task,
        columns=columns,
        columns_per_task=columns_per_task,
        inner=kernel.inner,
        whole=kernel.whole,
        array_bytes=array_bytes,
    )
    tasks = ceil_div(row_count, rows_per_task) * ceil_div(columns, columns_per_task)
    return Launch(
        _emit_along if along else _emit_across, parameters, tasks, cycles, arrays * array_bytes
    )


def _can_be_bunched(kernel: LoopKernel, operands: Sequence[Operand], axis: int) -> bool:
    if not steps_of(kernel.body, "reduce") or steps_of(kernel.body, "scan"):
        return False
    is_dense = all(isinstance(x.strides[axis], Fixed) and not x.indexed for x in operands)
    is_short = sum(step_cost(step) for step in kernel.body if not step.per_row) <= _LONGEST_BUNCHED
    return (
        is_dense and is_short and kernel.inner[-1] >= _BUNCH and prod(kernel.inner) >= _BUNCHED_FROM
    )


def _streams(kernel: LoopKernel) -> tuple[int, ...]:
    return tuple(
        at
        for at, x in enumerate(kernel.operands)
        if x.strides[-1] == 1 and x.strides[len(kernel.outer) - 1] and x.block.kind != "positions"
    )


def _lanes(body: Body, machine: Machine) -> int:
    """Along a row, each step of a scan or a scatter depends on the one before."""
    in_order = any(step.op == "scan" or (step.op in WRITES and len(step.args) > 1) for step in body)
    return 1 if in_order else machine.lanes


def _inner_of(k: KernelBuilder, p: _InKernel, row: list[Value]) -> tuple[Value, ...]:
    """The inner loops of `row`, which are shorter for the last piece of a split sum."""
    if p.whole is None:
        return p.inner
    return k.smaller(p.inner[0], p.whole - row[0] * p.inner[0]), *p.inner[1:]


def _combine(step: Instruction, total: Value, value: Value) -> Value:
    # In this order, the check that `maximum` makes for NaN does not wait for the total.
    return pointwise.apply(str(step.detail), step.dtype, value, total)


def _emit_across(k: KernelBuilder, p: _InKernel, task: Value, scratch: Pointer) -> None:
    """Vectors hold neighbouring rows, whose running totals are arrays. A map has none."""
    body, lanes = p.body, k.machine.lanes
    sweeper = Sweeper(k, body, p.operands, len(p.rows), lanes, p.unrolling)
    column_tasks = ceil_div(p.columns, p.columns_per_task)
    first_row, first = (
        task // column_tasks * p.rows_per_task,
        task % column_tasks * p.columns_per_task,
    )
    span = first, k.smaller(first + p.columns_per_task, p.columns)
    totals = {
        at: (scratch + p.array_bytes * n).cast(type_of(body[at].dtype)) + -first
        for n, at in enumerate(steps_of(body, "reduce", "scan"))
    }
    fetch: dict[int, Callable[[Value], Value]] = {
        at: partial(_load_at, array, lanes) for at, array in totals.items()
    }

    def add_to_totals(bunch: int, turns: list[Turn]) -> None:
        for first, (at, array) in product(range(0, len(turns), bunch), totals.items()):
            position, terms = (
                turns[first].position,
                _gathered(body, at, turns[first : first + bunch]),
            )
            (array + position).store(_combine(body[at], fetch[at](position), terms))

    def visit(row: list[Value], inner: list[Value], bunch: int) -> None:
        index: list[Int] = [*row, 0, *inner]
        summands, finish = [body[at].args[0] for at in totals], partial(add_to_totals, bunch)
        if steps_of(body, "scan"):
            sweeper.sweep(summands, index, span, finish=finish)
            sweeper.sweep(inner_writes, index, span, provided=fetch)
        else:
            others = [[*index[:-1], index[-1] + n] for n in range(1, bunch)]
            sweeper.sweep(summands + inner_writes, index, span, finish=finish, also_at=others)

    inner_writes = [at for at in steps_of(body, *WRITES) if not body[at].per_row]
    row_writes = [at for at in steps_of(body, *WRITES) if body[at].per_row]
    with each_point(
        k, p.rows, first_row, k.smaller(first_row + p.rows_per_task, p.row_count)
    ) as row:
        for at, array in totals.items():
            with k.loop(*span, lanes) as position:
                (array + position).store(k.splat(identity(k, body[at]), lanes))
        extents = _inner_of(k, p, row)
        with nested(k, extents[:-1] if p.bunch > 1 else extents) as inner:
            if p.bunch == 1:
                visit(row, inner, 1)
            else:
                rest = extents[-1] & -p.bunch
                for bunch, start, stop in (
                    (p.bunch, k.constant(I64, 0), rest),
                    (1, rest, extents[-1]),
                ):
                    with k.loop(start, stop, bunch) as last:
                        visit(row, [*inner, last], bunch)
        if row_writes:
            sweeper.sweep(row_writes, [*row, 0, *[0] * len(p.inner)], span, provided=fetch)


def _load_at(array: Pointer, lanes: int, position: Value) -> Value:
    return (array + position).load(lanes)


def _gathered(body: Body, fold: int, turns: list[Turn]) -> Value:
    """What some vectors bring to a running total. A float32 sum adds them before widening."""
    step, (term,) = body[fold], body[fold].args
    narrow = body[term].args[0] if body[term].detail == FOR_TOTAL else term
    if step.detail == "add" and body[narrow].dtype is float32:
        step, term = step._replace(dtype=float32), narrow
    terms = [turn.values[term] for turn in turns]
    while len(terms) > 1:
        terms = [_combine(step, a, b) for a, b in zip(terms[::2], terms[1::2], strict=True)]
    return terms[0].to(type_of(body[fold].dtype))


def _emit_along(k: KernelBuilder, p: _InKernel, task: Value, scratch: Pointer) -> None:
    """Vectors hold neighbouring elements of one row, which is passed over as often as needed."""
    body, lanes = p.body, _lanes(p.body, k.machine)
    sweeper = Sweeper(k, body, p.operands, len(p.rows) + len(p.inner) - 1, lanes, p.unrolling)
    passes, kept = row_passes(body), kept_values(body)
    arrays = {
        at: (scratch + p.array_bytes * n).cast(type_of(body[at].dtype)) for n, at in enumerate(kept)
    }

    # The next row arrives during the pass that has the most arithmetic to hide it behind.
    per_row, costs = [at for at, step in enumerate(body) if step.per_row], []
    for number, goals in enumerate(passes):
        terms = (arg for goal in goals for arg in body[goal].args)
        steps = needed(body, terms, [*per_row, *(at for at in kept if kept[at] < number)])
        costs.append(sum(step_cost(body[at]) for at in steps))
    slowest = costs.index(max(costs))

    def pass_over(row: list[Value], number: int, known: Values) -> None:
        goals = passes[number]
        folds = [at for at in goals if body[at].op not in WRITES]
        totals = {at: k.variable(k.splat(identity(k, body[at]), lanes)) for at in folds}
        to_keep = [at for at in kept if kept[at] == number]
        writes = [at for at in goals if at not in totals]
        *outside, length = _inner_of(k, p, row)
        with nested(k, outside) as inner:
            start: Int = 0
            for position, extent in zip(inner, p.inner[1:], strict=True):
                start = (start + position) * extent
            index: list[Int] = [*row, *inner, 0]

            def finish(turns: list[Turn]) -> None:
                for (values, position, _), at in product(turns, to_keep):
                    (arrays[at] + start + position).store(k.splat(values[at], lanes))
                values, position, mask = turns[0]
                if number == slowest and len(turns) > 1:
                    sweeper.prefetch(p.streams, [*row[:-1], row[-1] + 1, *inner, position])
                for at, total in totals.items():
                    combined = _combine(body[at], total.get(), _gathered(body, at, turns))
                    total.set(combined if mask is None else k.select(mask, combined, total.get()))
                    if body[at].op == "scan":
                        values[at] = combined
                        sweeper.evaluate(
                            needed(body, writes, values), values, [*index[:-1], position], 1
                        )

            earlier: dict[int, Callable[[Value], Value]] = {
                at: partial(_load_at, arrays[at] + start, lanes) for at in kept if kept[at] < number
            }
            wanted = (
                [body[at].args[0] for at in folds]
                + to_keep
                + ([] if steps_of(body, "scan") else writes)
            )
            sweeper.sweep(wanted, index, (0, length), known, earlier, finish)
        for at, total in totals.items():
            known[at] = k.fold_lanes(total.get(), partial(_combine, body[at]))

    first_row = task * p.rows_per_task
    with each_point(
        k, p.rows, first_row, k.smaller(first_row + p.rows_per_task, p.row_count)
    ) as row:
        known: Values = {}
        origin: list[Int] = [*row, *[0] * len(p.inner)]
        for number in range(len(passes) + 1):
            sweeper.evaluate(ready_steps(body, known), known, origin, 1)
            if number < len(passes):
                pass_over(row, number, known)
