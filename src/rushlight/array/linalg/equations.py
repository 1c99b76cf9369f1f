"""Linear systems, inverses, determinants and rank."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rushlight.array.analysis.statistics import squared_size
from rushlight.array.arguments import as_integer
from rushlight.array.arrangement.bounds import index_node
from rushlight.array.linalg.stacks import narrowed, require_matrices, settled, stack_of
from rushlight.array.networks.autocast import autocast
from rushlight.compat.options import checked
from rushlight.compat.spellings import MisfitError, spelled
from rushlight.ir.dtypes import bool_, int64, real_of, widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.host.decompositions import Svdvals
from rushlight.ir.ops.host.elimination import RowOrder, SolveTriangular, unpivoted
from rushlight.ir.ops.host.exponential import MatrixExponential
from rushlight.ir.ops.host.matrices import as_column, on_diagonal
from rushlight.ir.ops.host.solvers import Determinant, Inverse, LogDeterminant, PseudoInverse, Solve
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import broadcast, narrow, reshape, transpose
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.ops.sources import scalar
from rushlight.ir.shapes import broadcast_shapes
from rushlight.tensors.operands import as_number, common_device, node_of, promoted, wrap
from rushlight.tensors.tensor import Tensor

_TRANSPOSITIONS: dict[int | str, int] = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class LstsqResult(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _columns(operation: str, a: Node, b: Node) -> Node:
    columns = as_column(b) if b.ndim == 1 else b
    if b.ndim == 0 or columns.shape[-2] != a.shape[-2]:
        raise ShapeError(
            f"{operation} needs a right-hand side with one row for each of the matrix's",
            got={"matrix": a.shape, "right-hand side": b.shape},
            hint="For a stack of vectors, pass vectors[..., None].",
        )
    return columns


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The `x` with `x1 @ x == x2`: `(..., n, n), (..., n, k) -> (..., n, k)`.

    `x2` may also be one vector. A singular matrix raises `LinAlgError`.

    >>> rl.linalg.solve(rl.tensor([[2.0, 0.0], [0.0, 4.0]]), rl.tensor([1.0, 1.0])).tolist()
    [0.5, 0.25]
    """
    return _solved("solve", Solve(True), x1, x2)


def _solved(
    operation: str, solver: Callable[[Node, Node], Node], x1: Tensor, x2: Tensor, left: bool = True
) -> Tensor:
    """`solver` on stacks of one rank. Unless `left`, it takes and gives the transposed sides."""
    a, b = promoted(operation, x1, x2, inexact=True)
    require_matrices(operation, a, square=True)
    is_turned = not left and b.ndim > 1
    columns = _columns(operation, a, transpose(b) if is_turned else b)
    rank, wide = max(a.ndim, columns.ndim), widened(a.dtype)
    x = solver(*(reshape(cast(m, wide), (1,) * (rank - m.ndim) + m.shape) for m in (a, columns)))
    x = reshape(x, x.shape[:-1]) if b.ndim == 1 else transpose(x) if is_turned else x
    return settled([x], a.dtype)[0]


def _oriented(operation: str, trans: int | str, left: bool) -> tuple[bool, bool]:
    """Whether the matrix is transposed, and whether it is conjugated."""
    if trans not in _TRANSPOSITIONS:
        raise ValueError(f"{operation} needs trans among {list(_TRANSPOSITIONS)}; got {trans!r}")
    return (_TRANSPOSITIONS[trans] > 0) == bool(left), _TRANSPOSITIONS[trans] == 2


@spelled
def solve_triangular(
    a: Tensor,
    b: Tensor,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    left: bool = True,
) -> Tensor:
    """`solve` for the upper triangle of `a`, or the `lower`, in time that follows its size.

    `trans` of 1 or `"T"` solves with the transpose, and 2 or `"C"` with the adjoint. Unless `left`,
    the system is `x @ a == b`. A zero on the diagonal raises `LinAlgError`.

    >>> a = rl.tensor([[2.0, 0.0], [1.0, 4.0]])
    >>> rl.linalg.solve_triangular(a, rl.tensor([2.0, 9.0]), lower=True).tolist()
    [1.0, 2.0]
    """
    is_transposed, is_conjugated = _oriented("solve_triangular", trans, left)

    def solver(matrix: Node, sides: Node) -> Node:
        matrix = pw.conjugate(matrix) if is_conjugated else matrix
        substitute = SolveTriangular(bool(lower) != is_transposed, bool(unit_diagonal))
        return substitute(transpose(matrix) if is_transposed else matrix, sides)

    return _solved("solve_triangular", solver, a, b, left)


@spelled
def lu_solve(
    lu_and_piv: tuple[Tensor, Tensor], b: Tensor, trans: int | str = 0, *, left: bool = True
) -> Tensor:
    """`solve` from what `lu_factor` gave. `trans` and `left` are as for `solve_triangular`."""
    if not isinstance(lu_and_piv, tuple | list) or len(lu_and_piv) != 2:
        raise MisfitError("lu_solve takes the pair that lu_factor gives, then the right-hand side")
    is_transposed, is_conjugated = _oriented("lu_solve", trans, left)
    factors = node_of("lu_solve", lu_and_piv[0])
    given = index_node("lu_solve", lu_and_piv[1], factors.device)
    if given.shape != factors.shape[:-1]:
        raise ShapeError(
            "lu_solve needs a pivot for each row", got={"lu": factors.shape, "pivots": given.shape}
        )

    def solver(lu: Node, sides: Node) -> Node:
        pivots, lu = reshape(given, lu.shape[:-1]), pw.conjugate(lu) if is_conjugated else lu
        if is_transposed:
            halfway = SolveTriangular(True, False)(transpose(lu), sides)
            return unpivoted(SolveTriangular(False, True)(transpose(lu), halfway), pivots)
        sides = Gather(lu.ndim - 2)(sides, as_column(RowOrder(lu.shape[-1])(pivots)))
        return SolveTriangular(False, False)(lu, SolveTriangular(True, True)(lu, sides))

    return _solved("lu_solve", solver, wrap(factors), b, left)


def inv(x: Tensor, /) -> Tensor:
    """The inverse of each matrix. A singular one raises `LinAlgError`."""
    a, dtype = stack_of("inv", x, square=True)
    return settled([Inverse(True)(a)], dtype)[0]


@checked
def pinv(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """The pseudo-inverse: `(..., m, n) -> (..., n, m)`.

    Singular values up to `rtol` times the largest count as zero; by default `max(m, n) * eps`.
    """
    a, dtype = stack_of("pinv", x)
    return settled([PseudoInverse()(a, _tolerance("pinv", a, rtol))], dtype)[0]


@autocast(enabled=False)
def lstsq(a: Tensor, b: Tensor, rcond: float | None = None) -> LstsqResult:
    """The shortest `x` that minimises `norm(a @ x - b)`: `(..., m, n), (..., m, k) -> (..., n, k)`.

    `b` may also be one vector, and `rcond` is the `rtol` of `pinv`. The residuals are the summed
    squares of each column's errors; unlike NumPy's, they are there whatever the rank.

    >>> rl.linalg.lstsq(rl.ones((4, 1)), rl.tensor([1.0, 2.0, 4.0, 5.0])).solution.round()
    tensor([3.])
    """
    given, sides = promoted("lstsq", a, b, inexact=True)
    require_matrices("lstsq", given)
    matrix, columns = (
        wrap(cast(x, widened(x.dtype))) for x in (given, _columns("lstsq", given, sides))
    )
    x = pinv(matrix, rtol=rcond) @ columns
    residuals = wrap(squared_size((matrix @ x - columns)._node)).sum(-2)
    return LstsqResult(
        narrowed((x[..., 0] if sides.ndim == 1 else x)._node, given.dtype),
        narrowed(residuals._node, given.dtype),
        matrix_rank(matrix, rtol=rcond),
        narrowed(Svdvals()(matrix._node), given.dtype),
    )


@checked
def matrix_rank(x: Tensor, /, *, rtol: float | Tensor | None = None) -> Tensor:
    """How many singular values exceed `rtol` times the largest; by default `max(m, n) * eps`."""
    a, dtype = stack_of("matrix_rank", x)
    values, last = Svdvals()(detached(a)), a.ndim - 2
    largest = narrow(values, last, 0, min(values.shape[-1], 1))
    counted = pw.less(largest * as_column(_tolerance("matrix_rank", a, rtol)), values)
    return settled([reshape(Sum((last,))(cast(counted, int64)), a.shape[:-2])], dtype)[0]


def _tolerance(operation: str, a: Node, rtol: float | Tensor | None) -> Node:
    """One relative tolerance for each matrix."""
    dtype = real_of(a.dtype)
    if rtol is None:
        rtol = max(a.shape[-2:]) * float(np.finfo(dtype.numpy).eps)
    if isinstance(number := as_number(rtol), int | float):
        return broadcast(scalar(float(number), dtype, a.device), a.shape[:-2])
    given = node_of(operation, rtol)
    common_device(operation, a, given)
    if broadcast_shapes(operation, given.shape, a.shape[:-2]) != a.shape[:-2]:
        raise ShapeError(
            f"{operation} needs at most one rtol for each matrix",
            got={"x": a.shape, "rtol": given.shape},
        )
    return broadcast(cast(detached(given), dtype), a.shape[:-2])


def det(x: Tensor, /) -> Tensor:
    """The determinant: `(..., n, n) -> (...)`."""
    a, dtype = stack_of("det", x, square=True)
    return narrowed(Determinant()(a), dtype)


def slogdet(x: Tensor, /) -> SlogdetResult:
    """The determinant as `sign * exp(logabsdet)`, which does not overflow."""
    a, dtype = stack_of("slogdet", x, square=True)
    return SlogdetResult(*(narrowed(part, dtype) for part in LogDeterminant().results(a)))


def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """`x @ x @ ...` with `n` factors, by repeated squaring. A negative `n` inverts `x` first."""
    base, n = node_of("matrix_power", x), as_integer("matrix_power", "n", n)
    require_matrices("matrix_power", base, square=True)
    if base.dtype is bool_:
        raise DTypeError("matrix_power is not defined for bool", hint="Use astype first.")
    if n == 0:
        ones = pw.where(on_diagonal(base.shape[-1], base.device), 1, _zero_like(base))
        return wrap(ones)
    result = base = inv(x)._node if n < 0 else base
    for digit in f"{abs(n):b}"[1:]:
        result = matmul(result, result)
        result = matmul(result, base) if digit == "1" else result
    return wrap(result)


def expm(a: Tensor, /) -> Tensor:
    """The matrix exponential, `sum(matrix_power(a, k) / k!)`."""
    matrices, dtype = stack_of("expm", a, square=True)
    return narrowed(MatrixExponential()(matrices), dtype)


def _zero_like(x: Node) -> Node:
    """Zeros that still depend on `x`, so that it gets a gradient, which is zero."""
    return pw.where(scalar(0, bool_, x.device), x, 0)
