"""Schedules that are made of others."""

from __future__ import annotations

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any, ClassVar

from rushlight.optim.lr_scheduler.plateau import ReduceLROnPlateau
from rushlight.optim.lr_scheduler.scheduler import LRScheduler
from rushlight.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    _not_saved: ClassVar[tuple[str, ...]] = ("optimizer", "base_lrs", "_schedulers")

    @abstractmethod
    def _active(self) -> list[LRScheduler]:
        """The parts that act at `last_epoch`."""

    def _take(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        for part in schedulers:
            if isinstance(part, ReduceLROnPlateau):
                raise ValueError(f"{name} has no metric to give to ReduceLROnPlateau")
            if part.optimizer is not optimizer:
                raise ValueError(f"the schedules in {name} must all have its optimizer")
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved = state_dict.get("_schedulers", ())
        count = len(self._schedulers)
        self._require(len(saved) == count, f"a state_dict of {count} schedules", len(saved))
        before = self.state_dict()
        try:
            super().load_state_dict(state_dict)
            for part, state in zip(self._schedulers, saved, strict=True):
                part.load_state_dict(state)
        except ValueError:
            self.load_state_dict(before)
            raise
        # Each part has set its own rates and momentum, of which the active ones hold.
        for part in self._active():
            part._resume()
        self._resume()


class ChainedScheduler(_Combined):
    """Steps all of `schedulers` in order, each changing the rate that the one before left."""

    _not_saved = (*_Combined._not_saved, "last_epoch")

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        self._require(len(schedulers) > 0, "at least one schedule", schedulers)
        self._take(optimizer or schedulers[0].optimizer, schedulers)
        super().__init__(schedulers[0].optimizer)

    def get_lr(self) -> list[float]:
        return self._rates()

    def step(self) -> None:
        self._before_step()
        for part in self._schedulers:
            part.step()
        self._begin()

    def _begin(self) -> None:
        self.last_epoch = self._schedulers[0].last_epoch
        super()._begin()

    def _active(self) -> list[LRScheduler]:
        return self._schedulers


class SequentialLR(_Combined):
    """Follows `schedulers` in turn. At each of `milestones` the next starts from its own step 0.

    >>> from rushlight.optim.lr_scheduler import ExponentialLR, LinearLR
    >>> optimizer = rl.optim.SGD([rl.zeros(1, requires_grad=True)], lr=1.0)
    >>> parts = [LinearLR(optimizer, 0.5, total_iters=2), ExponentialLR(optimizer, 0.5)]
    >>> schedule = SequentialLR(optimizer, parts, milestones=[2])
    >>> for _ in range(4):
    ...     print(schedule.get_last_lr())
    ...     schedule.step()
    [0.5]
    [0.75]
    [1.0]
    [0.5]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        self._require(
            len(milestones) == len(schedulers) - 1
            and all(a <= b for a, b in pairwise((0, *milestones))),
            f"{len(schedulers) - 1} rising milestones for {len(schedulers)} schedules",
            milestones,
        )
        self._take(optimizer, schedulers)
        self._milestones = list(milestones)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._active()[0].get_last_lr()

    def step(self) -> None:
        self._before_step()
        self.last_epoch += 1
        self._advance()

    def _active(self) -> list[LRScheduler]:
        return [self._schedulers[bisect_right(self._milestones, self.last_epoch)]]

    def _begin(self) -> None:
        for t in range(self.last_epoch + 1):
            self.last_epoch = t
            self._advance()

    def _advance(self) -> None:
        (part,) = self._active()
        if self.last_epoch == 0 or self.last_epoch in self._milestones:
            self._set_rates(self.base_lrs)
            part.last_epoch = 0
            part._begin()
        else:
            part.step()
        self._set_rates(self.get_lr())
