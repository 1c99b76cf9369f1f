"""Doing work once for many shapes.

The first extents are worked on as they are. When others come, those that have changed become
symbols, and that result then serves all extents that meet its conditions. Work on symbols decides
just what work on their values would, so no result depends on which shapes came before.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

from rushlight.ir.graph import Graph
from rushlight.ir.symbols import Symbol, Tape, Values, Variants, concrete, example, pinned

T = TypeVar("T")

# Results differ where a size crosses a threshold, or is 1. Few things have more than three.
_MAX_VARIANTS = 32


class _Variant(NamedTuple, Generic[T]):
    # The extents that it was made for, and where the tape's inputs are among them.
    extents: list[Any]
    inputs: list[int]
    # The position of each extent that varies, with the number of the input that it equals.
    varying: list[tuple[int, int]]
    result: T


class Generalizer(Generic[T]):
    """Remembers what one function has made of lists of extents, all of one length."""

    def __init__(self) -> None:
        self.made = 0
        self._variants: Variants[_Variant[T]] = Variants(_MAX_VARIANTS)
        # The first extents. Those that have had other values, and always equal ones, share a kind.
        self._first: list[Any] = []
        self._kinds: list[int | None] = []

    def __len__(self) -> int:
        return len(self._variants)

    def find(self, extents: list[Any], make: Callable[[list[Any]], T]) -> tuple[T, Values]:
        """`make(extents)`, perhaps in terms of symbols, and the values of those.

        `make` is given the very same list if none of its items is to be a symbol.
        """
        for tape, variant in self._variants:
            inputs, expected = [extents[at] for at in variant.inputs], variant.extents.copy()
            for at, kind in variant.varying:
                expected[at] = inputs[kind]
            if expected == extents and (values := tape.replay(inputs)) is not None:
                self._variants.put_first(tape, variant)
                return variant.result, values

        tape, kinds = Tape(), self._refined(extents)
        places = {kind: at for at, kind in enumerate(kinds) if kind is not None}
        symbols = tape.symbols([extents[at] for at in places.values()])
        pairs = zip(extents, kinds, strict=True)
        result = make([x if k is None else symbols[k] for x, k in pairs] if symbols else extents)
        tape.close()
        self.made += 1
        varying = [(at, kind) for at, kind in enumerate(kinds) if kind is not None]
        self._variants.put_first(tape, _Variant(extents, [*places.values()], varying, result))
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


Note = tuple[Any, ...]


class Recordings:
    """The graphs that one function records for any extents, each with a note that may vary too.

    Any code can record, so its work on symbols is compared with its work on their values.
    """

    def __init__(self) -> None:
        self._generalizer: Generalizer[tuple[Graph, Note]] = Generalizer()

    def find(
        self, extents: list[Any], record: Callable[[list[Any]], tuple[Graph, Note]]
    ) -> tuple[Graph, Note]:
        """What `record(extents)` gives."""
        if Symbol in map(type, extents):
            return record(extents)

        def make(given: list[Any]) -> tuple[Graph, Note]:
            expected = record(extents)
            # Symbols are not worth a second recording if they have kept being pinned.
            if given is not extents and self._generalizer.made < _MAX_VARIANTS:
                with suppress(Exception):
                    if _summary(*(found := record(given))) == _summary(*expected):
                        return found
            for x in given:
                pinned(x)
            return expected

        (graph, note), values = self._generalizer.find(extents, make)
        if not values:
            return graph, note
        numbers = [values[x.slot] if type(x) is Symbol else x for x in graph.extents]
        return graph.at(numbers), tuple([concrete(x, values) for x in note])


def _summary(graph: Graph, note: Note) -> tuple[Any, ...]:
    # As text, 1 differs from 1.0, and NaN is like itself.
    return graph.family, repr([*map(example, graph.extents)]), *map(example, note)
