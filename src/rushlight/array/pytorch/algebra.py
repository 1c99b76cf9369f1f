"""Products, norms and matrices."""

from __future__ import annotations

from typing import Any

from rushlight.array import api as rl
from rushlight.array import linalg
from rushlight.array.arguments import as_tensor, require_choice
from rushlight.array.linalg import norms
from rushlight.array.pytorch.arguments import Dims, reduced_axes, require_floating, require_ranks
from rushlight.array.pytorch.views import diagonal
from rushlight.compat.spellings import instead_of, spelled
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.tensors.operands import Operand
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "addmm", "addmv", "baddbmm", "bmm", "cholesky_solve", "cross", "det", "dist", "dot", "inner",
    "inverse", "logdet", "matrix_exp", "matrix_power", "mm", "mv", "norm", "outer", "pinverse",
    "slogdet", "trace", "vdot",
]
# fmt: on

det, slogdet, inverse, outer = linalg.det, linalg.slogdet, linalg.inv, linalg.outer
matrix_exp, matrix_power = linalg.expm, linalg.matrix_power

# They differ only in rounding, so all get the exact form.
_COMPUTE_MODES = tuple(
    f"{mode}_for_euclid_dist{when}"
    for mode, when in (("use_mm", "_if_necessary"), ("use_mm", ""), ("donot_use_mm", ""))
)


def mm(x: Tensor, /, mat2: Tensor) -> Tensor:
    """`(m, k), (k, n) -> (m, n)`."""
    require_ranks("mm", input=(x, 2), mat2=(mat2, 2))
    return x @ mat2


def bmm(x: Tensor, /, mat2: Tensor) -> Tensor:
    """`(b, m, k), (b, k, n) -> (b, m, n)`."""
    require_ranks("bmm", input=(x, 3), mat2=(mat2, 3))
    if len(x) != len(mat2):
        raise ShapeError(
            "bmm needs batches of one size", got={"input": x.shape, "mat2": mat2.shape}
        )
    return x @ mat2


def mv(x: Tensor, /, vec: Tensor) -> Tensor:
    """`(m, k), (k,) -> (m,)`."""
    require_ranks("mv", input=(x, 2), vec=(vec, 1))
    return x @ vec


def dot(x: Operand, /, other: Operand) -> Tensor:
    """`x @ other` for two vectors and, as in NumPy, for matrices."""
    x, other = as_tensor("dot", x), as_tensor("dot", other)
    if not {x.ndim, other.ndim} <= {1, 2}:
        raise ShapeError(
            "dot needs vectors or matrices",
            got={"shapes": f"{x.shape} and {other.shape}"},
            hint="See matmul and tensordot.",
        )
    return x @ other


def vdot(x: Tensor, /, other: Tensor) -> Tensor:
    """`conj(x) @ other` for two vectors."""
    require_ranks("vdot", input=(x, 1), other=(other, 1))
    return rl.conj(x) @ other


def inner(x: Operand, /, other: Operand) -> Tensor:
    """The sum of products over the last axis of each."""
    x, other = as_tensor("inner", x), as_tensor("inner", other)
    return rl.tensordot(x, other, axes=((-1,), (-1,))) if x.ndim and other.ndim else x * other


def _added(x: Tensor, product: Tensor, beta: float, alpha: float) -> Tensor:
    if not product.dtype.is_inexact and float in (type(beta), type(alpha)):
        raise DTypeError(f"beta and alpha must be integers for a product of {product.dtype}")
    x, product = rl.broadcast_to(x, product.shape), product if alpha == 1 else product * alpha
    if beta == 0:
        return product + rl.where(False, x, 0)  # NaN in `x` is ignored, and its gradient is zero.
    return product + (x if beta == 1 else x * beta)


def addmm(x: Tensor, /, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * x + alpha * mm(mat1, mat2)`."""
    return _added(x, mm(mat1, mat2), beta, alpha)


def addmv(x: Tensor, /, mat: Tensor, vec: Tensor, *, beta: float = 1, alpha: float = 1) -> Tensor:
    """`beta * x + alpha * mv(mat, vec)`."""
    return _added(x, mv(mat, vec), beta, alpha)


def baddbmm(
    x: Tensor, /, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """`beta * x + alpha * bmm(batch1, batch2)`."""
    return _added(x, bmm(batch1, batch2), beta, alpha)


@spelled
def cross(x: Tensor, /, other: Tensor, dim: int) -> Tensor:
    """`linalg.cross` along `dim`, for which the libraries have different defaults."""
    return linalg.cross(x, other, axis=dim)


def trace(x: Operand, /) -> Tensor:
    """The sum of a matrix's diagonal."""
    require_ranks("trace", input=(x := as_tensor("trace", x), 2))
    return diagonal(x).sum(dtype=None if x.dtype.is_inexact else rl.int64)


def logdet(x: Tensor, /) -> Tensor:
    """`log(det(x))`, which is NaN for a negative determinant."""
    sign, size = linalg.slogdet(x)
    return size + rl.log(sign if sign.dtype.is_complex else sign.detach())


def pinverse(x: Tensor, /, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`."""
    return linalg.pinv(x, rtol=rcond)


@spelled
def cholesky_solve(x: Tensor, /, input2: Tensor, upper: bool = False) -> Tensor:
    """The solution for right-hand side `x`, of the matrix whose Cholesky factor is `input2`."""
    for trans in ("C", "N") if upper else ("N", "C"):
        x = linalg.solve_triangular(input2, x, trans, lower=not upper)
    return x


@instead_of(linalg.solve_triangular)
def solve_triangular(
    a: Tensor, b: Tensor, /, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    return linalg.solve_triangular(a, b, lower=not upper, unit_diagonal=unitriangular, left=left)


@instead_of(linalg.lu_solve)
def lu_solve(
    lu: Tensor, pivots: Tensor, b: Tensor, /, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    return linalg.lu_solve((lu, pivots), b, "C" if adjoint else "N", left=left)


@instead_of(linalg.vector_norm)
def vector_norm(
    x: Tensor, /, ord: float = 2, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
) -> Tensor:
    x = require_floating("vector_norm", x if dtype is None else x.to(dtype))
    return linalg.vector_norm(
        x, axis=reduced_axes("vector_norm", x, dim), keepdims=keepdim, ord=ord
    )


@instead_of(linalg.matrix_norm)
def matrix_norm(
    x: Tensor,
    /,
    ord: Any = "fro",
    dim: Dims = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: Any = None,
) -> Tensor:
    x = require_floating("matrix_norm", x if dtype is None else x.to(dtype))
    if x.ndim < 2 or len(axes := reduced_axes("matrix_norm", x, dim)) != 2:
        raise ShapeError("matrix_norm needs two dims", got={"shape": x.shape, "dim": dim})
    return linalg.norm(x, ord, axes, keepdim)


@spelled
def norm(
    x: Tensor, /, p: Any = "fro", dim: Dims = None, keepdim: bool = False, dtype: Any = None
) -> Tensor:
    """The `p`-norm of all the elements along `dim`, or with "nuc" the nuclear norm."""
    if p == "nuc":
        return matrix_norm(x, p, dim, keepdim, dtype=dtype)
    return vector_norm(x, 2 if p in ("fro", None) else p, dim, keepdim, dtype=dtype)


@instead_of(norms.cdist)
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _COMPUTE_MODES[0]) -> Tensor:
    require_choice("cdist", "compute_mode", compute_mode, _COMPUTE_MODES)
    return norms.cdist(x1, x2, p)


def dist(x: Tensor, /, other: Tensor, p: float = 2) -> Tensor:
    """`norm(x - other, p)`."""
    return vector_norm(x - other, p)
