"""Norms of vectors and of matrices. Where a norm is zero, so is its gradient."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf
from typing import Literal

from rushlight.array.arguments import require_real
from rushlight.array.linalg.factors import svdvals
from rushlight.array.linalg.stacks import stack_of
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import DType, real_of, widened
from rushlight.ir.errors import AxisError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.composites.norms import Distances, extreme, p_norm
from rushlight.ir.ops.host.matrices import as_row
from rushlight.ir.ops.movement import permute, reshape
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.shapes import Axes, collapsed, normalize_axes
from rushlight.tensors.operands import node_of, promoted, wrap
from rushlight.tensors.tensor import Tensor

MatrixOrder = float | Literal["fro", "nuc"]


@spelled
def vector_norm(
    x: Tensor, /, *, axis: int | Sequence[int] | None = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`. Order 0 counts non-zeros, and `inf` takes the largest.

    >>> rl.linalg.vector_norm(rl.tensor([3.0, -4.0])).item()
    5.0
    """
    if isinstance(ord, str) or ord != ord:
        raise ValueError(f"vector_norm needs a number for ord; got {ord!r}")
    (node,) = promoted("vector_norm", x, inexact=True)
    axes = tuple(sorted(normalize_axes("vector_norm", axis, node.ndim)))
    norms = p_norm(cast(node, widened(node.dtype)), axes, float(ord))
    return _finished(norms, axes, keepdims, node.dtype)


@spelled
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: MatrixOrder | None = "fro") -> Tensor:
    """A norm of the last two axes.

    Orders 1, 2 and `inf` are the largest column sum, singular value and row sum, and their
    negatives the smallest. `"fro"` is the vector norm and `"nuc"` the sum of the singular values.
    """
    a, dtype = stack_of("matrix_norm", x)
    rows, columns = a.ndim - 2, a.ndim - 1
    if ord in ("fro", None):
        norms = p_norm(a, (rows, columns), 2)
    elif ord == "nuc":
        norms = Sum((columns,))(as_row(svdvals(wrap(a))._node))
    elif ord in (2, -2):
        norms = extreme(as_row(svdvals(wrap(a))._node), (columns,), ord == 2)
    elif ord in (1, -1):
        norms = extreme(p_norm(a, (rows,), 1), (columns,), ord == 1)
    elif ord in (inf, -inf):
        norms = extreme(p_norm(a, (columns,), 1), (rows,), ord == inf)
    else:
        raise ValueError(f"matrix_norm needs ord 'fro', 'nuc', ±1, ±2 or ±inf; got {ord!r}")
    return _finished(norms, (rows, columns), keepdims, dtype)


@spelled
def norm(
    x: Tensor,
    ord: MatrixOrder | None = None,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
) -> Tensor:
    """NumPy's norm: `vector_norm` over one axis, `matrix_norm` over two, or with no `ord` any."""
    node = node_of("norm", x)
    axes = normalize_axes("norm", axis, node.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)  # type: ignore[arg-type]
    if len(axes) != 2:
        raise AxisError("norm with an ord needs one axis or two", got={"axes": axes})
    others = tuple(i for i in range(node.ndim) if i not in axes)
    norms = matrix_norm(wrap(permute(node, others + axes)), ord=ord)
    return wrap(reshape(norms._node, collapsed(node.shape, axes))) if keepdims else norms


@spelled
def cdist(x1: Tensor, x2: Tensor, /, p: float = 2.0) -> Tensor:
    """`(..., m, d), (..., n, d) -> (..., m, n)`: the `p`-norm of each row less each other row.

    The differences are summed as they are made, so close points lose no digits.

    >>> rl.cdist(rl.tensor([[0.0, 0.0], [3.0, 4.0]]), rl.tensor([[3.0, 4.0]])).tolist()
    [[5.0], [0.0]]
    """
    a, b = promoted("cdist", x1, x2, inexact=True)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ShapeError(
            "cdist needs matrices with rows of one length", got={"x1": a.shape, "x2": b.shape}
        )
    if not p >= 0:
        raise ValueError(f"cdist needs p of at least 0; got {p}")
    require_real("cdist", a)
    rank = max(a.ndim, b.ndim)
    stacks = (reshape(cast(x, widened(x.dtype)), (1,) * (rank - x.ndim) + x.shape) for x in (a, b))
    return wrap(cast(Distances(float(p))(*stacks), a.dtype))


def _finished(norms: Node, axes: Axes, keepdims: bool, dtype: DType) -> Tensor:
    shape = tuple(n for axis, n in enumerate(norms.shape) if keepdims or axis not in axes)
    return wrap(cast(reshape(norms, shape), real_of(dtype)))
