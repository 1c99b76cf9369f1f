"""`Graph`, a piece of a program as a value, and the one way each to make it and to copy it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain, pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from rushlight.ir.dtypes import DType
from rushlight.ir.families import EXTENT, Family, filled
from rushlight.ir.modes import grad_enabled, setting
from rushlight.ir.node import LIVE, History, Node, ancestors
from rushlight.ir.ops.sources import SCALAR, Constant, Iota, argument, constant
from rushlight.ir.primitive import GetItem, Primitive
from rushlight.ir.shapes import Shape


class Type(NamedTuple):
    """A node without its value."""

    shape: Shape
    dtype: DType
    device: str
    history: History | None = None


def type_of(node: Node) -> Type:
    return Type(node.shape, node.dtype, node.device, node.history)


@dataclass(frozen=True, eq=False)
class Graph:
    """A function that keeps no node or value alive, and equals any other of the same structure.

    Values go by number: `i` is the result of `ops[i]`, and `~i` is argument `i`. Each operation
    reads the next `arities[i]` of `sources`. Shapes and dtypes follow from those of the arguments.
    """

    arguments: tuple[Type, ...]
    ops: tuple[Primitive, ...]
    arities: tuple[int, ...]
    sources: tuple[int, ...]
    outputs: tuple[int, ...]
    # A graph that will only be run needs neither its values' histories nor its outputs' types.
    histories: tuple[History | None, ...] = ()
    results: tuple[Type, ...] = ()

    @cached_property
    def _hash(self) -> int:
        return hash((self.family, self.extents))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        is_related = isinstance(other, Graph) and self.family is other.family
        return is_related and self.extents == other.extents  # type: ignore[attr-defined]

    @cached_property
    def family(self) -> Family:
        """What it is apart from its `extents`."""
        arguments, results = (
            tuple([((EXTENT,) * len(x[0]), x[1], x[2], x[3]) for x in types])
            for types in (self.arguments, self.results)
        )
        wiring = _Wiring(self.arities, self.sources, self.outputs, self.histories)
        return Family(_rebuilt, (arguments, tuple(map(_family, self.ops)), wiring, results))

    @cached_property
    def extents(self) -> tuple[Any, ...]:
        parts = map(_shape, self.arguments), map(_extents, self.ops), map(_shape, self.results)
        return tuple(chain.from_iterable(chain(*parts)))

    def at(self, extents: Sequence[Any]) -> Graph:
        """The graph of the same family that has these extents."""
        return _Relative(self.family, tuple(extents))

    @cached_property
    def may_raise(self) -> bool:
        notes = self.family.notes
        if "may_raise" not in notes:
            notes["may_raise"] = any(op.may_raise for op in self.ops)
        return bool(notes["may_raise"])

    def rows(self) -> Iterator[tuple[Primitive, tuple[int, ...]]]:
        """Each operation, with the numbers of its inputs."""
        spans = pairwise(accumulate(self.arities, initial=0))
        return zip(self.ops, (self.sources[start:end] for start, end in spans), strict=True)

    def record(self, inputs: Sequence[Node], apply: Apply | None = None) -> list[Node]:
        """Record the graph on `inputs`, and give a list that its numbers index.

        `apply(number, op, inputs)` may take the place of each `op(*inputs)`.
        """
        values: list[Node] = [*[None] * len(self.ops), *reversed(inputs)]  # type: ignore[list-item]
        for number, (op, sources) in enumerate(self.rows()):
            given = [values[source] for source in sources]
            if apply is not None:
                values[number] = apply(number, op, given)
                continue
            node = values[number] = op(*given)
            if self.histories and self.histories[number] is not LIVE:
                node.history = self.histories[number]
        return values

    def __call__(self, *inputs: Node) -> list[Node]:
        values = self.record(inputs)
        return [values[output] for output in self.outputs]

    def instance(self) -> Subgraph:
        """The graph as new nodes, on stand-ins, with the histories that it was recorded with."""
        arguments = [argument(*declared) for declared in self.arguments]
        with setting(grad_enabled, True):
            values = self.record(arguments)
        return Subgraph(arguments, values[: len(self.ops)], [values[y] for y in self.outputs])


class _Relative(Graph):
    """A family at some extents. Binding a plan needs no more, so the rest is made on demand."""

    def __init__(self, family: Family, extents: tuple[Any, ...]) -> None:
        _, _, wiring, results = family.form
        last = iter(extents[len(extents) - sum([len(form[0]) for form in results]) :])
        results = tuple(map(Type._make, filled(results, last)))
        vars(self).update(wiring._asdict(), family=family, extents=extents, results=results)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in ("arguments", "ops"):
                raise AttributeError(name)
            arguments, ops = filled(self.family.form[:2], iter(self.extents))
            vars(self).update(arguments=tuple(map(Type._make, arguments)), ops=ops)
            return vars(self)[name]


_family, _extents, _shape = map(attrgetter, ("family", "extents", "shape"))


class _Wiring(NamedTuple):
    """The part of a graph that has no extents in it."""

    arities: tuple[int, ...]
    sources: tuple[int, ...]
    outputs: tuple[int, ...]
    histories: tuple[History | None, ...]


def _rebuilt(arguments: Any, ops: tuple[Primitive, ...], wiring: _Wiring, results: Any) -> Graph:
    return Graph(tuple(map(Type._make, arguments)), ops, *wiring, tuple(map(Type._make, results)))


Apply = Callable[[int, Primitive, list[Node]], Node]


class Subgraph(NamedTuple):
    """The `nodes` between `arguments` and `outputs`, oldest first."""

    arguments: Sequence[Node]
    nodes: Sequence[Node]
    outputs: Sequence[Node]

    def freeze(self, same: Mapping[Node, Node] | None = None) -> Graph:
        """The graph, in which each number is a constant. `same` maps nodes to equal arguments."""
        numbers = {x: ~position for position, x in enumerate(self.arguments)}
        numbers.update({node: numbers[twin] for node, twin in (same or {}).items()})
        nodes = self.nodes
        numbers.update(zip(nodes, range(len(nodes)), strict=True))
        return Graph(
            tuple(map(type_of, self.arguments)),
            tuple(
                [
                    constant(x.data, x.dtype, x.device, may_vary=True).op
                    if x.op is SCALAR
                    else x.op
                    for x in nodes
                ]
            ),
            tuple([len(x.inputs) for x in nodes]),
            tuple([numbers[source] for x in nodes for source in x.inputs]),
            tuple([numbers[y] for y in self.outputs]),
            tuple([x.history for x in nodes]),
            tuple(map(type_of, self.outputs)),
        )


def cut(
    outputs: Sequence[Node],
    first: Sequence[Node] = (),
    is_inside: Callable[[Node], bool] = lambda node: True,
) -> Subgraph:
    """The part behind `outputs` that `is_inside`. It takes `first`, then whatever else it reads."""
    given = set(first)
    inside = ancestors(outputs, lambda node: node not in given and is_inside(node))
    given.update(inside)
    read = dict.fromkeys([*[x for node in inside for x in node.inputs], *outputs])
    return Subgraph([*first, *[x for x in read if x not in given]], inside, outputs)


def recorded_since(start: int) -> Callable[[Node], bool]:
    """A test for the nodes newer than `start` that their primitives and inputs fully describe.

    That leaves out numbers, data, leaves, and nodes whose gradients someone watches.
    """

    def is_inside(node: Node) -> bool:
        if node.serial <= start or node.hooks or node.op.starts_history:
            return False
        if not node.inputs:
            return isinstance(node.op, Constant | Iota)
        # A tuple cannot be an argument, so its items go wherever it goes.
        return not isinstance(node.op, GetItem) or is_inside(node.inputs[0])

    return is_inside
