"""Sums, means and maxima of bags of embeddings."""

from __future__ import annotations

from math import inf

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.networks import primitives as neural
from rushlight.compat.spellings import spelled
from rushlight.ir.errors import ShapeError
from rushlight.nn.functional.arguments import (
    formula,
    require_axes,
    require_integers,
    require_shape,
)
from rushlight.nn.functional.basic import embedding, padding_row
from rushlight.tensors.tensor import Tensor

MODES = ("sum", "mean", "max")


@spelled
def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the embeddings of each bag: `(bags, width)`.

    The bags are the rows of `input`, or the runs of a vector that start at `offsets`. With
    `include_last_offset`, those end with where the last one stops. Entries of `padding_idx` do not
    count, and an empty bag gives zeros.

    >>> table = rl.tensor([[1.0], [2.0], [6.0]])
    >>> embedding_bag(rl.tensor([0, 1, 2]), table, rl.tensor([0, 1, 1])).tolist()
    [[1.0], [0.0], [4.0]]
    """
    name = "embedding_bag"
    require_choice(name, "mode", mode, MODES)
    require_axes(name, input, 1, 2)
    if (offsets is None) != (input.ndim == 2):
        raise ShapeError(
            f"{name} needs offsets for an input of 1 axis, and none for one of 2",
            got={"input": input.shape},
        )
    if per_sample_weights is not None and mode != "sum":
        raise ValueError(f"{name} takes per_sample_weights in mode 'sum' only, not in {mode!r}")
    if mode == "max" and (sparse or scale_grad_by_freq):
        raise ValueError(f"{name} takes neither sparse nor scale_grad_by_freq in mode 'max'")
    require_shape(name, input.shape, per_sample_weights=per_sample_weights)
    if offsets is not None:
        offsets = _checked_offsets(offsets, input.size, include_last_offset)
    rows = embedding(input, weight, None, max_norm, norm_type, scale_grad_by_freq, sparse)
    padding = padding_row(padding_idx, weight.shape[0])
    return _embedding_bag(
        rows, input, offsets, per_sample_weights, mode, include_last_offset, padding
    )


def _checked_offsets(offsets: Tensor, total: int, has_end: bool) -> Tensor:
    require_integers("embedding_bag", "offsets", offsets)
    if offsets.ndim != 1 or offsets.size < has_end:
        raise ShapeError("embedding_bag needs a vector of offsets", got={"offsets": offsets.shape})
    offsets = check_indices(offsets, 0, total + 1, ("the offsets of", total, "entries"))
    is_ordered = rl.concat([offsets[:1] == 0, offsets[1:] >= offsets[:-1]])
    rule = "embedding_bag needs offsets that start at 0 and do not fall"
    return neural.provided(is_ordered, rule, offsets)


@formula
def _embedding_bag(
    rows: Tensor,
    indices: Tensor,
    offsets: Tensor | None,
    weights: Tensor | None,
    mode: str,
    has_end: bool,
    padding: int | None,
) -> Tensor:
    counted = indices[..., None].astype(rl.int64) != (-1 if padding is None else padding)
    if weights is not None:
        rows = rows * weights[..., None]
    if padding is not None:
        rows = rl.where(counted, rows, -inf if mode == "max" else 0)
    if offsets is None:
        sizes = counted.sum(axis=1)
        is_peak = mode == "max" and rows.shape[1] > 0
        totals = neural.first_max(rows, 1) if is_peak else rows.sum(axis=1)
    else:
        bags, count = _bag_numbers(offsets, rows.shape[0]), offsets.size - has_end
        sizes = _sums(counted.astype(rl.int64), bags, count)
        totals = (_peaks if mode == "max" and rows.size else _sums)(rows, bags, count)
    if mode == "mean":
        return totals / rl.maximum(sizes, 1).astype(rows.dtype)
    return rl.where(sizes == 0, 0, totals) if mode == "max" else totals


def _bag_numbers(offsets: Tensor, total: int) -> Tensor:
    """For each entry, the last bag that starts at or before it. One more bag takes any strays."""
    starts = rl.zeros(total + 1, dtype=rl.int64, device=offsets.device)
    starts = rl.index_add(starts, 0, offsets, rl.ones_like(offsets))
    return rl.maximum(rl.cumulative_sum(starts)[:total] - 1, 0)


def _sums(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    empty = rl.zeros((count + 1, rows.shape[1]), dtype=rows.dtype, device=rows.device)
    return rl.index_add(empty, 0, bags, rows)[:count]


def _peaks(rows: Tensor, bags: Tensor, count: int) -> Tensor:
    """In a tie, the first gets the gradient."""
    (total, width), fixed, device = rows.shape, rows.detach(), rows.device
    places = rl.broadcast_to(bags[:, None], rows.shape)
    lowest = rl.full((count + 1, width), -inf, dtype=rows.dtype, device=device)
    peaks = neural.take_clipped(rl.scatter_reduce(lowest, 0, places, fixed, "amax"), places, 0)
    entries = rl.where(
        (fixed == peaks) | rl.isnan(fixed), rl.arange(total, device=device)[:, None], total
    )
    winners = rl.scatter_reduce(
        rl.full(lowest.shape, total, device=device), 0, places, entries, "amin"
    )
    return neural.take_clipped(rows, winners[:count], 0)
