"""Distributions of counts. Their draws are floats."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from rushlight.array import api as rl
from rushlight.array.arithmetic import special
from rushlight.array.arithmetic.special import gammaln, xlogy
from rushlight.array.chance.random import Generator
from rushlight.distributions import constraints
from rushlight.distributions.base import derived
from rushlight.distributions.family import Family, formula, softplus, weighted
from rushlight.ir.shapes import Shape
from rushlight.tensors.operands import Operand, wrap
from rushlight.tensors.tensor import Tensor


def _counted(law: Any, sample_shape: Shape, generator: Generator, *parameters: Tensor) -> Tensor:
    shape = (*sample_shape, *parameters[0].shape)
    nodes = [rl.broadcast_to(x.astype(rl.float64), shape)._node for x in parameters]
    return wrap(generator._by_rejection(law, *nodes))


class Trials(Family):
    """A distribution of trials that succeed with probability `probs`, or `expit(logits)`."""

    arg_constraints: ClassVar = {"probs": constraints.unit_interval, "logits": constraints.real}

    @derived
    def probs(self) -> Tensor:
        """The probability of a success."""
        return special.expit(self.logits)

    @derived
    def logits(self) -> Tensor:
        """The logarithm of its odds."""
        return special.logit(self.probs)

    @formula
    def _chance(self) -> Tensor:
        """`probs`, or NaN where it is out of range."""
        return self.probs

    def _logs(self) -> tuple[Tensor, Tensor]:
        """The logarithms of the probabilities of a success and of a failure."""
        if "probs" in self._names:
            return rl.log(self.probs), rl.log1p(-self.probs)
        return -softplus(-self.logits), -softplus(self.logits)

    def _log_chance_of(self, successes: Tensor, failures: Tensor) -> Tensor:
        success, failure = self._logs()
        return weighted(successes, success) + weighted(failures, failure)

    def _trial_entropy(self) -> Tensor:
        return -self._log_chance_of(self.probs, rl.exp(self._logs()[1]))


class Bernoulli(Trials):
    """1 with probability `probs`, or `expit(logits)`, and otherwise 0."""

    support = constraints.boolean

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(validate_args, probs=probs, logits=logits)

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    @formula
    def mode(self) -> Tensor:
        return rl.where(self.probs == 0.5, math.nan, rl.round(self.probs))

    @property
    @formula
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        return self._own(generator.bernoulli(self.probs, (*sample_shape, *self.batch_shape)))

    def _log_density(self, x: Tensor) -> Tensor:
        return self._log_chance_of(x, 1 - x)

    @formula
    def entropy(self) -> Tensor:
        return self._trial_entropy()


class Geometric(Trials):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(validate_args, probs=probs, logits=logits)

    @property
    @formula
    def mean(self) -> Tensor:
        return 1 / self.probs - 1

    @property
    @formula
    def mode(self) -> Tensor:
        return rl.zeros_like(self.probs)

    @property
    @formula
    def variance(self) -> Tensor:
        return (1 / self.probs - 1) / self.probs

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        return self._own(self._from_noise(self._noise(generator.uniform, sample_shape)))

    @formula
    def _from_noise(self, noise: Tensor) -> Tensor:
        return rl.floor(rl.log1p(-noise) / self._logs()[1])

    def _log_density(self, x: Tensor) -> Tensor:
        return self._log_chance_of(rl.ones_like(x), x)

    @formula
    def entropy(self) -> Tensor:
        return self._trial_entropy() / self.probs


class Binomial(Trials):
    """The number of successes in `total_count` trials."""

    total_count: Tensor
    arg_constraints: ClassVar = {
        "total_count": constraints.nonnegative_integer,
        **Trials.arg_constraints,
    }
    support = derived(lambda self: constraints.integer_interval(0, self.total_count))
    _precision = rl.float64

    def __init__(
        self,
        total_count: Operand = 1,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(validate_args, total_count=total_count, probs=probs, logits=logits)

    @property
    @formula
    def mean(self) -> Tensor:
        return self.total_count * self.probs

    @property
    @formula
    def mode(self) -> Tensor:
        return rl.minimum(rl.floor((self.total_count + 1) * self.probs), self.total_count)

    @property
    @formula
    def variance(self) -> Tensor:
        return self.total_count * self.probs * (1 - self.probs)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        count = rl.where(
            constraints.nonnegative_integer.check(self.total_count), self.total_count, math.nan
        )
        return self._own(_counted("binomial", sample_shape, generator, count, self._chance()))

    def _log_density(self, x: Tensor) -> Tensor:
        n = self.total_count
        return gammaln(n + 1) - gammaln(x + 1) - gammaln(n - x + 1) + self._log_chance_of(x, n - x)


class Poisson(Family):
    """The mass `rate**x * exp(-rate) / x!`."""

    rate: Tensor
    arg_constraints: ClassVar = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    _precision = rl.float64

    def __init__(self, rate: Operand, validate_args: bool | None = None) -> None:
        super().__init__(validate_args, rate=rate)

    @property
    def mean(self) -> Tensor:
        return self.rate

    @property
    @formula
    def mode(self) -> Tensor:
        return rl.floor(self.rate)

    @property
    def variance(self) -> Tensor:
        return self.rate

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        rate = rl.where(self.rate < 0, math.nan, self.rate)
        return self._own(_counted("poisson", sample_shape, generator, rate))

    def _log_density(self, x: Tensor) -> Tensor:
        return xlogy(x, self.rate) - self.rate - gammaln(x + 1)
