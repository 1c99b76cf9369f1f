"""One plan for many shapes.

A graph's first shapes are planned as they are. When it comes again with others, the extents that
have changed become symbols, and that plan then serves all shapes that meet its conditions. Planning
with symbols decides just what planning with their values would, so no result depends on which
shapes came before.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Any, Generic, NamedTuple, TypeVar

from rushlight.compiler.ir.plan import Signature
from rushlight.ir.families import filled
from rushlight.ir.graph import Graph
from rushlight.ir.symbols import Tape, Values, Variants

T = TypeVar("T")

# A graph's plans differ where a size crosses a threshold, or is 1. Few have more than three.
_MAX_VARIANTS = 32


def family_of(graph: Graph, signature: Signature) -> Hashable:
    """What is the same for a graph and its signature at any shapes."""
    return graph.family, tuple([x and x.is_constant for x in signature.layouts]), *signature[1:]


class _Variant(NamedTuple, Generic[T]):
    # Where the tape's inputs are among the extents, and the others' values.
    inputs: list[int]
    fixed: list[Any]
    # For each extent, its position in the inputs followed by `fixed`.
    spread: list[int]
    result: T


class Generalizer(Generic[T]):
    """Remembers what has been made for the shapes of one family."""

    def __init__(self) -> None:
        self.made = 0
        self._variants: Variants[_Variant[T]] = Variants(_MAX_VARIANTS)
        # The first extents. Those that have had other values, and always equal ones, share a kind.
        self._first: list[Any] = []
        self._kinds: list[int | None] = []

    def __len__(self) -> int:
        return len(self._variants)

    def find(
        self, graph: Graph, signature: Signature, make: Callable[[Graph, Signature], T]
    ) -> tuple[T, Values]:
        """`make(graph, signature)`, perhaps in terms of symbols, and the values of those."""
        extents = [
            *graph.extents,
            *chain.from_iterable([x.strides for x in signature.layouts if x]),
        ]
        for tape, variant in self._variants:
            inputs = [extents[at] for at in variant.inputs]
            if list(map((inputs + variant.fixed).__getitem__, variant.spread)) != extents:
                continue
            if (values := tape.replay(inputs)) is not None:
                self._variants.put_first(tape, variant)
                return variant.result, values

        tape, kinds = Tape(), self._refined(extents)
        places = {kind: at for at, kind in enumerate(kinds) if kind is not None}
        symbols = dict(
            zip(places, tape.symbols([extents[at] for at in places.values()]), strict=True)
        )
        if symbols:
            given = (
                x if kind is None else symbols[kind] for x, kind in zip(extents, kinds, strict=True)
            )
            graph = filled(graph.family, given)
            layouts = (
                x and x._replace(shape=y.shape, strides=tuple([next(given) for _ in y.shape]))
                for x, y in zip(signature.layouts, graph.arguments, strict=True)
            )
            signature = signature._replace(layouts=tuple(layouts))
        result = make(graph, signature)
        tape.close()
        self.made += 1
        spread = [len(places) + at if kind is None else kind for at, kind in enumerate(kinds)]
        self._variants.put_first(tape, _Variant([*places.values()], extents, spread, result))
        return result, tape.values

    def _refined(self, extents: Sequence[Any]) -> list[int | None]:
        """The kinds of the extents, numbered from 0, once these values have been seen too."""
        if not self._first:
            self._kinds, self._first = [None] * len(extents), [*extents]
        numbers: dict[Any, int] = {}
        kinds = self._kinds = [
            None
            if kind is None and (value is first or value == first)
            else numbers.setdefault((kind, first, type(value), value), len(numbers))
            for kind, first, value in zip(self._kinds, self._first, extents, strict=True)
        ]
        return kinds
