"""Copies of constant weights in the order that a contraction reads them."""

from __future__ import annotations

from functools import reduce
from typing import NamedTuple

from rushlight.ir.dtypes import DType
from rushlight.ir.graph import Subgraph, cut
from rushlight.ir.ops.movement import pad, permute, reshape
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import argument
from rushlight.ir.shapes import Shape, Strides, with_extent
from rushlight.ir.symbols import pinned


class Packing(NamedTuple):
    """A strided view of an argument, whose last axis is cut into panels that go outermost.

    A plan takes the C-ordered copy as one more argument. Its elements go from the first of `dtypes`
    through the others, and each `group` of them along `axis` is put side by side. Zeros fill the
    last panel and the last group.
    """

    argument: int
    shape: Shape
    strides: Strides
    offset: int
    panel: int
    dtypes: tuple[DType, ...]
    axis: int = 0
    group: int = 1

    @property
    def packed_shape(self) -> Shape:
        lead = with_extent(self.shape[:-1], self.axis, -(-self.shape[self.axis] // self.group))
        return -(-self.shape[-1] // self.panel), *lead, self.panel, self.group

    @property
    def key(self) -> str:
        """What a buffer's copy is kept under. Each run looks it up, and text keeps its hash."""
        return repr(self[1:])

    def pinned(self) -> Packing:
        """The same with no symbols, since the copies that are kept go by it."""
        shape, strides = (tuple(map(pinned, x)) for x in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides, offset=pinned(self.offset))

    def graph(self, device: str) -> Subgraph:
        """From the view to the copy."""
        x, axis = argument(self.shape, self.dtypes[0], device), self.axis
        panels, *lead, panel, group = self.packed_shape
        widths = [(0, 0)] * x.ndim
        widths[axis], widths[-1] = (0, -self.shape[axis] % group), (0, -self.shape[-1] % panel)
        filled = pad(reduce(cast, self.dtypes, x), widths)
        parts = reshape(filled, (*lead[: axis + 1], group, *lead[axis + 1 :], panels, panel))
        others = [at for at in range(len(lead) + 1) if at != axis + 1]
        return cut([permute(parts, (len(lead) + 1, *others, len(lead) + 2, axis + 1))], [x])
