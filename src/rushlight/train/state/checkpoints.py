"""Checkpoint files, and the state of a run that is neither model nor optimizer."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rushlight.io import FileFormatError, load, save
from rushlight.train.outcomes import BY_ITEMS

FORMAT = "rushlight.checkpoint"
VERSION = 2


@dataclass
class Position:
    """How far a run has come."""

    epoch: int = 0  # Finished epochs.
    step: int = 0  # Updates since the start of the run.
    batch: int = 0  # Finished batches of the epoch under way.
    batches: int | None = None  # All of that epoch's, if known.
    seed: int | None = None  # What settles its order; `None` between epochs.
    best_score: float = -math.inf
    rate: float = math.nan  # The learning rate of the last update.
    history: list[dict[str, Any]] = field(default_factory=list)


def write(state: Mapping[str, Any], path: Path) -> None:
    save({"format": FORMAT, "version": VERSION, **state}, path)


def read(path: Path) -> dict[str, Any]:
    state = load(path)
    if (
        not isinstance(state, dict)
        or not isinstance(kind := state.get("format"), str)
        or kind != FORMAT
    ):
        raise FileFormatError(f"{path} is not a Learner's checkpoint")
    if state["version"] == 1:
        _upgrade_version_1(state)
    if state["version"] != VERSION:
        raise FileFormatError(
            f"{path} has checkpoint format {state['version']}, and this Rushlight reads "
            f"1 to {VERSION}",
            hint='rl.load(path) still gives its contents; the weights are under "model".',
        )
    return state


def _upgrade_version_1(state: dict[str, Any]) -> None:
    """Its tallies counted no labels, so an epoch that is under way is finished by items."""
    for own in state["ranks"]:
        tally = own["tally"]
        begun = ["loss", *tally["metrics"]] if tally["items"] else []
        tally |= {"label_sums": [], "clues": {name: [BY_ITEMS] for name in begun}}
        if (loader := own.pop("loader")) not in (None, own["random"]["rushlight"]):
            own["random"]["train.generator"] = loader
        own["epoch_random"] = {}
    state["version"] = 2
