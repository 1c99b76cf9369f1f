"""Layers that only move elements: padding and shuffles."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from rushlight.array.arguments import as_integers
from rushlight.compat.options import checked
from rushlight.ir.errors import ShapeError
from rushlight.nn import functional as F
from rushlight.nn.functional.arguments import is_batched, require_tensor
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class _Pad(Module):
    """`padding` is one width for all sides, or a pair for each axis from the last."""

    _rank: ClassVar[int]

    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__()
        name, sides = type(self).__name__, 2 * self._rank
        widths = padding if isinstance(padding, Sequence) else (padding,) * sides
        self.padding = as_integers(name, "padding", widths)
        if len(self.padding) % 2:
            raise ValueError(f"{name} needs one width, or a pair for each axis; got {padding}")


class _ConstantPad(_Pad):
    def __init__(self, padding: int | Sequence[int], value: float) -> None:
        super().__init__(padding)
        self.value = value

    def forward(self, input: Tensor) -> Tensor:
        return F.pad(input, self.padding, value=self.value)


class _ZeroPad(_ConstantPad):
    def __init__(self, padding: int | Sequence[int]) -> None:
        super().__init__(padding, 0.0)


class _CopyingPad(_Pad):
    _mode: ClassVar[str]

    def forward(self, input: Tensor) -> Tensor:
        name = type(self).__name__
        require_tensor(name, "input", input)
        is_batched(name, input, len(self.padding) // 2)
        # `F.pad` would go round again, as NumPy does.
        spare = {"reflect": 1, "circular": 0}.get(self._mode)
        for side, width in enumerate(self.padding):
            if spare is not None and width > input.shape[-1 - side // 2] - spare:
                raise ShapeError(
                    f"{name} needs padding that one copy of the input can fill",
                    got={"input": input.shape, "padding": self.padding},
                )
        return F.pad(input, self.padding, self._mode)


class ZeroPad1d(_ZeroPad):
    """Pad a sequence with zeros."""

    _rank = 1


class ZeroPad2d(_ZeroPad):
    """Pad an image with zeros."""

    _rank = 2


class ZeroPad3d(_ZeroPad):
    """Pad a volume with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pad a sequence with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pad an image with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pad a volume with `value`."""

    _rank = 3


class ReflectionPad1d(_CopyingPad):
    """Pad a sequence with its mirror image, without repeating the edge."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_CopyingPad):
    """Pad an image with its mirror image, without repeating the edge."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_CopyingPad):
    """Pad a volume with its mirror image, without repeating the edge."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_CopyingPad):
    """Pad a sequence with copies of its edge."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_CopyingPad):
    """Pad an image with copies of its edge."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_CopyingPad):
    """Pad a volume with copies of its edge."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_CopyingPad):
    """Pad a sequence with its other end."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_CopyingPad):
    """Pad an image with its other end."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_CopyingPad):
    """Pad a volume with its other end."""

    _rank, _mode = 3, "circular"


class PixelShuffle(Module):
    """`(..., c * r * r, height, width) -> (..., c, height * r, width * r)`, for the factor `r`."""

    @checked
    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """The inverse of `PixelShuffle`."""

    @checked
    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: Tensor) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)


class ChannelShuffle(Module):
    """Take one channel of `(batch, channels, ...)` from each of the `groups` in turn."""

    @checked
    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: Tensor) -> Tensor:
        return F.channel_shuffle(input, self.groups)
