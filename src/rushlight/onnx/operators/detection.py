"""Boxes: choosing among those that overlap, and sampling what lies inside them."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from math import inf
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import ShapeError
from rushlight.onnx.operators.arithmetic import cast_to
from rushlight.onnx.registry import operator
from rushlight.onnx.values import as_number
from rushlight.tensors.tensor import Tensor


@operator("NonMaxSuppression", eager=True)
def suppress_overlaps(
    boxes: Tensor,
    scores: Tensor,
    most: Any = None,
    overlap: Any = None,
    least_score: Any = None,
    *,
    center_point_box: Literal[0, 1] = 0,
) -> Tensor:
    """The batch, the class and the box of each that is kept."""
    if scores.ndim != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ShapeError(
            "NonMaxSuppression needs boxes (batch, n, 4) and scores (batch, classes, n)",
            got={"boxes": boxes.shape, "scores": scores.shape},
        )
    most, overlap = max(as_number(most) or 0, 0), as_number(overlap) or 0.0
    if not 0 <= overlap <= 1:
        raise ValueError(f"NonMaxSuppression needs an iou_threshold in [0, 1]; got {overlap}")
    rl.materialize(boxes, scores)
    first, second = np.split(boxes.numpy(), 2, axis=-1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high, values = np.minimum(first, second), np.maximum(first, second), scores.numpy()
    eligible = values == values if least_score is None else values > as_number(least_score)
    rows = []
    for item, kind in np.argwhere(eligible.any(axis=-1)):
        found = np.flatnonzero(eligible[item, kind])
        ranked = found[np.argsort(-values[item, kind, found], stable=True)]
        kept = _survivors(ranked, low[item, ranked], high[item, ranked], overlap)
        rows += [(item, kind, box) for box in islice(kept, most)]
    return rl.asarray(np.array(rows, np.int64).reshape(-1, 3), device=boxes.device)


def _survivors(
    ranked: NDArray[Any], low: NDArray[Any], high: NDArray[Any], overlap: float
) -> Iterator[int]:
    """The best box, then the best of those that no earlier one overlaps too much, and so on."""
    areas, left = (high - low).prod(axis=-1), np.arange(len(ranked))
    while left.size:
        best, left = left[0], left[1:]
        yield ranked[best]
        sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
        shared = np.maximum(sides, 0).prod(axis=-1)
        with np.errstate(invalid="ignore"):  # Two empty boxes do not overlap.
            left = left[~(shared / (areas[best] + areas[left] - shared) > overlap)]


@operator("RoiAlign", since=16, eager=True)
def align_regions(
    x: Tensor,
    regions: Tensor,
    items: Tensor,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    if x.ndim != 4 or items.ndim != 1 or regions.shape != (items.size, 4):
        raise ShapeError(
            "RoiAlign needs images, and four coordinates and an image's index for each region",
            got={"images": x.shape, "regions": regions.shape, "indices": items.shape},
        )
    (batch, channels, height, width), count = x.shape, items.size
    is_centred = coordinate_transformation_mode == "half_pixel"
    edges = cast_to(regions, widened(regions.dtype)) * spatial_scale - 0.5 * is_centred
    starts, sizes = edges[:, :2], edges[:, 2:] - edges[:, :2]
    sizes = sizes if is_centred else rl.maximum(sizes, 1.0)
    rows, row_shares, row_used = _taps(
        starts[:, 1], sizes[:, 1], output_height, height, sampling_ratio
    )
    columns, shares, used = _taps(starts[:, 0], sizes[:, 0], output_width, width, sampling_ratio)
    items = check_indices(items, 0, batch, (batch, "images"))

    # The axes are the regions, the bins down and across, their taps likewise, and the channels.
    down, across = np.s_[:, :, None, :, None, None], np.s_[:, None, :, None, :, None]
    places = (items.reshape((count, 1, 1)) * height + rows)[down] * width + columns[across]
    pixels = rl.moveaxis(x, 1, -1).reshape((1, 1, 1, 1, batch * height * width, channels))
    terms = neural.take_clipped(pixels, places, 4) * (row_shares[down] * shares[across])
    used = row_used[down] & used[across]
    samples = rl.sum(used, axis=(3, 4)) // 4
    if mode == "avg":
        pooled = rl.sum(rl.where(used, terms, 0), axis=(3, 4)) / rl.maximum(samples, 1)
    else:  # ONNX takes the largest of a sample's four weighted pixels, and not their sum.
        pooled = rl.where(samples > 0, rl.max(rl.where(used, terms, -inf), axis=(3, 4)), 0)
    return cast_to(rl.moveaxis(pooled, -1, 1), x.dtype)


@operator("RoiAlign", eager=True)
def align_regions_from_corner(
    x: Tensor,
    regions: Tensor,
    items: Tensor,
    *,
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Tensor:
    return align_regions(
        *(x, regions, items),
        coordinate_transformation_mode="output_half_pixel",
        mode=mode,
        output_height=output_height,
        output_width=output_width,
        sampling_ratio=sampling_ratio,
        spatial_scale=spatial_scale,
    )


def _taps(
    start: Tensor, size: Tensor, bins: int, length: int, ratio: int
) -> tuple[Tensor, Tensor, Tensor]:
    """`(regions, bins, taps)`: along one axis, the pixel either side of each sample, its weight,
    and whether it is used. With no `ratio`, larger regions have more samples."""
    start, step = start[:, None, None], size[:, None, None] / bins
    samples = rl.full_like(step, ratio) if ratio > 0 else rl.ceil(step).detach()
    most = ratio if ratio > 0 else max(int(samples.max()), 1) if samples.size else 1
    taps = rl.arange(2 * most, device=start.device)
    sample, is_second = cast_to(taps // 2, step.dtype), taps % 2
    first = start + rl.arange(bins, dtype=step.dtype, device=start.device)[:, None] * step
    at = first + (sample + 0.5) * step / rl.maximum(samples, 1.0)
    is_inside, at = (at >= -1) & (at <= length), rl.clip(at, 0, length - 1)
    beyond = at - rl.floor(at)
    shares = rl.where(is_inside, rl.where(is_second == 1, beyond, 1 - beyond), 0)
    return rl.minimum(cast_to(at, rl.int64) + is_second, length - 1), shares, sample < samples
