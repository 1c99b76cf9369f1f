"""Sums of products."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from rushlight.array.arguments import require_room
from rushlight.array.arithmetic.elementwise import multiply
from rushlight.array.networks.autocast import precision_for
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import bool_, int64, widened
from rushlight.ir.errors import AxisError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import contractions
from rushlight.ir.ops.movement import permute, reshape
from rushlight.ir.ops.pointwise import cast, conjugate
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.shapes import broadcast_shapes, normalize_axes, normalize_axis
from rushlight.tensors.operands import Operand, promoted, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["kron", "matmul", "tensordot", "vecdot"]


def _multiplied(a: Node, b: Node) -> Node:
    if a.dtype is bool_:
        return cast(contractions.matmul(cast(a, int64), cast(b, int64)), bool_)
    return contractions.Matmul(precision_for(a))(a, b)


def _with_rank(x: Node, rank: int) -> Node:
    return reshape(x, (*(1,) * (rank - len(x.shape)), *x.shape))


def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    """`(..., m, k), (..., k, n) -> (..., m, n)`. Leading axes broadcast; a vector has no m or n.

    >>> (rl.ones((5, 2, 3)) @ rl.ones((3, 4))).shape
    (5, 2, 4)
    """
    a, b = promoted("matmul", x1, x2)
    left, right = a.shape, b.shape
    if not left or not right or left[-1] != right[-min(len(right), 2)]:
        raise ShapeError(
            "matmul needs (..., m, k) and (..., k, n) with the same k",
            got={"shapes": f"{left} and {right}"},
        )
    if len(right) <= 2:
        # All the rows share one matrix, so its gradient is one matmul and no sum over a batch.
        rows = reshape(a, (prod(left[:-1]), left[-1]))
        product = _multiplied(rows, reshape(b, (right[0], prod(right[1:]))))
        return wrap(reshape(product, left[:-1] + right[1:]))
    rank = max(len(left), len(right))
    product = _multiplied(_with_rank(a, rank), _with_rank(b, rank))
    return wrap(product if len(left) > 1 else reshape(product, right[:-2] + right[-1:]))


@spelled
def tensordot(x1: Operand, x2: Operand, /, axes: int | Sequence[int | Sequence[int]] = 2) -> Tensor:
    """Sum the products over the last `axes` axes of `x1` and the first of `x2`, or over two lists.

    The result has the other axes of `x1`, then those of `x2`.
    """
    a, b = promoted("tensordot", x1, x2)
    if not isinstance(axes, Sequence):
        if axes < 0:
            raise AxisError(f"tensordot needs a number of axes that is not negative, not {axes}")
        axes = (range(-axes, 0), range(axes))
    mine, theirs = (
        normalize_axes("tensordot", summed, x.ndim) for summed, x in zip(axes, (a, b), strict=True)
    )
    lengths = [a.shape[axis] for axis in mine]
    if lengths != [b.shape[axis] for axis in theirs]:
        raise ShapeError(
            "tensordot needs equal lengths on the axes that it sums",
            got={"shapes": f"{a.shape} and {b.shape}", "axes": f"{mine} and {theirs}"},
        )
    a = permute(a, (*(axis for axis in range(a.ndim) if axis not in mine), *mine))
    b = permute(b, (*theirs, *(axis for axis in range(b.ndim) if axis not in theirs)))
    rows, columns, depth = a.shape[: a.ndim - len(mine)], b.shape[len(theirs) :], prod(lengths)
    product = _multiplied(reshape(a, (prod(rows), depth)), reshape(b, (depth, prod(columns))))
    return wrap(reshape(product, rows + columns))


@spelled
def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """`sum(conj(x1) * x2)` along `axis` of each. The other axes broadcast."""
    operands = promoted("vecdot", x1, x2)
    shapes, dtype = " and ".join(str(x.shape) for x in operands), operands[0].dtype
    moved = []
    for x in operands:
        summed = normalize_axis("vecdot", axis, x.ndim)
        x = permute(x, (*range(summed), *range(summed + 1, x.ndim), summed))
        moved.append(cast(x, int64 if dtype is bool_ else widened(dtype)))
    a, b = moved
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot needs equal lengths on axis {axis}", got={"shapes": shapes})
    shape = broadcast_shapes("vecdot", a.shape[:-1], b.shape[:-1])
    return wrap(reshape(cast(Sum((len(shape),))(conjugate(a) * b), dtype), shape))


def kron(a: Operand, b: Operand, /) -> Tensor:
    """The Kronecker product: a block `a[i, j] * b` for each element of `a`.

    >>> rl.kron(rl.tensor([1, 10]), rl.tensor([1, 2])).tolist()
    [1, 2, 10, 20]
    """
    operands = promoted("kron", a, b)
    outer, inner = (_with_rank(x, max(y.ndim for y in operands)) for x in operands)
    shape = tuple(m * n for m, n in zip(outer.shape, inner.shape, strict=True))
    require_room("kron", shape, outer.dtype, outer.device)
    blocks = multiply(
        wrap(reshape(outer, tuple(n for length in outer.shape for n in (length, 1)))),
        wrap(reshape(inner, tuple(n for length in inner.shape for n in (1, length)))),
    )
    return wrap(reshape(blocks._node, shape))
