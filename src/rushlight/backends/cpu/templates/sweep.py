"""Sweeping a kernel's body along one axis in vectors, which is how every template runs it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from rushlight.backends.cpu.launch import Operand
from rushlight.codegen import pointwise
from rushlight.codegen.body import ACCESSES, clamped, compute, needed, step_cost
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.parameters import Fixed
from rushlight.codegen.pointers import Pointer, dot
from rushlight.codegen.values import I64, Int, Value
from rushlight.compiler.ir.kernels import ACCUMULATIONS, WRITES, Body, Instruction

Values = dict[int, Value]
# A body at least this long is emitted once, with masks, where the machine has cheap ones.
_LONG_BODY = 24
# How many vectors a turn of a loop works on, by the most instructions that its body may have...
_UNROLLED = ((4, 40), (2, 400))
# ...in a kernel of at least this many cycles, which repays the longer code.
_UNROLLED_FROM = 2_000


def body_cycles(body: Body) -> float:
    """Roughly how long one vector takes."""
    return sum(2 if step.op in ("load", *WRITES) else step_cost(step) / 2 for step in body)


class Unrolling(NamedTuple):
    """How many `vectors` a loop works on at a time, and what is known of its length."""

    vectors: int = 1
    has_remainder: bool = True
    is_one_turn: bool = False

    @classmethod
    def best_for(
        cls, body: Body, operands: Sequence[Operand], axis: int, lengths: list[float], cycles: float
    ) -> Unrolling:
        """`lengths` are those of the sweeps, in vectors."""
        is_dense = all(isinstance(x.strides[axis], Fixed) and not x.indexed for x in operands)
        cost = sum(step_cost(step) for step in body if not step.per_row)
        for count, most in _UNROLLED:
            # What is left over goes a vector at a time, under a mask.
            fits = all(n >= count and (n % count < 1 or n >= 16 * count) for n in lengths)
            if is_dense and cycles >= _UNROLLED_FROM and cost <= most and fits:
                return cls(count, any(n % count for n in lengths), all(n == count for n in lengths))
        return cls()


class Turn(NamedTuple):
    """The values of one vector of a sweep."""

    values: Values
    position: Value
    mask: Value | None


class Sweeper:
    """Evaluates steps with vectors along one axis. What does not vary along it stays scalar."""

    def __init__(
        self,
        k: KernelBuilder,
        body: Body,
        operands: Sequence[Operand],
        axis: int,
        lanes: int,
        unrolling: Unrolling,
    ) -> None:
        self.k, self.body, self.lanes, self._unrolling = k, body, lanes, unrolling
        self._operands, self._axis = operands, axis

    def _has_lanes(self, step: Instruction) -> bool:
        """Whether `step` gives a vector even if its arguments are scalars."""
        if step.op in ("load", "position"):
            return not self._is_fixed(self._operands[int(step.detail)], 0)
        return step.op in WRITES

    def _is_fixed(self, operand: Operand, *strides: int) -> bool:
        stride = operand.strides[self._axis]
        return isinstance(stride, int) and stride in strides

    def sweep(
        self,
        goals: Iterable[int],
        index: Sequence[Int],
        span: tuple[Int, Int],
        known: Values | None = None,
        provided: dict[int, Callable[[Value], Value]] | None = None,
        finish: Callable[[list[Turn]], None] = lambda turns: None,
        also_at: Sequence[Sequence[Int]] = (),
    ) -> None:
        """Evaluate `goals` for each vector in `span` of the vector axis, at `index` on the others.

        Steps that are `known` have their scalar already; those `provided` are fetched by position.
        `finish` gets the vectors that were evaluated together, which include those `also_at` other
        indices.
        """
        goals, fixed, provided = list(goals), dict(known or {}), provided or {}
        steps = needed(self.body, goals, [*fixed, *provided])
        used = {*goals, *(arg for at in steps for arg in self.body[at].args)}
        k, lanes, vectors = self.k, self.lanes, set(provided)
        for at in steps:
            if self._has_lanes(self.body[at]) or not vectors.isdisjoint(self.body[at].args):
                vectors.add(at)
        varying = [at for at in steps if at in vectors]
        points = [(where, dict(fixed)) for where in (index, *also_at)]
        for where, scalars in points:
            self.evaluate([at for at in steps if at not in vectors], scalars, where, 1)

        def turn(
            where: Sequence[Int], scalars: Values, position: Value, mask: Value | None
        ) -> Turn:
            values = scalars | {at: fetch(position) for at, fetch in provided.items() if at in used}
            point = [*where[: self._axis], position, *where[self._axis + 1 :]]
            self.evaluate(varying, values, point, lanes, mask)
            return Turn(values, position, mask)

        def turns_at(positions: Sequence[Value], mask: Value | None = None) -> None:
            turns = [partial(turn, *point, at, mask) for at in positions for point in points]
            finish(k.side_by_side(turns))

        def turns_from(first: Value) -> None:
            turns_at([first + ahead for ahead in range(0, width, lanes)])

        (start, stop), width = k.alike(*span), self._unrolling.vectors * lanes
        if self._unrolling.is_one_turn:
            turns_from(start)
            return
        if width > lanes or not self._unrolling.has_remainder:
            rest = stop - (stop - start & width - 1) if self._unrolling.has_remainder else stop
            with k.loop(start, rest, width) as first:
                turns_from(first)
            if rest is stop:
                return
            start, always_masked = rest, True
        else:
            is_dense = all(self._is_fixed(operand, 0, 1) for operand in self._operands)
            is_long = sum(step_cost(self.body[at]) for at in varying) >= _LONG_BODY
            always_masked = k.machine.has_masks and is_dense and is_long
        k.vector_loop(
            start, stop, lanes, lambda at, mask: turns_at([at], mask), always_masked=always_masked
        )

    def prefetch(self, streams: Iterable[int], index: Sequence[Int]) -> None:
        """Ask for what one turn of a sweep from `index` will touch of those operands."""
        for operand in map(self._operands.__getitem__, streams):
            place = operand.address + dot(index, operand.strides)
            for ahead in range(0, self._unrolling.vectors * self.lanes, place.per_line):
                (place + ahead).prefetch()

    def prefetch_row(self, at: int, index: Sequence[Int], count: Int) -> None:
        """Ask for `count` elements of the row that step `at` touches at `index`, if it is one."""
        operand = self._operands[int(self.body[at].detail)]
        choice = self.body[at].args[-1:] if operand.indexed else ()
        steps = needed(self.body, choice)
        if self._is_fixed(operand, 1) and not any(self._has_lanes(self.body[n]) for n in steps):
            values: Values = {}
            self.evaluate(steps, values, index, 1)
            place = operand.address + dot(index, operand.strides)
            if choice:
                place += self._chosen(operand, values[choice[0]])
            with self.k.loop(0, count, place.per_line) as position:
                (place + position).prefetch()

    def evaluate(
        self,
        steps: Iterable[int],
        values: Values,
        index: Sequence[Int],
        lanes: int,
        mask: Value | None = None,
    ) -> None:
        """Add `steps` to `values`, for `lanes` elements from `index` on."""
        for at in steps:
            step = self.body[at]
            args = [values[arg] for arg in step.args]
            if step.op in ACCESSES:
                values[at] = self._access(step, args, index, lanes, mask)
            else:
                values[at] = compute(self.k, self.body, step, args)

    def _access(
        self,
        step: Instruction,
        args: list[Value],
        index: Sequence[Int],
        lanes: int,
        mask: Value | None,
    ) -> Value:
        k, operand = self.k, self._operands[int(step.detail)]
        place, stride = operand.address + dot(index, operand.strides), operand.strides[self._axis]
        chosen = self._chosen(operand, args[-1]) if operand.indexed else None
        is_scattered = chosen is not None and chosen.type.lanes > 1
        if self._is_fixed(operand, 0) and not is_scattered:
            lanes, mask = 1, None
        if step.op == "position":
            position: Value = place if lanes == 1 else k.vector(I64, range(lanes)) * stride + place
            return position
        assert isinstance(place, Pointer)
        if chosen is not None:
            place += chosen + k.vector(I64, range(lanes)) * stride if is_scattered else chosen
        if step.op == "load":
            return place.load(lanes, mask, stride)
        value = k.splat(args[0], lanes)
        if combine := ACCUMULATIONS.get(step.op):
            value = pointwise.apply(combine, step.dtype, place.load(lanes, mask, stride), value)
        place.store(value, mask, stride)
        return value

    def _chosen(self, operand: Operand, index: Value) -> Value:
        """The offset of `index` along the indexed axis, which it cannot leave."""
        length, stride = operand.indexed
        offset: Value = clamped(index, length) * stride
        return offset
