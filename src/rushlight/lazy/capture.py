"""The pending work behind some nodes, as a graph and a signature.

This runs before every plan, so it is written for speed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import chain, compress, count, islice
from sys import getrefcount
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

# A capture refers to a node from a list and from `numbers`, and counting adds one more.
_OWN_REFERENCES = 3
_NONE: frozenset[Any] = frozenset()


class Capture:
    """All that a program for `roots` depends on. Make it while holding `claims.lock`.

    `nodes` is the pending work, oldest first, and `inputs` the stored nodes that it reads, whose
    values are `data`. `stored` are the nodes to store, and `donated` the inputs that nothing can
    read afterwards, which `claim` covers. Captures with equal keys differ only in `data`.
    With no `claim` it is only for looking at, and changes nothing.
    """

    __slots__ = ("data", "donated", "inputs", "key", "nesting", "nodes", "stored")
    donated: Collection[Node]
    # Which of its program's results each of `stored` is.
    nesting: Sequence[int | slice]

    def __init__(self, roots: list[Node], claim: Lock | None, with_dependents: bool = True) -> None:
        # Pending nodes are numbered as they are found, and input `i` is `~i`.
        numbers = {roots[0]: 0} if len(roots) == 1 else dict(zip(dict.fromkeys(roots), count()))
        self.nodes = nodes = [*numbers]
        self.inputs: list[Node] = []
        rows: list[Any] = []
        overwritten, is_plain = _walk(nodes, nodes, self.inputs, numbers, rows)
        # In the usual small case, nothing refers to an intermediate but the one node that reads it.
        if is_plain and len(roots) == 1 and not overwritten and _is_tree(nodes):
            self.stored, self.donated, donated = roots, _NONE, _NONE
            nodes.sort(key=by_age)
        else:
            if overwritten and with_dependents:
                roots = roots + self._add_dependents(overwritten, numbers, rows)
            nodes.sort(key=by_age)
            donated = self._choose(set(roots), overwritten, numbers, Counter(rows), claim)
        self.data: list[Any] = []
        layouts = []
        for node in self.inputs:
            self.data.append(value := node.data)
            layouts.append(value.layout if type(value) is Buffer else node.dtype)
        number = numbers.__getitem__
        order, stored = (*map(number, nodes),), (*map(number, self.stored),)
        self.key = nodes[0].device, tuple(layouts), donated, tuple(rows), order, stored

    def _add_dependents(
        self, overwritten: list[Node], numbers: dict[Node, int], rows: list[Any]
    ) -> list[Node]:
        """Take in the results that read `overwritten`, so that writes can reuse that memory."""
        nodes, (dependents, is_contended) = self.nodes, held_dependents(overwritten)
        first, dependents = len(nodes), [x for x in dependents if x not in numbers]
        nodes += dependents
        numbers.update(zip(dependents, count(first)))
        overwritten += _walk(islice(nodes, first, None), nodes, self.inputs, numbers, rows)[0]
        if is_contended:
            # Or there would be a plan for each point that the other thread can have reached.
            overwritten.clear()
        return dependents

    def _choose(
        self,
        required: set[Node],
        overwritten: list[Node],
        numbers: dict[Node, int],
        uses: Counter[Any],
        claim: Lock | None,
    ) -> frozenset[int]:
        """Decide what is stored and donated. A reference beyond its `uses` is from outside."""
        nodes, counts = self.nodes, zip(overwritten, references(overwritten), strict=True)
        private = [x for x, n in counts if n == uses[numbers[x]] + _OWN_REFERENCES + 1]
        wanted = _wanted_later(nodes, [uses[numbers[x]] for x in nodes], required)
        spare = [x for x in private if x not in wanted and not _saves_itself(x)]
        self.donated = set(compress(spare, claims.donate(spare, claim))) if spare else _NONE
        if wanted or len(required) > 1:
            self.stored = worth_storing(nodes, required, wanted, self.donated)
        else:
            self.stored = [*required]
        return frozenset([~numbers[x] for x in self.donated])

    def frozen(self) -> tuple[Graph, Signature, str]:
        """What to compile, and for which device. It keeps none of the values alive."""
        device, layouts, donated, rows, order, stored = self.key
        types = tuple([Type(x.shape, x.dtype, device) for x in self.inputs])
        buffers: list[Any] = [x if isinstance(x, tuple) else None for x in layouts]
        for position in donated:  # A claim would have done this to the buffer itself.
            if buffers[position].is_constant:
                buffers[position] = buffers[position]._replace(is_constant=False)
        starts = [*(at for at, x in enumerate(rows) if type(x) is not int), len(rows)]
        ranks = dict(zip(order, count()))
        sources = [rows[starts[at] + 1 : starts[at + 1]] for at in order]
        graph = Graph(
            types,
            tuple([rows[starts[at]] for at in order]),
            tuple(map(len, sources)),
            tuple([x if x < 0 else ranks[x] for x in chain.from_iterable(sources)]),
            tuple(map(ranks.__getitem__, stored)),
        )
        return graph, Signature(tuple(buffers), donated), device

    def commit(self, results: tuple[Buffer, ...]) -> None:
        """Store the results. Another thread may have computed some of them meanwhile."""
        with claims.lock:
            for node, position in zip(self.stored, self.nesting):  # noqa: B905
                if node.data is None:
                    node.store(results[position])
                elif node.history is not LIVE:
                    node.inputs = ()  # In case Ctrl-C came in the middle of `store`.
                if type(position) is slice or node.history is LIVE:
                    _share_with_readers(node)
            # Last, since a signal handler learns from their claims that this is unfinished.
            for spent in self.donated:
                spent.data = None


def _walk(
    unseen: Iterable[Node],
    nodes: list[Node],
    inputs: list[Node],
    numbers: dict[Node, int],
    rows: list[Any],
) -> tuple[list[Node], bool]:
    """Add the ancestors of `unseen`, which is the end of `nodes`, to that list or to `inputs`.

    `rows` gets each one's primitive, followed by the numbers of its inputs. This gives the inputs
    that have been overwritten, and whether no node has a history or is cached.
    """
    overwritten, is_plain = [], True
    for node in unseen:
        rows.append(node.op)
        if node.history is LIVE or node.is_cached:
            is_plain = False
        for source in node.inputs:
            if source in numbers:
                rows.append(numbers[source])
                continue
            if source.data is None:
                number = len(nodes)
                nodes.append(source)
            else:
                number = ~len(inputs)
                inputs.append(source)
                if source.is_overwritten:
                    overwritten.append(source)
            numbers[source] = number
            rows.append(number)
    return overwritten, is_plain


def _is_tree(nodes: list[Node]) -> bool:
    """Whether all but the first have one reference each, besides the capture's and the slice's."""
    return len(nodes) == 1 or max(map(getrefcount, nodes[1:])) == _OWN_REFERENCES + 2


def _wanted_later(nodes: list[Node], uses: list[int], required: set[Node]) -> set[Node]:
    """The other nodes that can be read after the plan. Cached ones are added to `required`."""
    wanted: set[Node] = set()
    reachable: set[Node] = set()  # Through the history of something that is held.
    counts = references(nodes)
    for node in reversed(nodes):
        is_held = counts.pop() > uses.pop() + _OWN_REFERENCES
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
