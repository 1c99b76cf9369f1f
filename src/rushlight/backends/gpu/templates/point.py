"""The values that one thread has at one point of a kernel's loops, and its loads and stores."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Sequence

from rushlight.backends.gpu.builder import Address
from rushlight.backends.gpu.dispatch import Scope, Walk, is_vector
from rushlight.backends.gpu.loops import VECTOR_BYTES, Loops
from rushlight.codegen import pointwise
from rushlight.codegen.body import ACCESSES, compute, needed, step_cost
from rushlight.codegen.values import Int, Value
from rushlight.compiler.ir.kernels import ACCUMULATIONS, Body, Instruction

# One value for each lane, or one for all of them.
Lanes = list[Value]
# A body is emitted once for each element that a thread holds. This many instructions in all
# compile quickly and fit the instruction cache.
_UNROLLED_COST = 1500


def affordable_elements(body: Body, most: int) -> int:
    """How many elements a thread may hold at once: `most`, halved until the code is short."""
    cost = sum(step_cost(step) for step in body if not step.per_row)
    while most > 1 and most * cost > _UNROLLED_COST:
        most //= 2
    return most


def lanes_for(loops: Loops) -> int:
    """How many neighbours on the last axis a thread should take, to move memory in wide pieces."""
    sizes = [x.dtype.itemsize for x in loops.operands if is_vector(x, 2)]
    lanes = affordable_elements(loops.body, VECTOR_BYTES // max([2, *sizes])) if sizes else 1
    while (loops.outer + loops.inner)[-1] % lanes:
        lanes //= 2
    return lanes


def in_lanes(shape: Sequence[int], lanes: int) -> tuple[int, ...]:
    return (*shape[:-1], shape[-1] // lanes)


class Point:
    """The values at `index`, whose last entry counts runs of lanes. `row` has those of its row."""

    def __init__(
        self, scope: Scope, index: Sequence[Int], exists: Value, row: Point | None = None
    ) -> None:
        self._scope, self._k, self.exists = scope, scope.k, exists
        self.index = [*index[:-1], index[-1] * scope.lanes]
        self.values: ChainMap[int, Lanes] = row.values.new_child() if row else ChainMap()

    def evaluate(self, goals: Iterable[int]) -> None:
        """Emit the steps that `goals` need and that this point has not had yet."""
        for at in needed(self._scope.body, goals, self.values):
            self.values[at] = self._step(self._scope.body[at])

    def prepare(self, steps: Iterable[int]) -> None:
        """Evaluate the arguments of `steps`."""
        self.evaluate(arg for at in steps for arg in self._scope.body[at].args)

    def lanes_of(self, at: int) -> Lanes:
        values = self.values[at]
        return values * (self._scope.lanes // len(values))

    def _step(self, step: Instruction) -> Lanes:
        scope, count = self._scope, max((len(self.values[arg]) for arg in step.args), default=1)
        if step.op in ACCESSES:
            return self._load(step, scope.operands[int(step.detail)], count)
        return [
            compute(self._k, scope.body, step, [self.lanes_of(arg)[lane] for arg in step.args])
            for lane in range(count)
        ]

    def _load(self, step: Instruction, walk: Walk, count: int) -> Lanes:
        count = self._scope.lanes if walk.moves_with_lanes else count
        width = self._width(walk)
        choices = self.lanes_of(step.args[0]) if step.args else [None] * count
        places = [self._address(walk, lane, choices[lane]) for lane in range(0, count, width)]
        return [x for place in places for x in walk.load(place, width)]

    def _address(self, walk: Walk, lane: int, choice: Value | None) -> Address:
        return walk.address(walk.offset(self.index) + walk.offset([lane], -1), choice)

    def _width(self, walk: Walk) -> int:
        return min(self._scope.lanes, VECTOR_BYTES // walk.dtype.itemsize) if walk.is_vector else 1

    def write(self, at: int) -> None:
        """Do a write that has been prepared. The caller makes sure that the point exists."""
        k, step = self._k, self._scope.body[at]
        walk, values = self._scope.operands[int(step.detail)], self.lanes_of(step.args[0])
        count, width = 1 if step.per_row else len(values), self._width(walk)
        choices = self.lanes_of(step.args[1]) if len(step.args) > 1 else [None] * count
        for lane in range(0, count, width):
            place, written = self._address(walk, lane, choices[lane]), values[lane:][:width]
            if step.op == "store":
                k.store(place, written)
            elif is_atomic(step):
                k.add_atomically(place, *written)
            else:
                before = walk.load(place)
                combine = ACCUMULATIONS[step.op]
                k.store(place, [pointwise.apply(combine, step.dtype, *before, *written)])


def is_atomic(step: Instruction) -> bool:
    """Whether it is a scatter that threads may do in any order, as integer sums allow."""
    return step.op == "accumulate" and step.dtype.is_integer and step.dtype.bits >= 32
