"""Distributions that are drawn from gamma variables, with implicit gradients."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from rushlight.array import api as rl
from rushlight.array.arithmetic import special
from rushlight.array.arithmetic.special import digamma, gammaln, xlogy
from rushlight.array.chance.random import Generator
from rushlight.array.networks.primitives import softmax
from rushlight.distributions import constraints
from rushlight.distributions.family import Family, formula
from rushlight.ir.ops.composites.gamma import ImplicitLogGamma, IncompleteGamma
from rushlight.ir.shapes import Shape
from rushlight.tensors.operands import Operand, wrap
from rushlight.tensors.tensor import Tensor


def _log_gammas(concentration: Tensor, sample_shape: Shape, generator: Generator) -> Tensor:
    """The logarithms of draws from `Gamma(concentration, 1)`, in float64."""
    wide = rl.where(concentration > 0, concentration, math.nan).astype(rl.float64)
    a = rl.broadcast_to(wide, (*sample_shape, *wide.shape))._node
    return wrap(ImplicitLogGamma()(a, generator._by_rejection("log_gamma", a)))


def _inside(x: Tensor, *, is_share: bool) -> Tensor:
    """Draws, moved off the ends of the support that they were rounded to."""
    limits = rl.finfo(x.dtype)
    return rl.clip(x, limits.smallest_normal, 1 - limits.eps / 2 if is_share else None)


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


class Gamma(Family):
    """A density in proportion to `x**(concentration - 1) * exp(-rate * x)`."""

    concentration: Tensor
    rate: Tensor
    has_rsample = True
    arg_constraints: ClassVar = {
        "concentration": constraints.positive,
        "rate": constraints.positive,
    }
    support = constraints.nonnegative
    _precision = rl.float64

    def __init__(
        self, concentration: Operand, rate: Operand, validate_args: bool | None = None
    ) -> None:
        super().__init__(validate_args, concentration=concentration, rate=rate)

    @property
    @formula
    def mean(self) -> Tensor:
        return self.concentration / self.rate

    @property
    @formula
    def mode(self) -> Tensor:
        return rl.clip(self.concentration - 1, 0) / self.rate

    @property
    @formula
    def variance(self) -> Tensor:
        return self.concentration / (self.rate * self.rate)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        noise = _log_gammas(self.concentration, sample_shape, generator)
        return _inside(self._own(self._from_noise(noise)), is_share=False)

    @formula
    def _from_noise(self, noise: Tensor) -> Tensor:
        return rl.exp(noise) / self.rate

    def _log_density(self, x: Tensor) -> Tensor:
        a = self.concentration
        return a * rl.log(self.rate) + xlogy(a - 1, x) - self.rate * x - gammaln(a)

    @formula
    def cdf(self, value: Any) -> Tensor:
        is_beyond = (value < 0) | rl.isinf(self.rate * value)
        x = self.rate * rl.where(is_beyond, 0, value)
        a, x = rl.broadcast_arrays(self.concentration, x)
        level = wrap(IncompleteGamma()(a._node, x._node))
        return rl.where(is_beyond, level.detach() + (value > 0), level)

    @formula
    def entropy(self) -> Tensor:
        a = self.concentration
        return a - rl.log(self.rate) + gammaln(a) + (1 - a) * digamma(a)


class Chi2(Gamma):
    """The sum of the squares of `df` standard normals."""

    def __init__(self, df: Any, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom."""
        return self.concentration * 2


class Beta(Family):
    """A density in proportion to `x**(concentration1 - 1) * (1 - x)**(concentration0 - 1)`."""

    concentration1: Tensor
    concentration0: Tensor
    has_rsample = True
    arg_constraints: ClassVar = {
        "concentration1": constraints.positive,
        "concentration0": constraints.positive,
    }
    support = constraints.unit_interval
    _precision = rl.float64

    def __init__(
        self, concentration1: Operand, concentration0: Operand, validate_args: bool | None = None
    ) -> None:
        super().__init__(
            validate_args, concentration1=concentration1, concentration0=concentration0
        )

    @property
    @formula
    def mean(self) -> Tensor:
        return self.concentration1 / (self.concentration1 + self.concentration0)

    @property
    @formula
    def mode(self) -> Tensor:
        return _peak(rl.stack([self.concentration1, self.concentration0], axis=-1))[..., 0]

    @property
    @formula
    def variance(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return a * b / ((a + b) ** 2 * (a + b + 1))

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        sides = self.concentration1, self.concentration0
        a, b = (_log_gammas(x, sample_shape, generator) for x in sides)
        return _inside(self._own(special.expit(a - b)), is_share=True)

    def _log_density(self, x: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return xlogy(a - 1, x) + xlogy(b - 1, 1 - x) - log_beta(a, b)

    @formula
    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        spread = (a + b - 2) * digamma(a + b) - (a - 1) * digamma(a) - (b - 1) * digamma(b)
        return log_beta(a, b) + spread


def _peak(concentration: Tensor) -> Tensor:
    """A Dirichlet's mode. If every corner is one, it is the first, as in PyTorch."""
    excess = rl.clip(concentration - 1, 0)
    first = rl.arange(excess.shape[-1], device=excess.device) == 0
    at_corners = rl.all(concentration < 1, axis=-1, keepdims=True)
    return rl.where(at_corners, first, excess / rl.sum(excess, axis=-1, keepdims=True))


class Dirichlet(Family):
    """Shares that add up to 1, with a density in proportion to `prod(x**(concentration - 1))`."""

    concentration: Tensor
    has_rsample = True
    arg_constraints: ClassVar = {"concentration": constraints.positive}
    support = constraints.simplex
    _precision, _rank = rl.float64, 1

    def __init__(self, concentration: Operand, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, concentration=concentration)
        self.event_shape = self.concentration.shape[-1:]

    @property
    @formula
    def mean(self) -> Tensor:
        return self.concentration / rl.sum(self.concentration, axis=-1, keepdims=True)

    @property
    @formula
    def mode(self) -> Tensor:
        return _peak(self.concentration)

    @property
    @formula
    def variance(self) -> Tensor:
        total = rl.sum(self.concentration, axis=-1, keepdims=True)
        return self.concentration * (total - self.concentration) / (total * total * (total + 1))

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        shares = softmax(_log_gammas(self.concentration, sample_shape, generator), -1)
        return _inside(self._own(shares), is_share=True)

    def _is_outside(self, x: Tensor) -> Tensor:
        return rl.logical_not(rl.isnan(rl.sum(x, axis=-1)) | self.support.check(x))

    def _log_density(self, x: Tensor) -> Tensor:
        return rl.sum(xlogy(self.concentration - 1, x), axis=-1) - self._log_volume()

    @formula
    def entropy(self) -> Tensor:
        return self._log_volume() - rl.sum((self.concentration - 1) * self._mean_logs(), axis=-1)

    def _log_volume(self) -> Tensor:
        a = self.concentration
        return rl.sum(gammaln(a), axis=-1) - gammaln(rl.sum(a, axis=-1))

    def _mean_logs(self) -> Tensor:
        a = self.concentration
        return digamma(a) - digamma(rl.sum(a, axis=-1, keepdims=True))


class StudentT(Family):
    """Student's t with `df` degrees of freedom, stretched by `scale` and moved to `loc`."""

    df: Tensor
    loc: Tensor
    scale: Tensor
    has_rsample = True
    arg_constraints: ClassVar = {
        "df": constraints.positive,
        "loc": constraints.real,
        "scale": constraints.positive,
    }
    support = constraints.real
    _precision = rl.float64

    def __init__(
        self,
        df: Operand,
        loc: Operand = 0.0,
        scale: Operand = 1.0,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(validate_args, df=df, loc=loc, scale=scale)

    @property
    @formula
    def mean(self) -> Tensor:
        return rl.where(self.df > 1, self.loc, math.nan)

    @property
    def mode(self) -> Tensor:
        return self.loc

    @property
    @formula
    def variance(self) -> Tensor:
        unbounded = rl.where(self.df > 1, math.inf, math.nan)
        return rl.where(self.df > 2, self.scale * self.scale * self.df / (self.df - 2), unbounded)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        spread = rl.exp(_log_gammas(self.df / 2, sample_shape, generator) * -0.5)
        return self._own(self._from_noise(self._noise(generator.normal, sample_shape) * spread))

    @formula
    def _from_noise(self, noise: Tensor) -> Tensor:
        return self.loc + self.scale * rl.sqrt(self.df / 2) * noise

    def _log_density(self, x: Tensor) -> Tensor:
        z = (x - self.loc) / self.scale
        return (self.df + 1) * -0.5 * rl.log1p(z * z / self.df) - self._log_volume()

    @formula
    def entropy(self) -> Tensor:
        half = (self.df + 1) / 2
        return self._log_volume() + half * (digamma(half) - digamma(self.df / 2))

    def _log_volume(self) -> Tensor:
        ratio = gammaln(self.df / 2) - gammaln((self.df + 1) / 2)
        return rl.log(self.scale) + rl.log(self.df * math.pi) / 2 + ratio
