"""Primitives and graphs, apart from the numbers in them that follow from shapes.

Such a thing has a `family`, which is the same for all shapes, and its `extents`: those numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from rushlight.ir.symbols import Symbol

# Marks the place of an extent in a form.
EXTENT = object()


class Family:
    """`build` with arguments that lack their extents. Equal families are one object."""

    __slots__ = ("__weakref__", "build", "form", "notes")
    _alive: ClassVar[WeakValueDictionary[Hashable, Family]] = WeakValueDictionary()

    build: Callable[..., Any]
    form: tuple[Any, ...]
    # What others have worked out about it, which is then kept for just as long as it is.
    notes: dict[Hashable, Any]

    def __new__(cls, build: Callable[..., Any], form: tuple[Any, ...]) -> Family:
        if (family := cls._alive.get((build, form))) is None:
            family = object.__new__(cls)
            family.build, family.form, family.notes = build, form, {}
            family = cls._alive.setdefault((build, form), family)
        return family


def form_of(value: Any, extents: list[Any]) -> Any:
    """`value` without its numbers, which are added to `extents`."""
    kind = type(value)
    if kind is int or kind is float or kind is Symbol:
        extents.append(value)
        return EXTENT
    if kind is tuple:
        return tuple([form_of(item, extents) for item in value])
    if hasattr(value, "family"):
        extents += value.extents
        return value.family
    return value


def filled(form: Any, extents: Iterator[Any]) -> Any:
    """What `form` is the form of, given the next of `extents`."""
    if type(form) is Family:
        return form.build(*filled(form.form, extents))
    if type(form) is not tuple:
        return next(extents) if form is EXTENT else form
    return tuple(
        [
            next(extents) if x is EXTENT else filled(x, extents) if type(x) in _NESTED else x
            for x in form
        ]
    )


_NESTED = frozenset({tuple, Family})
