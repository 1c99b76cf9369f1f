"""A rate that rises and falls again and again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

from rushlight.optim.lr_scheduler.scheduler import MomentumSchedule
from rushlight.optim.optimizer import Optimizer

_SCALE_MODES = {"triangular": "cycle", "triangular2": "cycle", "exp_range": "iterations"}


class CyclicLR(MomentumSchedule):
    """Up from `base_lr` to `max_lr` in `step_size_up` steps, and down again in `step_size_down`.

    The height halves with each cycle in mode "triangular2", and is times `gamma**t` in "exp_range".
    A `scale_fn` of the cycle, counted from 1, or of `t` ("iterations") replaces the mode, and is
    not saved. With `cycle_momentum`, the momentum (Adam's first beta) moves the other way.
    """

    _not_saved = ("optimizer", "_scale_fn")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: Literal["triangular", "triangular2", "exp_range"] = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: Literal["cycle", "iterations"] = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._cycle_momentum(cycle_momentum)
        up, down = step_size_up, step_size_up if step_size_down is None else step_size_down
        self._require(up > 0 and down >= 0, "a positive number of steps up", (up, down))
        self._require(mode in _SCALE_MODES, f"a mode among {list(_SCALE_MODES)}", mode)
        self._require(scale_mode in _SCALE_MODES.values(), '"cycle" or "iterations"', scale_mode)
        self.total_size, self.step_ratio = float(up + down), up / (up + down)
        self.mode, self.gamma, self._scale_fn = mode, gamma, scale_fn
        self.scale_mode = _SCALE_MODES[mode] if scale_fn is None else scale_mode
        self.max_lrs = self._for_each_group("max_lr", max_lr)
        bases = self._for_each_group("base_lr", base_lr)
        if cycle_momentum:
            self.base_momentums = self._for_each_group("base_momentum", base_momentum)
            self.max_momentums = self._for_each_group("max_momentum", max_momentum)
        if last_epoch == -1:
            for group, base in zip(optimizer.param_groups, bases, strict=True):
                group["initial_lr"] = base
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._between(self.base_lrs, self.max_lrs)

    def _momenta(self) -> list[float]:
        return self._between(self.max_momentums, self.base_momentums)

    def _between(self, starts: list[float], peaks: list[float]) -> list[float]:
        finished, place = divmod(self.last_epoch / self.total_size, 1)
        rise = self.step_ratio
        height = place / rise if place <= rise else (1 - place) / (1 - rise)
        height *= self._scale(int(finished) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        return [a + (b - a) * height for a, b in zip(starts, peaks, strict=True)]

    def _scale(self, x: int) -> float:
        if self._scale_fn is not None:
            return float(self._scale_fn(x))
        if self.mode == "triangular":
            return 1.0
        return 0.5 ** (x - 1) if self.mode == "triangular2" else self.gamma**x
