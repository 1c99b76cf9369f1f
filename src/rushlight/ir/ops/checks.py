"""Checks on values that have to wait until the values are known."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from rushlight.ir.dtypes import int64
from rushlight.ir.node import Node
from rushlight.ir.ops.indexing import CheckRange
from rushlight.ir.ops.pointwise import cast, not_equal
from rushlight.ir.primitive import Check, primitive


@primitive
class Require(Check):
    """Its boolean input, or a `ValueError` that states `rule` unless all of that is true."""

    rule: str

    def violations(self, holds: Node) -> Node:
        return ~holds

    def compute(self, holds: NDArray[Any]) -> NDArray[Any]:
        if not holds.all():
            raise ValueError(self.rule)
        return holds


@primitive
class CheckLabels(CheckRange):
    """`CheckRange` that lets one more value through.

    Replacing that value first would cost every training step a plan of its own.
    """

    ignored: int

    def violations(self, indices: Node) -> Node:
        return super().violations(indices) & not_equal(cast(indices, int64), self.ignored)

    def compute(self, indices: NDArray[Any]) -> NDArray[Any]:
        super().compute(indices[indices != self.ignored])
        return indices
