"""Code that a `Learner` calls as it trains."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from rushlight.data.datasets import positive

if TYPE_CHECKING:
    from rushlight.train.learner import Learner


class Callback:
    """Override the moments that matter. Under MPI, every rank runs its own."""

    def on_fit_start(self, learner: Learner) -> None:
        """Before the first step of each `fit`, and after any checkpoint has been loaded."""

    def on_step_end(self, learner: Learner, loss: float) -> None:
        """After each update of the parameters."""

    def on_epoch_end(self, learner: Learner, record: dict[str, Any]) -> None:
        """After validation. What is added to `record` goes into the history and the logs."""

    def on_fit_end(self, learner: Learner) -> None:
        """After the last epoch, or an early stop."""

    def state_dict(self) -> dict[str, Any]:
        """What a checkpoint must hold for this callback to go on as before."""
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a `state_dict`."""


class EarlyStopping(Callback):
    """Stops after `patience` epochs in a row that do not beat the best by more than `min_delta`.

    It follows the learner's `monitor`.
    """

    def __init__(self, patience: int = 3, min_delta: float = 0.0) -> None:
        if not min_delta >= 0:
            raise ValueError(f"min_delta must be at least 0; got {min_delta}")
        self.patience, self.min_delta = positive("patience", patience), min_delta
        self._best, self._waited = -math.inf, 0

    def on_fit_start(self, learner: Learner) -> None:
        if self._waited >= self.patience:  # A resumed run that had stopped stays so.
            learner.stop()

    def on_epoch_end(self, learner: Learner, record: dict[str, Any]) -> None:
        score = learner.score(record)
        if score > self._best + self.min_delta:
            self._best, self._waited = score, 0
        else:
            self._waited += 1
            if self._waited >= self.patience:
                learner.stop()

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "waited": self._waited}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._best, self._waited = state["best"], state["waited"]
