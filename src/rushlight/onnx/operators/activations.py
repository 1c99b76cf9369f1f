"""Activation functions."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Literal

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import widened
from rushlight.ir.shapes import normalize_axis
from rushlight.nn import functional as F
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return neural.relu(x)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


@operator("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return rl.where(x < 0, x * slope, x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return rl.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    # The exponential of a large x would overflow, and spoil the gradient of the other branch.
    return rl.where(x > 0, x, alpha * rl.expm1(rl.where(x > 0, 0, x) / alpha))


@operator("Selu")
def selu(
    x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323
) -> Tensor:
    return gamma * F.elu(x, alpha)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return F.gelu(x, approximate)


@operator("GeGLU")
def geglu(gate: Tensor, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return F.gelu(gate, approximate) * x


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return F.sigmoid(x)


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return rl.clip(alpha * x + beta, 0, 1)


@operator("HardSwish")
def hard_swish(x: Tensor) -> Tensor:
    return F.hardswish(x)


@operator("Swish")
def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return x * F.sigmoid(alpha * x)


@operator("SwiGLU")
def swiglu(gate: Tensor, x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return swish(gate, alpha=alpha) * x


@operator("Mish")
def mish(x: Tensor) -> Tensor:
    return F.mish(x)


@operator("Softplus")
def softplus(x: Tensor) -> Tensor:
    return rl.logaddexp(x, 0.0)


@operator("Softsign")
def softsign(x: Tensor) -> Tensor:
    return x / (1 + rl.abs(x))


@operator("Shrink")
def shrink(x: Tensor, *, bias: float = 0.0, lambd: float = 0.5) -> Tensor:
    return rl.where(x < -lambd, x + bias, rl.where(x > lambd, x - bias, 0)).astype(x.dtype)


def log_softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX wants even a logarithm near 0 to full relative precision, which takes `log1p`."""
    if not x.size:
        return x
    wide = rl.astype(x, widened(x.dtype), copy=False)
    below = wide - rl.max(wide, axis=axis, keepdims=True).detach()
    # The sum of the exponentials, less one peak's 1. A peak adds 0, but keeps its slope.
    others = rl.sum(rl.where(below == 0, rl.expm1(below), rl.exp(below)), axis=axis, keepdims=True)
    ties = rl.sum(below == 0, axis=axis, keepdims=True) - 1
    return rl.astype(below - rl.log1p(others + ties), x.dtype, copy=False)


def _hardmax(x: Tensor, axis: int) -> Tensor:
    winners = rl.argmax(x, axis=axis, keepdims=True)
    return rl.scatter(rl.zeros_like(x), axis, winners, 1.0)


def _register_along_axis(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name, since=13)
    def along_axis(x: Tensor, *, axis: int = -1) -> Tensor:
        return function(x, axis)

    @operator(name)
    def along_axes_from(x: Tensor, *, axis: int = 1) -> Tensor:
        axis = normalize_axis(name, axis, x.ndim)
        return function(x.reshape((*x.shape[:axis], prod(x.shape[axis:]))), -1).reshape(x.shape)


_register_along_axis("Softmax", F.softmax)
_register_along_axis("LogSoftmax", log_softmax)
_register_along_axis("Hardmax", _hardmax)
