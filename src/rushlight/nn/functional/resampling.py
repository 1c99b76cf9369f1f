"""Resizing images and other signals: by filtering each axis, or by trading it for channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.array.arguments import as_integer, require_choice
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Axes, Shape, with_extent
from rushlight.nn.functional.arguments import (
    PerAxis,
    per_axis,
    require_floats,
    require_tensor,
)
from rushlight.nn.functional.pooling.adaptive import adaptive_avg_pool
from rushlight.tensors.extension import substitutable
from rushlight.tensors.tensor import Tensor

# The numbers of spatial axes that each mode takes.
_RANKS = {
    "nearest": (1, 2, 3),
    "nearest-exact": (1, 2, 3),
    "area": (1, 2, 3),
    "linear": (1,),
    "bilinear": (2,),
    "trilinear": (3,),
    "bicubic": (2,),
}
# The free coefficient of the cubic filter: OpenCV's, and with `antialias` Pillow's.
CUBIC, _ANTIALIASED_CUBIC = -0.75, -0.5


@substitutable
@checked
def interpolate(
    input: Tensor,
    size: PerAxis | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the spatial axes of `(batch, channels, *lengths)` to `size` or by `scale_factor`.

    The modes are "nearest", "nearest-exact", "area", "linear", "bilinear", "trilinear" and
    "bicubic". `align_corners` matches the centres of the end samples instead of their edges.

    >>> interpolate(rl.tensor([[[0.0, 4.0]]]), size=4, mode="linear").tolist()
    [[[0.0, 1.0, 3.0, 4.0]]]
    """
    require_tensor("interpolate", "input", input)
    require_choice("interpolate", "mode", mode, tuple(_RANKS))
    lengths = input.shape[2:]
    if len(lengths) not in _RANKS[mode] or 0 in lengths:
        raise ShapeError(
            f"interpolate in mode {mode!r} needs (batch, channels) and then "
            f"{' or '.join(map(str, _RANKS[mode]))} axes that are not empty",
            got={"input": input.shape},
        )
    filtered = mode.endswith(("linear", "cubic"))
    if (align_corners is not None or antialias) and not filtered:
        raise ValueError(f"align_corners and antialias need a linear or cubic mode, not {mode!r}")
    counts, steps = _spacing(lengths, size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        return adaptive_avg_pool(input, len(lengths), counts)
    if not filtered:
        for axis, (count, step) in enumerate(zip(counts, steps, strict=True), 2):
            input = _nearest(input, axis, count, step, 0.5 if mode == "nearest-exact" else 0.0)
        return input

    require_floats("interpolate", input)
    if mode != "bicubic" or antialias:
        # As in PyTorch, a factor too close to 1 to change a length leaves that axis as it is.
        steps = [1 if a == b else step for a, b, step in zip(lengths, counts, steps, strict=True)]
    x = input.astype(widened(input.dtype), copy=False)
    for axis, (count, step) in enumerate(zip(counts, steps, strict=True), 2):
        taps = _taps(x.shape[axis], count, step, mode == "bicubic", bool(align_corners), antialias)
        x = _blended(x, axis, *taps)
    return x.astype(input.dtype, copy=False)


def _spacing(
    lengths: tuple[int, ...], size: PerAxis | None, scale_factor: Any, recompute: bool
) -> tuple[tuple[int, ...], list[float]]:
    """The new length of each axis, and how many old samples lie between two new ones."""
    rank = len(lengths)
    if (size is None) == (scale_factor is None):
        raise ValueError("interpolate takes exactly one of size and scale_factor")
    if size is not None:
        if recompute:
            raise ValueError("interpolate takes recompute_scale_factor only with a scale_factor")
        counts = per_axis("interpolate", "size", size, rank)
    else:
        factors = scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * rank
        counts = tuple(math.floor(n * f) for n, f in zip(lengths, factors, strict=False))
        if len(factors) != rank or min(counts) < 1:
            raise ValueError(
                f"interpolate needs a scale_factor that leaves something of each of {lengths}; "
                f"got {scale_factor}"
            )
        if not recompute:
            return counts, [1 / factor for factor in factors]
    return counts, [length / count for length, count in zip(lengths, counts, strict=True)]


def _taken(x: Tensor, axis: int, indices: NDArray[Any]) -> Tensor:
    shaped = indices.astype(np.int64).reshape(with_extent((1,) * x.ndim, axis, indices.size))
    return neural.take_clipped(x, rl.asarray(shaped, device=x.device), axis)


def _nearest(x: Tensor, axis: int, count: int, step: float, shift: float) -> Tensor:
    # In float32, as PyTorch does it, so that a sample on a boundary falls to the same side.
    indices = np.floor((np.arange(count, dtype=np.float32) + shift) * np.float32(step))
    repeats, rest = divmod(count, x.shape[axis])
    if not rest and np.array_equal(indices, np.arange(count) // repeats):
        return rl.repeat(x, repeats, axis=axis)  # Its gradient is a sum rather than a scatter.
    return _taken(x, axis, indices)


def cubic_near(d: Any, coefficient: float) -> Any:
    """The cubic filter at a distance of up to 1."""
    return ((coefficient + 2) * d - (coefficient + 3)) * d * d + 1


def cubic_far(d: Any, coefficient: float) -> Any:
    """The cubic filter at a distance from 1 to 2."""
    return (((d - 5) * d + 8) * d - 4) * coefficient


def _filter(distance: NDArray[Any], cubic: float | None) -> NDArray[Any]:
    d = np.abs(distance)
    if cubic is None:
        return np.where(d < 1, 1 - d, 0)
    return np.where(d < 1, cubic_near(d, cubic), np.where(d < 2, cubic_far(d, cubic), 0))


def _taps(
    length: int, count: int, step: float, cubic: bool, align_corners: bool, antialias: bool
) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each new sample, the positions of the old ones that it blends, and their weights."""
    if align_corners:
        step = (length - 1) / (count - 1) if count > 1 else 0
    shift = 0 if align_corners and not antialias else 0.5
    centres = (np.arange(count)[:, None] + shift) * step - shift
    stretch = max(step, 1) if antialias else 1
    reach = math.ceil((2 if cubic else 1) * stretch)
    indices = np.floor(centres) + np.arange(1 - reach, 1 + reach)
    coefficient = _ANTIALIASED_CUBIC if antialias else CUBIC
    weights = _filter((indices - centres) / stretch, coefficient if cubic else None)
    if antialias:
        # Here samples beyond the edge are left out; otherwise they repeat the edge.
        weights *= (indices >= 0) & (indices < length)
        weights /= weights.sum(axis=1, keepdims=True)
    return indices, weights


def _blended(x: Tensor, axis: int, indices: NDArray[Any], weights: NDArray[Any]) -> Tensor:
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    taps = _taken(x, axis, indices.T).reshape((*before, *indices.T.shape, *after))
    shares = weights.T.reshape(*weights.T.shape, *(1,) * len(after))
    return (taps * rl.asarray(shares, dtype=x.dtype, device=x.device)).sum(axis=axis)


def _shuffle_factor(name: str, input: Tensor, role: str, factor: int) -> int:
    require_tensor(name, "input", input)
    if (factor := as_integer(name, role, factor)) < 1:
        raise ValueError(f"{name} needs a positive {role}; got {factor}")
    if input.ndim < 3:
        raise ShapeError(f"{name} needs an input of at least 3 axes", got={"input": input.shape})
    return factor


def _shuffled(x: Tensor, split: Shape, order: Axes, merged: Shape) -> Tensor:
    """`x` with its last axes cut into `split`, put in `order`, and joined again. It is no view."""
    lead = x.shape[: x.ndim - len(merged)]
    axes = (*range(len(lead)), *(len(lead) + axis for axis in order))
    return rl.permute_dims(x.reshape((*lead, *split)), axes).reshape((*lead, *merged)).copy()


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """`(..., c * r * r, height, width) -> (..., c, height * r, width * r)`, for the factor `r`.

    >>> pixel_shuffle(rl.arange(4).reshape((4, 1, 1)), 2).tolist()
    [[[0, 1], [2, 3]]]
    """
    r = _shuffle_factor("pixel_shuffle", input, "upscale_factor", upscale_factor)
    channels, height, width = input.shape[-3:]
    if channels % (r * r):
        raise ShapeError(
            "pixel_shuffle needs channels that divide by the square of its upscale_factor",
            got={"input": input.shape, "upscale_factor": r},
        )
    kept = channels // (r * r)
    return _shuffled(
        input, (kept, r, r, height, width), (0, 3, 1, 4, 2), (kept, height * r, width * r)
    )


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    r = _shuffle_factor("pixel_unshuffle", input, "downscale_factor", downscale_factor)
    channels, height, width = input.shape[-3:]
    if height % r or width % r:
        raise ShapeError(
            "pixel_unshuffle needs a height and a width that divide by its downscale_factor",
            got={"input": input.shape, "downscale_factor": r},
        )
    rows, columns = height // r, width // r
    split, merged = (channels, rows, r, columns, r), (channels * r * r, rows, columns)
    return _shuffled(input, split, (0, 2, 4, 1, 3), merged)


def channel_shuffle(input: Tensor, groups: int) -> Tensor:
    """Take one channel of `(batch, channels, ...)` from each of the `groups` in turn."""
    groups = _shuffle_factor("channel_shuffle", input, "groups", groups)
    _, channels, *lengths = input.shape
    if channels % groups:
        raise ShapeError(
            "channel_shuffle needs channels that divide among its groups",
            got={"input": input.shape, "groups": groups},
        )
    split = (groups, channels // groups, *lengths)
    return _shuffled(input, split, (1, 0, *range(2, len(split))), input.shape[1:])
