"""The reverse pass, which records gradients as more graph, and the end of a history."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from itertools import accumulate
from typing import Any

from rushlight.ir.errors import GradientError
from rushlight.ir.modes import GradientWatcher, watcher
from rushlight.ir.node import LIVE, History, Node, ancestors
from rushlight.ir.ops.movement import Broadcast, Concat, Slice, SliceUpdate, reshape
from rushlight.ir.ops.pointwise import cast, conjugate
from rushlight.ir.ops.reductions import sum_to
from rushlight.ir.ops.sources import Constant, known_number
from rushlight.ir.primitive import GetItem, Gradients, MultiPrimitive, untuple
from rushlight.ir.shapes import with_extent


def gradients(
    outputs: Sequence[Node],
    seeds: Sequence[Node],
    targets: Collection[Node] | None = None,
    order: Sequence[Node] = (),
) -> dict[Node, Node]:
    """The gradient of each of `targets` that `outputs` depend on; by default, of every variable.

    The new nodes are tracked, and so can be differentiated in turn, if gradients are enabled.
    A complex gradient is `dL/dx + i dL/dy`, as in PyTorch. `order` is `history_of(outputs,
    targets)`, if the caller has it.
    """
    order = order or history_of(outputs, targets)
    wanted = set(order)
    # What each node has received: its gradient, or for a tuple a list with one for each result.
    received: dict[Node, Any] = {}
    for output, seed in zip(outputs, seeds, strict=True):
        received[output] = _accumulate(received.get(output), conjugate(seed))

    # The gradients of slices of each node, each as an update of zeros.
    pieces: dict[Node, list[Node]] = {}
    found, watch = {}, watcher.get()
    for node in reversed(order):
        grad = received.pop(node, None)
        if node in pieces:
            grad = _with_pieces(grad, pieces.pop(node))
        if grad is None:
            continue
        if node.hooks:
            grad = conjugate(run_hooks(node.hooks, conjugate(grad)))
        if node.op.starts_history if targets is None else node in targets:
            _require_floating(node)
            found[node] = conjugate(grad)
            if targets is None or wanted.isdisjoint(node.inputs):
                continue
        if node.history is not LIVE:
            raise _released(node)
        if isinstance(node.op, GetItem):
            received.setdefault(node.inputs[0], {}).setdefault(node.op.index, []).append(grad)
            continue
        for source, share in zip(node.inputs, _pull_back(node, grad), strict=True):
            if share is not None and source in wanted:
                if source.dtype is not share.dtype:
                    _require_floating(source)
                    share = cast(share, source.dtype)
                if source.shape != share.shape:
                    share = sum_to(share, source.shape)
                if isinstance(watch, GradientWatcher):
                    watch.see_gradient(node, share)
                if isinstance(node.op, Slice):
                    pieces.setdefault(source, []).append(share)
                else:
                    received[source] = _accumulate(received.get(source), share)
    return found


def history_of(outputs: Sequence[Node], targets: Collection[Node] | None) -> list[Node]:
    """The tracked nodes between `targets` and `outputs`, oldest first."""
    if targets is None:
        return ancestors(outputs, lambda node: node.history is not None)
    start = min((target.serial for target in targets), default=0)
    between: dict[Node, None] = {}
    for node in ancestors(outputs, lambda node: node.tracked and node.serial >= start):
        # A released node has forgotten its inputs, so it may well depend on a target.
        if node in targets or node.history is not LIVE or any(x in between for x in node.inputs):
            between[node] = None
    return list(between)


def _pull_back(node: Node, grad: Any) -> Gradients:
    if isinstance(node.op, MultiPrimitive):
        results = untuple(node)
        shares = [grad.get(index) for index in range(len(results))]
        grads = [None if share is None else sum(share[1:], share[0]) for share in shares]
        return node.op.pullback(grads, results, *node.inputs)
    if not node.dtype.is_float:
        _require_floating(node)
    return node.op.pullback(grad, node, *node.inputs)


def _accumulate(total: Node | None, share: Node) -> Node:
    if total is None:
        return share
    if isinstance(share.op, SliceUpdate) and share.inputs and _is_zeros(share.inputs[0]):
        # Add into the slice alone, so that a loop over `x[i]` costs the size of `x` once.
        _, update, *starts = share.inputs
        return share.op(total, share.op.region(total, *starts) + update, *starts)
    return total + share


def _with_pieces(total: Node | None, pieces: list[Node]) -> Node | None:
    joined = _joined(pieces) if len(pieces) > 1 else None
    for share in pieces if joined is None else [joined]:
        total = _accumulate(total, share)
    return total


def _joined(pieces: list[Node]) -> Node | None:
    """The sum of `pieces` as one concatenation, if they are side by side and leave no gap."""
    whole, parts, axes = pieces[0].shape, {}, set()
    for piece in pieces:
        if not (isinstance(piece.op, SliceUpdate) and len(piece.inputs) == 3):
            return None
        region, (_, update, start) = piece.op.region, piece.inputs
        walked = [axis for axis in region.axes if axis is not None]
        if (
            (first := known_number(start)) is None
            or walked != sorted(walked)
            or set(region.steps) - {1}
        ):
            return None
        (axis,) = region.offset_axes
        length = region.shape[region.axes.index(axis)] if axis in walked else 1
        if update.size * whole[axis] != length * piece.size:
            return None
        axes.add(axis)
        parts[first] = update, with_extent(whole, axis, length)
    starts = sorted(parts)
    ends = list(accumulate((parts[start][1][axis] for start in starts), initial=0))
    if len(axes) > 1 or len(parts) < len(pieces) or ends != [*starts, whole[axis]]:
        return None
    return Concat(axis)(*[reshape(*parts[start]) for start in starts])


def _is_zeros(node: Node) -> bool:
    if not (isinstance(node.op, Broadcast) and node.inputs):
        return False
    fill = node.inputs[0].op
    return isinstance(fill, Constant) and fill.value == 0


def run_hooks(hooks: Sequence[Callable[[Node], Node]], grad: Node) -> Node:
    for hook in tuple(hooks):  # A hook may remove itself.
        grad = hook(grad)
    return grad


def _require_floating(node: Node) -> None:
    if not node.dtype.is_inexact:
        raise GradientError(
            f"backward reached a tensor of dtype {node.dtype} that requires gradients",
            hint="Make it a float, as in x.astype(rl.float32).requires_grad_(True).",
        )


def _released(node: Node) -> GradientError:
    assert node.history is not None
    return GradientError(
        f"backward needs history that was released by {node.history.ended_by}",
        hint="Call backward before that, or compute the value again.",
    )


def end_history(node: Node, ended: History) -> None:
    """Let no more gradients through `node`, and free what it kept for them."""
    node.history = ended
    if node.data is not None:
        node.inputs = ()


def release(leaf: Node, ended: History, newer_than: int = 0) -> None:
    """End the history of `leaf` and of all that is downstream, or of the newer nodes alone."""
    reached, seen = [leaf], {leaf}
    for node in reached:
        for weak in node.readers:
            if (reader := weak()) is not None and reader.history is LIVE and reader not in seen:
                seen.add(reader)
                reached.append(reader)
        if node.serial > newer_than:
            end_history(node, ended)
