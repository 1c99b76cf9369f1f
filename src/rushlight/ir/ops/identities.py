"""Primitives whose value is their first input's. They steer gradients or carry a known fact."""

from __future__ import annotations

from rushlight.ir.buffer import Buffer
from rushlight.ir.modes import active_trace
from rushlight.ir.node import LIVE, Node
from rushlight.ir.primitive import Fusion, Gradients, Primitive, ResultType, Saves, primitive


class Identity(Primitive):
    fusion = Fusion.IDENTITY
    saves = Saves.NOTHING
    cost = 0

    def __call__(self, *inputs: Node) -> Node:
        x = inputs[0]
        node = Node(self, inputs, x.shape, x.dtype, x.device)
        if self.starts_history:
            node.history = LIVE
        # A trace must see which tensor a value came from, so there the link stays.
        can_share = isinstance(data := x.data, Buffer) and active_trace.get() is None
        if can_share and (data.claim is None or not data.claim.locked()):
            node.store(data)
        return node

    def result_type(self, x: Node, *others: Node) -> ResultType:
        return x.shape, x.dtype

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (grad,)

    def batched(self, *inputs: Node) -> Node:
        return self(*inputs)


@primitive
class Copy(Identity):
    """The same value as a node of its own."""


@primitive
class Detach(Identity):
    """The same value with no history."""

    differentiable = False


@primitive
class Variable(Identity):
    """The value of a leaf that requires gradients. History starts here."""

    starts_history = True
    cost = Primitive.cost  # Each step reads a leaf again, so it is never left as a recipe.

    def pullback(self, grad: Node, result: Node, *inputs: Node) -> Gradients:
        return [None] * len(inputs)


@primitive
class Revalue(Identity):
    """`(new, old)`: the value of `new` with the history of `old`, as after an untracked write."""

    def pullback(self, grad: Node, result: Node, new: Node, old: Node) -> Gradients:  # type: ignore[override]
        return None, grad


@primitive
class InRange(Identity):
    """Integers that are known to lie in `[0, limit)`, so indexing with them needs no check."""

    limit: int
    varying = ("limit",)
    differentiable = False


copy, detach, variable, revalue = Copy(), Detach(), Variable(), Revalue()


def detached(x: Node) -> Node:
    return x if x.history is None else detach(x)
