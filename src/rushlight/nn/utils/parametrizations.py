"""Weight and spectral normalisation as parametrizations, with PyTorch's newer state-dict keys."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rushlight.compat.spellings import spelled
from rushlight.nn import functional as F
from rushlight.nn.module import Layer, Module
from rushlight.nn.spellings import adviser
from rushlight.nn.utils import norms
from rushlight.nn.utils.parametrize import register_parametrization
from rushlight.tensors.tensor import Tensor

__all__ = ["spectral_norm", "weight_norm"]

# As in PyTorch, so many steps of the power method make the first estimate a fair one.
_FIRST_STEPS = 15


class _WeightNorm(Module):
    def __init__(self, axis: int | None) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, lengths: Tensor, directions: Tensor) -> Tensor:
        return norms.rescaled(lengths, directions, self.axis)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norms.slice_norms(weight, self.axis), weight


@spelled
def weight_norm(module: Layer, name: str = "weight", axis: int | None = 0) -> Layer:
    """`nn.utils.weight_norm`, with the lengths in `original0` and the directions in `original1`."""
    return register_parametrization(module, name, _WeightNorm(axis))


class _SpectralNorm(Module):
    _u: Tensor
    _v: Tensor

    def __init__(self, weight: Tensor, axis: int, steps: int, eps: float) -> None:
        super().__init__()
        self.axis, self.steps, self.eps = axis, steps, eps
        if weight.ndim > 1:
            matrix = norms.as_matrix(weight.detach(), axis)
            left, right = norms.random_directions(matrix, eps)
            norms.iterate(matrix, left, right, _FIRST_STEPS, eps)
            self.register_buffer("_u", left)
            self.register_buffer("_v", right)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, axis=0, eps=self.eps)
        if self.training:
            matrix = norms.as_matrix(weight.detach(), self.axis)
            norms.iterate(matrix, self._u, self._v, self.steps, self.eps)
        return norms.over_spectral_norm(weight, self._u, self._v, self.axis)

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight


@spelled
def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    axis: int | None = None,
) -> Layer:
    """`nn.utils.spectral_norm`, whose estimate is refined each time that training reads it."""
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise ValueError(f"spectral_norm: {type(module).__name__} has no tensor {name!r}")
    axis = norms.output_axis(module, weight, axis, n_power_iterations)
    return register_parametrization(
        module, name, _SpectralNorm(weight, axis, n_power_iterations, eps)
    )


if not TYPE_CHECKING:
    __getattr__ = adviser(__name__)
