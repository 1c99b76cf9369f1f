"""Pooling layers. An input is `([batch,] channels, *lengths)`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from rushlight.compat.options import checked
from rushlight.nn import functional as F
from rushlight.nn.functional.arguments import PerAxis, hashable
from rushlight.nn.functional.pooling.adaptive import OutputSize
from rushlight.nn.functional.pooling.fractional import Ratio, checked_ratios, fractional_max_pool
from rushlight.nn.functional.pooling.unpooling import max_unpool
from rushlight.nn.functional.pooling.windows import lp_pool
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class _Pool(Module):
    @checked
    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None, padding: PerAxis, ceil_mode: bool
    ) -> None:
        super().__init__()
        self.kernel_size, self.padding, self.ceil_mode = kernel_size, padding, ceil_mode
        self.stride = kernel_size if stride is None else stride


class _MaxPool(_Pool):
    @checked
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.dilation, self.return_indices = dilation, return_indices


class MaxPool1d(_MaxPool):
    """The maximum of each window of a sequence. In a tie, the first gets the gradient."""

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return F.max_pool1d(input, *window, self.ceil_mode, self.return_indices)


class MaxPool2d(_MaxPool):
    """The maximum of each window of an image. In a tie, the first gets the gradient."""

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return F.max_pool2d(input, *window, self.ceil_mode, self.return_indices)


class MaxPool3d(_MaxPool):
    """The maximum of each window of a volume. In a tie, the first gets the gradient."""

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return F.max_pool3d(input, *window, self.ceil_mode, self.return_indices)


class AvgPool1d(_Pool):
    """The mean of each window of a sequence."""

    @checked
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return F.avg_pool1d(input, *window, self.count_include_pad)


class _AvgPool(_Pool):
    @checked
    def __init__(
        self,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode)
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override


class AvgPool2d(_AvgPool):
    """The mean of each window of an image, or its sum over `divisor_override`."""

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return F.avg_pool2d(input, *window, self.count_include_pad, self.divisor_override)


class AvgPool3d(_AvgPool):
    """The mean of each window of a volume, or its sum over `divisor_override`."""

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return F.avg_pool3d(input, *window, self.count_include_pad, self.divisor_override)


class _AdaptivePool(Module):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size


class _AdaptiveMaxPool(_AdaptivePool):
    @checked
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """The maximum of each of `output_size` bins that cover a sequence of any length."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maximum of each of `output_size` bins that cover an image of any size."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool2d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """The maximum of each of `output_size` bins that cover a volume of any size."""

    def forward(self, input: Tensor) -> Any:
        return F.adaptive_max_pool3d(input, self.output_size, self.return_indices)


class AdaptiveAvgPool1d(_AdaptivePool):
    """The mean of each of `output_size` bins that cover a sequence of any length."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """The mean of each of `output_size` bins that cover an image of any size."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)


class AdaptiveAvgPool3d(_AdaptivePool):
    """The mean of each of `output_size` bins that cover a volume of any size."""

    def forward(self, input: Tensor) -> Tensor:
        return F.adaptive_avg_pool3d(input, self.output_size)


class _LPPool(_Pool):
    _rank: ClassVar[int]

    @checked
    def __init__(
        self,
        norm_type: float,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, 0, ceil_mode)
        self.norm_type = norm_type

    def forward(self, input: Tensor) -> Tensor:
        window = hashable(self.kernel_size), hashable(self.stride), self.ceil_mode
        return lp_pool(input, self._rank, self.norm_type, *window)


class LPPool1d(_LPPool):
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of a sequence."""

    _rank = 1


class LPPool2d(_LPPool):
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of an image."""

    _rank = 2


class LPPool3d(_LPPool):
    """`sum(x ** norm_type) ** (1 / norm_type)` over each window of a volume."""

    _rank = 3


class _FractionalMaxPool(Module):
    _rank: ClassVar[int]
    _random_samples: Tensor | None

    @checked
    def __init__(
        self,
        kernel_size: PerAxis,
        output_size: PerAxis | None = None,
        output_ratio: Ratio = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        checked_ratios(type(self).__name__, self._rank, output_size, output_ratio)
        self.kernel_size, self.return_indices = kernel_size, return_indices
        self.output_size, self.output_ratio = output_size, output_ratio
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Any:
        wanted = self.output_size, self.output_ratio, self.return_indices
        return fractional_max_pool(
            input, self._rank, self.kernel_size, *wanted, self._random_samples
        )


class FractionalMaxPool2d(_FractionalMaxPool):
    """The maximum of each of `output_size` windows of an image, which lie at random steps."""

    _rank = 2


class FractionalMaxPool3d(_FractionalMaxPool):
    """The maximum of each of `output_size` windows of a volume, which lie at random steps."""

    _rank = 3


class _MaxUnpool(Module):
    _rank: ClassVar[int]

    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PerAxis = 0
    ) -> None:
        super().__init__()
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride

    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        window = self.kernel_size, self.stride, self.padding
        return max_unpool(input, self._rank, indices, *window, output_size)


class MaxUnpool1d(_MaxUnpool):
    """Zeros, with each value at the index that `MaxPool1d` gave for it."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Zeros, with each value at the index that `MaxPool2d` gave for it."""

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """Zeros, with each value at the index that `MaxPool3d` gave for it."""

    _rank = 3
