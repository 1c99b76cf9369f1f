"""Products of matrices by a square of threads, each of which keeps a few sums in registers.

A *line* is a row of the left factor or a column of the right one. The block copies `SIDE` steps of
the depth of its lines to shared memory, where each element serves `SIDE` threads.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from rushlight.backends.gpu.builder import GpuBuilder
from rushlight.backends.gpu.dispatch import Scope, Walk, power_of_two
from rushlight.codegen import casts
from rushlight.codegen.builder import Local
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.values import Int, Value, ValueType
from rushlight.ir.dtypes import DType, widened

SIDE = 16
THREADS = SIDE * SIDE
# A thread's lines hold at most this many bytes of each step. Panels then fit the 16 KiB of shared
# memory that every GPU has.
_LINE_BYTES = 16
# So many steps of the depth are written out, which hides the latency of shared memory.
_UNROLLED = 4

# Thread `(row, column)` has the sum of lines `row + i * SIDE` and `column + j * SIDE` at `[i][j]`.
Sums = list[list[Local]]
# Copies the steps from `first` on to a panel, with zeros from `end` on.
Stage = Callable[[Value, Value], None]


def lines_per_thread(extent: int, dtype: DType) -> int:
    return min(power_of_two(ceil_div(extent, SIDE)), _LINE_BYTES // dtype.itemsize)


class Factor(NamedTuple):
    """An element's offset is that of its line in the block plus that of its step of the depth.

    Both must stay inside the operand, for lines and steps beyond its end too.
    """

    walk: Walk
    line: Callable[[Value], Int]
    step: Callable[[Value], Int]
    # Whether neighbours in memory are on one line.
    is_along_depth: bool


class Panel:
    """Shared memory for `steps` of the depth of `count` lines for each thread."""

    def __init__(self, k: GpuBuilder, element: ValueType, count: int, steps: int = SIDE) -> None:
        # An odd pitch puts the steps of one line in different banks.
        self._element, self._pitch = element, count * SIDE + 1
        self._memory = k.shared(steps * self._pitch, element.bits)

    def get(self, step: Value, line: Value) -> Value:
        return self._memory.get(step * self._pitch + line, self._element)

    def set(self, step: Value, line: Value, value: Value) -> None:
        self._memory.set(step * self._pitch + line, value)


class Tile:
    """All of the block must call each method that takes a panel."""

    def __init__(self, scope: Scope, element: ValueType) -> None:
        self._k, self._element = scope.k, element
        thread = scope.k.thread()
        self.row, self.column = (x.to(scope.index_type) for x in (thread // SIDE, thread % SIDE))

    def zeros(self, rows: int, columns: int) -> Sums:
        zero = self._k.constant(self._element, 0)
        return [[self._k.variable(zero) for _ in range(columns)] for _ in range(rows)]

    def stager(self, panel: Panel, factor: Factor, count: int) -> Stage:
        """Neighbouring threads load neighbouring elements."""
        mine = self.row, self.column
        line, step = mine if factor.is_along_depth else reversed(mine)
        lines = [line + n * SIDE for n in range(count)]
        starts, walk = list(map(factor.line, lines)), factor.walk

        def stage(first: Value, end: Value) -> None:
            offset, is_inside = factor.step(first + step), first + step < end
            for line, start in zip(lines, starts, strict=True):
                x = casts.convert(walk.at(start + offset), walk.dtype, widened(walk.dtype))
                panel.set(step, line, self._k.select(is_inside, x, 0))

        return stage

    def accumulate(self, sums: Sums, left: Panel, right: Panel, skipped: Int = 0) -> None:
        """Add the product of what has been staged, after `skipped` steps of `left`."""
        k = self._k
        k.barrier()
        with k.loop(k.constant(self.row.type, 0), SIDE, _UNROLLED) as first:
            for step in (first + n for n in range(_UNROLLED)):
                columns = [right.get(step, self.column + j * SIDE) for j in range(len(sums[0]))]
                for i, row in enumerate(sums):
                    factor = left.get(step + skipped, self.row + i * SIDE)
                    for total, column in zip(row, columns, strict=True):
                        total.set(k.intrinsic("fma", factor, column, total.get()))
        k.barrier()

    def multiplier(
        self, panels: tuple[Panel, Panel], factors: tuple[Factor, Factor], counts: tuple[int, int]
    ) -> Callable[[Int, Value], Sums]:
        """What gives the product of two factors over a range of the depth."""
        stages = list(map(self.stager, panels, factors, counts))

        def multiply(start: Int, end: Value) -> Sums:
            sums = self.zeros(*counts)
            with self._k.loop(start, end, SIDE) as first:
                for stage in stages:
                    stage(first, end)
                self.accumulate(sums, *panels)
            return sums

        return multiply
