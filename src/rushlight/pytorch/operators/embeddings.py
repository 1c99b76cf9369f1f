"""Looking up rows, one at a time and in bags."""

from __future__ import annotations

from typing import Any

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import float16, float32, int64
from rushlight.pytorch.operators.indexing import within
from rushlight.pytorch.operators.registry import filled, positions, required, rule
from rushlight.tensors.tensor import Tensor

_SUM, _MEAN, _MAX = range(3)


@rule("embedding")
def _embedding(weight: Tensor, indices: Tensor, *for_backward: Any) -> Tensor:
    return rl.take(weight, within(indices, weight.shape[0]), axis=0)


@rule("embedding_dense_backward")
def _embedding_backward(
    grad: Tensor, indices: Tensor, count: int, padding: int, scale_by_frequency: bool
) -> Tensor:
    rows = within(indices.reshape((indices.size,)), count)
    grad = grad.reshape((indices.size, grad.shape[-1]))
    if scale_by_frequency:
        uses = rl.index_add(filled([count], 0, int64), 0, rows, rl.ones_like(rows))
        grad = grad / rl.take(uses, rows)[:, None]
    if padding >= 0:
        grad = rl.where((rows == padding)[:, None], 0, grad)
    return rl.index_add(filled([count, grad.shape[-1]], 0, grad.dtype), 0, rows, grad)


def _bags(indices: Tensor, offsets: Tensor) -> Tensor:
    """The number of the bag that each index is in."""
    count = indices.size
    fits = required(
        (offsets[0] == 0) & rl.all(offsets[:-1] <= offsets[1:]) & (offsets[-1] <= count),
        "offsets rise from 0 to at most the number of indices",
    )
    starts = rl.where(fits, offsets, 0)
    marks = rl.index_add(filled([count + 1], 0, int64), 0, starts, filled(starts.shape, 1, int64))
    return rl.cumulative_sum(marks[:count]) - 1


@rule("_embedding_bag _embedding_bag_forward_only")
def _embedding_bag(weight: Tensor, indices: Tensor, offsets: Tensor, *settings: Any) -> Any:
    """The bags, then each index's bag, the bags' sizes and the rows that won, for the gradient."""
    _, mode, _, shares, has_last_offset, padding = settings
    count, width = offsets.size - has_last_offset, weight.shape[1]
    bags, rows = _bags(indices, offsets), _embedding(weight, indices)
    rows = rows if shares is None else rows * shares[:, None]
    # What is padding, or is past the last offset, goes to one more bag.
    places = rl.where(indices == padding, count, bags)
    sizes = rl.index_add(filled([count + 1], 0, int64), 0, places, rl.ones_like(places))[:count]
    room, winners = filled([count + 1, width], 0, weight.dtype), rl.zeros_like(sizes)
    if mode == _MAX:
        places = rl.broadcast_to(places[:, None], rows.shape)
        # PyTorch keeps a bag's first row unless a later one is greater, so only there can NaN win.
        turns = rl.broadcast_to(positions(indices.size)[:, None], rows.shape)
        none = filled(room.shape, indices.size, int64)
        is_first = turns == rl.take_along_axis(
            rl.scatter_reduce(none, 0, places, turns, "amin"), places, 0
        )
        rows = rl.where(rl.isnan(rows) & ~is_first, -rl.inf, rows)
        result = rl.scatter_reduce(room, 0, places, rows, "amax", include_self=False)
        won = (rows == rl.take_along_axis(result, places, 0)) | rl.isnan(rows)
        first = rl.scatter_reduce(none, 0, places, rl.where(won, turns, indices.size), "amin")
        winners = neural.take_clipped(indices[:, None], first[:count], 0) * (sizes > 0)[:, None]
    else:
        result = rl.index_add(room, 0, places, rows)
    result = result[:count] / rl.maximum(sizes, 1)[:, None] if mode == _MEAN else result[:count]
    omits_bags = mode == _SUM and padding < 0 and weight.dtype in (float16, float32)
    return result, bags[:0] if omits_bags else bags, sizes, winners


@rule("_embedding_bag_backward")
def _embedding_bag_backward(grad: Tensor, indices: Tensor, offsets: Tensor, *rest: Any) -> Tensor:
    _, sizes, winners, count, scale_by_frequency, mode, _, shares, padding = rest
    if scale_by_frequency:
        raise NotImplementedError("scale_grad_by_freq")
    sizes = sizes[: grad.shape[0], None]
    if mode == _MAX:
        room = filled([count, grad.shape[1]], 0, grad.dtype)
        return rl.scatter_add(room, 0, winners, rl.where(sizes > 0, grad, 0))
    rows = _of_each_index(grad / sizes if mode == _MEAN else grad, indices, offsets)
    rows = rows if shares is None else rows * shares[:, None]
    return _embedding_backward(rows, indices, count, padding, False)


def _of_each_index(grad: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    bags = _bags(indices, offsets)[:, None]
    return rl.where(bags < grad.shape[0], neural.take_clipped(grad, bags, 0), 0)


@rule("_embedding_bag_per_sample_weights_backward")
def _shares_backward(
    grad: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, *rest: Any
) -> Tensor:
    products = _of_each_index(grad, indices, offsets) * _embedding(weight, indices)
    return rl.where(indices == rest[-1], 0, rl.sum(products, axis=1))
