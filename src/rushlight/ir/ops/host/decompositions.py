"""Matrix factorisations through LAPACK, with their derivatives.

A vector that is defined only up to a phase, or a basis only up to a rotation, is taken not to
turn. That is exact for every function that does not depend on LAPACK's arbitrary choice.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.linalg import LinAlgError

from rushlight.ir.dtypes import complex_of, real_of
from rushlight.ir.errors import GradientError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.matrices import (
    adjoint,
    as_column,
    as_row,
    diagonal,
    diagonal_matrix,
    diagonal_part,
    on_diagonal,
    product,
    real_part,
    strictly_lower,
)
from rushlight.ir.ops.host.solvers import Array, Stacked, require_finite, solve
from rushlight.ir.ops.movement import Concat, narrow, transpose, zeros
from rushlight.ir.ops.pointwise import cast, conjugate
from rushlight.ir.primitive import Gradients, MultiPrimitive, ResultType, Saves, primitive

Grads = Sequence[Node | None]


class Factorisation(Stacked, MultiPrimitive):
    """Its rule is written as the literature has it, with conjugated gradients."""

    def gradient(self, grads: Grads, factors: Sequence[Node], a: Node) -> Node:
        raise NotImplementedError

    def pullback(self, grads: Grads, results: Sequence[Node], a: Node) -> Gradients:
        return (conjugate(self.gradient([g and conjugate(g) for g in grads], results, a)),)


def _or_zeros(grads: Grads, factors: Sequence[Node]) -> list[Node]:
    return [g or zeros(x.shape, x) for g, x in zip(grads, factors, strict=True)]


def _columns(x: Node, count: int) -> tuple[Node, Node]:
    """The first `count` columns, and the rest."""
    last = x.ndim - 1
    return narrow(x, last, 0, count), narrow(x, last, count, x.shape[-1] - count)


def _over_gaps(x: Node, values: Node) -> Node:
    """`x[i, j] / (values[j] - values[i])` off the diagonal. A tie is harmless where `x` is 0."""
    same = on_diagonal(values.shape[-1], x.device)
    gaps = pw.where(same, 1, as_row(values) - as_column(values))
    return pw.scale(pw.where(same, 0, x), cast(1 / gaps, x.dtype))


def _skew(x: Node) -> Node:
    return x - adjoint(x)


@primitive
class Cholesky(Stacked):
    """The lower factor, from the lower triangle. The gradient is Hermitian, as the input is."""

    saves = Saves.RESULT

    def result_type(self, a: Node) -> ResultType:
        return a.shape, a.dtype

    def compute(self, a: Array) -> Array:
        try:
            return np.linalg.cholesky(a)
        except LinAlgError:
            raise LinAlgError(
                f"cholesky needs positive definite matrices; got another in shape {a.shape}. "
                "If rounding is to blame, add a small multiple of the identity."
            ) from None

    def pullback(self, grad: Node, result: Node, a: Node) -> Gradients:
        upper = adjoint(result)
        inner = _hermitian_from_lower(product(upper, conjugate(grad))) * 0.5
        return (conjugate(solve(upper, adjoint(solve(upper, inner)))),)


def _hermitian_from_lower(x: Node) -> Node:
    below = strictly_lower(x)
    return below + adjoint(below) + real_part(diagonal_part(x))


@primitive
class Qr(Factorisation):
    complete: bool

    def result_types(self, a: Node) -> Sequence[ResultType]:
        *lead, rows, columns = a.shape
        inner = rows if self.complete else min(rows, columns)
        return ((*lead, rows, inner), a.dtype), ((*lead, inner, columns), a.dtype)

    def compute(self, a: Array) -> Sequence[Array]:
        return np.linalg.qr(a, "complete" if self.complete else "reduced")

    def gradient(self, grads: Grads, factors: Sequence[Node], a: Node) -> Node:
        (q, r), (rows, columns) = factors, a.shape[-2:]
        if self.complete and rows > columns:
            raise GradientError(
                "the complete qr of a tall matrix has no derivative", hint='Use mode="reduced".'
            )
        towards_q, towards_r = _or_zeros(grads, factors)
        if rows >= columns:
            return self._tall(q, r, towards_q, towards_r)
        # The leading square alone decides `q`.
        square, rest = _columns(towards_r, rows)
        towards_q = towards_q + product(_columns(a, rows)[1], adjoint(rest))
        leading = self._tall(q, _columns(r, rows)[0], towards_q, square)
        return Concat(a.ndim - 1)(leading, product(q, rest))

    def _tall(self, q: Node, r: Node, towards_q: Node, towards_r: Node) -> Node:
        inner = product(r, adjoint(towards_r)) - product(adjoint(towards_q), q)
        return adjoint(solve(r, adjoint(towards_q + product(q, _hermitian_from_lower(inner)))))


@primitive
class Eigh(Factorisation):
    """Ascending eigenvalues and their vectors, from the lower triangle of a Hermitian matrix."""

    def result_types(self, a: Node) -> Sequence[ResultType]:
        return (a.shape[:-1], real_of(a.dtype)), (a.shape, a.dtype)

    def compute(self, a: Array) -> Sequence[Array]:
        require_finite("eigh", np.tril(a))
        return np.linalg.eigh(a)

    def gradient(self, grads: Grads, factors: Sequence[Node], a: Node) -> Node:
        values, vectors = factors
        inner = diagonal_matrix(cast(_or_zeros(grads, factors)[0], a.dtype))
        if grads[1]:
            inner = inner + _over_gaps(_skew(product(adjoint(vectors), grads[1])) * 0.5, values)
        return product(vectors, inner, adjoint(vectors))


@primitive
class Eigvalsh(Stacked):
    saves = Saves.INPUTS

    def result_type(self, a: Node) -> ResultType:
        return a.shape[:-1], real_of(a.dtype)

    def compute(self, a: Array) -> Array:
        require_finite("eigvalsh", np.tril(a))
        return np.linalg.eigvalsh(a)

    def pullback(self, grad: Node, result: Node, a: Node) -> Gradients:
        _, vectors = Eigh().results(a)
        return (product(conjugate(vectors) * as_row(cast(grad, a.dtype)), transpose(vectors)),)


@primitive
class Eig(Factorisation):
    """Complex eigenvalues and unit eigenvectors of any square matrix."""

    def result_types(self, a: Node) -> Sequence[ResultType]:
        return (a.shape[:-1], complex_of(a.dtype)), (a.shape, complex_of(a.dtype))

    def compute(self, a: Array) -> Sequence[Array]:
        require_finite("eig", a)
        return np.linalg.eig(a)

    def gradient(self, grads: Grads, factors: Sequence[Node], a: Node) -> Node:
        values, vectors = factors
        dual = adjoint(vectors)
        inner = diagonal_matrix(_or_zeros(grads, factors)[0])
        if grads[1]:
            turn = product(dual, grads[1])
            stretch = as_row(real_part(diagonal(turn, a.ndim - 2, a.ndim - 1)))
            inner = inner + _over_gaps(turn - product(dual, vectors) * stretch, conjugate(values))
        return solve(dual, product(inner, dual))


@primitive
class Svd(Factorisation):
    full: bool

    def result_types(self, a: Node) -> Sequence[ResultType]:
        *lead, rows, columns = a.shape
        rank = min(rows, columns)
        return (
            ((*lead, rows, rows if self.full else rank), a.dtype),
            ((*lead, rank), real_of(a.dtype)),
            ((*lead, columns if self.full else rank, columns), a.dtype),
        )

    def compute(self, a: Array) -> Sequence[Array]:
        require_finite("svd", a)
        return np.linalg.svd(a, full_matrices=self.full)

    def gradient(self, grads: Grads, factors: Sequence[Node], a: Node) -> Node:
        rank, values = factors[1].shape[-1], factors[1]
        u, towards_u = _leading(factors[0], grads[0], rank)
        v, towards_v = _leading(adjoint(factors[2]), grads[2] and adjoint(grads[2]), rank)
        s = cast(values, a.dtype)
        inner = diagonal_matrix(cast(_or_zeros(grads, factors)[1], a.dtype))
        outside = []
        for basis, grad, is_left in ((u, towards_u, True), (v, towards_v, False)):
            if grad is None:
                continue
            within = product(adjoint(basis), grad)
            turn = _skew(within)
            weighted = turn * (as_row(s) if is_left else as_column(s))
            inner = inner + _over_gaps(weighted, values * values)
            if a.dtype.is_complex:  # The two sides share a change of phase.
                inner = inner + pw.scale(
                    diagonal_part(turn), (0.25 if is_left else -0.25) / as_row(s)
                )
            if basis.shape[-2] > rank:
                away = pw.scale(grad - product(basis, within), 1 / as_row(s))
                outside.append(product(away, adjoint(v)) if is_left else product(u, adjoint(away)))
        return sum(outside, product(u, inner, adjoint(v)))


def _leading(basis: Node, grad: Node | None, rank: int) -> tuple[Node, Node | None]:
    """The first `rank` columns and their gradient. The others move only to stay orthogonal."""
    if basis.shape[-1] == rank:
        return basis, grad
    leading, rest = _columns(basis, rank)
    if grad is None:
        return leading, None
    direct, indirect = _columns(grad, rank)
    return leading, direct - product(rest, product(adjoint(indirect), leading))


@primitive
class Svdvals(Stacked):
    saves = Saves.INPUTS

    def result_type(self, a: Node) -> ResultType:
        return (*a.shape[:-2], min(a.shape[-2:])), real_of(a.dtype)

    def compute(self, a: Array) -> Array:
        require_finite("svdvals", a)
        return np.linalg.svdvals(a)

    def pullback(self, grad: Node, result: Node, a: Node) -> Gradients:
        u, _, vh = Svd(False).results(a)
        return (conjugate(product(u * as_row(cast(grad, a.dtype)), vh)),)
