"""Reading and writing at computed positions. Only subscripts take negative indices."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import bool_, uint8
from rushlight.ir.shapes import with_extent
from rushlight.pytorch.operators.pointwise import scaled
from rushlight.pytorch.operators.registry import as_dtype, filled, positions, required, rule
from rushlight.tensors.tensor import Tensor

Subscripts = Sequence[Tensor | None]


def within(index: Tensor, length: int) -> Tensor:
    return check_indices(index, 0, length, ("an axis of length", length))


def _with_an_axis(x: Tensor) -> Tensor:
    return x if x.ndim else x.reshape((1,))


@rule("take.default")
def _take(x: Tensor, index: Tensor) -> Tensor:
    return rl.take(x, index)


@rule("put.default")
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    flat, index, source = (y.reshape((y.size,)) for y in (x, index, source))
    return _index_put(flat, [index], source, accumulate).reshape(x.shape)


@rule("index_select")
def _index_select(x: Tensor, dim: int, index: Tensor) -> Tensor:
    table = _with_an_axis(x)
    taken = rl.take(table, within(_with_an_axis(index), table.shape[dim]), axis=dim)
    return taken if x.ndim else taken.reshape(())


@rule("index_add.default")
def _index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Any) -> Tensor:
    table = _with_an_axis(x)
    rows, source = within(_with_an_axis(index), table.shape[dim]), _with_an_axis(source)
    return rl.index_add(table, dim, rows, as_dtype(scaled(source, alpha), x.dtype)).reshape(x.shape)


@rule("index_copy.default")
def _index_copy(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    table = _with_an_axis(x).copy()
    rows = within(_with_an_axis(index), table.shape[dim])
    table[*[slice(None)] * (dim % table.ndim), rows] = _with_an_axis(source)
    return table.reshape(x.shape)


@rule("gather.default")
def _gather(x: Tensor, dim: int, index: Tensor, sparse_grad: bool) -> Tensor:
    if not index.size:
        return filled(index.shape, 0, x.dtype)
    table, places = _with_an_axis(x), _with_an_axis(index)
    dim %= table.ndim
    table = table[*map(slice, with_extent(places.shape, dim, table.shape[dim]))]
    taken = rl.take_along_axis(table, within(places, table.shape[dim]), axis=dim)
    return taken.reshape(index.shape)


def _scattering(
    function: Any, x: Tensor, dim: int, index: Tensor, source: Any, **options: Any
) -> Any:
    if not index.size:
        return x
    table, places = _with_an_axis(x), _with_an_axis(index)
    source = _with_an_axis(source) if isinstance(source, Tensor) else filled((), source, x.dtype)
    return function(table, dim, within(places, table.shape[dim]), source, **options).reshape(
        x.shape
    )


@rule("scatter.src scatter.value")
def _scatter(x: Tensor, dim: int, index: Tensor, source: Any) -> Any:
    return _scattering(rl.scatter, x, dim, index, source)


@rule("scatter_add.default")
def _scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    return _scattering(rl.scatter_add, x, dim, index, source)


@rule("scatter_reduce.two")
def _scatter_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, own: bool) -> Any:
    return _scattering(rl.scatter_reduce, x, dim, index, source, reduce=how, include_self=own)


@rule("scatter.reduce scatter.value_reduce")
def _scatter_combined(x: Tensor, dim: int, index: Tensor, source: Any, how: str) -> Any:
    return _scatter_reduce(x, dim, index, source, "sum" if how == "add" else "prod", True)


@rule("index_reduce.default")
def _index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, *settings: Any) -> Any:
    source = _with_an_axis(source)
    along = index.reshape(with_extent((1,) * source.ndim, dim % source.ndim, index.size))
    return _scatter_reduce(x, dim, rl.broadcast_to(along, source.shape), source, *settings)


def _is_mask(index: Tensor | None) -> bool:
    return index is not None and index.dtype in (bool_, uint8)


def _key(indices: Subscripts) -> tuple[Any, ...]:
    return tuple(
        slice(None) if x is None else as_dtype(x, bool_) if _is_mask(x) else x for x in indices
    )


def _outer(indices: Subscripts) -> list[tuple[int, Tensor]] | None:
    """Each axis and its vector, if the indices form a grid over adjacent axes, as resizing's do.

    An axis at a time, the work for an element is a step along a row and not a gather.
    """
    given = [(axis, x) for axis, x in enumerate(indices) if x is not None]
    if given[-1][0] - given[0][0] >= len(given) or any(map(_is_mask, indices)):
        return None
    for later, (_, x) in enumerate(reversed(given)):
        if x.ndim != later + 1 or x.shape[1:] != (1,) * later:
            return None
    return [(axis, x.reshape(x.shape[:1])) for axis, x in given]


@rule("index.Tensor _unsafe_index")
def _index(x: Tensor, indices: Subscripts) -> Tensor:
    if any(map(_is_mask, indices)):
        raise NotImplementedError("the shape depends on a mask")
    if (grid := _outer(indices)) is None:
        return x[_key(indices)]
    for axis, vector in grid:
        x = rl.take(x, vector, axis=axis)
    return x


@rule("index_put _unsafe_index_put")
def _index_put(x: Tensor, indices: Subscripts, values: Tensor, accumulate: bool) -> Tensor:
    values = as_dtype(values, x.dtype)
    if accumulate and not any(map(_is_mask, indices)):
        return _added_at(x, indices, values)
    if accumulate:
        return _index_put(rl.zeros_like(x), indices, values, False) + x
    x = x.copy()
    x[_key(indices)] = values
    return x


def _added_at(x: Tensor, indices: Subscripts, values: Tensor) -> Tensor:
    values = rl.broadcast_to(values, x[_key(indices)].shape)
    if (grid := _outer(indices)) is not None:
        *inner, (last, vector) = grid
        for axis, rows in inner:
            room = filled(with_extent(values.shape, axis, x.shape[axis]), 0, x.dtype)
            values = rl.index_add(room, axis, rows, values)
        return rl.index_add(x, last, vector, values)
    # The indexed axes become one, which goes where NumPy puts the indices' own axes.
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    place = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    lengths, together = [x.shape[axis] for axis in axes], range(place, place + len(axes))
    rows = positions(prod(lengths)).reshape(lengths)[tuple([indices[axis] for axis in axes])]
    table = rl.moveaxis(x, axes, together)
    before, after = table.shape[:place], table.shape[together.stop :]
    total = rl.index_add(
        table.reshape((*before, prod(lengths), *after)),
        place,
        rows.reshape((rows.size,)),
        values.reshape((*before, rows.size, *after)),
    )
    return rl.moveaxis(total.reshape(table.shape), together, axes)


@rule("masked_scatter")
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = rl.broadcast_arrays(x, mask)
    chosen = mask.reshape((x.size,))
    ranks = rl.cumulative_sum(chosen)
    fits = required(ranks <= source.size, "masked_scatter needs an element for each that is chosen")
    padded = rl.concat([source.reshape((source.size,)), filled([1], 0, x.dtype)])
    taken = neural.take_clipped(padded, ranks - 1, 0)
    return rl.where((chosen & fits).reshape(x.shape), taken.reshape(x.shape), x)


@rule("masked_scatter_backward")
def _masked_scatter_backward(grad: Tensor, mask: Tensor, shape: Sequence[int]) -> Tensor:
    chosen, count = rl.broadcast_to(mask, grad.shape).reshape((grad.size,)), prod(shape)
    places = rl.where(chosen, rl.cumulative_sum(chosen) - 1, count)
    room = filled([count + 1], 0, grad.dtype)
    return rl.scatter(room, 0, places, grad.reshape(chosen.shape))[:count].reshape(tuple(shape))
