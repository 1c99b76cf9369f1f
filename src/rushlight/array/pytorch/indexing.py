"""Reading and filling at indices and masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.array.arguments import as_tensor, require_choice
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.creation import fill_node
from rushlight.array.pytorch.arguments import lifted, one_axis
from rushlight.compat.spellings import ambiguous, instead_of, spelled
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.shapes import normalize_axis, with_extent
from rushlight.tensors.operands import Operand, wrap
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "bucketize", "gather", "index_copy", "index_fill", "index_put", "index_reduce", "index_select",
    "masked_fill", "masked_scatter", "masked_select", "take_along_dim", "unique",
    "unique_consecutive",
]
# fmt: on


def _from_front(operation: str, x: Tensor, axis: int, index: Tensor) -> Tensor:
    """Indices into an axis, which may not count from its end."""
    if not isinstance(index, Tensor):
        raise DTypeError(f"{operation} needs a tensor as index, not {type(index).__name__}")
    length = lifted(x).shape[axis]
    index = index if index.size else index.to(rl.int64)
    return check_indices(index, 0, length, (f"{operation} on axis", axis, "of length", length))


def _require_vector(operation: str, index: Tensor) -> Tensor:
    if index.ndim > 1:
        raise ShapeError(f"{operation} needs a vector as index", got={"index": index.shape})
    return lifted(index)


def _require_mask(operation: str, mask: Tensor) -> Tensor:
    if (mask := as_tensor(operation, mask)).dtype is not rl.bool:
        raise DTypeError(
            f"{operation} needs a boolean mask, not {mask.dtype}", hint="Call .bool() on it."
        )
    return mask


def one_value(operation: str, x: Tensor, value: Operand) -> Tensor:
    """A number, or a tensor with no axes, in the dtype of `x`."""
    if getattr(value, "ndim", 0) or isinstance(value, Sequence):
        raise ShapeError(f"{operation} needs a number, or a tensor with no axes, as its value")
    return wrap(fill_node(operation, value, x.dtype, x.device))


@spelled
def gather(x: Tensor, /, dim: int, index: Tensor) -> Tensor:
    """`out[i, j] = x[i, index[i, j]]` for `dim=1`, in the shape of `index`."""
    axis = one_axis("gather", x, dim)
    table, places = lifted(x), lifted(_from_front("gather", x, axis, index))
    if not places.size:
        return table.flatten()[:0].reshape(index.shape)
    reached = with_extent(places.shape, axis, table.shape[axis])
    if places.ndim != table.ndim or any(n > m for n, m in zip(reached, table.shape, strict=True)):
        raise ShapeError(
            f"gather needs an index with the tensor's axes, and no longer on any but axis {axis}",
            got={"tensor": x.shape, "index": index.shape},
        )
    table = table if reached == table.shape else table[tuple(map(slice, reached))]
    result = rl.take_along_axis(table, places, axis)
    return result if index.ndim else result.reshape(())


@spelled
def take_along_dim(x: Tensor, /, indices: Tensor, dim: int | None = None) -> Tensor:
    """`rl.take_along_axis`. With no `dim`, both are flattened."""
    return rl.take_along_axis(x, indices.flatten() if dim is None else indices, dim)


@spelled
def index_select(x: Tensor, /, dim: int, index: Tensor) -> Tensor:
    """The slices at the vector `index` along `dim`."""
    axis = one_axis("index_select", x, dim)
    places = _require_vector("index_select", _from_front("index_select", x, axis, index))
    result = rl.take(lifted(x), places, axis)
    return result if x.ndim else result.reshape(())


@spelled
def index_fill(x: Tensor, /, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy with `value` in the slices at `index` along `dim`."""
    axis, table = one_axis("index_fill", x, dim), lifted(x)
    none = rl.zeros(table.shape[axis], rl.bool, device=x.device)
    chosen = rl.scatter(none, 0, _require_vector("index_fill", index), True)
    chosen = chosen.reshape(
        with_extent((1,) * table.ndim, axis, -1) if chosen.size else table.shape
    )
    return rl.where(chosen, one_value("index_fill", x, value), table).reshape(x.shape)


def _spread(operation: str, x: Tensor, dim: int, index: Tensor, source: Tensor) -> tuple[Any, ...]:
    """The arguments of the scatter that takes each slice of `source` to its index."""
    axis, table, slices = one_axis(operation, x, dim), lifted(x), lifted(source)
    places = _require_vector(operation, _from_front(operation, x, axis, index))
    if slices.shape != with_extent(table.shape, axis, places.size):
        raise ShapeError(
            f"{operation} needs a slice of the source for each index",
            got={"tensor": x.shape, "index": index.shape, "source": source.shape},
        )
    places = places.reshape(with_extent((1,) * table.ndim, axis, places.size))
    return table, axis, rl.broadcast_to(places, slices.shape), slices


@spelled
def index_copy(x: Tensor, /, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy with `out[index[i]] = source[i]` along `dim`."""
    return rl.scatter(*_spread("index_copy", x, dim, index, source)).reshape(x.shape)


@spelled
def index_reduce(
    x: Tensor, /, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce` of whole slices, at the vector `index`."""
    require_choice("index_reduce", "reduce", reduce, ("prod", "mean", "amax", "amin"))
    table, axis, places, slices = _spread("index_reduce", x, dim, index, source)
    result = rl.scatter_reduce(table, axis, places, slices, reduce, include_self=include_self)
    return result.reshape(x.shape)


@spelled
def index_put(
    x: Tensor, /, indices: Sequence[Tensor], values: Tensor, accumulate: bool = False
) -> Tensor:
    """A copy with `out[indices] = values`. With `accumulate`, they are added, repeats included."""
    if not accumulate:
        result = x.copy()
        result[tuple(indices)] = values
        return result
    places = rl.arange(x.size, device=x.device).reshape(x.shape)[tuple(indices)]
    updates = rl.broadcast_to(values, places.shape).flatten()
    return rl.scatter_add(x.flatten(), 0, places.flatten(), updates).reshape(x.shape)


def masked_fill(x: Tensor, /, mask: Tensor, value: Operand) -> Tensor:
    """A copy with `value` where the boolean `mask` holds."""
    return rl.where(_require_mask("masked_fill", mask), one_value("masked_fill", x, value), x)


def masked_select(x: Tensor, /, mask: Tensor) -> Tensor:
    """The vector of the elements where `mask` holds. It reads the mask at once."""
    x, mask = rl.broadcast_arrays(x, _require_mask("masked_select", mask))
    return x[mask]


def masked_scatter(x: Tensor, /, mask: Tensor, source: Tensor) -> Tensor:
    """A copy with the elements of `source`, in order, where `mask` holds."""
    if source.dtype is not x.dtype:
        raise DTypeError(
            "masked_scatter needs one dtype", got={"x": x.dtype, "source": source.dtype}
        )
    x, mask = rl.broadcast_arrays(x, _require_mask("masked_scatter", mask))
    # Place 0 of the supply is a spare, for the elements before the first that is chosen.
    supply, subject = rl.pad(source.flatten(), (1, 0)), ("a source of", source.size, "elements")
    places = check_indices(mask.flatten().cumulative_sum(), 0, supply.size, subject)
    return rl.where(mask, rl.take(supply, places).reshape(x.shape), x)


def where(x: Tensor, /, condition: Tensor, other: Operand) -> Tensor:
    """`x` where `condition` holds, and `other` elsewhere."""
    return rl.where(_require_mask("where", condition), x, other)


@instead_of(rl.where)
def _where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    if input is None and other is None:
        return rl.nonzero(lifted(as_tensor("where", condition)))
    if input is None or other is None:
        raise DTypeError("where needs both of its choices, or neither")
    return rl.where(condition, input, other)


@spelled
def nonzero(x: Tensor, /, *, as_tuple: bool | None = None) -> Any:
    """The indices of the nonzero elements. The libraries differ on `as_tuple`, so it is needed."""
    if as_tuple is None:
        raise ambiguous("nonzero")
    return rl.nonzero(lifted(x)) if as_tuple else rl.argwhere(x)


instead_of(rl.nonzero)(nonzero)


@instead_of(rl.searchsorted)
def _searchsorted(
    sorted_sequence: Tensor,
    values: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: Any = None,
    sorter: Tensor | None = None,
) -> Tensor:
    if right and side == "left":
        raise ValueError("searchsorted cannot take right=True with side='left'")
    side = side or ("right" if right else "left")
    return rl.searchsorted(sorted_sequence, values, side, sorter).to(
        rl.int32 if out_int32 else rl.int64
    )


@spelled
def bucketize(
    x: Operand, /, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """`rl.searchsorted(boundaries, x)`."""
    if boundaries.ndim != 1:
        raise ShapeError("bucketize needs a vector of boundaries", got={"shape": boundaries.shape})
    return _searchsorted(boundaries, x, out_int32=out_int32, right=right)


def _wanted(values: Tensor, *extras: tuple[bool, Tensor]) -> Any:
    chosen = [x for is_wanted, x in extras if is_wanted]
    return (values, *chosen) if chosen else values


@spelled
def unique(
    x: Operand,
    /,
    *,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements in order, or the distinct slices along `dim`. It reads `x` at once."""
    x = as_tensor("unique", x)
    if dim is None:
        values, _, inverse, counts = rl.unique_all(x)
    else:
        axis = normalize_axis("unique", dim, x.ndim)
        found = np.unique(x.to(widened(x.dtype)).numpy(), True, True, True, axis, equal_nan=False)[
            1:
        ]
        first, inverse, counts = (rl.asarray(a.ravel(), rl.int64, device=x.device) for a in found)
        values = rl.take(x, first, axis)
    return _wanted(values, (return_inverse, inverse), (return_counts, counts))


@spelled
def unique_consecutive(
    x: Tensor, /, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements, or of slices along `dim`. It reads `x` at once."""
    rows = x.flatten() if dim is None else rl.moveaxis(x, dim, 0)
    starts = rl.ones(len(rows), rl.bool, device=x.device)
    starts[1:] = (rows[1:] != rows[:-1]).any(tuple(range(1, rows.ndim)))
    (first,), inverse = rl.nonzero(starts), starts.cumulative_sum() - 1
    inverse = inverse.reshape(x.shape) if dim is None else inverse
    counts = rl.diff(first, append=len(rows))
    return _wanted(rl.take(x, first, dim), (return_inverse, inverse), (return_counts, counts))
