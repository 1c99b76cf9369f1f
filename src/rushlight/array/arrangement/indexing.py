"""Reading and writing at computed positions along one axis."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

from rushlight.array.arguments import as_integer, as_tensor, require_choice, require_real
from rushlight.array.arrangement.bounds import check_indices as check_indices
from rushlight.array.arrangement.bounds import checked, checked_along, index_node
from rushlight.array.arrangement.manipulation import narrowed
from rushlight.array.creation import fill_node
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import INTEGER_RANGES, bool_, int64, widened
from rushlight.ir.errors import DTypeError, IndexingError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.indexing import Gather, Mode, Scatter, spoken
from rushlight.ir.ops.movement import Slice, SliceUpdate, broadcast, crop, reshape, zeros
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.shapes import normalize_axis, with_extent
from rushlight.tensors.operands import Operand, common_device, node_of, wrap
from rushlight.tensors.tensor import Tensor

__all__ = [
    "dynamic_slice",
    "index_add",
    "scatter",
    "scatter_add",
    "scatter_reduce",
    "take",
    "take_along_axis",
]

_REDUCTIONS: dict[str, Mode] = {
    "sum": "add",
    "mean": "add",
    "prod": "multiply",
    "amax": "maximum",
    "amin": "minimum",
}


def along(indices: Node, axis: int, rank: int) -> Node:
    """`indices` laid along `axis`, ready to broadcast against the others."""
    return reshape(indices, with_extent((1,) * rank, axis, indices.size))


def flattened_unless(operation: str, x: Node, axis: int | None) -> tuple[Node, int]:
    """`x` and `axis` counted from the front; with no axis, `x` as a vector."""
    if axis is None:
        return reshape(x, (x.size,)), 0
    return x, normalize_axis(operation, axis, x.ndim)


@spelled
def take(x: Operand, indices: Any, /, axis: int | None = None) -> Tensor:
    """`(*a, n, *b), (*i) -> (*a, *i, *b)`: the slices at `indices`. With no axis, `x` is flattened.

    >>> rl.take(rl.tensor([[1, 2], [3, 4]]), rl.tensor([1, 1, 0]), axis=1).tolist()
    [[2, 2, 1], [4, 4, 3]]
    """
    node, axis = flattened_unless("take", node_of("take", x), axis)
    places = checked_along(index_node("take", indices, node.device), axis, node.shape[axis])
    taken = Gather(axis)(node, along(places, axis, node.ndim))
    return wrap(reshape(taken, (*node.shape[:axis], *places.shape, *node.shape[axis + 1 :])))


@spelled
def take_along_axis(x: Operand, indices: Any, /, axis: int | None = -1) -> Tensor:
    """`out[i, j] = x[i, indices[i, j]]` for `axis=1`. The two broadcast along the other axes."""
    node, axis = flattened_unless("take_along_axis", node_of("take_along_axis", x), axis)
    places = index_node("take_along_axis", indices, node.device)
    if places.ndim != node.ndim:
        raise ShapeError(
            "take_along_axis needs indices with as many axes as the tensor",
            got={"tensor": node.shape, "indices": places.shape},
        )
    return wrap(Gather(axis)(node, checked_along(places, axis, node.shape[axis])))


@spelled
def dynamic_slice(x: Operand, start: Tensor | int, length: int, /, *, axis: int = 0) -> Tensor:
    """The writable view `x[start : start + length]` along `axis`, where `start` may be a tensor.

    The shape does not depend on the value of `start`, so one trace serves every position.

    >>> cache = rl.zeros(4)
    >>> rl.dynamic_slice(cache, rl.tensor(1), 2)[...] = 7
    >>> cache.tolist()
    [0.0, 7.0, 7.0, 0.0]
    """
    x, length = as_tensor("dynamic_slice", x), as_integer("dynamic_slice", "length", length)
    axis = normalize_axis("dynamic_slice", axis, x.ndim)
    room = x.shape[axis] - length
    subject = "a slice of length", length, "in axis", axis, "of length", x.shape[axis]
    if length < 0 or room < 0:
        raise IndexingError(f"there is no room for {spoken(subject)}")
    if not isinstance(start, Tensor):
        start = as_integer("dynamic_slice", "start", start)
        if not 0 <= start <= room:
            raise IndexingError(f"index {start} is out of range for {spoken(subject)}")
        return narrowed(x, axis, start, length)
    if start.shape:
        raise ShapeError("dynamic_slice needs a start with no axes", got={"start": start.shape})
    offset = checked(index_node("dynamic_slice", start, x.device), 0, room + 1, subject)
    return narrowed(x, axis, offset, length)


def _source(operation: str, source: Operand, x: Node) -> Node:
    common_device(operation, x, source)
    return fill_node(operation, source, x.dtype, x.device)


def _replaced(axis: int, x: Node, index: Node, updates: Node) -> Node:
    return Scatter(axis, "set")(x, checked_along(index, axis, x.shape[axis]), updates)


def _reduced(
    axis: int, x: Node, index: Node, updates: Node, reduce: str = "sum", include_self: bool = True
) -> Node:
    mode, dtype = _REDUCTIONS[reduce], x.dtype
    index = checked_along(index, axis, x.shape[axis])
    wide = int64 if dtype is bool_ else dtype if reduce == "sum" else widened(dtype)
    x, updates = cast(x, wide), cast(updates, wide)
    if include_self and reduce != "mean":
        return cast(Scatter(axis, mode)(x, index, updates), dtype)
    # The index may be broadcast, and then so are the counts.
    none = zeros(with_extent(index.shape, axis, x.shape[axis]), index)
    counts = Scatter(axis, "add")(none, index, zeros(index.shape, index) + 1)
    if not include_self:
        least, most = INTEGER_RANGES.get(wide, (-inf, inf))
        neutral = {"add": 0, "multiply": 1, "maximum": least, "minimum": most}[mode]
        x = pw.where(pw.equal(counts, 0), x, neutral)
    result = Scatter(axis, mode)(x, index, updates)
    if reduce == "mean":
        counts = cast(counts + 1 if include_self else pw.maximum(counts, 1), wide)
        result = result / counts if wide.is_inexact else pw.floor_divide(result, counts)
    return cast(result, dtype)


def _scatter(
    operation: str,
    apply: Callable[[int, Node, Node, Node], Node],
    x: Operand,
    axis: int,
    index: Any,
    source: Operand,
) -> Tensor:
    node = node_of(operation, x)
    axis = normalize_axis(operation, axis, node.ndim)
    places, updates = index_node(operation, index, node.device), _source(operation, source, node)
    updates = updates if updates.shape else broadcast(updates, places.shape)
    reached = with_extent(places.shape, axis, node.shape[axis])
    if not node.ndim == places.ndim == updates.ndim or any(
        wanted > length
        for wanted, length in zip(reached + places.shape, node.shape + updates.shape, strict=True)
    ):
        raise ShapeError(
            f"{operation} needs an index no longer than the source on any axis, "
            f"nor than the tensor on any but axis {axis}",
            got={"tensor": node.shape, "index": places.shape, "source": updates.shape},
        )
    origin = (0,) * node.ndim
    updates = crop(updates, origin, places.shape)
    block = apply(axis, crop(node, origin, reached), places, updates)
    if reached == node.shape:
        return wrap(block)
    corner = Slice(reached, tuple(range(node.ndim)), (1,) * node.ndim, ())
    return wrap(SliceUpdate(corner)(node, block))


@spelled
def scatter(x: Operand, /, axis: int, index: Any, src: Operand) -> Tensor:
    """A copy of `x` with `out[i, index[i, j]] = src[i, j]` for `axis=1`. The last repeat stays.

    >>> rl.scatter(rl.zeros((2, 2)), 1, rl.tensor([[1], [0]]), 1.0).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    return _scatter("scatter", _replaced, x, axis, index, src)


@spelled
def scatter_add(x: Operand, /, axis: int, index: Any, src: Operand) -> Tensor:
    """A copy of `x` with `out[i, index[i, j]] += src[i, j]` for `axis=1`. Repeats add up."""
    return _scatter("scatter_add", _reduced, x, axis, index, src)


@spelled
def scatter_reduce(
    x: Operand, /, axis: int, index: Any, src: Operand, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter`, where values that meet give their "sum", "prod", "mean", "amax" or "amin".

    Without `include_self`, an element of `x` stays only where no index reaches it. Ties for an
    extreme share the gradient, and the mean of integers is rounded down.

    >>> scores, groups = rl.tensor([1.0, 4.0, -2.0]), rl.tensor([0, 0, 1])
    >>> rl.scatter_reduce(rl.zeros(3), 0, groups, scores, "amax", include_self=False).tolist()
    [4.0, -2.0, 0.0]
    """
    require_choice("scatter_reduce", "reduce", reduce, tuple(_REDUCTIONS))
    if reduce in ("amax", "amin"):
        require_real("scatter_reduce", node_of("scatter_reduce", x))
    apply = partial(_reduced, reduce=reduce, include_self=include_self)
    return _scatter("scatter_reduce", apply, x, axis, index, src)


@spelled
def index_add(x: Operand, /, axis: int, index: Any, source: Operand, *, alpha: float = 1) -> Tensor:
    """A copy of `x` with `out[index[i]] += alpha * source[i]` along `axis`. Repeats add up."""
    node = node_of("index_add", x)
    axis = normalize_axis("index_add", axis, node.ndim)
    places = index_node("index_add", index, node.device)
    updates = _source("index_add", source, node)
    if places.ndim > 1 or updates.shape != with_extent(node.shape, axis, places.size):
        raise ShapeError(
            "index_add needs a vector of indices, and a slice of the source for each",
            got={"tensor": node.shape, "index": places.shape, "source": updates.shape},
        )
    if alpha != 1:
        if isinstance(alpha, float) and not node.dtype.is_inexact:
            raise DTypeError(f"index_add needs an integer alpha for {node.dtype}, not {alpha}")
        updates = updates * _source("index_add", alpha, node)
    return wrap(_reduced(axis, node, along(places, axis, node.ndim), updates))
