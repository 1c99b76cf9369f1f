"""Operators that rearrange elements."""

from __future__ import annotations

from itertools import accumulate
from math import prod
from typing import Any, Literal

from rushlight.array import api as rl
from rushlight.array.arrangement.manipulation import narrowed
from rushlight.ir.errors import AxisError, ShapeError
from rushlight.ir.shapes import normalize_axis
from rushlight.onnx.registry import operator
from rushlight.onnx.values import as_number
from rushlight.tensors.tensor import Tensor


@operator("Reshape")
def reshape(x: Tensor, shape: list[int], *, allowzero: int = 0) -> Tensor:
    lengths = [x.shape[axis] if n == 0 and not allowzero else n for axis, n in enumerate(shape)]
    return x.reshape(tuple(lengths))


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if abs(axis) > x.ndim:
        raise AxisError(f"Flatten cannot divide shape {x.shape} at axis {axis}")
    return x.reshape((prod(x.shape[:axis]), prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Any = None) -> Tensor:
    return rl.squeeze(x, None if axes is None else _as_axes(axes))


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Any) -> Tensor:
    return rl.expand_dims(x, _as_axes(axes))


def _as_axes(axes: int | list[int]) -> tuple[int, ...]:
    return tuple(axes) if isinstance(axes, list) else (axes,)


@operator("Transpose")
def transpose(x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return rl.permute_dims(x, tuple(reversed(range(x.ndim)) if perm is None else perm))


@operator("Expand")
def expand(x: Tensor, shape: list[int]) -> Tensor:
    return rl.broadcast_to(x, rl.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: list[int]) -> Tensor:
    return rl.tile(x, tuple(repeats))


@operator("Concat")
def concat(*pieces: Tensor, axis: int) -> Tensor:
    return rl.concat(pieces, axis=axis)


@operator("Split")
def split_up(
    x: Tensor,
    split: list[int] | None = None,
    *,
    axis: int = 0,
    num_outputs: int | None = None,
    output_count: int,
) -> tuple[Tensor, ...]:
    axis = normalize_axis("Split", axis, x.ndim)
    length = x.shape[axis]
    if not split:
        count = num_outputs or output_count
        each = -(-length // count)
        split = [min(each, max(length - each * index, 0)) for index in range(count)]
    if sum(split) != length or any(n < 0 for n in split):
        raise ShapeError(f"Split cannot divide a length of {length} into {split}")
    starts = accumulate(split, initial=0)
    return tuple(narrowed(x, axis, start, n) for start, n in zip(starts, split, strict=False))


@operator("Slice")
def slice_of(
    x: Tensor,
    starts: list[int],
    ends: list[int],
    axes: list[int] | None = None,
    steps: list[int] | None = None,
) -> Tensor:
    key = [slice(None)] * x.ndim
    walks = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True)
    for axis, start, end, step in walks:
        # Going backwards from before the front, ONNX takes the first element and Python none.
        key[axis] = slice(max(start, -x.shape[axis]), end, step)
    return x[tuple(key)]


@operator("Pad", since=11, frozen=(2,))
def pad(
    x: Tensor,
    pads: list[int],
    value: Tensor | None = None,
    axes: list[int] | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    axes = list(range(x.ndim)) if axes is None else axes
    widths, kept = [(0, 0)] * x.ndim, [slice(None)] * x.ndim
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        widths[axis] = max(before, 0), max(after, 0)
        kept[axis] = slice(max(-before, 0), after if after < 0 else None)
    if mode != "constant":
        return rl.pad(x[(*kept, ...)], widths, mode)
    # Padding comes first here, because a negative width may cut into the other end's.
    fill = 0 if value is None or not value.size else value.reshape(())
    return rl.pad(x, widths, constant_values=fill)[(*kept, ...)]


@operator("Pad")
def pad_by_attributes(
    x: Tensor,
    *,
    pads: list[int],
    mode: Literal["constant", "reflect", "edge"] = "constant",
    value: float = 0.0,
) -> Tensor:
    return pad(x, pads, rl.full((), value, dtype=x.dtype, device=x.device), mode=mode)


@operator("CenterCropPad")
def center_crop_pad(x: Tensor, shape: list[int], *, axes: list[int] | None = None) -> Tensor:
    axes = list(range(x.ndim)) if axes is None else axes
    extra = [length - x.shape[axis] for axis, length in zip(axes, shape, strict=True)]
    before = [int(amount / 2) for amount in extra]
    return pad(x, before + [a - b for a, b in zip(extra, before, strict=True)], None, axes)


@operator("Trilu")
def triangle(x: Tensor, k: Any = 0, *, upper: int = 1) -> Tensor:
    return (rl.triu if upper else rl.tril)(x, k=as_number(k))


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    if mode == "DCR":
        x = rl.permute_dims(x.reshape((n, b, b, c // b**2, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        x = rl.permute_dims(x.reshape((n, c // b**2, b, b, h, w)), (0, 1, 4, 2, 5, 3))
    return x.reshape((n, c // b**2, h * b, w * b))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    blocks = rl.permute_dims(x.reshape((n, c, h // b, b, w // b, b)), order)
    return blocks.reshape((n, c * b**2, h // b, w // b))


@operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    time = rl.arange(x.shape[time_axis], device=x.device)[:, None]
    sources = rl.where(time < lengths, lengths - 1 - time, time)
    sources = sources if batch_axis else sources.mT
    return rl.take_along_axis(x, sources.reshape((*sources.shape, *[1] * (x.ndim - 2))), time_axis)
