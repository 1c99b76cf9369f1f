"""Library calls that find where elements belong in sorted order. NaN is the largest value."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rushlight.graph.dtypes import as_dtype, int64, widened
from rushlight.graph.node import Node
from rushlight.graph.primitive import Library, ResultType, primitive
from rushlight.graph.shapes import with_extent

Array = NDArray[Any]


@primitive
class Argsort(Library):
    """The positions of the first `count` elements in sorted order. Equal ones keep their order."""

    axis: int
    descending: bool
    count: int
    differentiable = False

    def result_type(self, x: Node) -> ResultType:
        return with_extent(x.shape, self.axis, self.count), int64

    def compute(self, x: Array) -> Array:
        rows = np.moveaxis(_comparable(x), self.axis, -1)
        if 0 < self.count < rows.shape[-1]:
            chosen = self._choose(rows)
            order = self._order(np.take_along_axis(rows, chosen, -1))
            return np.moveaxis(np.take_along_axis(chosen, order, -1), -1, self.axis)
        return np.moveaxis(self._order(rows)[..., : self.count], -1, self.axis)

    def _order(self, rows: Array) -> Array:
        if not self.descending:
            return np.argsort(rows, stable=True)
        backwards = np.argsort(rows[..., ::-1], stable=True)[..., ::-1]
        return np.asarray(rows.shape[-1] - 1 - backwards)

    def _choose(self, rows: Array) -> Array:
        """The positions of the first `count`, unsorted and in linear time."""
        place = rows.shape[-1] - self.count if self.descending else self.count - 1
        last = np.partition(rows, place)[..., place, None]
        low, high = (last, rows) if self.descending else (rows, last)
        ahead = (low < high) | ((low == low) & (high != high))
        tied = (low == high) | ((low != low) & (high != high))
        room = self.count - ahead.sum(-1, keepdims=True)
        kept = ahead | (tied & (tied.cumsum(-1) <= room))
        return np.nonzero(kept)[-1].reshape(*rows.shape[:-1], self.count)

    def batched(self, x: Node) -> Node:
        return Argsort(self.axis + 1, self.descending, self.count)(x)


@primitive
class SearchSorted(Library):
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


def _comparable(x: Array) -> Array:
    """NumPy orders bfloat16 without regard for NaN, and float16 slowly."""
    return x.astype(widened(as_dtype(x.dtype)).numpy, copy=False)
