"""Pooling over windows that slide in equal steps."""

from __future__ import annotations

from math import inf, prod
from typing import Any

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.array.networks.primitives import Padding
from rushlight.compat.options import checked
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.nn.functional.arguments import (
    PerAxis,
    formula,
    hashable,
    is_batched,
    per_axis,
)
from rushlight.tensors.tensor import Tensor


def window_geometry(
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
    if 0 in input.shape[-rank - 1 :]:
        raise ShapeError(
            f"{name} takes an empty batch, but no other empty axis", got={"input": input.shape}
        )
    steps = size if stride in (None, ()) else per_axis(name, "stride", stride, rank)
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


def last_axes(rank: int) -> tuple[int, ...]:
    return tuple(range(-rank, 0))


def plane_positions(x: Tensor, rank: int) -> Tensor:
    """Each element's index in its flattened spatial axes."""
    lengths = x.shape[-rank:]
    return rl.arange(prod(lengths), device=x.device).reshape(lengths)


def winning_positions(patches: Tensor, peaks: Tensor, positions: Tensor, rank: int) -> Tensor:
    """The first of `positions` in each patch that holds its peak. Padding is at -1."""
    won = (patches == peaks[(..., *[None] * rank)]) | rl.isnan(patches)
    never = rl.iinfo(positions.dtype).max
    return rl.min(rl.where(won & (positions >= 0), positions, never), axis=last_axes(rank))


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
    geometry = window_geometry(name, rank, input, kernel_size, stride, padding, dilation, ceil_mode)
    patches = neural.windows(input, *geometry, fill=-inf)
    peaks = neural.first_max(patches, last_axes(rank))
    if not return_indices:
        return peaks
    positions = neural.windows(plane_positions(input, rank), *geometry, fill=-1)
    return peaks, winning_positions(patches, peaks, positions, rank)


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
    size, steps, widths, gaps = window_geometry(
        name, rank, input, kernel_size, stride, padding, 1, ceil_mode
    )
    totals = neural.windows(input, size, steps, widths, gaps).sum(axis=last_axes(rank))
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
    return totals / neural.windows(counted, size, steps, uncounted, gaps).sum(axis=last_axes(rank))


@formula
def lp_pool(
    input: Tensor,
    rank: int,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    ceil_mode: bool,
) -> Tensor:
    """`lp_pool1d` for any number of spatial axes."""
    name = f"lp_pool{rank}d"
    if norm_type == 0:
        raise ValueError(f"{name} needs a norm_type other than 0")
    size, steps, _, _ = window_geometry(name, rank, input, kernel_size, stride, 0, 1, ceil_mode)
    if abs(norm_type) == inf:
        sign = 1 if norm_type > 0 else -1
        peaks: Tensor = max_pool(abs(input) * sign, rank, size, steps, 0, 1, ceil_mode, False)
        return peaks * sign
    # A window that `ceil_mode` has cut short counts as a whole one with the same mean.
    totals = avg_pool(input**norm_type, rank, size, steps, 0, ceil_mode, True, None) * prod(size)
    return rl.where(totals == 0, 0, totals) ** (1 / norm_type)  # The root is upright at 0.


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
def max_pool3d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The maximum of each window, and optionally its position in the flattened volume."""
    size, steps, margins, gaps = map(hashable, (kernel_size, stride, padding, dilation))
    return max_pool(input, 3, size, steps, margins, gaps, ceil_mode, return_indices)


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
def avg_pool3d(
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
    return avg_pool(input, 3, size, steps, margins, ceil_mode, count_include_pad, divisor_override)


@checked
def lp_pool1d(
    input: Tensor,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window."""
    return lp_pool(input, 1, norm_type, hashable(kernel_size), hashable(stride), ceil_mode)


@checked
def lp_pool2d(
    input: Tensor,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window."""
    return lp_pool(input, 2, norm_type, hashable(kernel_size), hashable(stride), ceil_mode)


@checked
def lp_pool3d(
    input: Tensor,
    norm_type: float,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    ceil_mode: bool = False,
) -> Tensor:
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window."""
    return lp_pool(input, 3, norm_type, hashable(kernel_size), hashable(stride), ceil_mode)
