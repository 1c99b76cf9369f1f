"""Products of vectors, and diagonals."""

from __future__ import annotations

from rushlight.array.analysis.statistics import sum as total
from rushlight.array.arguments import as_integer
from rushlight.array.arrangement.manipulation import read_only
from rushlight.array.linalg.stacks import require_matrices
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.host import matrices
from rushlight.ir.ops.movement import Concat, narrow
from rushlight.ir.shapes import broadcast_shapes, normalize_axis
from rushlight.tensors.operands import node_of, promoted, wrap
from rushlight.tensors.tensor import Tensor


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """`x1[i] * x2[j]`: `(m,), (n,) -> (m, n)`."""
    a, b = promoted("outer", x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError("outer needs two vectors", got={"x1": a.shape, "x2": b.shape})
    return wrap(matrices.as_column(a) * b)


@spelled
def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross product of the 3-vectors along `axis`. The other axes broadcast.

    >>> rl.linalg.cross(rl.tensor([1, 0, 0]), rl.tensor([0, 1, 0])).tolist()
    [0, 0, 1]
    """
    a, b = promoted("cross", x1, x2)
    ends = {normalize_axis("cross", axis, x.ndim) - x.ndim for x in (a, b)}
    if len(ends) != 1 or a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ShapeError(
            "cross needs length 3 along the same axis, counted from the end, of both operands",
            got={"x1": a.shape, "x2": b.shape, "axis": axis},
        )
    (end,), rank = ends, len(broadcast_shapes("cross", a.shape, b.shape))

    def part(x: Node, index: int) -> Node:
        return narrow(x, x.ndim + end, index % 3, 1)

    parts = (part(a, i + 1) * part(b, i + 2) - part(a, i + 2) * part(b, i + 1) for i in range(3))
    return wrap(Concat(rank + end)(*parts))


@spelled
def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """A read-only copy of `x[..., i, i + offset]`."""
    a = node_of("diagonal", x)
    require_matrices("diagonal", a)
    return read_only(
        wrap(matrices.diagonal(a, a.ndim - 2, a.ndim - 1, as_integer("diagonal", "offset", offset)))
    )


def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """The sum of `x[..., i, i + offset]`, in the dtype that `sum` would use."""
    require_matrices("trace", node_of("trace", x))
    return total(diagonal(x, offset=offset), axis=-1, dtype=dtype)
