"""Pooling to a given size, over bins that cover an input of any size.

Bin `i` of `count` holds each of the `length` elements that overlaps `[i, i + 1] * length / count`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain
from math import prod
from operator import mod
from typing import Any

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape, with_extent
from rushlight.nn.functional.arguments import formula, hashable, is_batched, per_axis
from rushlight.nn.functional.pooling.windows import last_axes, plane_positions, winning_positions
from rushlight.tensors.tensor import Tensor
from rushlight.transforms import custom_gradient

# `None` keeps an axis as it is.
OutputSize = int | Sequence[int | None] | None


def bin_counts(name: str, rank: int, input: Tensor, output_size: OutputSize) -> Shape:
    is_batched(name, input, rank)
    lengths = input.shape[-rank:]
    if 0 in lengths:
        raise ShapeError(f"{name} needs at least one element to pool", got={"input": input.shape})
    wanted = output_size if isinstance(output_size, Sequence) else (output_size,) * rank
    if len(wanted) != rank:
        raise ValueError(f"{name} needs an output_size of {rank} axes; got {output_size}")
    counts = per_axis(name, "output_size", [1 if n is None else n for n in wanted], rank)
    return tuple(a if n is None else b for n, a, b in zip(wanted, lengths, counts, strict=True))


def _divides(counts: Shape, x: Tensor) -> bool:
    return not any(map(mod, x.shape[-len(counts) :], counts))


def _tiles(x: Tensor, counts: Shape) -> Tensor:
    """`(..., *counts, *size)`, for counts that divide the lengths."""
    lead = x.ndim - len(counts)
    pairs = ((count, n // count) for n, count in zip(x.shape[lead:], counts, strict=True))
    x = x.reshape((*x.shape[:lead], *chain.from_iterable(pairs)))
    return rl.permute_dims(x, (*range(lead), *range(lead, x.ndim, 2), *range(lead + 1, x.ndim, 2)))


def _edges(length: int, count: int, device: str) -> tuple[Tensor, Tensor]:
    """Where each bin starts and stops."""
    ends = rl.arange(count, device=device) * length
    # A divisor that is a plain number is compiled in, which would take a plan for each.
    divisor = rl.zeros_like(ends) + count
    return ends // divisor, (ends + (length + count - 1)) // divisor


def _members(length: int, count: int, device: str) -> tuple[Tensor, Tensor]:
    """`(size, count)`: the members of each bin, filled up with its last, and which are genuine."""
    starts, stops = _edges(length, count, device)
    # A bin that starts as late as it can in its first element reaches furthest.
    size = (length + 2 * count - 2) // count
    members = starts + rl.arange(size, device=device)[:, None]
    return rl.minimum(members, stops - 1), members < stops


def _bin_sums(x: Tensor, axis: int, members: Tensor, genuine: Tensor) -> Tensor:
    shape = (*(1,) * axis, *members.shape, *(1,) * (x.ndim - axis - 1))
    taken = neural.take_clipped(rl.expand_dims(x, axis=axis), members.reshape(shape), axis + 1)
    return rl.where(genuine.reshape(shape), taken, 0).sum(axis=axis)


def bin_means(x: Tensor, axis: int, count: int) -> Tensor:
    length = x.shape[axis]
    # Overlapping is mutual, so the gradient is binned the other way round, and needs no scatter.
    there, back = _members(length, count, x.device), _members(count, length, x.device)

    @custom_gradient
    def summed(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        return _bin_sums(x, axis, *there), lambda grad: _bin_sums(grad, axis, *back)

    starts, stops = _edges(length, count, x.device)
    sizes = (stops - starts).astype(x.dtype).reshape(with_extent((1,) * x.ndim, axis, count))
    sums: Tensor = summed(x)
    return sums / sizes


@formula
def adaptive_avg_pool(input: Tensor, rank: int, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool1d` for any number of spatial axes."""
    counts = bin_counts(f"adaptive_avg_pool{rank}d", rank, input, output_size)
    if _divides(counts, input):
        return _tiles(input, counts).mean(axis=last_axes(rank))
    # The first axis goes first: whole rows are read there, and less is left to gather after it.
    for axis, count in enumerate(counts, input.ndim - rank):
        input = bin_means(input, axis, count)
    return input


def peaks_among(x: Tensor, members: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The maximum of each box, and its position in the flattened spatial axes.

    For each of those axes, `members` has the indices `([batch,] channels, size, count)` of the
    boxes, where the first axes may be left out.
    """
    rank, lead = len(members), x.shape[: x.ndim - len(members)]

    def listed(y: Tensor) -> Tensor:
        return y.reshape((*y.shape[: len(lead)], prod(y.shape[len(lead) :])))

    positions = rl.zeros((), dtype=rl.int64, device=x.device)
    flat = x.reshape((*lead, prod(x.shape[-rank:])))
    for axis, indices in enumerate(members):
        *owners, size, count = indices.shape
        counts, sizes = (with_extent((1,) * rank, axis, n) for n in (count, size))
        positions = positions * x.shape[axis - rank] + indices.mT.reshape(
            (*owners, *counts, *sizes)
        )
    positions = positions.reshape((1,) * (len(lead) + 2 * rank - positions.ndim) + positions.shape)
    boxes = neural.take_clipped(flat.detach(), listed(positions), -1)
    boxes = boxes.reshape(lead + positions.shape[len(lead) :])
    peaks = rl.max(boxes, axis=last_axes(rank))
    winners = winning_positions(boxes, peaks, positions, rank)

    # Only the winners are scattered, and without a gradient they need not be found.
    @custom_gradient
    def pooled(flat: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        empty = rl.zeros_like(flat)
        return peaks, lambda grad: rl.scatter_add(empty, -1, listed(winners), listed(grad))

    return pooled(flat), winners


@formula
def adaptive_max_pool(
    input: Tensor, rank: int, output_size: OutputSize, return_indices: bool
) -> Any:
    """`adaptive_max_pool1d` for any number of spatial axes."""
    counts = bin_counts(f"adaptive_max_pool{rank}d", rank, input, output_size)
    if not _divides(counts, input):
        pairs = zip(input.shape[-rank:], counts, strict=True)
        found = peaks_among(input, [_members(*pair, input.device)[0] for pair in pairs])
        return found if return_indices else found[0]
    tiles = _tiles(input, counts)
    peaks = neural.first_max(tiles, last_axes(rank))
    if not return_indices:
        return peaks
    positions = _tiles(plane_positions(input, rank), counts)
    return peaks, winning_positions(tiles, peaks, positions, rank)


@checked
def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maximum of each of `output_size` bins that cover the input."""
    return adaptive_max_pool(input, 1, hashable(output_size), return_indices)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` bins that cover the input."""
    return adaptive_avg_pool(input, 1, hashable(output_size))


@checked
def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maximum of each of `output_size` bins that cover the input."""
    return adaptive_max_pool(input, 2, hashable(output_size), return_indices)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` bins that cover the input."""
    return adaptive_avg_pool(input, 2, hashable(output_size))


@checked
def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maximum of each of `output_size` bins that cover the input."""
    return adaptive_max_pool(input, 3, hashable(output_size), return_indices)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` bins that cover the input."""
    return adaptive_avg_pool(input, 3, hashable(output_size))
