"""A search along a line for a step that meets the strong Wolfe conditions.

It brackets the step and then narrows the bracket by cubic interpolation (Nocedal and Wright,
algorithms 3.5 and 3.6). The safeguards have PyTorch's values, so both visit the same points.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from rushlight.tensors.tensor import Tensor

# The loss must fall by this share of what the slope promises...
_SUFFICIENT_DECREASE = 1e-4
# ...and the slope must flatten to this share of what it was.
_FLATTENING = 0.9
# While bracketing, a step grows by at least this share of the last growth, and at most this factor.
_LEAST_GROWTH, _MOST_GROWTH = 0.01, 10
# A trial within this share of the bracket's end narrows it too little.
_MARGIN = 0.1
# A bracket across which no parameter moves this far has nothing left to find.
_NARROWEST = 1e-9


class Trial(NamedTuple):
    """The objective at `length` along the line."""

    length: float
    loss: float
    grad: Tensor
    slope: float


def strong_wolfe(
    attempt: Callable[[float], Trial], origin: Trial, length: float, reach: float, budget: int
) -> Trial:
    """The best trial found by starting at `length` and making up to `budget` further attempts.

    `reach` is the most that any parameter moves for a length of 1.
    """

    def is_too_high(trial: Trial) -> bool:
        return not trial.loss <= origin.loss + _SUFFICIENT_DECREASE * trial.length * origin.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -_FLATTENING * origin.slope

    previous, trial, used = origin, attempt(length), 0
    while used < budget:
        if is_too_high(trial) or (used > 1 and trial.loss >= previous.loss):
            break
        if is_flat(trial):
            return trial
        if trial.slope >= 0:
            break
        nearest = trial.length + _LEAST_GROWTH * (trial.length - previous.length)
        length = _cubic_minimum(previous, trial, nearest, trial.length * _MOST_GROWTH)
        previous, trial, used = trial, attempt(length), used + 1
    else:
        previous = origin

    low, high = _by_loss(previous, trial)
    was_near_end = False
    while used < budget and abs(high.length - low.length) * reach >= _NARROWEST:
        left, right = sorted((low.length, high.length))
        length, margin = _cubic_minimum(low, high, left, right), _MARGIN * (right - left)
        is_near_end = min(right - length, length - left) < margin
        if is_near_end and (was_near_end or not left < length < right):
            length = right - margin if right - length < length - left else left + margin
            is_near_end = False
        trial, used, was_near_end = attempt(length), used + 1, is_near_end
        if is_too_high(trial) or trial.loss >= low.loss:
            low, high = _by_loss(low, trial)
        elif is_flat(trial):
            return trial
        else:
            low, high = trial, low if trial.slope * (high.length - low.length) >= 0 else high
    return low


def _by_loss(a: Trial, b: Trial) -> tuple[Trial, Trial]:
    return (b, a) if b.loss < a.loss else (a, b)


def _cubic_minimum(a: Trial, b: Trial, left: float, right: float) -> float:
    """The minimum of the cubic through two trials within `[left, right]`, or else the middle."""
    a, b = (a, b) if a.length <= b.length else (b, a)
    width = b.length - a.length
    bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width if width else math.nan
    discriminant = bend * bend - a.slope * b.slope
    if 0 <= discriminant < math.inf:
        root = math.sqrt(discriminant)
        if denominator := b.slope - a.slope + 2 * root:
            return min(max(b.length - width * (b.slope + root - bend) / denominator, left), right)
    return (left + right) / 2
