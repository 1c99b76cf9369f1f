"""Values whose pullback a user wrote."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.ir.graph import Graph, cut, recorded_since
from rushlight.ir.modes import grad_enabled, setting
from rushlight.ir.node import Node, now
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.movement import broadcast, zeros
from rushlight.ir.ops.reductions import sum_to
from rushlight.ir.passes.batching import PartlyBatched, batch_function
from rushlight.ir.primitive import Composite, Gradients, MultiPrimitive, ResultType, WeaklyInterned
from rushlight.ir.tracer import stand_ins_for


class CustomGradient(Composite, MultiPrimitive, PartlyBatched, metaclass=WeaklyInterned):
    """`(*values, *receivers, *residuals) -> values`, where the gradients of the receivers are
    `backward(*grads, *residuals)`."""

    __match_args__, varying = ("backward", "count"), ("backward",)

    def __init__(self, backward: Graph, count: int) -> None:
        self.backward, self.count = backward, count
        self._first_residual = count + len(backward.outputs)

    def result_types(self, *inputs: Node) -> Sequence[ResultType]:
        return [(x.shape, x.dtype) for x in inputs[: self.count]]

    def expand(self, *inputs: Node) -> Sequence[Node]:
        return inputs[: self.count]

    def saved(self, node: Node) -> Sequence[Node]:
        return node.inputs[self._first_residual :]

    def pullback(
        self, grads: Sequence[Node | None], results: Sequence[Node], *inputs: Node
    ) -> Gradients:
        residuals = inputs[self._first_residual :]
        seeds = [grad or zeros(y.shape, y) for grad, y in zip(grads, results, strict=True)]
        return *[None] * self.count, *self.backward(*seeds, *residuals), *[None] * len(residuals)

    def partly_batched(self, inputs: Sequence[Node], varies: Sequence[bool]) -> Sequence[Node]:
        size, split = inputs[list(varies).index(True)].shape[0], self._first_residual
        pairs = zip(inputs[: self.count], varies, strict=False)
        values = [x if own else broadcast(x, (size, *x.shape)) for x, own in pairs]
        receivers, seeds, start = inputs[self.count : split], stand_ins_for(values), now()
        with setting(grad_enabled, True):
            mapped = [*[True] * self.count, *varies[split:]]
            shares = batch_function(self.backward, *seeds, *inputs[split:], varies=mapped)
            shares = [sum_to(share, x.shape) for share, x in zip(shares, receivers, strict=True)]
        return with_gradient(values, receivers, seeds, shares, start)


def with_gradient(
    values: Sequence[Node],
    receivers: Sequence[Node],
    seeds: Sequence[Node],
    shares: Sequence[Node],
    start: int,
) -> Sequence[Node]:
    """`values`, whose gradients `seeds` send `shares`, recorded since `start`, to `receivers`."""
    backward = cut(shares, seeds, recorded_since(start))
    op = CustomGradient(backward.freeze(), len(values))
    return op.results(*map(detached, values), *receivers, *backward.arguments[len(seeds) :])
