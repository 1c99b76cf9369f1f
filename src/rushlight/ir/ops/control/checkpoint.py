"""Primitives that trade time for memory, by computing values again for the reverse pass."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.ir.dtypes import int64
from rushlight.ir.errors import DeviceError
from rushlight.ir.graph import cut, recorded_since
from rushlight.ir.node import LIVE, Node, now
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.identities import Identity
from rushlight.ir.ops.movement import broadcast
from rushlight.ir.passes.batching import PartlyBatched
from rushlight.ir.primitive import Gradients, primitive


@primitive
class Barrier(Identity, PartlyBatched):
    """`(x, *after)`: the value of `x`, which the compiler treats as new, and as known only once
    all of `after` are."""

    def __call__(self, *inputs: Node) -> Node:
        # Unlike other identities it stays pending on stored data, or the order would be lost.
        return Node(self, inputs, inputs[0].shape, inputs[0].dtype, inputs[0].device)

    def pullback(self, grad: Node, result: Node, x: Node, *after: Node) -> Gradients:
        return grad, *[None] * len(after)

    def partly_batched(self, inputs: Sequence[Node], varies: Sequence[bool]) -> Sequence[Node]:
        size, late = inputs[list(varies).index(True)].shape[0], self(*inputs)
        return [late if varies[0] else broadcast(late, (size, *late.shape))]


barrier = Barrier()


class Checkpoint(Call):
    """A call whose pullback starts again from the inputs, and not before its gradients arrive."""

    def pullback(
        self, grads: Sequence[Node | None], results: Sequence[Node], *inputs: Node
    ) -> Gradients:
        arrived = [grad for grad in grads if grad is not None]
        return super().pullback(grads, results, *[_after(x, arrived) for x in inputs])

    def partly_batched(self, inputs: Sequence[Node], varies: Sequence[bool]) -> Sequence[Node]:
        start = now()
        return checkpointed(super().partly_batched(inputs, varies), start)


def _after(x: Node, grads: list[Node]) -> Node:
    if not x.shape and x.dtype is int64:
        return x  # Perhaps an offset, which is part of an address and not of a computation.
    late = barrier(x, *[grad for grad in grads if grad.device == x.device])
    late.history = x.history  # It tells the pullback which inputs want gradients.
    return late


def checkpointed(outputs: Sequence[Node], start: int) -> list[Node]:
    """`outputs`, with all that was recorded for them since `start` as one `Checkpoint`."""
    is_inside = recorded_since(start)
    wanted = [y for y in dict.fromkeys(outputs) if y.history is LIVE and is_inside(y)]
    if not wanted:
        return list(outputs)
    block = cut(wanted, (), is_inside)
    if len({x.device for x in (*block.arguments, *block.nodes)}) > 1:
        raise DeviceError("checkpoint needs a function that stays on one device")
    found = Checkpoint(block.freeze(), "checkpoint").results(*block.arguments)
    results = dict(zip(wanted, found, strict=True))
    return [results.get(y, y) for y in outputs]
