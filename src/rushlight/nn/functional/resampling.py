"""Resizing images and other signals, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import with_extent
from rushlight.nn.functional.arguments import (
    PerAxis,
    per_axis,
    require_floats,
    require_tensor,
)
from rushlight.nn.functional.pooling import adaptive_avg_pool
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
_CUBIC, _ANTIALIASED_CUBIC = -0.75, -0.5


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


def _filter(distance: NDArray[Any], cubic: float | None) -> NDArray[Any]:
    d = np.abs(distance)
    if cubic is None:
        return np.where(d < 1, 1 - d, 0)
    near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
    return np.where(d < 1, near, np.where(d < 2, far, 0))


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
    coefficient = _ANTIALIASED_CUBIC if antialias else _CUBIC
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
