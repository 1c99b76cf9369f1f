"""The range check of class labels."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from rushlight.ir.dtypes import int64
from rushlight.ir.node import Node
from rushlight.ir.ops.indexing import CheckRange
from rushlight.ir.ops.pointwise import cast, not_equal
from rushlight.ir.primitive import primitive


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
