"""The batching pass: a graph for one example becomes a graph for many."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from rushlight.ir.modes import grad_enabled, setting
from rushlight.ir.node import Node, ancestors, now
from rushlight.ir.ops.contractions import Contract, Matmul
from rushlight.ir.ops.identities import copy
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import broadcast, example, is_repeat, permute, reshape
from rushlight.ir.ops.pointwise import Elementwise
from rushlight.ir.ops.sources import argument
from rushlight.ir.primitive import GetItem, MultiPrimitive, Primitive
from rushlight.ir.shapes import inverse
from rushlight.ir.tracer import Trace

Function = Callable[..., Sequence[Node]]


class PartlyBatched(Primitive):
    """A primitive whose batching rule is told which inputs the whole batch shares."""

    def partly_batched(self, inputs: Sequence[Node], varies: Sequence[bool]) -> Sequence[Node]:
        """Its batched results. Only the inputs that vary have one more axis in front."""
        raise NotImplementedError

    def batched(self, *inputs: Node) -> Node | Sequence[Node]:
        results = self.partly_batched(inputs, [True] * len(inputs))
        return results if isinstance(self, MultiPrimitive) else results[0]


def batch(outputs: Iterable[Node], batched: dict[Node, Node], size: int) -> list[Node]:
    """`outputs` for a whole batch, where `batched` maps stand-ins to `size` values of each.

    Whatever does not depend on a stand-in is shared, not repeated. A stand-in must have the
    `history` of its values, since each new node is tracked only if its original is.
    """
    outputs, done = list(outputs), dict(batched)
    start = min((node.serial for node in batched), default=now())
    expanded: dict[Node, Sequence[Node]] = {}
    # Results that a rule found to be the same for the whole batch, and what is computed from them.
    shared: dict[Node, Node] = {}

    for node in ancestors(outputs, lambda node: node.serial > start and node not in batched):
        varies = [x in done for x in node.inputs]
        inputs = [done.get(x) or shared.get(x, x) for x in node.inputs]
        with setting(grad_enabled, node.tracked):
            if isinstance(node.op, GetItem) and inputs and inputs[0] in expanded:
                result = expanded[inputs[0]][node.op.index]
            elif any(varies):
                results = _apply(node, inputs, varies, size)
                if isinstance(node.op, MultiPrimitive):
                    expanded[node] = results
                    continue
                result = results[0]
            else:
                if any(x in shared for x in node.inputs):
                    shared[node] = node.op(*inputs)
                    shared[node].hooks = node.hooks
                continue
            if node.hooks:
                done[node] = copy(result)
                done[node].hooks = [partial(_run_hook, hook) for hook in node.hooks]
            elif is_repeat(result, node.shape):
                shared[node] = example(result)
            else:
                done[node] = result
    return [done.get(y) or _repeated(shared.get(y, y), size) for y in outputs]


def batch_function(
    function: Function, *inputs: Node, varies: Sequence[bool] | None = None
) -> list[Node]:
    """Apply `function` along the first axis of its inputs, or only of those that vary."""
    given, batched = list(inputs), {}
    for position, x in enumerate(inputs):
        if varies is not None and not varies[position]:
            continue
        if is_repeat(x, x.shape[1:]):
            given[position] = example(x)
        else:
            given[position] = stand_in(x)
            batched[given[position]] = x
    size = inputs[0 if varies is None else list(varies).index(True)].shape[0]
    return batch(function(*given), batched, size)


def stand_in(values: Node) -> Node:
    """A node that stands for any one of `values`."""
    return argument(values.shape[1:], values.dtype, values.device, values.history)


def _repeated(x: Node, size: int) -> Node:
    return broadcast(x, (size, *x.shape))


def _run_hook(hook: Callable[[Node], Node], grads: Node) -> Node:
    """A hook sees the gradient of one example, as it would in a loop."""
    with Trace("a hook under vmap").running():
        return batch_function(lambda grad: [hook(grad)], grads)[0]


def _apply(node: Node, inputs: list[Node], varies: list[bool], size: int) -> Sequence[Node]:
    """The batched results of `node`. Shared weights stay one array, and so do their gradients."""
    op = node.op
    if isinstance(op, PartlyBatched):
        return op.partly_batched(inputs, varies)
    if isinstance(op, Matmul) and not varies[1]:
        a, b = inputs
        product = op(_folded(a, b.ndim - 2), b)
        return [_unfolded(product, b.ndim - 2, size, node.shape[-2])]
    if isinstance(op, Matmul) and not varies[0]:
        a, b = inputs
        product = op(a, _folded(b, a.ndim - 1))
        return [_unfolded(product, a.ndim - 1, size, node.shape[-1])]
    if isinstance(op, Gather) and not varies[0]:
        table, indices = inputs
        return [_unfolded(op(table, _folded(indices, op.axis)), op.axis, size, node.shape[op.axis])]

    # Broadcasting operations take a shared input as a batch of one.
    length = 1 if isinstance(op, Elementwise | Contract) else size
    pairs = zip(inputs, varies, strict=True)
    result = op.batched(*[x if own else _repeated(x, length) for x, own in pairs])
    return result if isinstance(op, MultiPrimitive) else [result]


def _batch_before(axis: int, rank: int) -> tuple[int, ...]:
    """The permutation that moves the batch axis to just before an example's `axis`."""
    return (*range(1, axis + 1), 0, *range(axis + 1, rank))


def _folded(x: Node, axis: int) -> Node:
    """A batch as one example whose `axis` holds all the examples, one after another."""
    size, *shape = x.shape
    shape[axis] *= size
    return reshape(permute(x, _batch_before(axis, x.ndim)), tuple(shape))


def _unfolded(x: Node, axis: int, size: int, length: int) -> Node:
    apart = reshape(x, (*x.shape[:axis], size, length, *x.shape[axis + 1 :]))
    return permute(apart, inverse(_batch_before(axis, apart.ndim)))
