"""Choosing a token from its logits. On one short vector, NumPy is quicker than any plan."""

from __future__ import annotations

import operator
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.array.chance import random


class Sampler:
    def __init__(
        self, temperature: float, top_k: int | None, top_p: float, seed: int | None
    ) -> None:
        if not 0 <= temperature < inf:
            raise ValueError(f"generate needs a temperature of at least 0; got {temperature}")
        if top_k is not None and operator.index(top_k) < 1:
            raise ValueError(f"generate needs top_k of at least 1, or None; got {top_k}")
        if not 0 < top_p <= 1:
            raise ValueError(f"generate needs top_p above 0 and at most 1; got {top_p}")
        if seed is not None and operator.index(seed) < 0:
            raise ValueError(f"generate needs a seed of at least 0; got {seed}")
        if seed is None and temperature:
            seed = int(random.default_generator.integers(0, 1 << 62))
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p
        self._generator = np.random.default_rng(seed) if temperature else None

    def choose(self, logits: NDArray[Any]) -> int:
        best = int(logits.argmax())
        if not np.isfinite(logits[best]):
            raise FloatingPointError(f"the model gave a logit of {logits[best]}")
        if self._generator is None:
            return best
        tokens, weights = self._candidates(logits, logits[best])
        bounds = np.cumsum(weights)
        return int(
            tokens[np.searchsorted(bounds[:-1], self._generator.random() * bounds[-1], "right")]
        )

    def _candidates(self, logits: NDArray[Any], peak: float) -> tuple[NDArray[Any], NDArray[Any]]:
        """The tokens that may be drawn, and weights in proportion to their probabilities."""
        tokens = np.arange(len(logits))
        if self._top_k is not None and self._top_k < len(logits):
            tokens = np.sort(np.argpartition(logits, -self._top_k)[-self._top_k :])
            logits = logits[tokens]
        with np.errstate(over="ignore"):
            weights = np.exp((logits.astype(np.float64) - peak) / self._temperature)
        if self._top_p == 1:
            return tokens, weights
        # All those below this bound hold less than `1 - top_p` together, so they need no sorting.
        total = weights.sum()
        (likely,) = np.nonzero(weights >= (1 - self._top_p) * total / len(weights))
        ranked = likely[np.argsort(-weights[likely], kind="stable")]
        kept = ranked[: np.searchsorted(np.cumsum(weights[ranked]), self._top_p * total) + 1]
        return tokens[kept], weights[kept]
