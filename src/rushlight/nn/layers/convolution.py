"""Convolution layers. An input is `([batch,] channels, *lengths)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from rushlight.array.arguments import require_choice
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import ShapeError
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.functional.arguments import (
    PerAxis,
    is_batched,
    per_axis,
    require_tensor,
)
from rushlight.nn.functional.convolution import (
    convolve,
    convolve_transposed,
    padding_widths,
    transposed_lengths,
)
from rushlight.nn.module import Module
from rushlight.nn.parameter import blank
from rushlight.tensors.tensor import Tensor


class _Filters(Module):
    """What every convolution layer holds."""

    _rank: ClassVar[int]
    _transposed: ClassVar[bool] = False

    @checked
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis,
        dilation: PerAxis,
        groups: int,
        bias: bool,
        device: str | None,
        dtype: DType | None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ShapeError(
                f"{name} needs channels that divide among its groups",
                got={"in_channels": in_channels, "out_channels": out_channels, "groups": groups},
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, self._rank)
        self.stride = per_axis(name, "stride", stride, self._rank)
        self.dilation = per_axis(name, "dilation", dilation, self._rank)
        whole, split = (out_channels, in_channels)[:: -1 if self._transposed else 1]
        self.weight = blank((whole, split // groups, *self.kernel_size), device, dtype)
        self.bias = blank((out_channels,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.like_linear(self.weight, self.bias)


class _Conv(_Filters):
    @checked
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, device, dtype
        )
        name, modes = type(self).__name__, ("zeros", "reflect", "replicate", "circular")
        require_choice(name, "padding_mode", padding_mode, modes)
        widths = padding_widths(name, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(n for n, _ in widths)
        self.padding_mode = padding_mode

    def forward(self, input: Tensor) -> Tensor:
        padding: PerAxis | str = self.padding
        if self.padding_mode != "zeros":
            name = type(self).__name__
            widths = padding_widths(name, padding, self.kernel_size, self.stride, self.dilation)
            input = F.pad(input, [n for width in widths[::-1] for n in width], self.padding_mode)
            padding = 0
        spacing = self.stride, padding, self.dilation
        return convolve(self._rank, input, self.weight, self.bias, *spacing, self.groups)


class Conv1d(_Conv):
    """`(batch, in_channels, length) -> (batch, out_channels, new length)`, like `Conv2d`."""

    _rank = 1


class Conv2d(_Conv):
    """`(batch, in_channels, height, width) -> (batch, out_channels, new height, new width)`.

    A length becomes `(length + 2 * padding - dilation * (kernel_size - 1) - 1) // stride + 1`.
    `padding` may also be "same" or "valid".

    >>> Conv2d(3, 8, 3, stride=2, padding=1)(rl.zeros((4, 3, 32, 32))).shape
    (4, 8, 16, 16)
    """

    _rank = 2


class Conv3d(_Conv):
    """`Conv2d` for `(batch, in_channels, depth, height, width)`."""

    _rank = 3


class _ConvTranspose(_Filters):
    _transposed = True

    @checked
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, device, dtype
        )
        name = type(self).__name__
        require_choice(name, "padding_mode", padding_mode, ("zeros",))
        self.padding = per_axis(name, "padding", padding, self._rank, 0)
        self.output_padding = per_axis(name, "output_padding", output_padding, self._rank, 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size`, a shape or its spatial part, takes the place of `output_padding`."""
        extras = self.output_padding if output_size is None else self._extras(input, output_size)
        spacing = self.stride, self.padding, extras, self.groups, self.dilation
        return convolve_transposed(self._rank, input, self.weight, self.bias, *spacing)

    def _extras(self, input: Tensor, output_size: Sequence[int]) -> tuple[int, ...]:
        name, rank = type(self).__name__, self._rank
        require_tensor(name, "input", input)
        is_batched(name, input, rank)
        least = transposed_lengths(
            input.shape[-rank:], self.kernel_size, self.stride, self.padding, self.dilation
        )
        most = tuple(length + step - 1 for length, step in zip(least, self.stride, strict=True))
        wanted = per_axis(name, "output_size", tuple(output_size)[-rank:], rank)
        if not all(a <= n <= b for a, n, b in zip(least, wanted, most, strict=True)):
            raise ShapeError(
                f"{name} can give sizes from {least} to {most}", got={"output_size": wanted}
            )
        return tuple(n - length for n, length in zip(wanted, least, strict=True))


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`, like `ConvTranspose2d`."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, which enlarges by `stride`.

    A length becomes
    `(length - 1) * stride - 2 * padding + dilation * (kernel_size - 1) + output_padding + 1`.
    """

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`, like `ConvTranspose2d`."""

    _rank = 3


class DeformConv2d(_Filters):
    """`Conv2d` whose taps move by a second input; see `functional.deform_conv2d`."""

    _rank = 2

    @checked
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, device, dtype
        )
        self.padding = per_axis("DeformConv2d", "padding", padding, 2, 0)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        spacing = self.stride, self.padding, self.dilation
        return F.deform_conv2d(input, offset, self.weight, self.bias, *spacing, mask)


class Unfold(Module):
    """Each patch as a column: `(n, c, height, width) -> (n, c * kh * kw, patches)`."""

    def __init__(
        self, kernel_size: PerAxis, dilation: PerAxis = 1, padding: PerAxis = 0, stride: PerAxis = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """The transpose of `Unfold`: `(n, c * kh * kw, patches) -> (n, c, *output_size)`."""

    def __init__(
        self,
        output_size: PerAxis,
        kernel_size: PerAxis,
        dilation: PerAxis = 1,
        padding: PerAxis = 0,
        stride: PerAxis = 1,
    ) -> None:
        super().__init__()
        self.output_size, self.kernel_size, self.dilation = output_size, kernel_size, dilation
        self.padding, self.stride = padding, stride

    def forward(self, input: Tensor) -> Tensor:
        spacing = self.dilation, self.padding, self.stride
        return F.fold(input, self.output_size, self.kernel_size, *spacing)
