"""The fully connected layer, which is common enough to deserve being a single node."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from rushlight.ir.dtypes import DType
from rushlight.ir.node import Node
from rushlight.ir.ops.contractions import Matmul
from rushlight.ir.ops.movement import reshape, transpose
from rushlight.ir.passes.batching import batch_function
from rushlight.ir.primitive import Composite, Gradients, ResultType, primitive


@primitive
class Linear(Composite):
    """`(..., k), (n, k)[, (n,)] -> (..., n)`: `x @ weight.T + bias`."""

    precision: DType | None

    def result_type(self, x: Node, weight: Node, *bias: Node) -> ResultType:
        return (*x.shape[:-1], weight.shape[0]), x.dtype

    def saved(self, node: Node) -> Sequence[Node]:
        x, weight = node.inputs[:2]
        return [factor for factor, other in ((x, weight), (weight, x)) if other.tracked]

    def expand(self, x: Node, weight: Node, *bias: Node) -> Node:
        rows = Matmul(self.precision)(_rows(x), transpose(weight))
        return reshape(rows + bias[0] if bias else rows, self.result_type(x, weight)[0])

    def pullback(self, grad: Node, result: Node, x: Node, weight: Node, *bias: Node) -> Gradients:
        rows, matmul = _rows(grad), Matmul(self.precision)
        return (
            reshape(matmul(rows, weight), x.shape) if x.tracked else None,
            matmul(transpose(rows), _rows(x)) if weight.tracked else None,
            *[rows] * len(bias),
        )

    def batched(self, *inputs: Node) -> Node:
        return batch_function(lambda *one: [self.expand(*one)], *inputs)[0]


def _rows(x: Node) -> Node:
    return x if len(x.shape) == 2 else reshape(x, (prod(x.shape[:-1]), x.shape[-1]))
