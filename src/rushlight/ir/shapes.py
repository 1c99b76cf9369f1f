"""Arithmetic on shapes, axes and strides. Strides count elements, not bytes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from math import prod
from typing import SupportsIndex, cast

from rushlight.ir.errors import AxisError, DTypeError, ShapeError
from rushlight.ir.symbols import Symbol

Shape = tuple[int, ...]
Axes = tuple[int, ...]
Strides = tuple[int, ...]

# Enough for every distinct shape of a large model, at a few hundred bytes each.
_REMEMBERED = 4096


@lru_cache(_REMEMBERED)
def broadcast_shapes(operation: str, *shapes: Shape) -> Shape:
    """The shape that all of `shapes` stretch to."""
    rank = max(map(len, shapes), default=0)
    result = [1] * rank
    for shape in shapes:
        for axis, extent in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent not in (1, result[axis]):
                raise ShapeError(
                    f"{operation} needs shapes that broadcast together",
                    got={"shapes": " and ".join(map(str, shapes))},
                    hint="Counting from the last axis, lengths must be equal or 1.",
                )
    return tuple(result)


def refuse_boolean(operation: str, role: str, value: object) -> None:
    """Python counts `True` as 1, but in place of an integer it is a flag in the wrong place."""
    if type(value) is bool:
        raise DTypeError(
            f"{operation} needs an integer as {role}, not {value}", hint="Pass flags by keyword."
        )


def as_integer(operation: str, role: str, value: SupportsIndex) -> int:
    if type(value) is Symbol:
        return cast(int, value)
    refuse_boolean(operation, role, value)
    try:
        return operator.index(value)
    except TypeError:
        raise DTypeError(f"{operation} needs an integer {role}", got={role: repr(value)}) from None


def normalize_axis(operation: str, axis: SupportsIndex, rank: int) -> int:
    """`axis` counted from the front."""
    number = axis if type(axis) is int else as_integer(operation, "axis", axis)
    if not -rank <= number < rank:
        raise AxisError(f"{operation}: axis {number} is out of range for {rank} dimensions")
    return number % rank


def normalize_axes(
    operation: str, axes: SupportsIndex | Iterable[SupportsIndex] | None, rank: int
) -> Axes:
    """`axes` counted from the front, in the order given. `None` means all of them."""
    if axes is None:
        return tuple(range(rank))
    if hasattr(axes, "__index__"):  # Thirty times quicker than `isinstance` on a protocol.
        return (normalize_axis(operation, axes, rank),)  # type: ignore[arg-type]
    result = tuple(normalize_axis(operation, axis, rank) for axis in axes)
    if len(set(result)) != len(result):
        raise AxisError(f"{operation} was given an axis twice", got={"axes": axes})
    return result


def are_same(a: Shape, b: Shape) -> bool:
    """`a == b`, which by itself would compare symbols even in shapes of different ranks."""
    return len(a) == len(b) and a == b


def with_extent(shape: Shape, axis: int, extent: int) -> Shape:
    return (*shape[:axis], extent, *shape[axis + 1 :])


def collapsed(shape: Shape, axes: Axes) -> Shape:
    """`shape` with each of `axes` at length 1."""
    return tuple(1 if axis in axes else extent for axis, extent in enumerate(shape))


def inverse(order: Sequence[int]) -> Axes:
    """The permutation that undoes `order`."""
    return tuple(sorted(range(len(order)), key=order.__getitem__))


@lru_cache(_REMEMBERED)
def dense_strides(shape: Shape, order: Axes | None = None) -> Strides:
    """Strides without gaps, with axes nested in `order` (outermost first; C order by default)."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def reshape_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The runs of `old` and `new` axes that hold the same elements, leaving out length 1."""
    sources = [axis for axis, extent in enumerate(old) if extent != 1][::-1]
    targets = [axis for axis, extent in enumerate(new) if extent != 1][::-1]
    groups = []
    while sources:
        left, right = [sources.pop()], [targets.pop()]
        while gap := prod(old[axis] for axis in left) - prod(new[axis] for axis in right):
            if gap < 0:
                left.append(sources.pop())
            else:
                right.append(targets.pop())
        groups.append((left, right))
    return groups


@lru_cache(_REMEMBERED)
def reshaped_strides(old: Shape, strides: Strides, new: Shape) -> Strides | None:
    """The strides that show the same memory in shape `new`, or `None` if that needs a copy."""
    if 0 in old:
        return dense_strides(new)
    result = [0] * len(new)
    for sources, targets in reshape_groups(old, new):
        for outer, inner in pairwise(sources):
            if strides[outer] != strides[inner] * old[inner]:
                return None
        step = strides[sources[-1]]
        for axis in reversed(targets):
            result[axis] = step
            step *= new[axis]
    return tuple(result)
