"""The bound on history that `backward` has been through already.

It stays so that `backward` can be repeated. But a loop that keeps each loss would keep each turn's
activations with it, so past a limit the oldest is released, as PyTorch releases all of it at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from weakref import ref

from rushlight.ir.errors import user_line
from rushlight.ir.node import LIVE, History, Node
from rushlight.ir.passes.autodiff import end_history
from rushlight.lazy.backlog import MAX_BYTES, NODE_BYTES
from rushlight.lazy.holders import current, holder_of


class _Pass:
    """The nodes that one reverse pass visited, and its line."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes, self.line = list(map(ref, nodes)), user_line()
        self.total = 0  # The bytes that this pass and the earlier ones keep, once it is counted.

    def weigh(self, visited: set[Node]) -> int:
        """Forget all but the nodes that have a live history and are not `visited`."""
        alive = [x for weak in self.nodes if (x := weak()) is not None and x.history is LIVE]
        alive = [x for x in alive if x not in visited and not x.op.starts_history]
        self.nodes = list(map(ref, alive))
        # A history also keeps what it read, such as a batch, and every item of a tuple.
        read = {x for node in alive for x in node.inputs if x.history is not LIVE}
        kept = [*alive, *[x for x in read if holder_of(x) is None]]
        items = [item for x in alive if type(x.data) is tuple for item in x.data]
        return sum([x.nbytes + NODE_BYTES for x in kept] + [x.layout.nbytes for x in items])


def note_backward(nodes: Sequence[Node], *, retain: bool) -> None:
    """A reverse pass is about to visit `nodes`. With `retain`, they are not released for that."""
    passes = current.backlog.differentiated
    if passes:
        visited, latest = set(nodes), passes.pop()
        earlier = passes[-1].total if passes else 0
        if earlier > MAX_BYTES:
            earlier = _release_oldest(visited.union(filter(None, (x() for x in latest.nodes))))
        latest.total = earlier + latest.weigh(visited)
        if latest.nodes:
            passes.append(latest)
    passes.append(_Pass(() if retain else nodes))


def _release_oldest(spared: set[Node]) -> int:
    """Release passes until half of the limit is free, and give the bytes that remain."""
    passes = current.backlog.differentiated
    weights = [x.weigh(spared) for x in passes]
    total, kept, remaining = sum(weights), [], 0
    for old, weight in zip(passes, weights, strict=True):
        if total > MAX_BYTES // 2:
            total -= weight
            ended = History(f"the backward at {old.line}, which had no retain_graph=True")
            for node in filter(None, (weak() for weak in old.nodes)):
                end_history(node, ended)
        elif weight:
            old.total = remaining = remaining + weight
            kept.append(old)
    passes.clear()
    passes.extend(kept)
    return remaining
