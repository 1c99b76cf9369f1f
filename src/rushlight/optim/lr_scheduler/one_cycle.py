"""The one-cycle policy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from rushlight.optim.lr_scheduler.curves import half_cosine
from rushlight.optim.lr_scheduler.scheduler import MomentumSchedule
from rushlight.optim.optimizer import Optimizer


class _Phase(TypedDict):
    """Where a phase ends, and the keys in a group of the values that it goes between."""

    end_step: float
    start_lr: str
    end_lr: str
    start_momentum: str
    end_momentum: str


def _phase(end_step: float, rates: tuple[str, str], momenta: tuple[str, str]) -> _Phase:
    return _Phase(
        end_step=end_step,
        start_lr=rates[0],
        end_lr=rates[1],
        start_momentum=momenta[0],
        end_momentum=momenta[1],
    )


class OneCycleLR(MomentumSchedule):
    """Up from `max_lr / div_factor` to `max_lr`, then down to `final_div_factor` below the start.

    Step it after each batch. The rise takes `pct_start` of `total_steps`, which defaults to
    `epochs * steps_per_epoch`. With `cycle_momentum`, the momentum (Adam's first beta) moves the
    other way. With `three_phase`, the rate returns to its start before it falls further.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        self._require(total_steps > 0, "a positive number of steps", total_steps)
        self._require(0 <= pct_start <= 1, "a pct_start from 0 to 1", pct_start)
        self._require(anneal_strategy in ("cos", "linear"), '"cos" or "linear"', anneal_strategy)
        self._cycle_momentum(cycle_momentum)
        self.total_steps = total_steps
        self._anneal_func_type = anneal_strategy

        peak, high, low = pct_start * total_steps, "max_momentum", "base_momentum"
        self._schedule_phases = [_phase(peak - 1, ("initial_lr", "max_lr"), (high, low))]
        if three_phase:
            self._schedule_phases += [
                _phase(2 * peak - 2, ("max_lr", "initial_lr"), (low, high)),
                _phase(total_steps - 1, ("initial_lr", "min_lr"), (high, high)),
            ]
        else:
            self._schedule_phases += [_phase(total_steps - 1, ("max_lr", "min_lr"), (low, high))]

        peaks = self._for_each_group("max_lr", max_lr)
        lows = self._for_each_group("base_momentum", base_momentum)
        highs = self._for_each_group("max_momentum", max_momentum)
        if last_epoch == -1:
            for index, group in enumerate(optimizer.param_groups):
                start = peaks[index] / div_factor
                group.update(initial_lr=start, max_lr=peaks[index], min_lr=start / final_div_factor)
                if cycle_momentum:
                    group.update(base_momentum=lows[index], max_momentum=highs[index])
        super().__init__(optimizer, last_epoch)

    def step(self) -> None:
        if self.last_epoch >= self.total_steps:
            raise ValueError(f"OneCycleLR was stepped more than its {self.total_steps} total_steps")
        super().step()

    def get_lr(self) -> list[float]:
        return self._values("lr")

    def _momenta(self) -> list[float]:
        return self._values("momentum")

    def _values(self, setting: str) -> list[float]:
        """Each group's `"lr"` or `"momentum"` at `last_epoch`."""
        # The last step of a loop goes one past the end, where a line would turn negative.
        t, start = min(self.last_epoch, self.total_steps - 1), 0.0
        phase: Mapping[str, Any]
        for phase in self._schedule_phases:
            if t <= phase["end_step"]:
                break
            start = phase["end_step"]
        length = phase["end_step"] - start
        done = (t - start) / length if length else 1
        left = half_cosine(done) if self._anneal_func_type == "cos" else 1 - done
        first, last = phase[f"start_{setting}"], phase[f"end_{setting}"]
        return [g[last] + (g[first] - g[last]) * left for g in self.optimizer.param_groups]
