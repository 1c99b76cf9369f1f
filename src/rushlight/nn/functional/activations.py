"""Activation functions. With `inplace=True`, the result overwrites the input."""

from __future__ import annotations

import math

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.array.arithmetic import special
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.compat.spellings import spelled
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import normalize_axis
from rushlight.nn.functional.arguments import formula, may_write, require_floats
from rushlight.tensors.tensor import Tensor

# The cubic coefficient of the tanh form of GELU, from Hendrycks and Gimpel.
_GELU_CUBIC = 0.044715
# Above this, `log(1 + exp(x))` and `x` differ by less than float32 can show.
_SOFTPLUS_LINEAR = 20.0


@may_write
@checked
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(x, 0)`.

    >>> relu(rl.tensor([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    require_floats("relu", input)
    return neural.relu(input)


@may_write
@formula
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`min(max(x, 0), 6)`."""
    return rl.where(input >= 6, 6, neural.relu(input))


@may_write
@formula
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and elsewhere `negative_slope * x`."""
    return rl.where(input > 0, input, input * negative_slope)


@formula
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with a learned slope, one in all or one for each channel (axis 1)."""
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.shape not in ((), (1,), (channels,)):
        raise ShapeError(
            "prelu needs one slope, or one for each channel",
            got={"input": input.shape, "weight": weight.shape},
        )
    slope = weight.reshape((-1, *(1,) * (input.ndim - 2)) if input.ndim else ())
    return rl.where(input > 0, input, input * slope)


@may_write
@formula
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and elsewhere `alpha * (exp(x) - 1)`."""
    return rl.where(input > 0, input, rl.expm1(input) * alpha)


@formula
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`x * P(N(0, 1) < x)`, exactly or, with `approximate="tanh"`, as GPT-2 computes it."""
    require_choice("gelu", "approximate", approximate, ("none", "tanh"))
    if approximate == "none":
        return input * 0.5 * (1 + special.erf(input * math.sqrt(0.5)))
    inner = math.sqrt(2 / math.pi) * (input + _GELU_CUBIC * (input * input * input))
    return input * 0.5 * (1 + rl.tanh(inner))


@may_write
@formula
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * sigmoid(x)`."""
    return input * special.expit(input)


def _halves(operation: str, x: Tensor, axis: int) -> tuple[Tensor, ...]:
    if x.shape[normalize_axis(operation, axis, x.ndim)] % 2:
        raise ShapeError(f"{operation} needs an even length on axis {axis}", got={"input": x.shape})
    return neural.pieces(x, 2, axis)


@formula
def glu(input: Tensor, axis: int = -1) -> Tensor:
    """`a * sigmoid(b)`, where `a` and `b` are the first and the second half of `axis`."""
    value, gate = _halves("glu", input, axis)
    return value * special.expit(gate)


@formula
def swiglu(input: Tensor, axis: int = -1) -> Tensor:
    """`silu(a) * b`, where `a` and `b` are the first and the second half of `axis`."""
    gate, value = _halves("swiglu", input, axis)
    return gate * special.expit(gate) * value


def sigmoid(input: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return special.expit(input)


def tanh(input: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return rl.tanh(input)


@may_write
@formula
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`(x + 3) / 6`, clipped to `[0, 1]`."""
    return rl.where(input <= -3, 0, rl.where(input >= 3, 1, (input + 3) / 6))


@may_write
@formula
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * hardsigmoid(x)`."""
    return input * hardsigmoid(input)


def log_sigmoids(x: Tensor) -> tuple[Tensor, Tensor]:
    """`log(sigmoid(x))` and `log(sigmoid(-x))`, neither of which overflows or cancels."""
    # `where` rather than `abs` and `minimum`, whose kinks would spoil the curvature at 0.
    negative = x < 0
    tail = rl.log1p(rl.exp(rl.where(negative, x, -x)))
    return rl.where(negative, x, 0) - tail, rl.where(negative, 0, -x) - tail


@formula
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(x))`."""
    return log_sigmoids(input)[0]


@formula
def softplus(input: Tensor, beta: float = 1.0, threshold: float = _SOFTPLUS_LINEAR) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` passes `threshold`."""
    scaled = input * beta
    return rl.where(scaled > threshold, input, log_sigmoids(scaled)[1] / -beta)


@may_write
@formula
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`x * tanh(softplus(x))`."""
    # With `e = exp(x)`, the tanh is `n / (n + 2)` for `n = e * (e + 2)`: one transcendental.
    growth = rl.exp(rl.where(input > _SOFTPLUS_LINEAR, _SOFTPLUS_LINEAR, input))
    numerator = growth * (growth + 2)
    return input * (numerator / (numerator + 2))


@spelled
def softmax(input: Tensor, axis: int) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`.

    >>> softmax(rl.tensor([[0.0, 0.0], [1e10, 0.0]]), axis=1).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    require_floats("softmax", input)
    return neural.softmax(input, normalize_axis("softmax", axis, input.ndim))


@spelled
def softmin(input: Tensor, axis: int) -> Tensor:
    """`softmax(-x)` along `axis`."""
    require_floats("softmin", input)
    return neural.softmax(-input, normalize_axis("softmin", axis, input.ndim))


@spelled
def log_softmax(input: Tensor, axis: int) -> Tensor:
    """`x - log(sum(exp(x)))` along `axis`."""
    require_floats("log_softmax", input)
    return neural.log_softmax(input, normalize_axis("log_softmax", axis, input.ndim))
