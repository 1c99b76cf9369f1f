"""The pending work behind some nodes, as a graph and a signature.

This runs before every plan, so it is written for speed.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from threading import Lock
from typing import Any

from rushlight.compiler import Signature
from rushlight.ir.buffer import Buffer
from rushlight.ir.graph import Graph, Type
from rushlight.ir.node import LIVE, Node, by_age
from rushlight.ir.ops.identities import Detach
from rushlight.ir.passes.retention import worth_storing
from rushlight.ir.primitive import GetItem
from rushlight.lazy import claims
from rushlight.lazy.claims import references
from rushlight.lazy.holders import held_dependents

# A capture refers to a node from a list and from `uses`, and counting adds one more.
_OWN_REFERENCES = 3


class Capture:
    """All that a program for `roots` depends on. Make it while holding `claims.lock`.

    `nodes` is the pending work, oldest first, and `inputs` the stored nodes that it reads, whose
    values are `data`. `stored` are the nodes to store, and `donated` the inputs that nothing can
    read afterwards, which `claim` covers. Captures with equal keys differ only in `data`.
    With no `claim` it is only for looking at, and changes nothing.
    """

    __slots__ = ("data", "donated", "inputs", "key", "nodes", "stored")

    def __init__(
        self, roots: list[Node], claim: Lock | None, *, with_dependents: bool = True
    ) -> None:
        # How often the pending work reads each node. Any further reference is from outside.
        uses = dict.fromkeys(roots, 0)
        self.nodes = nodes = [*uses]
        self.inputs: list[Node] = []
        overwritten = _collect(nodes, 0, self.inputs, uses)
        if overwritten and with_dependents:
            # Computing these now is what lets a write reuse the memory that they read.
            dependents, is_contended = held_dependents(overwritten)
            first, dependents = len(nodes), [x for x in dependents if x not in uses]
            roots, nodes[first:] = roots + dependents, dependents
            uses.update(dict.fromkeys(dependents, 0))
            overwritten += _collect(nodes, first, self.inputs, uses)
            if is_contended:
                # Or there would be a plan for each point that the other thread can have reached.
                overwritten = []
        nodes.sort(key=by_age)
        if overwritten:
            counts = zip(overwritten, references(overwritten), strict=True)
            overwritten = [x for x, count in counts if count == uses[x] + _OWN_REFERENCES + 1]

        required = set(roots)
        wanted = _wanted_later(nodes, uses, required)
        self.donated: Collection[Node] = ()
        if overwritten:
            spare = [x for x in overwritten if x not in wanted and not _saves_itself(x)]
            self.donated = {x for x, given in zip(spare, claims.donate(spare, claim)) if given}  # noqa: B905
        if wanted or len(required) > 1:
            self.stored = worth_storing(nodes, required, wanted, self.donated)
        else:
            self.stored = [*required]
        self._make_key()

    def _make_key(self) -> None:
        numbers: dict[Node, int] = {}
        data: list[Any] = []
        ops: list[Any] = []
        layouts, arities, sources = [], [], []
        for node in self.inputs:
            numbers[node] = ~len(data)
            data.append(value := node.data)
            layouts.append(value.layout if type(value) is Buffer else node.dtype)
        for node in self.nodes:
            numbers[node] = len(ops)
            ops.append(node.op)
            arities.append(len(inputs := node.inputs))
            for source in inputs:
                sources.append(numbers[source])
        number = numbers.__getitem__
        self.data = data
        self.key = (
            node.device,
            tuple(layouts),
            frozenset([~number(x) for x in self.donated]) if self.donated else frozenset(),
            *(tuple(ops), tuple(arities), tuple(sources), tuple(map(number, self.stored))),
        )

    def frozen(self) -> tuple[Graph, Signature, str]:
        """What to compile, and for which device. It keeps none of the values alive."""
        device, layouts, donated, *structure = self.key
        types = tuple([Type(x.shape, x.dtype, device) for x in self.inputs])
        buffers: list[Any] = [x if isinstance(x, tuple) else None for x in layouts]
        for position in donated:  # A claim would have done this to the buffer itself.
            buffers[position] = buffers[position]._replace(is_constant=False)
        return Graph(types, *structure), Signature(tuple(buffers), donated), device

    def commit(self, nesting: Sequence[int | slice], results: tuple[Buffer, ...]) -> None:
        """Store the results. Another thread may have computed some of them meanwhile."""
        with claims.lock:
            for node, position in zip(self.stored, nesting, strict=True):
                if node.data is None:
                    node.store(results[position])
                elif node.history is not LIVE:
                    node.inputs = ()  # In case Ctrl-C came in the middle of `store`.
                if type(position) is slice or node.history is LIVE:
                    _share_with_readers(node)
            # Last, since a signal handler learns from their claims that this is unfinished.
            for spent in self.donated:
                spent.data = None


def _collect(
    nodes: list[Node], first: int, inputs: list[Node], uses: dict[Node, int]
) -> list[Node]:
    """Add the ancestors of `nodes[first:]` to the lists, and give the overwritten inputs."""
    overwritten = []
    while first < len(nodes):
        for source in nodes[first].inputs:
            if source in uses:
                uses[source] += 1
                continue
            uses[source] = 1
            if source.data is None:
                nodes.append(source)
                continue
            inputs.append(source)
            if source.is_overwritten:
                overwritten.append(source)
        first += 1
    return overwritten


def _wanted_later(nodes: list[Node], uses: dict[Node, int], required: set[Node]) -> set[Node]:
    """The other nodes that can be read after the plan. Cached ones are added to `required`."""
    wanted: set[Node] = set()
    reachable: set[Node] = set()  # Through the history of something that is held.
    counts = references(nodes)
    for node in reversed(nodes):
        is_held = counts.pop() > uses[node] + _OWN_REFERENCES
        if node.is_cached:
            required.add(node)
        elif is_held and node not in required:
            wanted.add(node)
        if node.history is LIVE and (is_held or node in reachable):
            reachable.update(node.inputs)
            wanted.update(node.op.saved(node))
    return wanted


def _saves_itself(node: Node) -> bool:
    return node.history is LIVE and node in node.op.saved(node)


def _share_with_readers(node: Node) -> None:
    """Store the items of a tuple, and the detached twins that would keep a history alive."""
    for reader in node.live_readers():
        if reader.data is None:
            if isinstance(reader.op, GetItem):
                reader.store(node.data[reader.op.index])
            elif isinstance(reader.op, Detach) and not claims.is_traced_elsewhere():
                reader.store(node.data)
