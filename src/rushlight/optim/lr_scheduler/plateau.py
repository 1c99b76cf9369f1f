"""A schedule that follows a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal, SupportsFloat

from rushlight.optim.lr_scheduler.scheduler import LRScheduler
from rushlight.optim.optimizer import Optimizer
from rushlight.tensors.tensor import Tensor


class ReduceLROnPlateau(LRScheduler):
    """`lr *= factor` once a metric has gone more than `patience` steps without improving.

    An improvement beats the best by `threshold`, as a share (`"rel"`) or an amount (`"abs"`).
    The `cooldown` steps after a cut do not count. No cut goes below `min_lr` or is under `eps`.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(0 <= factor < 1, "a factor of at least 0 and below 1", factor)
        self._require(mode in ("min", "max"), 'the mode "min" or "max"', mode)
        self._require(threshold_mode in ("rel", "abs"), '"rel" or "abs"', threshold_mode)
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.min_lrs = self._for_each_group("min_lr", min_lr)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._set_rates(self._rates())

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Take the latest value of the metric, such as the validation loss."""
        self._before_step()
        value = float(metrics.item() if isinstance(metrics, Tensor) else metrics)
        self.last_epoch += 1
        if self._improves(value):
            self.best, self.num_bad_epochs = value, 0
        else:
            self.num_bad_epochs += 1
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        self._set_rates(self.get_lr())
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0

    def get_lr(self) -> list[float]:
        rates = self._rates()
        if self.num_bad_epochs <= self.patience:
            return rates
        # One floor for all groups also serves those that were added later.
        shared = len(set(self.min_lrs)) == 1
        floors = self._for_each_group("min_lr", self.min_lrs[0] if shared else self.min_lrs)
        cuts = [max(rate * self.factor, floor) for rate, floor in zip(rates, floors, strict=True)]
        return [
            cut if rate - cut > self.eps else rate for rate, cut in zip(rates, cuts, strict=True)
        ]

    def _improves(self, value: float) -> bool:
        sign = -1 if self.mode == "min" else 1
        is_share = self.threshold_mode == "rel" and math.isfinite(self.best)
        margin = self.threshold * abs(self.best) if is_share else self.threshold
        return sign * value > sign * self.best + margin
