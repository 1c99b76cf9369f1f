"""Initial values. Each function fills a tensor in place, outside any gradient, and returns it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypeVar

from rushlight.array import api as rl
from rushlight.array import linalg
from rushlight.array.arguments import require_choice
from rushlight.array.arithmetic import special
from rushlight.array.chance.random import Generator, default_generator
from rushlight.ir.dtypes import float64, widened
from rushlight.ir.errors import ShapeError
from rushlight.nn.functional.arguments import require_axes
from rushlight.nn.parameter import settle
from rushlight.nn.spellings import adviser
from rushlight.tensors.tensor import Tensor

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

T = TypeVar("T", bound=Tensor)

_LINEAR = ("linear", *(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3)))
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {
    "sigmoid": 1.0,
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}
_DEFAULT_SLOPE = 0.01


def _fill(tensor: T, values: Tensor | float) -> T:
    with rl.no_grad():
        tensor[...] = values
    settle(tensor)
    return tensor


def constant_(tensor: T, val: float) -> T:
    """`val` everywhere.

    >>> constant_(rl.empty(2), 0.5).tolist()
    [0.5, 0.5]
    """
    return _fill(tensor, val)


def zeros_(tensor: T) -> T:
    """Zeros."""
    return _fill(tensor, 0)


def ones_(tensor: T) -> T:
    """Ones."""
    return _fill(tensor, 1)


def eye_(tensor: T) -> T:
    """The identity matrix, with which a linear layer passes its input on."""
    require_axes("eye_", tensor, 2)
    return _fill(tensor, rl.eye(tensor.shape[0], tensor.shape[1], device=tensor.device))


def dirac_(tensor: T, groups: int = 1) -> T:
    """The filters with which a convolution of so many `groups` passes its input on."""
    require_axes("dirac_", tensor, 3, 4, 5)
    outputs, inputs, *size = tensor.shape
    if groups < 1 or outputs % groups:
        raise ShapeError(
            "dirac_ needs filters that divide among the groups",
            got={"shape": tensor.shape, "groups": groups},
        )
    filters = rl.zeros(tensor.shape, device=tensor.device)
    identity = rl.eye(outputs // groups, inputs, device=tensor.device)
    filters[(..., *(n // 2 for n in size))] = rl.tile(identity, (groups, 1))
    return _fill(tensor, filters)


def uniform_(tensor: T, a: float = 0.0, b: float = 1.0, generator: Generator | None = None) -> T:
    """Draws from `[a, b)`."""
    draw = (generator or default_generator).uniform
    return _fill(tensor, draw(a, b, tensor.shape, dtype=tensor.dtype, device=tensor.device))


def normal_(
    tensor: T, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> T:
    """Draws from a normal distribution."""
    draw = (generator or default_generator).normal
    return _fill(tensor, draw(mean, std, tensor.shape, dtype=tensor.dtype, device=tensor.device))


def trunc_normal_(
    tensor: T,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> T:
    """Draws from the part of a normal distribution between the values `a` and `b`."""
    scale = std * math.sqrt(2)
    low, high = (math.erf((end - mean) / scale) if std > 0 else 0 for end in (a, b))
    if not low < high:
        raise ValueError(
            "trunc_normal_ needs a positive std, and a < b with some probability between them; "
            f"got mean {mean}, std {std}, a {a}, b {b}"
        )
    # In float32, one draw in 2**24 would be the very end of the range, however unlikely that is.
    draw = (generator or default_generator).uniform
    levels = draw(low, high, tensor.shape, dtype=float64, device=tensor.device)
    return _fill(tensor, rl.clip(special.erfinv(levels) * scale + mean, a, b))


def sparse_(tensor: T, sparsity: float, std: float = 0.01, generator: Generator | None = None) -> T:
    """A matrix of normal draws, with the share `sparsity` of each column zero."""
    require_axes("sparse_", tensor, 2)
    source, shape, device = generator or default_generator, tensor.shape, tensor.device
    ranks = rl.argsort(source.uniform(size=shape, device=device), axis=0)
    draws = source.normal(0.0, std, shape, dtype=tensor.dtype, device=device)
    return _fill(tensor, rl.where(ranks < math.ceil(sparsity * shape[0]), 0, draws))


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that makes up for `nonlinearity`; `param` is a slope."""
    require_choice("calculate_gain", "nonlinearity", nonlinearity, (*_GAINS, "leaky_relu"))
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (_DEFAULT_SLOPE if param is None else param) ** 2))
    return _GAINS[nonlinearity]


def _fans(tensor: Tensor) -> dict[str, int]:
    """How many inputs reach each output, and the reverse. An empty weight counts as having one."""
    if tensor.ndim < 2:
        raise ShapeError("this initialisation needs at least 2 axes", got={"shape": tensor.shape})
    outputs, inputs, *size = tensor.shape
    return {"fan_in": inputs * math.prod(size) or 1, "fan_out": outputs * math.prod(size) or 1}


def _uniform_with_deviation(tensor: T, deviation: float, generator: Generator | None) -> T:
    bound = math.sqrt(3) * deviation
    return uniform_(tensor, -bound, bound, generator)


def _xavier_deviation(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_fans(tensor).values()))


def xavier_uniform_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """Uniform draws with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return _uniform_with_deviation(tensor, _xavier_deviation(tensor, gain), generator)


def xavier_normal_(tensor: T, gain: float = 1.0, generator: Generator | None = None) -> T:
    """Normal draws with a deviation of `gain * sqrt(2 / (fan_in + fan_out))`."""
    return normal_(tensor, 0.0, _xavier_deviation(tensor, gain), generator)


def _kaiming_deviation(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = _fans(tensor)
    require_choice("Kaiming initialisation", "mode", mode, tuple(fans))
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode])


def kaiming_uniform_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> T:
    """Uniform draws with a deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    deviation = _kaiming_deviation(tensor, a, mode, nonlinearity)
    return _uniform_with_deviation(tensor, deviation, generator)


def kaiming_normal_(
    tensor: T,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> T:
    """Normal draws with a deviation of `calculate_gain(nonlinearity, a) / sqrt(fan)`."""
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: T, gain: float = 1, generator: Generator | None = None) -> T:
    """`gain` times a random matrix, of shape `(len(tensor), rest)`, that is orthonormal."""
    rows, columns = tensor.shape[0] if tensor.ndim else 0, _fans(tensor)["fan_in"]
    if tensor.size == 0:
        return tensor
    draw = (generator or default_generator).normal
    tall = (max(rows, columns), min(rows, columns))
    q, r = linalg.qr(draw(size=tall, dtype=widened(tensor.dtype), device=tensor.device))
    # The signs that QR picks would otherwise favour some matrices.
    q = rl.where(linalg.diagonal(r) < 0, -q, q) * gain
    return _fill(tensor, (q.T if rows < columns else q).reshape(tensor.shape))


def like_linear(weight: Tensor, bias: Tensor | None) -> None:
    """The default of linear and convolution layers: uniform within `1 / sqrt(fan_in)`."""
    bound = 1 / math.sqrt(_fans(weight)["fan_in"])
    uniform_(weight, -bound, bound)
    if bias is not None:
        uniform_(bias, -bound, bound)


if not TYPE_CHECKING:
    __getattr__ = adviser(__name__)
