"""Sums, extremes and moments along axes. With no `axis`, they cover every element."""

from __future__ import annotations

import builtins
import math
from typing import Any

from rushlight.array.arguments import AxisLike, as_integer, require_real, require_room
from rushlight.array.arrangement.manipulation import joined
from rushlight.array.datatypes import converted
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import as_dtype, bool_, float32, int64, uint64, widened
from rushlight.ir.errors import AxisError, DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import contractions, reductions
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.indexing import Scatter
from rushlight.ir.ops.movement import broadcast, narrow, pad, reshape, transpose, zeros
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Max, Min, Product, Sum
from rushlight.ir.ops.sources import constant
from rushlight.ir.shapes import Axes, collapsed, normalize_axes, normalize_axis, with_extent
from rushlight.ir.symbols import smaller
from rushlight.lazy.exchange import read
from rushlight.tensors.operands import Operand, node_of, number_node, promoted, wrap
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "all", "any", "bincount", "count_nonzero", "cov", "cumulative_prod", "cumulative_sum", "diff",
    "max", "mean", "min", "prod", "std", "sum", "var",
]
# fmt: on


def node_and_axes(operation: str, x: Operand, axis: AxisLike) -> tuple[Node, Axes]:
    node = node_of(operation, x)
    return node, tuple(sorted(normalize_axes(operation, axis, len(node.shape))))


def reduced(result: Node, axes: Axes, keepdims: bool) -> Tensor:
    """A reduction's result, whose `axes` have length 1, in the shape that was asked for."""
    if keepdims:
        return wrap(result)
    return wrap(reshape(result, tuple([n for a, n in enumerate(result.shape) if a not in axes])))


def _reduce(kind: type[reductions.Reduction], x: Node, axes: Axes) -> Node:
    return kind(axes)(x) if axes else x


def _accumulated(operation: str, x: Node, dtype: Any) -> Node:
    """`x` in the dtype of its sum: `dtype` if given, and integers have 64 bits."""
    if dtype is None:
        return x if x.dtype.is_inexact else cast(x, uint64 if x.dtype.kind == "unsigned" else int64)
    if as_dtype(dtype) is bool_:
        raise DTypeError(f"{operation} cannot accumulate in bool", hint="See any and all.")
    return converted(operation, x, as_dtype(dtype))


def _floating(x: Node) -> Node:
    return x if x.dtype.is_inexact else cast(x, float32)


def _over_count(total: Node, x: Node, axes: Axes, correction: float = 0) -> Node:
    count = builtins.max(math.prod([x.shape[axis] for axis in axes]) - correction, 0)
    return total / number_node("mean", count, total.dtype, total.device)


@spelled
def sum(
    x: Operand, /, axis: AxisLike = None, *, dtype: Any = None, keepdims: bool = False
) -> Tensor:
    """The sum. Integers and booleans are summed in 64 bits unless `dtype` says otherwise.

    >>> rl.sum(rl.tensor([[1, 2], [3, 4]]), axis=1).tolist()
    [3, 7]
    """
    node, axes = node_and_axes("sum", x, axis)
    return reduced(_reduce(Sum, _accumulated("sum", node, dtype), axes), axes, keepdims)


@spelled
def prod(
    x: Operand, /, axis: AxisLike = None, *, dtype: Any = None, keepdims: bool = False
) -> Tensor:
    """The product. Integers and booleans are multiplied in 64 bits unless `dtype` is given."""
    node, axes = node_and_axes("prod", x, axis)
    return reduced(_reduce(Product, _accumulated("prod", node, dtype), axes), axes, keepdims)


@spelled
def max(x: Operand, /, *, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """The largest element. NaN wins, and ties share the gradient."""
    node, axes = node_and_axes("max", x, axis)
    return reduced(_reduce(Max, require_real("max", node), axes), axes, keepdims)


@spelled
def min(x: Operand, /, *, axis: AxisLike = None, keepdims: bool = False) -> Tensor:
    """The smallest element. NaN wins, and ties share the gradient."""
    node, axes = node_and_axes("min", x, axis)
    return reduced(_reduce(Min, require_real("min", node), axes), axes, keepdims)


@spelled
def mean(
    x: Operand, /, axis: AxisLike = None, *, dtype: Any = None, keepdims: bool = False
) -> Tensor:
    """The arithmetic mean. Integers give float32, and the mean of nothing is NaN."""
    node, axes = node_and_axes("mean", x, axis)
    node = _floating(node) if dtype is None else converted("mean", node, as_dtype(dtype))
    if not node.dtype.is_inexact:
        raise DTypeError(f"mean needs a floating dtype, not {node.dtype}")
    total = _reduce(Sum, cast(node, widened(node.dtype)), axes)
    return reduced(cast(_over_count(total, node, axes), node.dtype), axes, keepdims)


def _centred(x: Node, axes: Axes) -> Node:
    x = cast(x, widened(x.dtype))
    return x - _over_count(_reduce(Sum, x, axes), x, axes)


def squared_size(x: Node) -> Node:
    return pw.real(x * pw.conj(x)) if x.dtype.is_complex else x * x


def deviation_of(variance: Node) -> Node:
    """The square root, with a gradient of 0 at 0."""
    return pw.where(pw.equal(variance, 0), 0, pw.sqrt(variance))


def _variance(x: Node, axes: Axes, correction: float) -> Node:
    """In float32 for 16-bit floats."""
    squares = squared_size(_centred(x, axes))
    return _over_count(_reduce(Sum, squares, axes), x, axes, float(correction))


def like_half(result: Node, x: Node) -> Node:
    return cast(result, x.dtype) if x.dtype.is_half else result


@spelled
def var(
    x: Operand, /, axis: AxisLike = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """`sum(abs(x - mean(x)) ** 2) / (n - correction)`."""
    node, axes = node_and_axes("var", x, axis)
    return reduced(like_half(_variance(_floating(node), axes, correction), node), axes, keepdims)


@spelled
def std(
    x: Operand, /, axis: AxisLike = None, *, correction: float = 0.0, keepdims: bool = False
) -> Tensor:
    """`sqrt(var(x))`. Its gradient is 0 where all the elements are equal."""
    node, axes = node_and_axes("std", x, axis)
    deviation = deviation_of(_variance(_floating(node), axes, correction))
    return reduced(like_half(deviation, node), axes, keepdims)


def _quantified(operation: str, x: Operand, axis: AxisLike, keepdims: bool) -> Tensor:
    node, axes = node_and_axes(operation, x, axis)
    if node.size == 0:
        vacuous = constant(operation == "all", bool_, node.device)
        return reduced(broadcast(vacuous, collapsed(node.shape, axes)), axes, keepdims)
    kind = Min if operation == "all" else Max
    return reduced(_reduce(kind, cast(node, bool_), axes), axes, keepdims)


@spelled
def all(x: Operand, /, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return _quantified("all", x, axis, keepdims)


@spelled
def any(x: Operand, /, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return _quantified("any", x, axis, keepdims)


@spelled
def count_nonzero(x: Operand, /, axis: AxisLike = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are nonzero."""
    node, axes = node_and_axes("count_nonzero", x, axis)
    return reduced(_reduce(Sum, cast(cast(node, bool_), int64), axes), axes, keepdims)


def _running(
    operation: str, x: Operand, axis: int | None, dtype: Any, include_initial: bool
) -> Tensor:
    node = _accumulated(operation, node_of(operation, x), dtype)
    if axis is None:
        if node.ndim > 1:
            raise AxisError(f"{operation} needs an axis", got={"shape": node.shape})
        node, axis = reshape(node, (node.size,)), 0
    axis = normalize_axis(operation, axis, node.ndim)
    adds = operation == "cumulative_sum"
    result = (reductions.CumulativeSum if adds else reductions.CumulativeProduct)(axis)(node)
    if include_initial:
        result = pad(result, [(1, 0), *[(0, 0)] * (node.ndim - axis - 1)], 0 if adds else 1)
    return wrap(result)


@spelled
def cumulative_sum(
    x: Operand, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running sum along `axis`. With `include_initial` it starts at 0 and is one longer."""
    return _running("cumulative_sum", x, axis, dtype, include_initial)


@spelled
def cumulative_prod(
    x: Operand, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """The running product along `axis`. With `include_initial` it starts at 1 and is one longer."""
    return _running("cumulative_prod", x, axis, dtype, include_initial)


@spelled
def diff(
    x: Operand,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: Operand | None = None,
    append: Operand | None = None,
) -> Tensor:
    """`x[i + 1] - x[i]` along `axis`, `n` times over, after joining `prepend` and `append`.

    With `n=0` nothing is joined.
    """
    node, n = node_of("diff", x), as_integer("diff", "n", n)
    axis = normalize_axis("diff", axis, node.ndim)
    if n < 0:
        raise ValueError(f"diff needs an order n that is not negative; got {n}")
    if n == 0:
        return wrap(node)
    pieces = promoted("diff", *(piece for piece in (prepend, x, append) if piece is not None))
    edge = with_extent(node.shape, axis, 1)
    node = joined([piece if piece.shape else broadcast(piece, edge) for piece in pieces], axis)
    difference = pw.not_equal if node.dtype is bool_ else pw.subtract
    while n and (length := node.shape[axis] - 1) >= 0:
        later, earlier = (
            narrow(node, axis, smaller(length, 1), length),
            narrow(node, axis, 0, length),
        )
        node, n = difference(later, earlier), n - 1
    return wrap(node)


@spelled
def cov(
    m: Operand,
    y: Operand | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
) -> Tensor:
    """`(variables, observations) -> (variables, variables)`: the covariance matrix.

    `y` holds more variables. Without `rowvar`, variables are columns. The divisor is
    `observations - ddof`, where `ddof` defaults to 1, or to 0 with `bias`.
    """
    blocks = []
    for block in promoted("cov", *((m,) if y is None else (m, y)), inexact=True):
        if block.ndim > 2:
            raise ShapeError("cov needs a vector or a matrix", got={"shape": block.shape})
        if block.ndim < 2:
            blocks.append(reshape(block, (1, block.size)))
        else:
            blocks.append(block if rowvar else transpose(block))
    data = joined(blocks, 0)
    gaps = _centred(data, (1,))
    products = contractions.matmul(gaps, pw.conjugate(transpose(gaps)))
    result = _over_count(products, data, (1,), int(not bias) if ddof is None else ddof)
    return wrap(like_half(reshape(result, ()) if result.size == 1 else result, data))


def bincount(x: Operand, /, weights: Operand | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in the vector `x`, or the sum of its `weights`.

    >>> rl.bincount(rl.tensor([1, 3, 1])).tolist()
    [0, 2, 0, 1]
    """
    node, minlength = node_of("bincount", x), as_integer("bincount", "minlength", minlength)
    if node.dtype.is_inexact:
        raise DTypeError(f"bincount counts integers, not {node.dtype}")
    if weights is None:
        shares = broadcast(constant(1, int64, node.device), node.shape)
    else:
        shares = _floating(promoted("bincount", weights, wrap(zeros((), node, bool_)))[0])
    if node.ndim != 1 or shares.shape != node.shape:
        raise ShapeError(
            "bincount needs a vector, and one weight for each element",
            got={"x": node.shape, "weights": shares.shape},
        )
    values = read(node)
    if minlength < 0 or values.min(initial=0) < 0:
        raise ValueError("bincount needs values and a minlength that are not negative")
    length = builtins.max(int(values.max()) + 1 if values.size else 0, minlength)
    require_room("bincount", (length,), shares.dtype, shares.device)
    return wrap(Scatter(0, "add")(zeros((length,), shares), detached(cast(node, int64)), shares))
