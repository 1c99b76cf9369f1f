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

    at: Tensor
    weight: Tensor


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
    coordinates = zip(neural.pieces(points, rank, -1)[::-1], lengths, strict=True)
    axes = [_taps(x[..., 0], n, mode, padding_mode, bool(align_corners)) for x, n in coordinates]
    corners = list(product(*axes))
    # All corners go in one gather, so that their gradient is one scatter. The positions are
    # stored for all channels, and stay narrow until they are used.
    positions = rl.concat([_position(taps, lengths) for taps in corners], axis=2)
    positions = rl.broadcast_to(positions, (*input.shape[:2], positions.shape[2]))
    pixels = input.reshape((*input.shape[:2], prod(lengths)))
    values = rl.where(positions < 0, 0, neural.take_clipped(pixels, positions.astype(rl.int64), 2))
    weights = [reduce(mul, (tap.weight for tap in taps)) for taps in corners]
    total: Tensor = reduce(add, map(mul, neural.pieces(values, len(corners), 2), weights))
    return total.reshape((*input.shape[:2], *counts))


def _taps(x: Tensor, length: int, mode: str, padding: str, aligned: bool) -> list[_Tap]:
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
    taps = [_Tap(whole + shift, weight) for shift, weight in weights.items()]
    if mode == "bicubic":  # The wide filter keeps its point, and has its pixels brought in.
        return [_Tap(_brought_in(at, length, padding, aligned), weight) for at, weight in taps]
    return taps


def _position(taps: Sequence[_Tap], lengths: Shape) -> Tensor:
    """Where a corner is in the flattened image, or -1 if it is outside."""
    dtype = rl.int32 if prod(lengths) <= rl.iinfo(rl.int32).max else rl.int64
    inside = [(tap.at >= 0) & (tap.at < n) for tap, n in zip(taps, lengths, strict=True)]
    parts = [tap.at.astype(dtype) * prod(lengths[axis + 1 :]) for axis, tap in enumerate(taps)]
    return rl.where(reduce(and_, inside), reduce(add, parts), -1)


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
