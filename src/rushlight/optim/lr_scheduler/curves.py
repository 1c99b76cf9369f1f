"""Schedules that are a formula of the number of steps, `t`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

from rushlight.optim.lr_scheduler.scheduler import LRScheduler, RelativeSchedule
from rushlight.optim.optimizer import Optimizer


class ConstantLR(RelativeSchedule):
    """`lr * factor` for the first `total_iters` steps, and `lr` from then on."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 <= factor <= 1, "a factor from 0 to 1", factor)
        self._require(total_iters >= 0, "total_iters of at least 0", total_iters)
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _next_rate(self, rate: float, base: float) -> float:
        if self.last_epoch == 0:
            return rate * self.factor if self.total_iters else rate
        if self.last_epoch == self.total_iters:
            return rate / self.factor if self.factor else base
        return rate


class LinearLR(RelativeSchedule):
    """`lr` times a factor that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, "a start_factor above 0 and up to 1", start_factor)
        self._require(0 <= end_factor <= 1, "an end_factor from 0 to 1", end_factor)
        self._require(total_iters >= 0, "total_iters of at least 0", total_iters)
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _factor(self, t: int) -> float:
        done = t / self.total_iters if t < self.total_iters else 1
        return self.start_factor * (1 - done) + self.end_factor * done

    def _next_rate(self, rate: float, base: float) -> float:
        t = self.last_epoch
        if t > self.total_iters:
            return rate
        return rate * self._factor(t) / (self._factor(t - 1) if t else 1)


class PolynomialLR(RelativeSchedule):
    """`lr * (1 - t / total_iters)**power`, which stays as it is from `total_iters` on."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self._require(total_iters >= 0, "total_iters of at least 0", total_iters)
        self._require(power >= 0, "a power of at least 0", power)
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _next_rate(self, rate: float, base: float) -> float:
        left = self.total_iters - self.last_epoch
        return (
            rate * math.pow(left / (left + 1), self.power)
            if self.last_epoch and left >= 0
            else rate
        )


class ExponentialLR(RelativeSchedule):
    """`lr * gamma**t`."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self._require(gamma >= 0, "a gamma of at least 0", gamma)
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _next_rate(self, rate: float, base: float) -> float:
        return rate * self.gamma if self.last_epoch else rate


class StepLR(RelativeSchedule):
    """`lr * gamma ** (t // step_size)`.

    >>> optimizer = rl.optim.SGD([rl.zeros(1, requires_grad=True)], lr=1.0)
    >>> schedule = StepLR(optimizer, step_size=2, gamma=0.5)
    >>> for _ in range(4):
    ...     schedule.step()
    >>> schedule.get_last_lr()
    [0.25]
    """

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self._require(step_size >= 1, "a step_size of at least 1", step_size)
        self._require(gamma >= 0, "a gamma of at least 0", gamma)
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _next_rate(self, rate: float, base: float) -> float:
        is_due = self.last_epoch and self.last_epoch % self.step_size == 0
        return rate * self.gamma if is_due else rate


class MultiStepLR(RelativeSchedule):
    """`lr`, multiplied by `gamma` at each of `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self._require(gamma >= 0, "a gamma of at least 0", gamma)
        self.milestones, self.gamma = dict(Counter(map(int, milestones))), gamma
        super().__init__(optimizer, last_epoch)

    def _next_rate(self, rate: float, base: float) -> float:
        return rate * self.gamma ** self.milestones.get(self.last_epoch, 0)


def half_cosine(share: float) -> float:
    """Falls smoothly from 1 to 0 as `share` goes from 0 to 1."""
    return (1 + math.cos(math.pi * share)) / 2


class CosineAnnealingLR(RelativeSchedule):
    """`eta_min + (lr - eta_min) * (1 + cos(pi * t / T_max)) / 2`."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_max: int,  # noqa: N803
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self._require(T_max > 0, "a positive T_max", T_max)
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _begin(self) -> None:
        height = half_cosine(self.last_epoch / self.T_max)
        resumed = [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]
        self._set_rates(resumed if self.last_epoch else self._rates())

    def _next_rate(self, rate: float, base: float) -> float:
        t = self.last_epoch
        if t == 0:
            return rate
        before, now = half_cosine((t - 1) / self.T_max), half_cosine(t / self.T_max)
        if before == 0:  # The trough, where the rate has no height left to scale.
            return rate + (base - self.eta_min) * now
        return self.eta_min + (rate - self.eta_min) * now / before


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosines from `lr` to `eta_min` that take `T_0`, `T_0 * T_mult`, ... steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,  # noqa: N803
        T_mult: int = 1,  # noqa: N803
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self._require(isinstance(T_0, int) and T_0 >= 1, "a positive integer T_0", T_0)
        self._require(isinstance(T_mult, int) and T_mult >= 1, "a positive integer T_mult", T_mult)
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def step(self, epoch: float | None = None) -> None:
        """Move on by one, or go to `epoch`, which may have a fraction."""
        if epoch is None:
            return super().step()
        self._before_step()
        self._require(0 <= epoch < math.inf, "an epoch of at least 0", epoch)
        self.last_epoch = math.floor(epoch)
        self._set_rates(self._rates_at(epoch))

    def get_lr(self) -> list[float]:
        return self._rates_at(self.last_epoch)

    def _rates_at(self, t: float) -> list[float]:
        period = self.T_0
        while self.T_mult > 1 and t >= period:
            t, period = t - period, period * self.T_mult
        height = half_cosine(t % period / period)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class NoamLR(LRScheduler):
    """`lr * model_size**-0.5 * min(s**-0.5, s * warmup_steps**-1.5)`, where `s = t + 1`.

    The original Transformer's schedule, for which the optimizer's own `lr` is 1.
    """

    def __init__(
        self, optimizer: Optimizer, model_size: int, warmup_steps: int = 4000, last_epoch: int = -1
    ) -> None:
        self._require(model_size > 0, "a positive model_size", model_size)
        self._require(warmup_steps > 0, "positive warmup_steps", warmup_steps)
        self.model_size, self.warmup_steps = model_size, warmup_steps
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        s = self.last_epoch + 1
        factor = self.model_size**-0.5 * min(s**-0.5, s * self.warmup_steps**-1.5)
        return [base * factor for base in self.base_lrs]


class LambdaLR(LRScheduler):
    """`lr * lr_lambda(t)`, with one function or one for each group. Functions are not saved."""

    _not_saved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._for_each_group("lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * float(function(self.last_epoch)) for base, function in pairs]


class MultiplicativeLR(LambdaLR):
    """The rate before, times `lr_lambda(t)`."""

    def _begin(self) -> None:
        self._set_rates(self._rates())

    def get_lr(self) -> list[float]:
        pairs = zip(self._rates(), self.lr_lambdas, strict=True)
        return [rate * float(function(self.last_epoch)) for rate, function in pairs]
