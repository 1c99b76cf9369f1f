"""A check on values that has to wait until the values are known."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from rushlight.ir.node import Node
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
