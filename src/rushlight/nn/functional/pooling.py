"""Pooling over the last axes of `([batch,] channels, *lengths)`."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from math import inf, prod
from operator import mod
from typing import Any

import numpy as np

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.array.networks.primitives import Padding
from rushlight.compat.options import checked
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.nn.functional.arguments import (
    PerAxis,
    formula,
    is_batched,
    per_axis,
    require_floats,
)
from rushlight.tensors.tensor import Tensor

# `None` keeps an axis as it is.
OutputSize = int | Sequence[int | None] | None


def _geometry(
    name: str,
    rank: int,
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
) -> tuple[Shape, Shape, Padding, Shape]:
    """Size, stride, padding and dilation. `ceil_mode` becomes more padding at the end."""
    is_batched(name, input, rank)
    size = per_axis(name, "kernel_size", kernel_size, rank)
    steps = size if stride is None else per_axis(name, "stride", stride, rank)
    margins = per_axis(name, "padding", padding, rank, 0)
    gaps = per_axis(name, "dilation", dilation, rank)
    widths = []
    for length, n, step, margin, gap in zip(
        input.shape[-rank:], size, steps, margins, gaps, strict=True
    ):
        if 2 * margin > n:
            raise ValueError(f"{name} pads by at most half of a window of {size}; got {margins}")
        slack = length + 2 * margin - (n - 1) * gap - 1
        extra = -slack % step
        # One more window, unless it would begin in the padding.
        partial = ceil_mode and slack + extra < length + margin
        widths.append((margin, margin + extra * partial))
    return size, steps, tuple(widths), gaps


def _last_axes(rank: int) -> tuple[int, ...]:
    return tuple(range(-rank, 0))


def _plane_positions(x: Tensor, rank: int) -> Tensor:
    """Each element's index in its flattened spatial axes."""
    lengths = x.shape[-rank:]
    return rl.arange(prod(lengths), device=x.device).reshape(lengths)


def _winning_positions(patches: Tensor, peaks: Tensor, positions: Tensor, rank: int) -> Tensor:
    """The first of `positions` in each patch that holds its peak. Padding is at -1."""
    won = (patches == peaks[(..., *[None] * rank)]) | rl.isnan(patches)
    never = rl.iinfo(positions.dtype).max
    return rl.min(rl.where(won & (positions >= 0), positions, never), axis=_last_axes(rank))


@formula
def max_pool(
    input: Tensor,
    rank: int,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    dilation: PerAxis,
    ceil_mode: bool,
    return_indices: bool,
) -> Any:
    """`max_pool1d` for any number of spatial axes."""
    name = f"max_pool{rank}d"
    geometry = _geometry(name, rank, input, kernel_size, stride, padding, dilation, ceil_mode)
    patches = neural.windows(input, *geometry, fill=-inf)
    peaks = neural.first_max(patches, _last_axes(rank))
    if not return_indices:
        return peaks
    positions = neural.windows(_plane_positions(input, rank), *geometry, fill=-1)
    return peaks, _winning_positions(patches, peaks, positions, rank)


@formula
def avg_pool(
    input: Tensor,
    rank: int,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None,
) -> Tensor:
    """`avg_pool1d` for any number of spatial axes."""
    name = f"avg_pool{rank}d"
    if divisor_override == 0:
        raise ValueError(f"{name} cannot divide by a divisor_override of 0")
    size, steps, widths, gaps = _geometry(
        name, rank, input, kernel_size, stride, padding, 1, ceil_mode
    )
    totals = neural.windows(input, size, steps, widths, gaps).sum(axis=_last_axes(rank))
    # What `ceil_mode` adds never counts.
    uncounted = tuple((0, b - a) for a, b in widths) if count_include_pad else widths
    if divisor_override is not None or not any(map(any, uncounted)):
        return totals / (divisor_override or prod(size))
    spans = zip(input.shape[-rank:], widths, uncounted, strict=True)
    counted = rl.ones(
        tuple(length + sum(width) - sum(left_out) for length, width, left_out in spans),
        dtype=input.dtype,
        device=input.device,
    )
    return totals / neural.windows(counted, size, steps, uncounted, gaps).sum(axis=_last_axes(rank))


def hashable(option: Any) -> Any:
    """`option`, as a tuple if it is a list."""
    return tuple(option) if isinstance(option, list) else option


def _bin_counts(name: str, rank: int, input: Tensor, output_size: OutputSize) -> Shape:
    require_floats(name, input)
    is_batched(name, input, rank)
    lengths = input.shape[-rank:]
    if 0 in lengths:
        raise ShapeError(f"{name} needs at least one element to pool", got={"input": input.shape})
    wanted = output_size if isinstance(output_size, Sequence) else (output_size,) * rank
    if len(wanted) != rank:
        raise ValueError(f"{name} needs an output_size of {rank} axes; got {output_size}")
    counts = [length if n is None else n for n, length in zip(wanted, lengths, strict=True)]
    return per_axis(name, "output_size", counts, rank)


def _divides(counts: Shape, x: Tensor) -> bool:
    return not any(map(mod, x.shape[-len(counts) :], counts))


def _tiles(x: Tensor, counts: Shape) -> Tensor:
    """`(..., *counts, *size)`, for counts that divide the lengths."""
    lead = x.ndim - len(counts)
    pairs = ((count, n // count) for n, count in zip(x.shape[lead:], counts, strict=True))
    x = x.reshape((*x.shape[:lead], *chain.from_iterable(pairs)))
    return rl.permute_dims(x, (*range(lead), *range(lead, x.ndim, 2), *range(lead + 1, x.ndim, 2)))


def _bins(x: Tensor, counts: Shape) -> tuple[Tensor, Tensor]:
    """`(..., *counts, *size)`, where a short bin repeats its end, and which are not repeats."""
    rank, lead = len(counts), x.ndim - len(counts)
    genuine = np.ones((), bool)
    for axis, count in enumerate(counts, lead):
        length = x.shape[axis]
        edges = np.arange(count + 1)[:, None] * length
        starts, stops = edges[:-1] // count, -(-edges[1:] // count)
        members = starts + np.arange((stops - starts).max())
        indices = np.minimum(members, stops - 1).reshape(-1, *(1,) * (x.ndim - axis - 1))
        taken = neural.take_clipped(x, rl.asarray(indices[(None,) * axis], device=x.device), axis)
        taken = taken.reshape((*x.shape[:axis], *members.shape, *x.shape[axis + 1 :]))
        x = rl.moveaxis(taken, axis + 1, -1)
        others = [other for other in range(2 * rank) if other % rank != axis - lead]
        genuine = genuine & np.expand_dims(members < stops, others)
    return x, rl.asarray(genuine, device=x.device)


def adaptive_avg_pool(input: Tensor, rank: int, output_size: OutputSize) -> Tensor:
    """`adaptive_avg_pool1d` for any number of spatial axes."""
    counts = _bin_counts(f"adaptive_avg_pool{rank}d", rank, input, output_size)
    if _divides(counts, input):
        return _tile_means(input, counts)
    return _bin_means(*_bins(input, counts), rank)


@formula
def _tile_means(input: Tensor, counts: Shape) -> Tensor:
    return _tiles(input, counts).mean(axis=_last_axes(len(counts)))


@formula
def _bin_means(bins: Tensor, genuine: Tensor, rank: int) -> Tensor:
    axes = _last_axes(rank)
    return rl.where(genuine, bins, 0).sum(axis=axes) / genuine.sum(axis=axes)


def adaptive_max_pool(
    input: Tensor, rank: int, output_size: OutputSize, return_indices: bool
) -> Any:
    """`adaptive_max_pool1d` for any number of spatial axes."""
    counts = _bin_counts(f"adaptive_max_pool{rank}d", rank, input, output_size)
    cut = _tiles if _divides(counts, input) else lambda x, counts: _bins(x, counts)[0]
    bins = cut(input, counts)
    peaks = neural.first_max(bins, _last_axes(rank))
    if not return_indices:
        return peaks
    positions = cut(_plane_positions(input, rank), counts)
    return peaks, _winning_positions(bins, peaks, positions, rank)


@checked
def max_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, and optionally its position."""
    size, steps, margins, gaps = map(hashable, (kernel_size, stride, padding, dilation))
    return max_pool(input, 1, size, steps, margins, gaps, ceil_mode, return_indices)


@checked
def max_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, and optionally its position in the flattened image."""
    size, steps, margins, gaps = map(hashable, (kernel_size, stride, padding, dilation))
    return max_pool(input, 2, size, steps, margins, gaps, ceil_mode, return_indices)


@checked
def avg_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """The mean of each window."""
    size, steps, margins = map(hashable, (kernel_size, stride, padding))
    return avg_pool(input, 1, size, steps, margins, ceil_mode, count_include_pad, None)


@checked
def avg_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window."""
    size, steps, margins = map(hashable, (kernel_size, stride, padding))
    return avg_pool(input, 2, size, steps, margins, ceil_mode, count_include_pad, divisor_override)


@checked
def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maximum of each of `output_size` bins that cover the input."""
    return adaptive_max_pool(input, 1, output_size, return_indices)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` bins that cover the input."""
    return adaptive_avg_pool(input, 1, output_size)


@checked
def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Any:
    """The maximum of each of `output_size` bins that cover the input."""
    return adaptive_max_pool(input, 2, output_size, return_indices)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """The mean of each of `output_size` bins that cover the input."""
    return adaptive_avg_pool(input, 2, output_size)
