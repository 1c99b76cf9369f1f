"""Normalisation layers."""

from __future__ import annotations

from typing import ClassVar

from rushlight.array import api as rl
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType, int64
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.functional.arguments import PerAxis, is_batched, require_axes, require_tensor
from rushlight.nn.functional.normalization import as_shape, normalize_channels
from rushlight.nn.module import Module
from rushlight.nn.parameter import blank
from rushlight.tensors.tensor import Tensor


class _Norm(Module):
    """Has a `weight` that starts at one and a `bias` that starts at zero, or `None` for either."""

    @checked
    def __init__(
        self, shape: Shape, affine: bool, bias: bool, device: str | None, dtype: DType | None
    ) -> None:
        super().__init__()
        self.weight = blank(shape, device, dtype) if affine else None
        self.bias = blank(shape, device, dtype) if affine and bias else None
        _Norm.reset_parameters(self)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            init.ones_(self.weight)
        if self.bias is not None:
            init.zeros_(self.bias)


class LayerNorm(_Norm):
    """`(x - mean) / sqrt(var + eps) * weight + bias` over the last axes, `normalized_shape`."""

    @checked
    def __init__(
        self,
        normalized_shape: PerAxis,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(as_shape(normalized_shape), elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """`x / sqrt(mean(x**2) + eps) * weight` over the last axes, `normalized_shape`."""

    @checked
    def __init__(
        self,
        normalized_shape: PerAxis,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(as_shape(normalized_shape), elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.elementwise_affine = elementwise_affine

    def forward(self, input: Tensor) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Standardise each group of channels of each example, then scale and shift each channel."""

    @checked
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ShapeError(
                "GroupNorm needs channels that divide among its groups",
                got={"num_groups": num_groups, "num_channels": num_channels},
            )
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels = num_groups, num_channels
        self.eps, self.affine = eps, affine

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class _ChannelNorm(_Norm):
    """May keep running statistics in training, and then uses them in evaluation."""

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None
    _optional_state = ("num_batches_tracked",)  # Older and converted weights have no count.

    @checked
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": rl.zeros(num_features, dtype=dtype, device=device),
            "running_var": rl.ones(num_features, dtype=dtype, device=device),
            "num_batches_tracked": rl.zeros((), dtype=int64, device=device),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)

    def reset_running_stats(self) -> None:
        starts = (self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)
        for buffer, start in starts:
            if buffer is not None:
                init.constant_(buffer, start)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.reset_running_stats()

    def _normalized(self, input: Tensor, *, across_batch: bool) -> Tensor:
        frozen = self.training and not self.track_running_stats
        return normalize_channels(
            input,
            None if frozen else self.running_mean,
            None if frozen else self.running_var,
            self.weight,
            self.bias,
            self.training or self.running_mean is None,
            self.momentum,
            self.eps,
            across_batch=across_batch,
            batches=self.num_batches_tracked if across_batch else None,
        )


class _BatchNorm(_ChannelNorm):
    _ranks: ClassVar[tuple[int, ...]]

    def forward(self, input: Tensor) -> Tensor:
        require_axes(type(self).__name__, input, *self._ranks)
        return self._normalized(input, across_batch=True)


class BatchNorm1d(_BatchNorm):
    """`BatchNorm2d` for `(batch, channels)` or `(batch, channels, length)`."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """Standardise each channel of `(batch, channels, height, width)`, then scale and shift it.

    Training uses the batch's statistics, and moves the running ones towards them by `momentum`;
    with `None`, those are the mean over all batches. Evaluation uses the running ones.
    """

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`BatchNorm2d` for `(batch, channels, depth, height, width)`."""

    _ranks = (5,)


class _InstanceNorm(_ChannelNorm):
    _rank: ClassVar[int]

    @checked
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        require_tensor(type(self).__name__, "input", input)
        if is_batched(type(self).__name__, input, self._rank):
            return self._normalized(input, across_batch=False)
        return self._normalized(input[None], across_batch=False)[0]


class InstanceNorm1d(_InstanceNorm):
    """Standardise each channel of each example of `([batch,] channels, length)`."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Standardise each channel of each example of `([batch,] channels, height, width)`."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Standardise each channel of each example of `([batch,] channels, depth, height, width)`."""

    _rank = 3


class LocalResponseNorm(Module):
    """`x / (k + alpha * mean(x**2)) ** beta`, with the mean over `size` neighbouring channels."""

    @checked
    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha = size, alpha
        self.beta, self.k = beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
