"""Activation functions. With `inplace=True`, the result overwrites the input."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.array.arithmetic import special
from rushlight.array.chance import random
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import DType, widened
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import normalize_axis
from rushlight.nn.functional.arguments import formula, may_write, require_floats, require_tensor
from rushlight.tensors.tensor import Tensor

# The cubic coefficient of the tanh form of GELU, from Hendrycks and Gimpel.
_GELU_CUBIC = 0.044715
# Above this, `log(1 + exp(x))` and `x` differ by less than float32 can show.
_SOFTPLUS_LINEAR = 20.0
# The constants of Klambauer and others, at which a standard normal input keeps its two moments.
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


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


@may_write
@formula
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`x` where it is positive, and elsewhere `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise ValueError("celu needs an alpha other than 0")
    return rl.where(input > 0, input, rl.expm1(input / alpha) * alpha)


@may_write
@formula
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The multiple of `elu` that keeps a mean of 0 and a variance of 1."""
    return elu(input, SELU_ALPHA) * SELU_SCALE


def require_order(name: str, **ends: float) -> None:
    (first, low), (second, high) = ends.items()
    if not low <= high:
        raise ValueError(f"{name} needs {first} <= {second}; got {low} and {high}")


@may_write
@checked
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """`leaky_relu` with slopes drawn from `[lower, upper)`, or outside `training` their mean."""
    require_floats("rrelu", input)
    require_order("rrelu", lower=lower, upper=upper)
    if not training:
        return leaky_relu(input, (lower + upper) / 2)
    slopes = random.uniform(lower, upper, input.shape, dtype=input.dtype, device=input.device)
    return rl.where(input > 0, input, input * slopes)


@may_write
@formula
def threshold(input: Tensor, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """`x` where it passes `threshold`, and elsewhere `value`."""
    return rl.where(input <= threshold, value, input)


@may_write
@formula
def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """`x` clipped to `[min_val, max_val]`, with no gradient on the bounds."""
    require_order("hardtanh", min_val=min_val, max_val=max_val)
    return rl.where(input <= min_val, min_val, rl.where(input >= max_val, max_val, input))


@formula
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """0 within `lambd` of it, and elsewhere `x`."""
    return rl.where(abs(input) <= lambd, 0, input)


@formula
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`x` moved towards 0 by `lambd`, but not past it."""
    if not lambd >= 0:
        raise ValueError(f"softshrink needs a lambd of at least 0; got {lambd}")
    return rl.where(abs(input) <= lambd, 0, rl.where(input > 0, input - lambd, input + lambd))


@formula
def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return input - rl.tanh(input)


@formula
def softsign(input: Tensor) -> Tensor:
    """`x / (1 + abs(x))`."""
    return input / (1 + abs(input))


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


def _scores(name: str, input: Tensor, dtype: DType | None) -> Tensor:
    require_tensor(name, "input", input)
    input = input if dtype is None else input.astype(dtype, copy=False)
    require_floats(name, input)
    return input


def _along(function: Callable[[Tensor, int], Tensor], name: str, x: Tensor, axis: int) -> Tensor:
    if not x.ndim:  # As in PyTorch, a scalar counts as a row of one.
        return _along(function, name, x[None], axis)[0]
    return function(x, normalize_axis(name, axis, x.ndim))


@spelled
def softmax(input: Tensor, axis: int, *, dtype: DType | None = None) -> Tensor:
    """`exp(x) / sum(exp(x))` along `axis`, of the input converted to `dtype`.

    >>> softmax(rl.tensor([[0.0, 0.0], [1e10, 0.0]]), axis=1).tolist()
    [[0.5, 0.5], [1.0, 0.0]]
    """
    return _along(neural.softmax, "softmax", _scores("softmax", input, dtype), axis)


@spelled
def softmin(input: Tensor, axis: int, *, dtype: DType | None = None) -> Tensor:
    """`softmax(-x)` along `axis`."""
    return _along(neural.softmax, "softmin", -_scores("softmin", input, dtype), axis)


@spelled
def log_softmax(input: Tensor, axis: int, *, dtype: DType | None = None) -> Tensor:
    """`x - log(sum(exp(x)))` along `axis`."""
    return _along(neural.log_softmax, "log_softmax", _scores("log_softmax", input, dtype), axis)


@spelled
def gumbel_softmax(
    logits: Tensor, tau: float | Tensor = 1, hard: bool = False, *, axis: int = -1
) -> Tensor:
    """`softmax((logits + Gumbel noise) / tau)`: a draw of a class that has a gradient.

    With `hard` the result is one-hot, and has the gradient of the soft one.
    """
    require_floats("gumbel_softmax", logits)
    axis, dtype = normalize_axis("gumbel_softmax", axis, logits.ndim), widened(logits.dtype)
    if not isinstance(tau, Tensor) and not tau > 0:
        raise ValueError(f"gumbel_softmax needs a positive tau; got {tau}")
    draws = random.uniform(size=logits.shape, dtype=dtype, device=logits.device)
    noise = -rl.log(-rl.log(rl.maximum(draws, rl.finfo(dtype).smallest_normal)))
    shares = neural.softmax((logits.astype(dtype, copy=False) + noise) / tau, axis)
    if hard:
        classes = rl.arange(logits.shape[axis], device=logits.device)
        classes = classes.reshape((-1, *(1,) * (logits.ndim - axis - 1)))
        chosen = classes == rl.argmax(shares, axis=axis, keepdims=True)
        shares = chosen.astype(dtype) + (shares - shares.detach())
    return shares.astype(logits.dtype, copy=False)


def _in_place(function: Any) -> Callable[..., Tensor]:
    def overwriting(*args: Any, **options: Any) -> Tensor:
        result: Tensor = function(*args, **options, inplace=True)
        return result

    overwriting.__name__ = overwriting.__qualname__ = f"{function.__name__}_"
    overwriting.__doc__ = f"`{function.__name__}` with `inplace=True`."
    return overwriting


relu_, leaky_relu_, rrelu_, elu_ = map(_in_place, (relu, leaky_relu, rrelu, elu))
celu_, selu_, hardtanh_, threshold_ = map(_in_place, (celu, selu, hardtanh, threshold))
