"""From random 64-bit words to draws from a distribution. All of it is ordinary graph."""

from __future__ import annotations

import math

import numpy as np

from rushlight.array.analysis.searching import bisect
from rushlight.array.arguments import required
from rushlight.ir.dtypes import DType, float64, int32, int64, uint32, uint64
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.identities import InRange, detached
from rushlight.ir.ops.movement import narrow
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import CumulativeSum, Max
from rushlight.ir.ops.sources import scalar

_HALF_WORD = 32


def largest(dtype: DType) -> float:
    return float(np.finfo(dtype.numpy).max)


def unit_interval(words: Node, dtype: DType) -> Node:
    """Evenly spaced values in `[0, 1)`, as many as float32 or float64 holds exactly."""
    digits = np.finfo(dtype.numpy).nmant + 1
    if dtype is float64:
        return cast(cast(pw.shift_right(words, 64 - digits), int64), dtype) * 2.0**-digits
    # Signed 32-bit integers convert to float in one vector instruction.
    whole = cast(pw.shift_right(cast(words, uint32), _HALF_WORD - digits), int32)
    return cast(whole, dtype) * 2.0**-digits


def standard_normal(dtype: DType, words: Node, more: Node | None = None) -> Node:
    """Box and Muller's transform. float32 takes one word for each draw, and float64 two."""
    if more is None:
        # All 32 bits go to the radius, so that the tails reach beyond six deviations.
        level = (cast(cast(words, uint32), dtype) + 0.5) * 2.0**-_HALF_WORD
        more = _high(words)
    else:
        level = 1 - unit_interval(words, dtype)
    return pw.sqrt(pw.log(level) * -2) * pw.sin((unit_interval(more, dtype) - 0.5) * math.tau)


def below(span: int, words: Node, more: Node | None = None) -> Node:
    """`floor(span * u)` as uint64, where the binary digits of `u` are `words`, then `more`."""
    if span == 1 << 64:
        return words
    factor = scalar(span, uint64, words.device)
    if more is None:
        assert span <= 1 << _HALF_WORD
        return _high(_high(words) * factor + _high(_low(words) * factor))
    rest = words * factor
    carry = pw.less(rest + _product_high(more, factor), rest)
    return _product_high(words, factor) + cast(carry, uint64)


def _low(words: Node) -> Node:
    return words & (1 << _HALF_WORD) - 1


def _high(words: Node) -> Node:
    return pw.shift_right(words, _HALF_WORD)


def _product_high(a: Node, b: Node) -> Node:
    """The upper word of the 128-bit product."""
    first = _high(a) * _low(b) + _high(_low(a) * _low(b))
    second = _low(a) * _high(b) + _low(first)
    return _high(a) * _high(b) + _high(first) + _high(second)


def weights_of_logits(logits: Node) -> Node:
    """float64 weights along the last axis, the largest of which is 1."""
    wide = cast(detached(logits), float64)
    return pw.exp(wide - Max((wide.ndim - 1,))(wide))


def valid_weights(operation: str, weights: Node) -> Node:
    """float64 `weights`, which must describe a distribution along the last axis."""
    weights, last = cast(detached(weights), float64), (weights.ndim - 1,)
    most = Max(last)(pw.where(pw.less(weights, 0), math.nan, weights))
    holds = pw.less(0, most) & pw.less(most, math.inf)
    rule = f"{operation} needs finite probabilities that are not negative and not all zero"
    return required(holds, rule, weights / most)


def category(weights: Node, words: Node) -> Node:
    """`(*batch, classes), (*batch, draws) -> (*batch, draws)`, by bisecting the running sums."""
    axis, classes = weights.ndim - 1, weights.shape[-1]
    running = CumulativeSum(axis)(weights)
    target = unit_interval(words, float64) * narrow(running, axis, classes - 1, 1)
    # The answer is how many sums do not exceed the target, so it never has weight zero.
    return InRange(classes)(
        bisect(running, target.shape, lambda x: pw.less_equal(x, target), classes)
    )


def arrival_times(weights: Node, words: Node) -> Node:
    """Times whose order is that of drawing by `weights` without replacement."""
    wait = -pw.log1p(-unit_interval(words, float64))
    return pw.where(pw.equal(weights, 0), math.inf, pw.log(wait) - pw.log(weights))
