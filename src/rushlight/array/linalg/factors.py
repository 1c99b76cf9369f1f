"""Matrix factorisations. Each raises `LinAlgError` at the call if its matrices do not allow it."""

from __future__ import annotations

from typing import Literal, NamedTuple

from rushlight.array.arguments import require_choice
from rushlight.array.linalg.stacks import narrowed, settled, stack_of
from rushlight.compat.options import checked
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import DType
from rushlight.ir.node import Node
from rushlight.ir.ops.host.decompositions import Cholesky, Eig, Eigh, Eigvalsh, Qr, Svd, Svdvals
from rushlight.ir.ops.host.elimination import LuFactor
from rushlight.ir.ops.host.matrices import adjoint
from rushlight.tensors.tensor import Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class LUResult(NamedTuple):
    LU: Tensor
    pivots: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


@checked
def cholesky(x: Tensor, /, *, upper: bool = False) -> Tensor:
    """The lower triangular `L` with `L @ L.mT.conj() == x`, or with `upper` its adjoint.

    Only the same triangle of `x` is read.

    >>> rl.linalg.cholesky(rl.tensor([[4.0, 2.0], [2.0, 10.0]])).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    a, dtype = stack_of("cholesky", x, square=True)
    return settled([adjoint(Cholesky()(adjoint(a))) if upper else Cholesky()(a)], dtype)[0]


def qr(x: Tensor, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """`x == Q @ R`, with orthonormal columns in `Q`: `(..., m, n) -> (..., m, k), (..., k, n)`.

    `k` is `min(m, n)`, or `m` if the `mode` is complete.
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr needs mode 'reduced' or 'complete'; got {mode!r}")
    a, dtype = stack_of("qr", x)
    return QRResult(*(narrowed(factor, dtype) for factor in Qr(mode == "complete").results(a)))


def lu_factor(a: Tensor, /) -> LUResult:
    """`L` below the diagonal and `U` in the rest, where `L @ U` is `a` with its rows exchanged.

    Row `i` was exchanged with row `pivots[i]`, counting from 0 as SciPy does.
    """
    matrices, dtype = stack_of("lu_factor", a)
    return LUResult(*settled(LuFactor().results(matrices), dtype))


def _hermitian(operation: str, x: Tensor, triangle: str) -> tuple[Node, DType]:
    """A stack with that triangle of `x` as its lower one."""
    require_choice(operation, "UPLO", triangle, ("L", "U"))
    a, dtype = stack_of(operation, x, square=True)
    return a if triangle == "L" else adjoint(a), dtype


@spelled
def eigh(x: Tensor, /, UPLO: str = "L") -> EigResult:  # noqa: N803
    """Ascending eigenvalues and column eigenvectors, from one triangle of a Hermitian matrix."""
    a, dtype = _hermitian("eigh", x, UPLO)
    return EigResult(*settled(Eigh().results(a), dtype))


@spelled
def eigvalsh(x: Tensor, /, UPLO: str = "L") -> Tensor:  # noqa: N803
    """The eigenvalues of `eigh` alone."""
    a, dtype = _hermitian("eigvalsh", x, UPLO)
    return settled([Eigvalsh()(a)], dtype)[0]


def eig(x: Tensor, /) -> EigResult:
    """The eigenvalues of any square matrix, and unit eigenvectors as columns. Both are complex."""
    a, dtype = stack_of("eig", x, square=True)
    return EigResult(*settled(Eig().results(a), dtype))


def eigvals(x: Tensor, /) -> Tensor:
    """The eigenvalues of `eig` alone, in the same order."""
    a, dtype = stack_of("eigvals", x, square=True)
    return settled(Eig().results(a)[:1], dtype)[0]


@spelled
def svd(x: Tensor, /, *, full_matrices: bool = True) -> SVDResult:
    """`x == U * S @ Vh`, with `S` descending: `(..., m, n) -> (..., m, k), (..., k), (..., k, n)`.

    `k` is `min(m, n)`. With `full_matrices`, `U` and `Vh` are completed to square ones.
    """
    a, dtype = stack_of("svd", x)
    return SVDResult(*settled(Svd(bool(full_matrices)).results(a), dtype))


def svdvals(x: Tensor, /) -> Tensor:
    """The singular values of `svd` alone."""
    a, dtype = stack_of("svdvals", x)
    return settled([Svdvals()(a)], dtype)[0]
