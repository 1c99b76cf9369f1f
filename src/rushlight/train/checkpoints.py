"""Checkpoint files, and the state of a run that is neither model nor optimizer."""

from __future__ import annotations

import math
import random as python_random
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.array.chance import random
from rushlight.data.collate import map_columns
from rushlight.io import FileFormatError, load, save
from rushlight.tensors.tensor import Tensor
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
    state["version"] = 2


def random_state() -> dict[str, Any]:
    """Our default generator, and the global ones of Python and NumPy, which data sets often use."""
    version, words, spare = python_random.getstate()
    return {
        "rushlight": random.default_generator.get_state(),
        "python": (version, np.array(words, np.uint32), spare),
        "numpy": np.random.get_state(legacy=False),
    }


def set_random_state(state: Mapping[str, Any]) -> None:
    random.default_generator.set_state(state["rushlight"])
    version, words, spare = state["python"]
    python_random.setstate((version, tuple(words.tolist()), spare))
    np.random.set_state(map_columns(_on_host, state["numpy"]))


def _on_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value
