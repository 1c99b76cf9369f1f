"""Blocks of memory, and the strided ways of walking them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from math import prod
from operator import mul
from typing import Literal

from rushlight.ir.dtypes import DType, int64
from rushlight.ir.shapes import Axes, Shape, Strides


@dataclass(eq=False, slots=True)
class Block:
    """`size` elements of memory.

    A *number* holds a Python number that is given at run time, in its 8-byte form. `POSITIONS` is
    no memory at all: its element `i` is `i`. The *workspace* is where a split sum keeps its pieces.
    """

    kind: Literal["argument", "number", "computed", "positions", "workspace"]
    dtype: DType
    size: int
    # Which of the graph's arguments it is.
    index: int = -1

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


POSITIONS = Block("positions", int64, 0)


@dataclass(frozen=True, slots=True)
class Shift:
    """An offset known only at run time: `stride` times the int64 at `block[offset]`."""

    block: Block
    offset: int
    stride: int


@dataclass(slots=True)  # It is never changed, but a frozen one takes thrice as long to make.
class Access:
    """Point `i` of a loop space is element `offset + shifts + sum(i * strides)` of `block`."""

    block: Block
    strides: Strides
    offset: int = 0
    shifts: tuple[Shift, ...] = ()
    # The `(length, stride)` of one more axis, along which a computed index chooses.
    indexed: tuple[int, int] | None = None
    # Blocks that must be complete before it is read.
    after: tuple[Block, ...] = ()

    def __hash__(self) -> int:
        return hash(self.block)  # The rest is left to `==`, since it may be symbols.

    def with_strides(self, strides: Iterable[int], moved: int = 0) -> Access:
        return Access(
            self.block, tuple(strides), self.offset + moved, self.shifts, self.indexed, self.after
        )

    def at(self, starts: Sequence[int]) -> Access:
        """The same walk, begun at `starts`."""
        return self.with_strides(self.strides, sum(map(mul, starts, self.strides)))

    def visited(self, shape: Shape, also: Axes = ()) -> Shape:
        """`shape` without the axes, other than `also`, along which it repeats."""
        return tuple(n if self.strides[axis] or axis in also else 1 for axis, n in enumerate(shape))

    def footprint(self, shape: Shape) -> int:
        """How many elements it visits, counting a broadcast one once."""
        return prod(compress(shape, self.strides))

    def is_whole(self, shape: Shape) -> bool:
        """Whether it visits each element of its block exactly once."""
        if (
            self.offset
            or self.shifts
            or self.indexed
            or self.after
            or prod(shape) != self.block.size
        ):
            return False
        step = 1
        for stride, extent in sorted(zip(self.strides, shape, strict=True)):
            if extent > 1 and stride != step:
                return False
            step *= extent
        return self.block.kind in ("argument", "computed")


def memory_order(shape: Shape, strides: Strides) -> Axes:
    """The axes from outermost in memory to innermost.

    One that the strides say nothing about stays just outside the axis that follows it.
    """
    keys, following = [0] * len(shape), 0
    for axis in reversed(range(len(shape))):
        if shape[axis] > 1 and strides[axis]:
            following = abs(strides[axis])
        keys[axis] = following
    return tuple(sorted(range(len(shape)), key=lambda axis: -keys[axis]))


def coalesce(axes: Iterable[int], shape: Shape, walks: Sequence[Strides]) -> list[tuple[int, int]]:
    """`axes`, outermost first, as the fewest loops that serve all of `walks`.

    Each loop is `(axis, extent)`: it has the strides of `axis`, the innermost one that it covers.
    """
    loops: list[tuple[int, int]] = []
    for axis in axes:
        extent = shape[axis]
        if extent == 1:
            continue
        if loops and all(walk[loops[-1][0]] == walk[axis] * extent for walk in walks):
            extent *= loops.pop()[1]
        loops.append((axis, extent))
    return loops
