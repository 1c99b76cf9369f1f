"""How fast each pair of features turns with position, and the ways to stretch a context."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight import nn
from rushlight.array import api as rl
from rushlight.ir.dtypes import DType, widened
from rushlight.models.config import Config
from rushlight.tensors.tensor import Tensor


class RotaryAngles(nn.Module):
    """Positions `(batch, length)` give cosines and sines `(batch, 1, length, width / 2)`.

    `context` is the most positions that the settings provide for.
    """

    def __init__(self, config: Config, width: int) -> None:
        super().__init__()
        self.context, self.amplitude = config.count("max_position_embeddings"), 1.0
        config.fixed(rope_interleaved=False, partial_rotary_factor=1.0, use_mrope=False)
        # Version 5 of `transformers` renamed the first, and moved the base into it.
        older, newer = config.section("rope_scaling"), config.section("rope_parameters")
        rope = older if older.values else newer
        rope.fixed(partial_rotary_factor=1.0)
        base = rope.number("rope_theta", config.number("rope_theta", 10000.0))
        rates = base ** (-np.arange(0, width, 2) / width)

        kinds = "default", "linear", "dynamic", "llama3", "yarn"
        kind = rope.choice("rope_type", kinds, rope.choice("type", kinds, "default"))
        factor = 1.0 if kind == "default" else rope.number("factor")
        # For each pair, from 0 if it keeps its rate to 1 if it is slowed by the whole factor.
        # Dynamic scaling slows none until a text is longer than the context.
        slowed: Any = float(kind == "linear")
        if kind in ("llama3", "yarn"):
            trained = rope.count("original_max_position_embeddings", self.context)
            if kind == "llama3":
                turns = rates * trained / math.tau
                few, many = rope.number("low_freq_factor"), rope.number("high_freq_factor")
                slowed = 1 - _ramp(turns, few, many)
            else:
                slowed = _yarn(rope, base, width, trained)
                self.amplitude = rope.number("attention_factor", 1 + math.log(max(factor, 1)) / 10)
                self.context = max(self.context, int(trained * factor))
        rope.refuse_unread()
        # Numbers and no buffer, which `to` could round to 16 bits.
        self.rates = tuple((rates * (1 - slowed + slowed / factor)).tolist())

    def forward(self, positions: Tensor, dtype: DType) -> tuple[Tensor, Tensor]:
        rates = rl.tensor(self.rates, dtype=widened(dtype), device=positions.device)
        angles = positions.astype(rates.dtype)[:, None, :, None] * rates
        return rl.cos(angles) * self.amplitude, rl.sin(angles) * self.amplitude


def _ramp(x: NDArray[Any], low: float, high: float) -> NDArray[Any]:
    """0 up to `low`, rising to 1 at `high`."""
    return np.clip((x - low) / (high - low), 0, 1) if high != low else 1.0 * (x > low)


def _yarn(rope: Config, base: float, width: int, trained: int) -> NDArray[Any]:
    """YaRN ramps between the pairs that make `beta_fast` and `beta_slow` turns in `trained`."""
    turns = np.array([rope.number("beta_fast", 32), rope.number("beta_slow", 1)])
    first, last = width / 2 * np.log(trained / math.tau / turns) / math.log(base)
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    return _ramp(np.arange(width // 2), max(first, 0), min(last, width - 1))
