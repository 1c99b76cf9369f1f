"""Weight and spectral normalisation, with the keys of PyTorch's first interface to them.

Most published vocoders and GANs were saved with these. `parametrizations` has the newer keys.
"""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

from rushlight.array import api as rl
from rushlight.array import linalg
from rushlight.array.chance import random
from rushlight.compat.spellings import spelled
from rushlight.ir.shapes import normalize_axis
from rushlight.nn import functional as F
from rushlight.nn.functional.arguments import formula
from rushlight.nn.layers.convolution import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from rushlight.nn.module import Layer, Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.utils import computed
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import Update


@formula
def slice_norms(weight: Tensor, axis: int | None) -> Tensor:
    """The norm of each slice along `axis`. As in PyTorch, -1 too means that of the whole."""
    if axis is None or axis == -1:
        return linalg.vector_norm(weight)
    kept = normalize_axis("weight_norm", axis, weight.ndim)
    others = tuple(other for other in range(weight.ndim) if other != kept)
    return linalg.vector_norm(weight, axis=others, keepdims=True)


@formula
def rescaled(lengths: Tensor, directions: Tensor, axis: int | None) -> Tensor:
    return directions * (lengths / slice_norms(directions, axis))


@dataclass(frozen=True)
class _WeightNorm(computed.Rule):
    axis: int | None

    def value(self, module: Module) -> Tensor:
        lengths, directions = (getattr(module, f"{self.name}_{part}") for part in "gv")
        return rescaled(lengths, directions, self.axis)


@spelled
def weight_norm(module: Layer, name: str = "weight", axis: int | None = 0) -> Layer:
    """Learn `weight = weight_g * weight_v / norm(weight_v)`, with a norm for each slice of `axis`.

    >>> list(weight_norm(rl.nn.Linear(3, 2)).state_dict())
    ['bias', 'weight_g', 'weight_v']
    """
    weight = computed.stored("weight_norm", module, name).detach()
    module.register_parameter(f"{name}_g", Parameter(slice_norms(weight, axis)))
    module.register_parameter(f"{name}_v", Parameter(weight.copy()))
    computed.attach(module, _WeightNorm(name, axis))
    return module


def remove_weight_norm(module: Layer, name: str = "weight") -> Layer:
    """Store the weight again, with its present value."""
    _replace(module, computed.find("remove_weight_norm", module, name, _WeightNorm), "g", "v")
    return module


def _replace(module: Module, rule: computed.Rule, *parts: str) -> None:
    computed.detach(module, rule, Parameter(rule.value(module).detach().copy()))
    for part in parts:
        delattr(module, f"{rule.name}_{part}")


def output_axis(module: Module, weight: Tensor, axis: int | None, iterations: int) -> int:
    """The axis of `weight` that becomes the rows of its matrix."""
    if iterations < 1:
        raise ValueError(f"spectral_norm needs positive n_power_iterations; got {iterations}")
    if axis is None:
        axis = int(isinstance(module, ConvTranspose1d | ConvTranspose2d | ConvTranspose3d))
    return normalize_axis("spectral_norm", axis, weight.ndim)


def as_matrix(weight: Tensor, axis: int) -> Tensor:
    rows = rl.moveaxis(weight, axis, 0)
    return rows.reshape((rows.shape[0], prod(rows.shape[1:])))


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """First guesses at its left and right singular vectors."""
    draws = (random.normal(size=n, dtype=matrix.dtype, device=matrix.device) for n in matrix.shape)
    return [F.normalize(x, axis=0, eps=eps) for x in draws]


@rl.autocast(enabled=False)
def iterate(matrix: Tensor, left: Tensor, right: Tensor, steps: int, eps: float) -> None:
    """Move the guesses at the top singular vectors of `matrix` in place, `left` first."""
    with rl.no_grad():
        u, v = left, right
        for _ in range(steps):
            u = F.normalize(matrix @ v, axis=0, eps=eps)
            v = F.normalize(u @ matrix, axis=0, eps=eps)
    Update([left, right], [u, v]).write(with_step=True)


@formula
@rl.autocast(enabled=False)
def over_spectral_norm(weight: Tensor, left: Tensor, right: Tensor, axis: int) -> Tensor:
    return weight / (left @ (as_matrix(weight, axis) @ right))


@dataclass(frozen=True)
class _SpectralNorm(computed.Rule):
    axis: int
    steps: int
    eps: float

    def _parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, f"{self.name}_{part}") for part in ("orig", "u", "v")]

    def value(self, module: Module) -> Tensor:
        weight, left, right = self._parts(module)
        return over_spectral_norm(weight, left, right, self.axis)

    def __call__(self, module: Module, args: Any) -> None:
        """The hook before each call."""
        if module.training:
            weight, left, right = self._parts(module)
            iterate(as_matrix(weight.detach(), self.axis).T, right, left, self.steps, self.eps)


@spelled
def spectral_norm(
    module: Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    axis: int | None = None,
) -> Layer:
    """Use `weight_orig` over its largest singular value, whose estimate each training call refines.

    `axis` is that of the outputs, which by default follows from the kind of layer.
    """
    weight = computed.stored("spectral_norm", module, name)
    axis = output_axis(module, weight, axis, n_power_iterations)
    setattr(module, f"{name}_orig", weight)
    for part, guess in zip("uv", random_directions(as_matrix(weight, axis), eps), strict=True):
        module.register_buffer(f"{name}_{part}", guess)
    computed.attach(module, rule := _SpectralNorm(name, axis, n_power_iterations, eps))
    module.register_forward_pre_hook(rule)
    return module


def remove_spectral_norm(module: Layer, name: str = "weight") -> Layer:
    """Store the weight again, with its present value."""
    rule = computed.find("remove_spectral_norm", module, name, _SpectralNorm)
    _replace(module, rule, "orig", "u", "v")
    module._forward_pre_hooks[:] = [hook for hook in module._forward_pre_hooks if hook != rule]
    return module
