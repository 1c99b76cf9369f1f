"""Activation functions and their gradients. PyTorch's decompositions serve for the rarer ones."""

from __future__ import annotations

import math

from rushlight.array import api as rl
from rushlight.array.arithmetic.special import expit
from rushlight.array.networks import primitives as neural
from rushlight.nn import functional as F
from rushlight.pytorch.operators.registry import Operands, pulled_back, rule, rules
from rushlight.tensors.tensor import Tensor

rules({"hardtanh": rl.clip}, Operands.PROMOTED)
rules(
    {
        "hardtanh_backward": lambda g, x, low, high: rl.where((x <= low) | (x >= high), 0, g),
        "relu": rl.relu,
        "threshold_backward": lambda g, x, threshold: rl.where(x <= threshold, 0, g),
    }
)
rules(
    {
        "gelu": F.gelu,
        "gelu_backward": lambda g, x, form: pulled_back(lambda x: F.gelu(x, form), g, x)[0],
        "leaky_relu": lambda x, slope: rl.where(x > 0, x, x * slope),
        "native_dropout_backward": lambda g, kept, scale: g * (kept.astype(g.dtype) * scale),
        "sigmoid_backward": lambda g, y: g * rl.conj((1 - y) * y),
        "silu": lambda x: x * expit(x),
        "tanh_backward": lambda g, y: g * rl.conj(1 - y * y),
    },
    Operands.WIDENED,
)


@rule("silu_backward", Operands.WIDENED)
def _silu_backward(grad: Tensor, x: Tensor) -> Tensor:
    gate = expit(x)
    return grad * gate * (1 + x * (1 - gate))


@rule("elu", Operands.WIDENED)
def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    return rl.where(x > 0, x * scale, rl.expm1(x * input_scale) * (alpha * scale))


def _row(x: Tensor, dim: int) -> tuple[int, ...]:
    return (dim,) if x.ndim else ()


@rule("_softmax", Operands.WIDENED)
def _softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return neural.softmax(x, dim) if x.ndim else rl.exp(x - x)


@rule("_log_softmax", Operands.WIDENED)
def _log_softmax(x: Tensor, dim: int, half_to_float: bool) -> Tensor:
    return neural.log_softmax(x, dim) if x.ndim else x - x


@rule("_safe_softmax", Operands.WIDENED)
def _safe_softmax(x: Tensor, dim: int, dtype: rl.DType) -> Tensor:
    """A row that is all masked gives zeros."""
    x = x if dtype.is_half else x.astype(dtype, copy=False)
    is_masked = rl.all(x == -math.inf, axis=_row(x, dim), keepdims=True)
    return rl.where(is_masked, 0, _softmax(x, dim, False))


@rule("_softmax_backward_data", Operands.WIDENED)
def _softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: object) -> Tensor:
    return y * (grad - rl.sum(grad * y, axis=_row(y, dim), keepdims=True))


@rule("_log_softmax_backward_data", Operands.WIDENED)
def _log_softmax_backward(grad: Tensor, y: Tensor, dim: int, input_dtype: object) -> Tensor:
    return grad - rl.exp(y) * rl.sum(grad, axis=_row(y, dim), keepdims=True)
