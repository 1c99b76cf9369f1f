"""Distributions of real numbers that are drawn by a formula."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from rushlight.array import api as rl
from rushlight.array.arithmetic import special
from rushlight.array.chance.random import Generator
from rushlight.distributions import constraints
from rushlight.distributions.base import derived
from rushlight.distributions.family import Family, formula
from rushlight.ir.shapes import Shape
from rushlight.tensors.operands import Operand
from rushlight.tensors.tensor import Tensor

LOG_ROOT_TAU = math.log(math.tau) / 2
EULER = 0.5772156649015329


class LocationScale(Family):
    """A standard distribution, stretched by `scale` and moved to `loc`."""

    loc: Tensor
    scale: Tensor
    has_rsample = True
    arg_constraints: ClassVar = {"loc": constraints.real, "scale": constraints.positive}
    support = constraints.real

    def __init__(self, loc: Operand, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, loc=loc, scale=scale)

    @property
    def mean(self) -> Tensor:
        return self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def _standard(self, x: Tensor) -> Tensor:
        return (x - self.loc) / self.scale


class Normal(LocationScale):
    """The normal distribution with mean `loc` and standard deviation `scale`.

    >>> round(rl.distributions.Normal(0.0, 1.0).log_prob(0.0).item(), 4)
    -0.9189
    """

    @property
    def stddev(self) -> Tensor:
        return self.scale

    @property
    @formula
    def variance(self) -> Tensor:
        return self.scale * self.scale

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        return self._own(self._from_noise(self._noise(generator.normal, sample_shape)))

    @formula
    def _from_noise(self, noise: Tensor) -> Tensor:
        return self.loc + self.scale * noise

    def _log_density(self, x: Tensor) -> Tensor:
        z = self._standard(x)
        return z * z * -0.5 - rl.log(self.scale) - LOG_ROOT_TAU

    @formula
    def cdf(self, value: Any) -> Tensor:
        return special.ndtr(self._standard(value))

    @formula
    def icdf(self, value: Any) -> Tensor:
        return self.loc + self.scale * special.ndtri(value)

    @formula
    def entropy(self) -> Tensor:
        return rl.log(self.scale) + (0.5 + LOG_ROOT_TAU)


class Laplace(LocationScale):
    """The density `exp(-abs(x - loc) / scale) / (2 * scale)`."""

    @property
    @formula
    def variance(self) -> Tensor:
        return 2 * self.scale * self.scale

    def _log_density(self, x: Tensor) -> Tensor:
        return -rl.abs(self._standard(x)) - rl.log(2 * self.scale)

    @formula
    def cdf(self, value: Any) -> Tensor:
        z = self._standard(value)
        return rl.where(z < 0, rl.exp(z) / 2, 1 - rl.exp(-z) / 2)

    @formula
    def icdf(self, value: Any) -> Tensor:
        return self.loc + self.scale * rl.where(
            value < 0.5, rl.log(2 * value), -rl.log(2 - 2 * value)
        )

    @formula
    def entropy(self) -> Tensor:
        return 1 + rl.log(2 * self.scale)


class Cauchy(LocationScale):
    """The density `1 / (pi * scale * (1 + ((x - loc) / scale)**2))`, which has no mean."""

    @property
    @formula
    def mean(self) -> Tensor:
        return rl.full_like(self.loc, math.nan)

    @property
    @formula
    def variance(self) -> Tensor:
        return rl.full_like(self.loc, math.inf)

    def _log_density(self, x: Tensor) -> Tensor:
        z = self._standard(x)
        return -rl.log1p(z * z) - rl.log(math.pi * self.scale)

    @formula
    def cdf(self, value: Any) -> Tensor:
        return rl.atan2(1.0, -self._standard(value)) / math.pi

    @formula
    def icdf(self, value: Any) -> Tensor:
        return self.loc + self.scale * rl.tan(math.pi * (value - 0.5))

    @formula
    def entropy(self) -> Tensor:
        return rl.log(4 * math.pi * self.scale)


class Gumbel(LocationScale):
    """The distribution function `exp(-exp(-(x - loc) / scale))`."""

    @property
    @formula
    def mean(self) -> Tensor:
        return self.loc + EULER * self.scale

    @property
    @formula
    def variance(self) -> Tensor:
        return (math.pi * self.scale) ** 2 / 6

    def _log_density(self, x: Tensor) -> Tensor:
        z = self._standard(x)
        return -z - rl.exp(-z) - rl.log(self.scale)

    @formula
    def cdf(self, value: Any) -> Tensor:
        return rl.exp(-rl.exp(-self._standard(value)))

    @formula
    def icdf(self, value: Any) -> Tensor:
        return self.loc - self.scale * rl.log(-rl.log(value))

    @formula
    def entropy(self) -> Tensor:
        return rl.log(self.scale) + (1 + EULER)


class LogNormal(LocationScale):
    """`exp(x)` for `x` from `Normal(loc, scale)`."""

    support = constraints.positive

    @property
    @formula
    def mean(self) -> Tensor:
        return rl.exp(self.loc + self.scale * self.scale / 2)

    @property
    @formula
    def mode(self) -> Tensor:
        return rl.exp(self.loc - self.scale * self.scale)

    @property
    @formula
    def variance(self) -> Tensor:
        square = self.scale * self.scale
        return rl.expm1(square) * rl.exp(2 * self.loc + square)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        return self._own(self._from_noise(self._noise(generator.normal, sample_shape)))

    @formula
    def _from_noise(self, noise: Tensor) -> Tensor:
        return rl.exp(self.loc + self.scale * noise)

    def _log_density(self, x: Tensor) -> Tensor:
        z = self._standard(rl.log(x))
        return z * z * -0.5 - rl.log(x) - rl.log(self.scale) - LOG_ROOT_TAU

    @formula
    def cdf(self, value: Any) -> Tensor:
        return special.ndtr(self._standard(rl.log(rl.clip(value, 0))))

    @formula
    def icdf(self, value: Any) -> Tensor:
        return rl.exp(self.loc + self.scale * special.ndtri(value))

    @formula
    def entropy(self) -> Tensor:
        return self.loc + rl.log(self.scale) + (0.5 + LOG_ROOT_TAU)


class HalfNormal(Family):
    """`abs(x)` for `x` from `Normal(0, scale)`."""

    scale: Tensor
    has_rsample = True
    arg_constraints: ClassVar = {"scale": constraints.positive}
    support = constraints.nonnegative

    def __init__(self, scale: Operand, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, scale=scale)

    @property
    @formula
    def mean(self) -> Tensor:
        return self.scale * math.sqrt(2 / math.pi)

    @property
    @formula
    def mode(self) -> Tensor:
        return rl.zeros_like(self.scale)

    @property
    @formula
    def variance(self) -> Tensor:
        return self.scale * self.scale * (1 - 2 / math.pi)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        return self._own(self._from_noise(self._noise(generator.normal, sample_shape)))

    @formula
    def _from_noise(self, noise: Tensor) -> Tensor:
        return self.scale * rl.abs(noise)

    def _log_density(self, x: Tensor) -> Tensor:
        z = x / self.scale
        return z * z * -0.5 - rl.log(self.scale / 2) - LOG_ROOT_TAU

    @formula
    def cdf(self, value: Any) -> Tensor:
        return special.erf(rl.clip(value, 0) / (self.scale * math.sqrt(2)))

    @formula
    def icdf(self, value: Any) -> Tensor:
        return self.scale * math.sqrt(2) * special.erfinv(value)

    @formula
    def entropy(self) -> Tensor:
        return rl.log(self.scale / 2) + (0.5 + LOG_ROOT_TAU)


class Exponential(Family):
    """The density `rate * exp(-rate * x)`."""

    rate: Tensor
    has_rsample = True
    arg_constraints: ClassVar = {"rate": constraints.positive}
    support = constraints.nonnegative

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    @property
    @formula
    def mean(self) -> Tensor:
        return 1 / self.rate

    @property
    @formula
    def mode(self) -> Tensor:
        return rl.zeros_like(self.rate)

    @property
    @formula
    def variance(self) -> Tensor:
        return 1 / (self.rate * self.rate)

    def _log_density(self, x: Tensor) -> Tensor:
        return rl.log(self.rate) - self.rate * x

    @formula
    def cdf(self, value: Any) -> Tensor:
        return -rl.expm1(-self.rate * rl.clip(value, 0))

    @formula
    def icdf(self, value: Any) -> Tensor:
        return -rl.log1p(-value) / self.rate

    @formula
    def entropy(self) -> Tensor:
        return 1 - rl.log(self.rate)


class Uniform(Family):
    """All of `[low, high)` alike."""

    low: Tensor
    high: Tensor
    has_rsample = True
    arg_constraints = derived(
        lambda self: {"low": constraints.real, "high": constraints.greater_than(self.low)}
    )
    support = derived(lambda self: constraints.interval(self.low, self.high))

    def __init__(self, low: Operand, high: Operand, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, low=low, high=high)

    @property
    @formula
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    @property
    @formula
    def mode(self) -> Tensor:
        return rl.full_like(self.low, math.nan)

    @property
    @formula
    def variance(self) -> Tensor:
        return (self.high - self.low) ** 2 / 12

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        draws = self._own(self.icdf(self._noise(generator.uniform, sample_shape)))
        return rl.where(
            draws == self.high, self.low, draws
        )  # Rounding can reach the excluded bound.

    def _is_outside(self, x: Tensor) -> Tensor:
        return (x < self.low) | (x >= self.high)

    def _log_density(self, x: Tensor) -> Tensor:
        return rl.where(rl.isnan(x), x, -rl.log(self.high - self.low))

    @formula
    def cdf(self, value: Any) -> Tensor:
        return rl.clip((value - self.low) / (self.high - self.low), 0, 1)

    @formula
    def icdf(self, value: Any) -> Tensor:
        return rl.add(self.low, (self.high - self.low) * value)

    @formula
    def entropy(self) -> Tensor:
        return rl.log(self.high - self.low)
