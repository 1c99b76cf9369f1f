"""Host calls that sort, and that search what is sorted. NaN is the largest value."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.dtypes import as_dtype, int64, widened
from rushlight.ir.node import Node
from rushlight.ir.ops.indexing import Scatter
from rushlight.ir.ops.movement import zeros
from rushlight.ir.primitive import Gradients, HostCall, ResultType, Saves, primitive
from rushlight.ir.shapes import with_extent
from rushlight.ir.symbols import decision

Array = NDArray[Any]

# Up to this length, a run's number and a position fit in one int64 together.
_PACKABLE_LENGTH = 1 << 31
# Selection makes several passes, so it takes rows in groups that stay in cache.
_CACHED_ELEMENTS = 1 << 16
# A heap finds so many elements of any row, or one in so many, sooner than NumPy selects them.
_FEW, _RARE = 16, 100


@primitive
class Sort(HostCall):
    """The elements in order along `axis`. It is many times quicker than finding that order."""

    axis: int
    descending: bool
    saves = Saves.INPUTS

    def result_type(self, x: Node) -> ResultType:
        return x.shape, x.dtype

    def compute(self, x: Array) -> Array:
        x = _comparable(x)
        # Only the two zeros are equal and yet different, so only they need a stable sort.
        stable = x.dtype.kind == "f" and bool(np.signbit(x[x == 0]).any())
        if not self.descending:
            return np.sort(x, self.axis, stable=stable)
        return np.flip(np.sort(np.flip(x, self.axis), self.axis, stable=stable), self.axis)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        order = Argsort(self.axis, self.descending, x.shape[self.axis])(x)
        # No two indices of a permutation meet, so there is nothing to add up.
        return (Scatter(self.axis, "set")(zeros(x.shape, grad), order, grad),)

    def batched(self, x: Node) -> Node:
        return Sort(self.axis + 1, self.descending)(x)


@primitive
class Argsort(HostCall):
    """The positions of the first `count` elements in sorted order. Equal ones keep their order."""

    axis: int
    descending: bool
    count: int
    varying = ("count",)
    differentiable = False

    def result_type(self, x: Node) -> ResultType:
        return with_extent(x.shape, self.axis, self.count), int64

    def suits_a_kernel(self, x: Node) -> bool:
        return _are_few(self.count, x.shape[self.axis])

    def compute(self, x: Array) -> Array:
        rows = np.moveaxis(_comparable(x), self.axis, -1)
        if 0 < self.count < rows.shape[-1]:
            chosen = self._choose(rows)
            order = self._order(np.take_along_axis(rows, chosen, -1))
            return np.moveaxis(np.take_along_axis(chosen, order, -1), -1, self.axis)
        return np.moveaxis(self._order(rows)[..., : self.count], -1, self.axis)

    def _order(self, rows: Array) -> Array:
        if not self.descending:
            return _stable_order(rows)
        backwards = _stable_order(rows[..., ::-1])[..., ::-1]
        return np.asarray(rows.shape[-1] - 1 - backwards)

    def _choose(self, rows: Array) -> Array:
        """The positions of the first `count`, unsorted and in linear time."""
        length = rows.shape[-1]
        table = rows.reshape(-1, length)
        chosen = np.empty((len(table), self.count), np.int64)
        height = max(_CACHED_ELEMENTS // length, 1)
        for top in range(0, len(table), height):
            kept = self._marked(table[top : top + height])
            chosen[top : top + height] = np.flatnonzero(kept).reshape(-1, self.count) % length
        return chosen.reshape(*rows.shape[:-1], self.count)

    def _marked(self, rows: Array) -> Array:
        """A mask of the first `count` elements of each row."""
        place = rows.shape[-1] - self.count if self.descending else self.count - 1
        last = np.partition(rows, place)[..., place, None]
        low, high = (last, rows) if self.descending else (rows, last)
        # This marks too many only where there is a NaN, or a tie for the last place.
        kept: Array = ~(high < low)
        if np.count_nonzero(kept) == len(rows) * self.count:
            return kept
        ahead = (low < high) | ((low == low) & (high != high))
        tied = (low == high) | ((low != low) & (high != high))
        room = self.count - ahead.sum(-1, keepdims=True)
        return np.asarray(ahead | (tied & (tied.cumsum(-1) <= room)))

    def batched(self, x: Node) -> Node:
        return Argsort(self.axis + 1, self.descending, self.count)(x)


@primitive
class SearchSorted(HostCall):
    """`(*batch, n), (*batch, *shape) -> (*batch, *shape)`: where values go in sorted rows."""

    side: Literal["left", "right"]
    differentiable = False

    def result_type(self, rows: Node, values: Node) -> ResultType:
        return values.shape, int64

    def compute(self, rows: Array, values: Array) -> Array:
        rows, values = _comparable(rows), _comparable(values)
        places = np.empty(values.shape, np.int64)
        for row in np.ndindex(rows.shape[:-1]):
            places[row] = np.searchsorted(rows[row], values[row], self.side)
        return places

    def batched(self, rows: Node, values: Node) -> Node:
        return self(rows, values)


@decision
def _are_few(count: int, length: int) -> bool:
    return count <= max(_FEW, length // _RARE)


def _stable_order(rows: Array) -> Array:
    """NumPy vectorises only its unstable sorts, so use one, then order each run of ties."""
    length = rows.shape[-1]
    if rows.itemsize <= 2 or not 1 < length <= _PACKABLE_LENGTH:
        return np.argsort(rows, stable=True)
    order: Array = np.argsort(rows)
    ranked = np.take_along_axis(rows, order, -1)
    earlier, later = ranked[..., :-1], ranked[..., 1:]
    starts_run = (earlier != later) & (earlier == earlier)
    if not starts_run.all():
        order[..., 1:] += np.cumsum(starts_run, -1) * length
        order.sort()
        order %= length
    return order


def _comparable(x: Array) -> Array:
    """NumPy orders bfloat16 without regard for NaN, and float16 slowly."""
    return x.astype(widened(as_dtype(x.dtype)).numpy, copy=False)
