"""Reading images and volumes at computed points, as spatial transformers and optical flow do.

A point is `(x, y)` or `(x, y, z)`, from the last axis to the first, and each runs from -1 to 1.
Those are the outer edges of the end pixels, or with `align_corners` their centres.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import prod
from operator import add, and_, mul
from typing import NamedTuple

from rushlight.array import api as rl
from rushlight.array.arguments import as_integers, require_choice
from rushlight.array.networks import primitives as neural
from rushlight.compat.spellings import spelled
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape, with_extent
from rushlight.nn.functional.arguments import formula, require_floats
from rushlight.nn.functional.resampling import CUBIC, cubic_far, cubic_near
from rushlight.tensors.tensor import Tensor


class _Tap(NamedTuple):
    """One of the pixels that a sample blends, along one axis."""

    offset: Tensor  # In the flattened image.
    weight: Tensor
    is_inside: Tensor


@formula
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """`(n, c, *lengths), (n, *counts, 2 or 3) -> (n, c, *counts)`: the input at the grid's points.

    `mode` is "bilinear", "nearest" or, for images, "bicubic". What lies outside is "zeros", the
    "border", or a "reflection".

    >>> grid_sample(rl.tensor([[[[0.0, 4.0]]]]), rl.tensor([[[[0.25, 0.0]]]])).item()
    3.0
    """
    name, rank = "grid_sample", input.ndim - 2
    require_floats(name, input, grid=grid)
    modes = ("bilinear", "nearest", "bicubic") if rank != 3 else ("bilinear", "nearest")
    require_choice(name, "mode", mode, modes)
    require_choice(name, "padding_mode", padding_mode, ("zeros", "border", "reflection"))
    lengths, counts = input.shape[2:], grid.shape[1:-1]
    fits = rank in (2, 3) and len(counts) == rank and grid.shape == (input.shape[0], *counts, rank)
    if not fits or 0 in lengths:
        raise ShapeError(
            f"{name} needs an image (n, c, height, width) with a grid (n, rows, columns, 2), or a "
            "volume with a grid of 3 coordinates",
            got={"input": input.shape, "grid": grid.shape},
        )
    points = grid.reshape((grid.shape[0], 1, prod(counts), rank))
    options = mode, padding_mode, bool(align_corners)
    axes = [
        _taps(x[..., 0], lengths[axis], prod(lengths[axis + 1 :]), *options)
        for axis, x in enumerate(neural.pieces(points, rank, -1)[::-1])
    ]
    pixels = input.reshape((*input.shape[:2], prod(lengths)))
    terms = []
    for taps in product(*axes):
        offsets, weights, are_inside = zip(*taps, strict=True)
        values = neural.take_clipped(pixels, reduce(add, offsets), 2)
        if padding_mode == "zeros":
            values = rl.where(reduce(and_, are_inside), values, 0)
        terms.append(values * reduce(mul, weights))
    total: Tensor = reduce(add, terms)
    return total.reshape((*input.shape[:2], *counts))


def _taps(
    x: Tensor, length: int, stride: int, mode: str, padding: str, aligned: bool
) -> list[_Tap]:
    x = (x + 1) * ((length - 1) / 2) if aligned else (x + 1) * (length / 2) - 0.5
    if mode != "bicubic":
        x = _brought_in(x, length, padding, aligned)
    whole = (rl.round(x) if mode == "nearest" else rl.floor(x)).detach()
    t = x - whole
    if mode == "nearest":
        weights = {0: rl.ones_like(t)}
    elif mode == "bilinear":
        weights = {0: 1 - t, 1: t}
    else:
        near, far = cubic_near, cubic_far
        weights = {
            -1: far(t + 1, CUBIC),
            0: near(t, CUBIC),
            1: near(1 - t, CUBIC),
            2: far(2 - t, CUBIC),
        }
    taps = []
    for shift, weight in weights.items():
        # The wide filter keeps its point, and has each of its pixels brought in instead.
        at = (
            _brought_in(whole + shift, length, padding, aligned)
            if mode == "bicubic"
            else whole + shift
        )
        offset = rl.clip(at, 0, length - 1).astype(rl.int32).astype(rl.int64) * stride
        taps.append(_Tap(offset, weight, (at >= 0) & (at < length)))
    return taps


def _brought_in(x: Tensor, length: int, padding: str, aligned: bool) -> Tensor:
    """The coordinate within the image that has the value which the padding gives to `x`."""
    if padding == "zeros":
        return x
    if padding == "reflection" and length > 1:
        low, span = (0, length - 1) if aligned else (-0.5, length)
        distance = rl.where(x < low, low - x, x - low)
        distance = distance - rl.floor(distance / (2 * span)).detach() * (2 * span)
        x = rl.where(distance > span, 2 * span - distance, distance) + low
    return rl.where(x <= 0, 0, rl.where(x >= length - 1, length - 1, x))


@spelled
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """`theta @ (x, y, 1)` for each pixel of an image of shape `size`: a grid for `grid_sample`.

    `theta` is `(n, 2, 3)`, or `(n, 3, 4)` for a volume.

    >>> affine_grid(rl.tensor([[[1.0, 0, 0], [0, 1, 2]]]), (1, 3, 1, 2)).tolist()
    [[[[-0.5, 2.0], [0.5, 2.0]]]]
    """
    return _affine_grid(theta, as_integers("affine_grid", "size", size), bool(align_corners))


@formula
def _affine_grid(theta: Tensor, size: Shape, aligned: bool) -> Tensor:
    rank = len(size) - 2
    if (
        rank not in (2, 3)
        or theta.shape != (size[0], rank, rank + 1)
        or any(n < 1 for n in size[1:])
    ):
        raise ShapeError(
            "affine_grid needs a theta (n, 2, 3) for a size (n, c, height, width), or (n, 3, 4) "
            "for a volume's",
            got={"theta": theta.shape, "size": size},
        )
    columns = neural.pieces(theta.reshape((size[0], *(1,) * rank, rank, rank + 1)), rank + 1, -1)
    points = columns[-1][..., 0]
    for axis, n in enumerate(size[2:]):
        steps = rl.arange(n, device=theta.device).reshape(with_extent((1,) * (rank + 1), axis, n))
        centres = (2 * steps - (n - 1)).astype(theta.dtype) / (max(n - 1, 1) if aligned else n)
        points = points + centres * columns[rank - 1 - axis][..., 0]
    return points
