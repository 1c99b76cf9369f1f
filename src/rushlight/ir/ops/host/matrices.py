"""Small pieces of matrix algebra on the last two axes, for formulas to be written in."""

from __future__ import annotations

from functools import reduce

from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.movement import crop, permute, positions, reshape, transpose
from rushlight.ir.shapes import with_extent


def adjoint(x: Node) -> Node:
    return pw.conjugate(transpose(x))


def product(*factors: Node) -> Node:
    return reduce(matmul, factors)


def as_row(x: Node) -> Node:
    """`(..., n) -> (..., 1, n)`: multiplying by it scales columns."""
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Node) -> Node:
    """`(..., n) -> (..., n, 1)`: multiplying by it scales rows."""
    return reshape(x, (*x.shape, 1))


def as_matrix(x: Node) -> Node:
    """`(...) -> (..., 1, 1)`."""
    return reshape(x, (*x.shape, 1, 1))


def on_diagonal(order: int, device: str) -> Node:
    """The boolean identity matrix."""
    return pw.equal(positions((order, order), 0, device), positions((order, order), 1, device))


def strictly_lower(x: Node) -> Node:
    rows, columns = (positions(x.shape[-2:], axis, x.device) for axis in (0, 1))
    return pw.where(pw.less(columns, rows), x, 0)


def diagonal_part(x: Node) -> Node:
    """Square `x` with zeros off the diagonal."""
    return pw.where(on_diagonal(x.shape[-1], x.device), x, 0)


def diagonal_matrix(x: Node) -> Node:
    """`(..., n) -> (..., n, n)`."""
    return diagonal_part(as_row(x))


def diagonal(x: Node, first: int, second: int, offset: int = 0) -> Node:
    """The elements at `(i, i + offset)` of two axes, which give way to a new last axis."""
    others = tuple(axis for axis in range(x.ndim) if axis not in (first, second))
    lead = tuple(x.shape[axis] for axis in others)
    rows, columns = x.shape[first], x.shape[second]
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(rows - row, columns - column), 0)
    flat = reshape(permute(x, (*others, first, second)), (*lead, rows * columns))
    starts = with_extent((0,) * flat.ndim, len(lead), row * columns + column if length else 0)
    return crop(flat, starts, (*lead, length), (*(1,) * len(lead), columns + 1))


def real_part(x: Node) -> Node:
    """The real part of `x`, in the dtype of `x`."""
    return pw.cast(pw.real(x), x.dtype) if x.dtype.is_complex else x
