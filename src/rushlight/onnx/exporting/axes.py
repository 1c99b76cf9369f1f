"""The free axes of a model's inputs, and which of them must have one length."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

from rushlight.ir.shapes import Shape, as_integer, normalize_axis
from rushlight.onnx.exporting.tracing import Subject

# For an argument's position: one axis, several, or a name for each.
DynamicAxes: TypeAlias = Mapping[int, int | Sequence[int] | Mapping[int, str]]

# Among up to this many axes of one length, each pair is tried by itself.
_FEW_AXES = 8


class FreeAxis(NamedTuple):
    name: str
    # The number of each input that has it, and which of its axes it is.
    places: tuple[tuple[int, int], ...]
    example: int

    @property
    def general(self) -> int:
        """A length to trace with. A length of 1 would be broadcast, and so leave no mark."""
        return max(self.example, 2)


def shapes_at(subject: Subject, axes: Sequence[FreeAxis], lengths: Sequence[Any]) -> list[Shape]:
    shapes = [list(x.example.shape) for x in subject.inputs]
    for axis, length in zip(axes, lengths, strict=True):
        for number, position in axis.places:
            shapes[number][position] = length
    return [*map(tuple, shapes)]


def free_axes(subject: Subject, given: DynamicAxes) -> list[FreeAxis]:
    """Axes are one if they have one name, or if the model lets them change only together."""
    axes = _declared(subject, given)

    def can_change(group: Sequence[FreeAxis]) -> bool:
        n = group[0].general
        return any(
            subject.takes(
                shapes_at(subject, axes, [new if x in group else x.general for x in axes])
            )
            for new in dict.fromkeys((2 * n, n - 1, n // 2, n + 1))
            if new > 1
        )

    found = []
    for length in dict.fromkeys(x.example for x in axes):
        alike = [x for x in axes if x.example == length]
        for group in _groups(alike):
            if group and set(group) <= set(alike) and (len(alike) == 1 or can_change(group)):
                found.append(group[0]._replace(places=tuple(p for x in group for p in x.places)))
                alike[:] = [x for x in alike if x not in group]
        found += alike
    return sorted(found, key=lambda x: x.places)


def _groups(left: list[FreeAxis]) -> Iterator[Sequence[FreeAxis]]:
    """Small groups first. The caller takes from `left` those that it has placed."""
    yield from combinations(left, 1)
    if len(left) <= _FEW_AXES:
        yield from combinations(left, 2)
    for position in sorted({x.places[0][1] for x in left}):
        yield [x for x in left if x.places[0][1] == position]
    yield list(left)


def _declared(subject: Subject, given: DynamicAxes) -> list[FreeAxis]:
    if not isinstance(given, Mapping):
        raise TypeError("dynamic_axes maps an input's position to its free axes, as in {0: [0]}")
    found: dict[str, FreeAxis] = {}
    for key, listed in given.items():
        position = as_integer("export", "position in dynamic_axes", key)
        inputs = [(number, x) for number, x in enumerate(subject.inputs) if x.position == position]
        if not inputs:
            raise ValueError(f"dynamic_axes names input {key}, which is no tensor or is not there")
        if not isinstance(listed, Mapping):
            listed = dict.fromkeys(listed if isinstance(listed, Sequence) else [listed], "")
        for number, x in inputs:
            names = {normalize_axis("export", a, x.example.ndim): n for a, n in listed.items()}
            for axis, name in names.items():
                name, length = str(name) or f"{x.name}_{axis}", x.example.shape[axis]
                old = found.get(name, FreeAxis(name, (), length))
                if old.example != length:
                    raise ValueError(f"the axis {name!r} is both {old.example} and {length} long")
                found[name] = old._replace(places=(*old.places, (number, axis)))
    return list(found.values())
