"""One schedule after another."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from rushlight.optim.lr_scheduler.plateau import ReduceLROnPlateau
from rushlight.optim.lr_scheduler.scheduler import LRScheduler
from rushlight.optim.optimizer import Optimizer


class SequentialLR(LRScheduler):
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

    _not_saved = ("optimizer", "base_lrs", "_schedulers")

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
        for part in schedulers:
            if isinstance(part, ReduceLROnPlateau):
                raise ValueError("SequentialLR has no metric to give to ReduceLROnPlateau")
            if part.optimizer is not optimizer:
                raise ValueError("the schedules in SequentialLR must all have its optimizer")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._schedulers[bisect_right(self._milestones, self.last_epoch)].get_last_lr()

    def step(self) -> None:
        self._before_step()
        self.last_epoch += 1
        self._advance()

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
        # Each part has set its own rates and momentum, of which only the current one's hold.
        self._schedulers[bisect_right(self._milestones, self.last_epoch)]._resume()
        self._resume()

    def _begin(self) -> None:
        for t in range(self.last_epoch + 1):
            self.last_epoch = t
            self._advance()

    def _advance(self) -> None:
        part = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch == 0 or self.last_epoch in self._milestones:
            self._set_rates(self.base_lrs)
            part.last_epoch = 0
            part._begin()
        else:
            part.step()
        self._set_rates(self.get_lr())
