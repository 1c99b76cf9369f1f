"""What one batch gives, and how losses add up over batches."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.data.collate import map_columns
from rushlight.nn.functional.ledger import LabelMean, Ledger
from rushlight.tensors.extension import share_base
from rushlight.tensors.tensor import Tensor

# Marks sums that were begun without counts of labels, and so must go on by items alone.
BY_ITEMS = "by_items"


class Reading(NamedTuple):
    """How the loss read the target and the output, as far as that is known."""

    ignore_index: int | None = None
    threshold: float | None = None


class Outcome(NamedTuple):
    """A batch's loss with its means over labels, and what the metrics need."""

    loss: Tensor
    means: list[LabelMean]
    output: Any = None
    target: Any = None
    reading: Reading = Reading()

    def numbers(self) -> list[Tensor]:
        """The tensors that a tally reads of the loss."""
        return [self.loss, *(x for mean in self.means for x in mean if isinstance(x, Tensor))]


def tensors_in(batch: Any) -> list[Tensor]:
    columns: list[Any] = []
    map_columns(columns.append, batch)
    return [x for x in columns if isinstance(x, Tensor)]


def reading_of(ledger: Ledger, output: Any, target: Any) -> Reading:
    """What the losses that were given `output` and `target` agree on."""
    ignored, thresholds = set(), set()
    if isinstance(target, Tensor) and target.dtype.is_integer:
        # Labels that were converted or reshaped may be a copy, which only its size gives away.
        ignored = {index for x, index in ledger.labels if share_base(x, target)} or {
            index for x, index in ledger.labels if x.size == target.size
        }
    if isinstance(output, Tensor):
        thresholds = {level for x, level in ledger.scores if share_base(x, output)}
    return Reading(
        ignored.pop() if len(ignored) == 1 else None,
        thresholds.pop() if len(thresholds) == 1 else None,
    )


def sums_of(value: float, size: int, means: Iterable[LabelMean]) -> NDArray[np.float64]:
    """Pairs of a sum and a count, flattened: one for the items, and one for each mean over labels.

    They add up over batches, and `mean_of` gives the value of those batches as one.
    """
    pairs = []
    for mean in means:
        own, count = float(mean.slope) * float(mean.value), float(mean.total_weight)
        if not math.isfinite(own):
            own = 0.0  # `value` shows it, and taking infinity from that would give NaN.
        value -= own * float(mean.factor)
        pairs += [own * (count or 1), count]
    return np.array([value * size, size, *pairs])


def mean_of(sums: NDArray[Any]) -> float:
    """The value over all batches, or NaN if nothing in them counted."""
    (rest, items), *means = sums.reshape(-1, 2).tolist()
    counted = [total / count for total, count in means if count]
    if not items or (means and not counted and not rest):
        return math.nan
    return float(rest / items + sum(counted))


def padded_sum(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """Statistics grow when a higher class, or a further mean, first appears."""
    if a.shape != b.shape:
        shape = np.maximum(a.shape, b.shape)
        a, b = (np.pad(x, [(0, extra) for extra in shape - x.shape]) for x in (a, b))
    return np.asarray(a + b)
