"""Linear systems, inverses and determinants of stacks of matrices, through LAPACK."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

from rushlight.ir.dtypes import real_of
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.matrices import adjoint, as_matrix, product
from rushlight.ir.ops.movement import transpose, zeros
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.primitive import (
    Gradients,
    HostCall,
    MultiPrimitive,
    ResultType,
    Saves,
    primitive,
)
from rushlight.ir.shapes import broadcast_shapes

Array = NDArray[Any]


class Stacked(HostCall):
    """Acts on each matrix of a stack, so a batch is only one more leading axis."""

    def batched(self, *inputs: Node) -> Node | Sequence[Node]:
        return self.results(*inputs) if isinstance(self, MultiPrimitive) else self(*inputs)


def require_finite(operation: str, a: Array) -> None:
    """LAPACK's iterations need not end on infinities."""
    if not np.isfinite(a).all():
        raise LinAlgError(f"{operation} needs finite numbers; got infinity or NaN in {a.shape}")


def _unless_singular(function: Callable[..., Array], strict: bool, *arrays: Array) -> Array:
    """`function` of each matrix. A singular one raises if `strict`, and otherwise gives NaN."""
    try:
        return function(*arrays)
    except LinAlgError:
        a, *others = arrays
        singular = np.linalg.slogdet(a).sign == 0
    if strict:
        place = f" at {tuple(np.argwhere(singular)[0].tolist())}" if singular.ndim else ""
        raise LinAlgError(
            f"{function.__name__} needs an invertible matrix; got a singular one{place} in shape "
            f"{a.shape}. For a least-squares answer, use linalg.pinv."
        )
    singular = np.asarray(singular)[..., None, None]
    regular = np.where(singular, np.eye(a.shape[-1], dtype=a.dtype), a)
    return np.where(singular, np.nan, function(regular, *others))


@primitive
class Solve(Stacked):
    """`(..., n, n), (..., n, k) -> (..., n, k)`. The leading axes have equal rank and broadcast.

    Pullbacks are not `strict`: they run far from the user's line, where NaN does less harm.
    """

    strict: bool

    def result_type(self, a: Node, b: Node) -> ResultType:
        assert a.ndim == b.ndim and a.dtype is b.dtype
        return (*broadcast_shapes("solve", a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a.dtype

    def compute(self, a: Array, b: Array) -> Array:
        return _unless_singular(np.linalg.solve, self.strict, a, b)

    def pullback(self, grad: Node, result: Node, a: Node, b: Node) -> Gradients:
        towards_b = solve(transpose(a), grad)
        return -product(towards_b, transpose(result)) if a.tracked else None, towards_b


@primitive
class Inverse(Stacked):
    strict: bool
    saves = Saves.RESULT

    def result_type(self, a: Node) -> ResultType:
        return a.shape, a.dtype

    def compute(self, a: Array) -> Array:
        return _unless_singular(np.linalg.inv, self.strict, a)

    def pullback(self, grad: Node, result: Node, a: Node) -> Gradients:
        return (-product(transpose(result), grad, transpose(result)),)


solve, inverse = Solve(False), Inverse(False)


@primitive
class PseudoInverse(Stacked):
    """`(..., m, n), (...) -> (..., n, m)`, given the relative size of a zero singular value."""

    def result_type(self, a: Node, tolerance: Node) -> ResultType:
        return (*a.shape[:-2], a.shape[-1], a.shape[-2]), a.dtype

    def compute(self, a: Array, tolerance: Array) -> Array:
        require_finite("pinv", a)
        return np.linalg.pinv(a, rtol=tolerance)

    def pullback(self, grad: Node, result: Node, a: Node, tolerance: Node) -> Gradients:
        # Golub and Pereyra's formula, which holds at constant rank even if singular values tie.
        p, ph, gh = result, adjoint(result), transpose(grad)
        left, right = product(gh, p, ph), product(ph, p, gh)
        outside = left - product(a, p, left) + right - product(right, p, a)
        return pw.conjugate(outside - product(ph, adjoint(gh), ph)), None


@primitive
class Determinant(Stacked):
    saves = Saves.INPUTS

    def result_type(self, a: Node) -> ResultType:
        return a.shape[:-2], a.dtype

    def compute(self, a: Array) -> Array:
        return np.asarray(np.linalg.det(a))

    def pullback(self, grad: Node, result: Node, a: Node) -> Gradients:
        return (pw.scale(as_matrix(grad), Cofactors()(a)),)


@primitive
class Cofactors(Stacked):
    """The gradient of the determinant, which singular matrices have too."""

    def result_type(self, a: Node) -> ResultType:
        return a.shape, a.dtype

    def compute(self, a: Array) -> Array:
        determinant = np.asarray(np.linalg.det(a))
        cofactors = determinant[..., None, None] * _unless_singular(np.linalg.inv, False, a).mT
        singular = (determinant == 0) & np.isfinite(a).all(axis=(-2, -1))
        if singular.any():
            u, s, vh = np.linalg.svd(a[singular])
            others = np.where(np.eye(a.shape[-1], dtype=bool), 1, s[:, None, :]).prod(axis=-1)
            turn = np.linalg.det(u) * np.linalg.det(vh)
            cofactors[singular] = turn[:, None, None] * ((u * others[:, None, :]) @ vh).conj()
        return np.asarray(cofactors)

    def pullback(self, grad: Node, result: Node, a: Node) -> Gradients:
        reciprocal = transpose(inverse(a))
        along = Sum((a.ndim - 2, a.ndim - 1))(grad * result)
        return (along * reciprocal - product(reciprocal, transpose(grad), result),)


@primitive
class LogDeterminant(Stacked, MultiPrimitive):
    """The determinant's sign, and the logarithm of its magnitude."""

    def result_types(self, a: Node) -> Sequence[ResultType]:
        return (a.shape[:-2], a.dtype), (a.shape[:-2], real_of(a.dtype))

    def compute(self, a: Array) -> Sequence[Array]:
        return [np.asarray(part) for part in np.linalg.slogdet(a)]

    def pullback(self, grads: Sequence[Node | None], results: Sequence[Node], a: Node) -> Gradients:
        weight = grads[1] or zeros(results[1].shape, results[1])
        if a.dtype.is_complex:
            weight = pw.make_complex(weight, pw.imag(grads[0] * results[0]) if grads[0] else 0)
        return (pw.scale(as_matrix(weight), transpose(inverse(a))),)
