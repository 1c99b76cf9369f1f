"""Copies of constant weights in the order that a contraction reads them."""

from __future__ import annotations

from typing import NamedTuple

from rushlight.ir.dtypes import DType
from rushlight.ir.graph import Subgraph, cut
from rushlight.ir.ops.movement import pad, permute, reshape
from rushlight.ir.ops.sources import argument
from rushlight.ir.shapes import Shape, Strides
from rushlight.ir.symbols import pinned


class Packing(NamedTuple):
    """A strided view of an argument, whose last axis is cut into panels that go outermost.

    A plan takes the C-ordered copy as one more argument. Zeros fill the last panel.
    """

    argument: int
    shape: Shape
    strides: Strides
    offset: int
    panel: int

    @property
    def packed_shape(self) -> Shape:
        return -(-self.shape[-1] // self.panel), *self.shape[:-1], self.panel

    def pinned(self) -> Packing:
        """The same with no symbols, since the copies that are kept go by it."""
        shape, strides = (tuple(map(pinned, x)) for x in (self.shape, self.strides))
        return Packing(self.argument, shape, strides, pinned(self.offset), self.panel)

    def graph(self, dtype: DType, device: str) -> Subgraph:
        """From the view to the copy."""
        x, (panels, *lead, panel) = argument(self.shape, dtype, device), self.packed_shape
        filled = reshape(pad(x, [(0, -self.shape[-1] % panel)]), (*lead, panels, panel))
        return cut([permute(filled, (len(lead), *range(len(lead)), len(lead) + 1))], [x])
