"""Resampling. In resizing, where outputs read and with what weights depends on shapes alone."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import promote, widened
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import normalize_axes, with_extent
from rushlight.nn import functional as F
from rushlight.onnx.operators.arithmetic import cast_to
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor

Floats: TypeAlias = NDArray[Any]
Coordinates: TypeAlias = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"
]
Rounding: TypeAlias = Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
Outside: TypeAlias = Literal["zeros", "border", "reflection"]
Policy: TypeAlias = Literal["stretch", "not_larger", "not_smaller"]

# A place this close to the middle of two pixels is in the middle, but for rounding.
_TIE = 1e-6


@operator("Resize", since=11, eager=True)
def resize(
    x: Tensor,
    roi: Any = None,  # For "tf_crop_and_resize" alone, like `extrapolation_value`.
    scales: list[float] | None = None,
    sizes: list[int] | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Policy = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Rounding = "round_prefer_floor",
) -> Tensor:
    chosen = normalize_axes("Resize", range(x.ndim) if axes is None else axes, x.ndim)
    lengths = [x.shape[axis] for axis in chosen]
    targets = _targets(lengths, scales, sizes, keep_aspect_ratio_policy)
    y = x if mode == "nearest" else cast_to(x, widened(x.dtype) if x.dtype.is_float else rl.float64)
    for axis, length, (scale, count) in zip(chosen, lengths, targets, strict=True):
        if scale == 1 and count == length:
            continue
        # Which pixel is nearest can hang on the last bit, and other runtimes decide in float32.
        precision = np.float32 if mode == "nearest" else np.float64
        places = _places(coordinate_transformation_mode, length, scale, count, precision)
        if mode == "nearest":
            y = _taken(y, _rounded(places, nearest_mode), axis)
            continue
        stretch = max(1, 1 / scale) if antialias else 1
        reach = math.ceil((1 if mode == "linear" else 2) * stretch)
        taps = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
        distances = np.abs(taps - places) / stretch
        weights = (
            np.maximum(1 - distances, 0) if mode == "linear" else _cubic(distances, cubic_coeff_a)
        )
        if exclude_outside:
            weights *= (taps >= 0) & (taps < length)
        y = _blended(y, taps, weights / weights.sum(axis=0), axis)
    return cast_to(y if x.dtype.is_float or mode == "nearest" else rl.round(y), x.dtype)


@operator("Upsample", eager=True)
@operator("Resize", eager=True)
def resize_from_corner(
    x: Tensor, scales: list[float], *, mode: Literal["nearest", "linear"] = "nearest"
) -> Tensor:
    """As in ONNX Runtime, "nearest" rounds up on an axis that shrinks, and down on the others."""
    scaled = partial(resize, mode=mode, coordinate_transformation_mode="asymmetric")
    if mode == "linear":
        return scaled(x, scales=scales)
    shrunk = scaled(x, scales=[min(scale, 1) for scale in scales], nearest_mode="ceil")
    return scaled(shrunk, scales=[max(scale, 1) for scale in scales], nearest_mode="floor")


@operator("GridSample", since=20)
def sample_at(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "nearest", "cubic"] = "linear",
    padding_mode: Outside = "zeros",
) -> Tensor:
    if x.ndim == 3:  # A line is an image of one row.
        points = rl.concat([grid, rl.zeros_like(grid)], axis=-1)[:, None]
        options: Any = {"align_corners": align_corners, "mode": mode, "padding_mode": padding_mode}
        return sample_at(x[:, :, None], points, **options)[:, :, 0]
    dtype = promote(x.dtype, grid.dtype) if x.dtype.is_float else rl.float64
    name = mode if mode == "nearest" else f"bi{mode}"
    y = F.grid_sample(
        cast_to(x, dtype), cast_to(grid, dtype), name, padding_mode, bool(align_corners)
    )
    return cast_to(y, x.dtype)


@operator("GridSample")
def sample_image_at(
    x: Tensor,
    grid: Tensor,
    *,
    align_corners: int = 0,
    mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
    padding_mode: Outside = "zeros",
) -> Tensor:
    newer: Any = mode.removeprefix("bi")
    return sample_at(x, grid, align_corners=align_corners, mode=newer, padding_mode=padding_mode)


def _targets(
    lengths: list[int], scales: list[float] | None, sizes: list[int] | None, policy: Policy
) -> list[tuple[float, int]]:
    """The scale and the new length of each axis."""
    given = scales or sizes or []
    if bool(scales) == bool(sizes) or len(given) != len(lengths) or not min(given) > 0:
        raise ShapeError(
            "Resize needs either a positive scale or a size for each axis",
            got={"lengths": lengths, "scales": scales, "sizes": sizes},
        )
    if scales:
        # In float32, where 0.7 * 10 is 7.
        return [
            (s, int(np.float32(s) * np.float32(n))) for s, n in zip(scales, lengths, strict=True)
        ]
    ratios = [size / length for size, length in zip(given, lengths, strict=True)]
    if policy == "stretch":
        return list(zip(ratios, map(int, given), strict=True))
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [(scale, int(scale * length + 0.5)) for length in lengths]


def _places(
    coordinates: Coordinates, length: int, scale: float, count: int, precision: type
) -> Floats:
    """Where in the input each of `count` outputs lies."""
    outputs: Floats = np.arange(count, dtype=precision)
    if count == 1 and coordinates in ("align_corners", "pytorch_half_pixel"):
        return outputs
    if coordinates == "align_corners":
        return np.asarray(outputs * (length - 1) / (count - 1))
    if coordinates == "asymmetric":
        return outputs / scale
    shift = 0.0
    if coordinates == "half_pixel_symmetric":
        shift = length / 2 * (1 - count / (precision(scale) * length))
    return shift + (outputs + 0.5) / scale - 0.5


def _rounded(places: Floats, rounding: Rounding) -> Floats:
    if rounding in ("floor", "ceil"):
        return np.floor(places) if rounding == "floor" else np.ceil(places)
    beyond_half = places - np.floor(places) - 0.5
    is_tie = np.abs(beyond_half) <= _TIE
    return np.floor(places) + np.where(is_tie, rounding == "round_prefer_ceil", beyond_half > 0)


def _cubic(d: Floats, a: float) -> Floats:
    """Keys' interpolation kernel at the distances `d`."""
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _along(values: NDArray[Any], x: Tensor, axis: int, dtype: rl.DType) -> Tensor:
    shape = with_extent((1,) * x.ndim, axis, values.size)
    return rl.asarray(values.reshape(shape).astype(dtype.numpy), device=x.device)


def _taken(x: Tensor, places: Floats, axis: int) -> Tensor:
    """A place beyond an edge reads that edge."""
    return neural.take_clipped(x, _along(places, x, axis, rl.int64), axis)


def _blended(x: Tensor, taps: Floats, weights: Floats, axis: int) -> Tensor:
    first, *rest = (
        _taken(x, places, axis) * _along(shares, x, axis, x.dtype)
        for places, shares in zip(taps, weights, strict=True)
    )
    return sum(rest, first)
