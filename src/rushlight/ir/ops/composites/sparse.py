"""Looking up rows of a table, with a gradient that names those rows instead of filling the rest."""

from __future__ import annotations

from rushlight.ir.node import Node
from rushlight.ir.ops.indexing import Gather, Scatter
from rushlight.ir.ops.movement import zeros
from rushlight.ir.primitive import Composite, Gradients, ResultType, Saves, primitive


@primitive
class Lookup(Composite):
    """`(count, width), (n, 1) -> (n, width)`: the rows of a table at some indices."""

    saves = Saves.OTHER_INPUTS

    def result_type(self, table: Node, indices: Node) -> ResultType:
        return (indices.shape[0], table.shape[1]), table.dtype

    def expand(self, table: Node, indices: Node) -> Node:
        return Gather(0)(table, indices)

    def pullback(self, grad: Node, result: Node, table: Node, indices: Node) -> Gradients:
        return SparseRows(table.shape[0])(indices, grad), None

    def batched(self, table: Node, indices: Node) -> Node:
        return Gather(1)(table, indices)


@primitive
class SparseRows(Composite):
    """`(n, 1), (n, width) -> (count, width)`: zeros, with each row added at its index.

    It is an ordinary value. But where `backward` finds it as a gradient, it keeps the inputs.
    """

    count: int
    varying = ("count",)
    saves = Saves.OTHER_INPUTS

    def result_type(self, indices: Node, rows: Node) -> ResultType:
        return (self.count, rows.shape[1]), rows.dtype

    def expand(self, indices: Node, rows: Node) -> Node:
        return Scatter(0, "add")(zeros((self.count, rows.shape[1]), rows), indices, rows)

    def pullback(self, grad: Node, result: Node, indices: Node, rows: Node) -> Gradients:
        return None, Gather(0)(grad, indices)

    def batched(self, indices: Node, rows: Node) -> Node:
        empty = zeros((rows.shape[0], self.count, rows.shape[2]), rows)
        return Scatter(1, "add")(empty, indices, rows)
