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

# The levels that a group's largest magnitude is tried at, for 4 bits. Beyond 8 it is clipped.
_PEAK_LEVELS = (6.9, 7.4, 7.8, 8.2, 8.7)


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
    levels, scale, zero_point = _levels(sharing.split(x), sharing.axes, 8, symmetric)
    zero_point = None if zero_point is None else zero_point.reshape(sharing.scales)
    return Quantized(
        sharing.join(levels), scale.reshape(sharing.scales), zero_point, axis, group_size
    )


def quantize_groups(x: Tensor, bits: int, symmetric: bool) -> tuple[Tensor, Tensor, Tensor | None]:
    """int8 levels that fit in `bits`, with a scale and zero point for each row."""
    if bits == 4 and symmetric and x.size:
        return *_fitted_levels(x), None
    return _levels(x, (x.ndim - 1,), bits, symmetric)


def _levels(
    x: Tensor, axes: Axes, bits: int, symmetric: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    highest, steps = 2 ** (bits - 1) - 1, 2**bits - 1
    blocks = x.astype(widened(x.dtype))
    low, high = _range_with_zero(blocks, axes)
    step = rl.maximum(-low, high) / highest if symmetric else high / steps - low / steps
    scale = _rounded_up(step, x.dtype)

    # Next to the largest float, the nearest level could stand for infinity.
    limit = rl.floor(rl.finfo(x.dtype).max / scale.astype(rl.float64)).astype(blocks.dtype)
    levels = rl.clip(rl.round(blocks / scale), -limit, limit)
    if symmetric:
        return levels.astype(rl.int8), scale, None
    zero_point = (highest - steps - rl.round(low / scale)).astype(rl.int8)
    return rl.minimum(levels + zero_point, highest).astype(rl.int8), scale, zero_point


def _fitted_levels(x: Tensor) -> tuple[Tensor, Tensor]:
    """Levels from -8 to 7, and of a few bfloat16 scales the one with the least squared error.

    A scale has the sign that gives the largest magnitude the spare level, -8.
    """
    x = x.astype(widened(x.dtype))
    low, high = (f(x, axis=-1, keepdims=True) for f in (rl.min, rl.max))
    peak = rl.where(high > -low, -high, -low)
    unit = x / rl.where(peak == 0, 1, peak)

    def fit(level: float) -> tuple[Tensor, Tensor]:
        """The best step for the levels that `level` gives, and how much of `unit` they explain."""
        levels = rl.clip(rl.round(unit * level), -8, 7)
        along, squares = ((levels * y).sum(axis=-1, keepdims=True) for y in (unit, levels))
        step = along / rl.maximum(squares, 1)
        return step, step * along

    best, most = fit(_PEAK_LEVELS[0])
    for step, explained in map(fit, _PEAK_LEVELS[1:]):
        best, most = rl.where(explained > most, step, best), rl.maximum(explained, most)
    scale = (best * peak).astype(rl.bfloat16)
    return rl.clip(rl.round(x / scale), -8, 7).astype(rl.int8), scale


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
