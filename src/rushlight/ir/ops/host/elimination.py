"""Triangular systems and LU factors. NumPy offers neither, so they work in blocks of products."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.linalg import LinAlgError

from rushlight.ir.dtypes import int32, int64
from rushlight.ir.node import Node
from rushlight.ir.ops.host.matrices import as_column, diagonal_part, product, strictly_lower
from rushlight.ir.ops.host.solvers import Array, Stacked
from rushlight.ir.ops.indexing import Scatter
from rushlight.ir.ops.movement import Concat, narrow, transpose, zeros
from rushlight.ir.primitive import Gradients, MultiPrimitive, ResultType, primitive
from rushlight.ir.shapes import broadcast_shapes

# Rows or columns that are eliminated without a product. Wider blocks waste arithmetic, and
# narrower ones spend their time in Python.
_BLOCK = 32


def _back_substituted(a: Array, b: Array, unit: bool) -> Array:
    """The solution for the upper triangle of `a`."""
    order = a.shape[-1]
    if order <= _BLOCK:
        block = np.triu(a, 1) + np.eye(order, dtype=a.dtype) if unit else np.triu(a)
        return np.linalg.solve(block, b)  # An upper triangle leaves it nothing to pivot on.
    top, bottom = slice(order // 2), slice(order // 2, None)
    last = _back_substituted(a[..., bottom, bottom], b[..., bottom, :], unit)
    first = _back_substituted(a[..., top, top], b[..., top, :] - a[..., top, bottom] @ last, unit)
    return np.concatenate([first, last], axis=-2)


def _substituted(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    if not lower:
        return _back_substituted(a, b, unit)
    backwards = np.ascontiguousarray(a[..., ::-1, ::-1])
    return _back_substituted(backwards, b[..., ::-1, :], unit)[..., ::-1, :]


def _triangle(x: Node, lower: bool, *, with_diagonal: bool) -> Node:
    strict = strictly_lower(x) if lower else transpose(strictly_lower(transpose(x)))
    return strict + diagonal_part(x) if with_diagonal else strict


@primitive
class SolveTriangular(Stacked):
    """`Solve` that reads one triangle of the matrix, and with `unit` takes its diagonal as ones."""

    lower: bool
    unit: bool

    def result_type(self, a: Node, b: Node) -> ResultType:
        assert a.ndim == b.ndim and a.dtype is b.dtype
        batch = broadcast_shapes("solve_triangular", a.shape[:-2], b.shape[:-2])
        return (*batch, *b.shape[-2:]), a.dtype

    def compute(self, a: Array, b: Array) -> Array:
        if not self.unit and not a.diagonal(0, -2, -1).all():
            raise LinAlgError(
                f"a triangular system needs no zero on its diagonal; got one in shape {a.shape}"
            )
        if prod(a.shape[:-2]) != 1 or not b.size:
            return _substituted(a, b, self.lower, self.unit)
        # One matrix for a whole batch: its right-hand sides are only more columns.
        sides = np.moveaxis(b, -2, 0)
        x = _substituted(
            a.reshape(a.shape[-2:]), sides.reshape(len(sides), -1), self.lower, self.unit
        )
        return np.moveaxis(x.reshape(sides.shape), 0, -2)

    def pullback(self, grad: Node, result: Node, a: Node, b: Node) -> Gradients:
        towards_b = SolveTriangular(not self.lower, self.unit)(transpose(a), grad)
        if not a.tracked:
            return None, towards_b
        whole = -product(towards_b, transpose(result))
        return _triangle(whole, self.lower, with_diagonal=not self.unit), towards_b


@primitive
class LuFactor(Stacked, MultiPrimitive):
    """`L` below the diagonal and `U` in the rest, and the row that each row was exchanged with."""

    def result_types(self, a: Node) -> Sequence[ResultType]:
        return (a.shape, a.dtype), ((*a.shape[:-2], min(a.shape[-2:])), int32)

    def compute(self, a: Array) -> Sequence[Array]:
        lu, rank = a.reshape(prod(a.shape[:-2]), *a.shape[-2:]).copy(), min(a.shape[-2:])
        pivots = np.empty((len(lu), rank), np.int32)
        for start in range(0, rank, _BLOCK):
            stop = min(start + _BLOCK, rank)
            for column in range(start, stop):
                pivots[:, column] = _eliminate(lu, column, stop)
            panel, rest = slice(start, stop), slice(stop, None)
            lu[:, panel, rest] = _substituted(lu[:, panel, panel], lu[:, panel, rest], True, True)
            lu[:, rest, rest] -= lu[:, rest, panel] @ lu[:, panel, rest]
        return lu.reshape(a.shape), pivots.reshape(*a.shape[:-2], rank)

    def pullback(self, grads: Sequence[Node | None], results: Sequence[Node], a: Node) -> Gradients:
        (grad, _), (lu, pivots) = grads, results
        assert grad is not None
        rank, rows, columns = pivots.shape[-1], a.ndim - 2, a.ndim - 1

        def parts(x: Node) -> tuple[Node, Node, Node]:
            """The leading square, and what lies right of it and below it."""
            top, left = narrow(x, rows, 0, rank), narrow(x, columns, 0, rank)
            right = narrow(top, columns, rank, x.shape[-1] - rank)
            return (
                narrow(top, columns, 0, rank),
                right,
                narrow(left, rows, rank, x.shape[-2] - rank),
            )

        def through_lower(x: Node) -> Node:
            return SolveTriangular(False, True)(transpose(square), x)

        def through_upper(x: Node) -> Node:
            return transpose(SolveTriangular(False, False)(square, transpose(x)))

        (square, right, below), (inner, to_right, to_below) = parts(lu), parts(grad)
        to_lower = to_upper = inner
        if is_wide := a.shape[-1] > rank:
            to_right = through_lower(to_right)
            to_lower = inner - product(to_right, transpose(right))
        if is_tall := a.shape[-2] > rank:
            to_below = through_upper(to_below)
            to_upper = inner - product(transpose(below), to_below)
        to_lower, to_upper = (
            strictly_lower(to_lower),
            _triangle(to_upper, False, with_diagonal=True),
        )
        low = to_lower + product(transpose(strictly_lower(square)), to_lower)
        high = product(to_upper, transpose(_triangle(square, False, with_diagonal=True)))
        whole = through_upper(
            through_lower(strictly_lower(low) + _triangle(high, False, with_diagonal=True))
        )
        whole = Concat(columns)(whole, to_right) if is_wide else whole
        whole = Concat(rows)(whole, to_below) if is_tall else whole
        return (unpivoted(whole, pivots),)


def _eliminate(lu: Array, column: int, stop: int) -> Array:
    """One step of Gaussian elimination on a stack, as far as column `stop`. Gives the pivots."""
    stack, candidates = np.arange(len(lu)), lu[:, column:, column]
    # LAPACK's measure of a complex number, which gives its pivots.
    pivots: Array = column + (abs(candidates.real) + abs(candidates.imag)).argmax(-1)
    lu[stack, pivots], lu[:, column] = lu[:, column].copy(), lu[stack, pivots]
    if not lu[:, column, column].all():
        raise LinAlgError(f"lu_factor needs matrices of full rank; pivot {column} is zero")
    below, beside = slice(column + 1, None), slice(column + 1, stop)
    lu[:, below, column] /= lu[:, column, column, None]
    lu[:, below, beside] -= lu[:, below, column, None] * lu[:, None, column, beside]
    return pivots


@primitive
class RowOrder(Stacked):
    """`(..., k) -> (..., rows)`: the row at each place after the exchanges of `LuFactor`."""

    rows: int
    varying = ("rows",)
    differentiable = False

    def result_type(self, pivots: Node) -> ResultType:
        return (*pivots.shape[:-1], self.rows), int64

    def compute(self, pivots: Array) -> Array:
        if ((pivots < 0) | (pivots >= self.rows)).any():
            raise ValueError(f"lu_solve needs pivots from 0 to {self.rows - 1}, as lu_factor gives")
        table = pivots.reshape(prod(pivots.shape[:-1]), pivots.shape[-1])
        stack, order = np.arange(len(table)), np.tile(np.arange(self.rows), (len(table), 1))
        for row, others in enumerate(table.T):
            order[stack, others], order[:, row] = order[:, row].copy(), order[stack, others]
        return order.reshape(*pivots.shape[:-1], self.rows)


def unpivoted(x: Node, pivots: Node) -> Node:
    """`x` with the exchanges of its rows undone."""
    order = as_column(RowOrder(x.shape[-2])(pivots))
    return Scatter(x.ndim - 2, "set")(zeros(x.shape, x), order, x)
