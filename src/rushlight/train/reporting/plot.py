"""A picture of a run's history."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

from rushlight.extras import require

_PANELS_ACROSS = 3
_PANEL_INCHES = (4.2, 3.2)


def plot_history(
    history: Sequence[Mapping[str, Any]], path: str | os.PathLike[str] | None = None
) -> Any:
    """A Matplotlib figure with a panel for the loss, each metric and the rate, saved to `path`."""
    if not history:
        raise ValueError("there is nothing to plot until an epoch has finished")
    curves: dict[str, dict[str, dict[int, float]]] = {}
    for record in history:
        for key, value in record.items():
            part, _, name = key.partition("_")
            if isinstance(value, int | float) and (part in ("train", "valid") or key == "lr"):
                curves.setdefault(name or key, {}).setdefault(part, {})[record["epoch"]] = value

    across = min(len(curves), _PANELS_ACROSS)
    down = -(-len(curves) // across)
    # A bare figure needs no display, and leaves the state of pyplot alone.
    figure = require("matplotlib.figure", "plot").Figure(
        figsize=(across * _PANEL_INCHES[0], down * _PANEL_INCHES[1]), layout="constrained"
    )
    for number, (name, parts) in enumerate(curves.items(), 1):
        panel = figure.add_subplot(down, across, number)
        for part, points in parts.items():
            panel.plot(list(points), list(points.values()), marker=".", label=part)
        panel.set(title="learning rate" if name == "lr" else name, xlabel="epoch")
        panel.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
        panel.grid(alpha=0.3)
        if name != "lr":
            panel.legend()
    if path is not None:
        figure.savefig(path, dpi=120)
    return figure
