"""Primitives that read and write at computed positions.

Indices are int64 and have the rank of the array that they index. A negative one counts from the
end. The array layer checks their range; kernels also clamp them, so memory is safe regardless.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from numpy.typing import NDArray

from rushlight.ir.dtypes import INTEGER_RANGES, int32, int64
from rushlight.ir.errors import IndexingError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.movement import broadcast, positions, zeros
from rushlight.ir.primitive import (
    Check,
    Fusion,
    Gradients,
    Primitive,
    ResultType,
    Saves,
    primitive,
)
from rushlight.ir.shapes import broadcast_shapes, with_extent


@primitive
class Gather(Primitive):
    """`(x, indices)`: `take_along_axis`, with the two broadcast along the other axes."""

    axis: int
    fusion = Fusion.GATHER
    saves = Saves.OTHER_INPUTS

    def result_type(self, x: Node, indices: Node) -> ResultType:
        assert indices.ndim == x.ndim and indices.dtype is int64
        others = with_extent(x.shape, self.axis, 1)
        return broadcast_shapes("take_along_axis", others, indices.shape), x.dtype

    def pullback(self, grad: Node, result: Node, x: Node, indices: Node) -> Gradients:
        empty = zeros(with_extent(grad.shape, self.axis, x.shape[self.axis]), grad)
        return Scatter(self.axis, "add")(empty, indices, grad), None

    def batched(self, x: Node, indices: Node) -> Node:
        return Gather(self.axis + 1)(x, indices)


# "set", or the pointwise primitive that combines an update with what is there.
Mode = Literal["set", "add", "multiply", "maximum", "minimum"]


@primitive
class Scatter(Primitive):
    """`(x, indices, updates)`: `x` with each update set or combined at its index along `axis`.

    `updates` has the shape of `x` except along `axis`, and `indices` broadcasts to it. They are
    applied in order, so the last of several that are set at one place stays. Those that are added
    there are summed as accurately as in a reduction.
    """

    axis: int
    mode: Mode
    fusion = Fusion.SEQUENTIAL

    def result_type(self, x: Node, indices: Node, updates: Node) -> ResultType:
        assert indices.ndim == x.ndim and indices.dtype is int64 and updates.dtype is x.dtype
        assert with_extent(updates.shape, self.axis, 0) == with_extent(x.shape, self.axis, 0)
        return x.shape, x.dtype

    def saved(self, node: Node) -> tuple[Node, ...]:
        return (node.inputs[1],) if self.mode in ("set", "add") else (node, *node.inputs)

    def pullback(
        self, grad: Node, result: Node, x: Node, indices: Node, updates: Node
    ) -> Gradients:
        gather = Gather(self.axis)
        taken = broadcast(gather(grad, indices), updates.shape)
        if self.mode == "add":
            return grad, None, taken
        if self.mode == "multiply":
            to_x, to_updates = self._other_factors(x, indices, updates)
            return pw.scale(grad, to_x), None, pw.scale(taken, to_updates)
        if self.mode != "set":
            # Ties share the gradient, as in a reduction.
            kept, won = pw.attains(x, result), pw.attains(updates, gather(result, indices))
            ties = Scatter(self.axis, "add")(pw.cast(kept, int32), indices, pw.cast(won, int32))
            share = grad / pw.cast(ties, grad.dtype)
            return pw.where(kept, share, 0), None, pw.where(won, gather(share, indices), 0)
        turn = broadcast(
            positions(updates.shape, self.axis, x.device),
            indices.shape[: self.axis]
            + updates.shape[self.axis : self.axis + 1]
            + indices.shape[self.axis + 1 :],
        )
        last = self(
            zeros(with_extent(turn.shape, self.axis, x.shape[self.axis]), turn), indices, turn
        )
        survived = pw.equal(gather(last, indices), turn)
        return self(grad, indices, zeros(updates.shape, grad)), None, pw.where(survived, taken, 0)

    def _other_factors(self, x: Node, indices: Node, updates: Node) -> tuple[Node, Node]:
        """For each element of `x`, and each update, the product of the rest that meet there."""

        def taken_apart(factors: Node) -> tuple[Node, Node, Node]:
            # Zeros cannot be divided out, so they are counted. Their sum carries their gradient.
            is_zero = pw.equal(factors, 0)
            return (
                pw.where(is_zero, 1, factors),
                pw.cast(is_zero, int32),
                pw.where(is_zero, factors, 0),
            )

        def without(totals: Sequence[Node], own: Sequence[Node]) -> Node:
            count, zero = totals[1] - own[1], totals[2] - own[2]
            rest = pw.where(pw.equal(count, 0), 1, pw.where(pw.equal(count, 1), zero, 0))
            return totals[0] / own[0] * rest

        old, new, add = taken_apart(x), taken_apart(updates), Scatter(self.axis, "add")
        totals = [op(a, indices, b) for op, a, b in zip((self, add, add), old, new, strict=True)]
        return without(totals, old), without([Gather(self.axis)(t, indices) for t in totals], new)

    def batched(self, x: Node, indices: Node, updates: Node) -> Node:
        return Scatter(self.axis + 1, self.mode)(x, indices, updates)


Words = tuple[str | int, ...]


def spoken(words: Words) -> str:
    return " ".join(map(str, words))


@primitive
class CheckRange(Check):
    """An `IndexError` unless all of the input is in `[low, high)`."""

    low: int
    high: int
    # The words for what is indexed, with its numbers apart.
    subject: Words
    varying = ("low", "high", "subject")

    def violations(self, indices: Node) -> Node:
        least, most = INTEGER_RANGES[indices.dtype]
        if self.high <= least or self.low > most:
            return pw.equal(indices, indices)
        return pw.less(indices, max(self.low, least)) | pw.less(min(self.high - 1, most), indices)

    def compute(self, indices: NDArray[Any]) -> NDArray[Any]:
        if indices.size:
            for extreme in (int(indices.max()), int(indices.min())):
                if not self.low <= extreme < self.high:
                    raise IndexingError(
                        f"index {extreme} is out of range for {spoken(self.subject)}"
                    )
        return indices
