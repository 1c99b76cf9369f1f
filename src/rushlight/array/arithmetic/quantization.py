"""Floats as int8 levels, with a scale for a whole tensor, for each channel or for each group."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from rushlight.array import api as rl
from rushlight.array.arguments import as_integer, as_tensor
from rushlight.array.arrangement.manipulation import narrowed
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import DType, widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.shapes import Axes, Shape, collapsed, normalize_axis, with_extent
from rushlight.tensors.tensor import Tensor

__all__ = ["dequantize", "quantize"]

_LOWEST, _HIGHEST = -128, 127


class Quantized(NamedTuple):
    """What `quantize` gives, which are the arguments of `dequantize`."""

    values: Tensor
    scale: Tensor
    zero_point: Tensor | None
    axis: int | None
    group_size: int | None


@spelled
def quantize(
    x: Tensor, /, *, axis: int | None = None, group_size: int | None = None, symmetric: bool = True
) -> Quantized:
    """int8 `values = round(x / scale) + zero_point`, with scales that just cover the range of `x`.

    There is one scale in all, or one for each index along `axis`. With `group_size`, there is one
    for each run of that many elements along `axis`, of which the last may be shorter.
    Symmetric levels go from -127 to 127 and have no zero point; affine ones use all 256. Zero is
    exact in both. Elements that share a scale with a NaN or an infinity come back as NaN.

    >>> q = quantize(rl.tensor([[127.0, -3.2], [1.0, 63.5]]), axis=0)
    >>> q.values.tolist(), q.scale.tolist()
    ([[127, -3], [2, 127]], [1.0, 0.5])
    >>> dequantize(*q).tolist()
    [[127.0, -3.0], [1.0, 63.5]]
    """
    x = as_tensor("quantize", x).detach()
    if not x.dtype.is_float:
        raise DTypeError("quantize needs real floats", got={"dtype": x.dtype})
    sharing = _Sharing.of("quantize", x.shape, axis, group_size)
    blocks = sharing.split(x).astype(widened(x.dtype))
    low, high = _range_with_zero(blocks, sharing.axes)
    if symmetric:
        scale = _rounded_up(rl.maximum(-low, high) / _HIGHEST, x.dtype)
    else:
        scale = _rounded_up(high / (_HIGHEST - _LOWEST) - low / (_HIGHEST - _LOWEST), x.dtype)

    # Next to the largest float, the nearest level could stand for infinity.
    limit = rl.floor(rl.finfo(x.dtype).max / scale.astype(rl.float64)).astype(blocks.dtype)
    levels, zero_point = rl.clip(rl.round(blocks / scale), -limit, limit), None
    if not symmetric:
        zero_point = (_LOWEST - rl.round(low / scale)).astype(rl.int8)
        levels, zero_point = levels + zero_point, zero_point.reshape(sharing.scales)
    values = sharing.join(levels.astype(rl.int8))
    return Quantized(values, scale.reshape(sharing.scales), zero_point, axis, group_size)


@spelled
def dequantize(
    values: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    axis: int | None = None,
    group_size: int | None = None,
) -> Tensor:
    """`(values - zero_point) * scale` in the dtype of `scale`, as in `dequantize(*quantize(x))`.

    `scale` and `zero_point` have the shape `()`, or `(values.shape[axis],)` with an `axis`. With
    `group_size` they have the shape of `values`, but for the number of groups along `axis`.
    """
    values, scale = as_tensor("dequantize", values), as_tensor("dequantize", scale)
    if not (values.dtype.is_integer and scale.dtype.is_float):
        raise DTypeError(
            "dequantize needs integer values and a floating scale",
            got={"values": values.dtype, "scale": scale.dtype},
        )
    sharing = _Sharing.of("dequantize", values.shape, axis, group_size)
    levels = sharing.split(values).astype(widened(scale.dtype))
    if zero_point is not None:
        zero_point = as_tensor("dequantize", zero_point).astype(levels.dtype)
        levels = levels - sharing.spread("zero_point", zero_point)
    return sharing.join((levels * sharing.spread("scale", scale)).astype(scale.dtype))


@dataclass(frozen=True)
class _Sharing:
    """Which elements share a scale: those along `axes`, once `shape` is cut into `blocks`."""

    shape: Shape
    blocks: Shape
    axes: Axes
    scales: Shape
    # The axis that is cut into groups, if there is one.
    cut: int | None = None

    @classmethod
    def of(cls, operation: str, shape: Shape, axis: int | None, group_size: int | None) -> _Sharing:
        every = tuple(range(len(shape)))
        if axis is None:
            if group_size is not None:
                raise ValueError(f"{operation} needs the axis along which its groups lie")
            return cls(shape, shape, every, ())
        axis = normalize_axis(operation, axis, len(shape))
        if group_size is None:
            return cls(shape, shape, every[:axis] + every[axis + 1 :], (shape[axis],))
        if (size := as_integer(operation, "group_size", group_size)) < 1:
            raise ValueError(f"{operation} needs a group_size of at least 1, not {size}")
        groups = -(-shape[axis] // size)
        blocks = (*shape[:axis], groups, min(size, shape[axis]), *shape[axis + 1 :])
        return cls(shape, blocks, (axis + 1,), with_extent(shape, axis, groups), axis)

    def split(self, x: Tensor) -> Tensor:
        """`x` as blocks. Zeros fill the last group, and are within every range anyway."""
        if self.cut is None:
            return x
        widths = [(0, 0)] * x.ndim
        widths[self.cut] = 0, self._filled_length(self.cut) - x.shape[self.cut]
        return rl.pad(x, widths).reshape(self.blocks)

    def join(self, blocks: Tensor) -> Tensor:
        if self.cut is None:
            return blocks
        filled = blocks.reshape(with_extent(self.shape, self.cut, self._filled_length(self.cut)))
        return narrowed(filled, self.cut, 0, self.shape[self.cut])

    def spread(self, name: str, scales: Tensor) -> Tensor:
        """`scales` in a shape that broadcasts over the blocks."""
        if scales.shape != self.scales:
            raise ShapeError(
                f"dequantize needs a {name} of shape {self.scales}",
                got={"values": self.shape, name: scales.shape},
                hint="Pass the axis and the group_size that quantize had.",
            )
        return scales.reshape(collapsed(self.blocks, self.axes))

    def _filled_length(self, cut: int) -> int:
        return self.blocks[cut] * self.blocks[cut + 1]


def _range_with_zero(blocks: Tensor, axes: Axes) -> tuple[Tensor, Tensor]:
    """The least and the greatest of zero and the elements along `axes`, in float64."""
    if blocks.size == 0:
        zeros = rl.zeros(collapsed(blocks.shape, axes), dtype=rl.float64, device=blocks.device)
        return zeros, zeros
    low, high = (f(blocks, axis=axes, keepdims=True).astype(rl.float64) for f in (rl.min, rl.max))
    return rl.minimum(low, 0.0), rl.maximum(high, 0.0)


def _rounded_up(step: Tensor, dtype: DType) -> Tensor:
    """The least positive scale of `dtype` that is at least `step`, so that no level is clipped."""
    scale = step.astype(dtype)
    is_short = (scale < step) | (scale == 0)
    scale = rl.where(is_short, rl.nextafter(scale, rl.full_like(scale, rl.inf)), scale)
    return rl.where(rl.isfinite(step), scale, rl.nan)
