"""Which loop vectors should run along, and loop orders that keep strided operands in cache."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from math import prod

from rushlight.compiler.ir.blocks import POSITIONS, Access, coalesce
from rushlight.compiler.ir.expressions import Expression, natural_order
from rushlight.ir.shapes import Axes, Shape, Strides
from rushlight.ir.symbols import decision

# In loads of a whole vector: what a strided one costs, and what starting a loop does.
_STRIDED_COST, _LOOP_COST = 12, 8
# Memory order decides a reduction's direction, unless another loop costs at most this share.
_CLEARLY_BETTER = 0.6
# An operand that is read this many times over, in a space of this many points, repays a copy.
_REPEATS, _LARGE = 4, 1 << 14
# The side of the squares in which a transposed operand is walked: a few cache lines.
_SQUARE = 32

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


def vector_axis(x: Expression, shape: Shape, axes: Axes, lanes: int) -> int | None:
    """The axis for the vectors of a reduction of `x` over `axes`, if any is longer than 1."""
    order = tuple([axis for axis in natural_order(x, shape) if shape[axis] > 1])
    if len(order) < 2 or lanes == 1:
        return order[-1] if order else None
    operands = tuple([(a.strides, not a.indexed) for a in x.accesses if a.block is not POSITIONS])
    return _cheapest_axis(axes, order, lanes, shape, operands)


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


def in_squares(shape: Shape, operands: Sequence[Access]) -> tuple[Shape, list[Access]]:
    """A map's loops, cut so that it uses up each cache line of a transposed operand at once."""
    last = len(shape) - 1
    for walk in (x.strides for x in operands if x.block.kind != "positions"):
        if abs(walk[last]) < _SQUARE or 1 not in walk:
            continue
        cut = walk.index(1), last
        if shape[last] > _SQUARE and not any(shape[axis] % _SQUARE for axis in cut):
            outer = (n // _SQUARE if axis in cut else n for axis, n in enumerate(shape))
            return (*outer, _SQUARE, _SQUARE), [_cut_up(x, cut) for x in operands]
    return shape, list(operands)


def _cut_up(access: Access, cut: Axes) -> Access:
    outer = (step * _SQUARE if axis in cut else step for axis, step in enumerate(access.strides))
    return access.with_strides((*outer, *(access.strides[axis] for axis in cut)))
