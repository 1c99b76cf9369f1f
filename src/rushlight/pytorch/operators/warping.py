"""Sampling images and volumes at a grid of points."""

from __future__ import annotations

from typing import Any

from rushlight.nn import functional as F
from rushlight.pytorch.operators.registry import Operands, pulled_back, rule
from rushlight.tensors.tensor import Tensor

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")


@rule("grid_sampler_2d grid_sampler_3d", Operands.WIDENED)
def _sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    return F.grid_sample(x, grid, _MODES[mode], _PADDINGS[padding], align_corners)


@rule("grid_sampler_2d_backward grid_sampler_3d_backward", Operands.WIDENED)
def _sample_backward(grad: Tensor, x: Tensor, grid: Tensor, *settings: Any) -> tuple[Tensor, ...]:
    return pulled_back(lambda x, grid: _sample(x, grid, *settings[:3]), grad, x, grid)
