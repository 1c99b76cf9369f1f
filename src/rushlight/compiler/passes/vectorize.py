"""Which loop vectors should run along."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from math import prod

from rushlight.compiler.ir.blocks import POSITIONS, Access, coalesce
from rushlight.compiler.ir.expressions import Expression, Load, natural_order
from rushlight.ir.shapes import Axes, Shape, Strides
from rushlight.ir.symbols import decision

# In loads of a whole vector: what a strided one costs, and what starting a loop does.
_STRIDED_COST, _LOOP_COST = 12, 8
# Memory order decides a reduction's direction, unless another loop costs at most this share.
_CLEARLY_BETTER = 0.6
# An operand that is read this many times over, in a space of this many points, repays a copy.
_REPEATS, _LARGE = 4, 1 << 14
# One that is read this many times over repays a copy that is longer than itself.
_MANY_REPEATS = 16
# Stands for the distance between elements that an index chooses.
_FAR = 1 << 40

# Each loop is `(axis, extent)`.
Loop = tuple[int, int]


def _cost_per_element(loop: Loop, walks: Sequence[Strides], lanes: int) -> float:
    axis, extent = loop
    per_vector = sum(abs(walk[axis]) if abs(walk[axis]) <= 1 else _STRIDED_COST for walk in walks)
    return (per_vector * -(-extent // lanes) + _LOOP_COST) / extent


@decision
def cheapest_loop(loops: tuple[Loop, ...], walks: tuple[Strides, ...], lanes: int) -> int:
    """The number of the loop that vectors should run along. Of equals, it is the last."""
    return min(reversed(range(len(loops))), key=lambda n: _cost_per_element(loops[n], walks, lanes))


def can_be_copied(access: Access) -> bool:
    """Whether `access` repeats plain memory, so that a copy in another layout would be smaller."""
    return access.block is not POSITIONS and not access.indexed and not all(access.strides)


def _repays_a_copy(strides: Strides, shape: Shape) -> bool:
    return prod(compress(shape, strides)) * _REPEATS <= prod(shape) >= _LARGE


@decision
def is_worth_copying(strides: Strides, shape: Shape, axis: int, lanes: int) -> bool:
    """Whether an operand should be laid out afresh for vectors that run along `axis`."""
    return 1 < lanes <= shape[axis] and _repays_a_copy(strides, shape)


def short_runs(x: Expression, shape: Shape, lanes: int) -> tuple[int, int] | None:
    """The two innermost axes of `x`, if the inner is too short for vectors but both will do.

    They can be one loop once the small operands that go along only one of them are repeated along
    the other. That is so for a pixel's channels, and for those of a group in group norm.
    """
    order = [axis for axis in natural_order(x, shape) if shape[axis] > 1]
    if len(order) < 3 or (type(shape[order[-1]]) is int and shape[order[-1]] >= 2 * lanes):
        return None
    operands = tuple([(a.strides, can_be_copied(a)) for a in x.accesses])
    outer, inner = order[-2:]
    return (outer, inner) if _can_merge(outer, inner, lanes, shape, operands) else None


@decision
def _can_merge(
    outer: int, inner: int, lanes: int, shape: Shape, operands: tuple[tuple[Strides, bool], ...]
) -> bool:
    def fits(strides: Strides, can_move: bool) -> bool:
        if strides[outer] == strides[inner] * shape[inner] and strides[inner] in (0, 1):
            return True
        absent = (
            n for axis, n in enumerate(shape) if axis not in (outer, inner) and not strides[axis]
        )
        return can_move and prod(absent) >= _MANY_REPEATS

    is_short = shape[inner] < 2 * lanes and shape[inner] % lanes > 0
    return is_short and all(fits(*x) for x in operands)


def vector_axis(x: Expression, shape: Shape, axes: Axes, lanes: int) -> int | None:
    """The axis for the vectors of a reduction of `x` over `axes`, if any is longer than 1."""
    order = tuple([axis for axis in natural_order(x, shape) if shape[axis] > 1])
    if len(order) < 2 or lanes == 1:
        return order[-1] if order else None
    walks = _gathering_walks(x)
    memory = (a for a in x.accesses if a.block is not POSITIONS)
    operands = tuple([(walks.get(a, a.strides), not a.indexed) for a in memory])
    return _cheapest_axis(axes, order, lanes, shape, operands)


def _gathering_walks(x: Expression) -> dict[Access, Strides]:
    """For each gather in `x`, strides that are far apart wherever its index varies."""
    nodes, found = [x], {}
    for node in nodes:
        nodes += (arg for arg in node.args if any(a.indexed for a in arg.accesses))
        if isinstance(node, Load) and node.args:
            indices = [a.strides for a in node.args[0].accesses]
            walks = zip(node.access.strides, *indices, strict=True)
            found[node.access] = tuple(_FAR if any(others) else own for own, *others in walks)
    return found


@decision
def _cheapest_axis(
    axes: Axes, order: Axes, lanes: int, shape: Shape, operands: tuple[tuple[Strides, bool], ...]
) -> int:
    walks = [x for x, can_move in operands if not (can_move and _repays_a_copy(x, shape))]
    costs = {
        loop[0]: _cost_per_element(loop, walks, lanes)
        for is_reduced in (False, True)
        for loop in coalesce((a for a in order if (a in axes) == is_reduced), shape, walks)
    }
    best = min(costs, key=costs.__getitem__)
    return best if walks and costs[best] <= _CLEARLY_BETTER * costs[order[-1]] else order[-1]
