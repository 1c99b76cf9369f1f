"""Attention and its gradient, as primitives whose kernels never hold all the scores at once."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from rushlight.ir.dtypes import bool_, uint64
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.movement import broadcast, positions, reshape, transpose
from rushlight.ir.ops.reductions import Max, Sum
from rushlight.ir.ops.sources import iota
from rushlight.ir.passes.batching import PartlyBatched, batch_function
from rushlight.ir.primitive import (
    Composite,
    Fusion,
    Gradients,
    MultiPrimitive,
    ResultType,
    primitive,
)
from rushlight.ir.tracer import Trace, traced, tracked_type

T = TypeVar("T")


class Settings(NamedTuple):
    scale: float
    is_masked: bool
    is_causal: bool
    dropout: float
    # Whether queries, keys and values have bfloat16's values, and weights may be rounded to it too.
    is_bfloat16: bool = False

    @property
    def drop_below(self) -> int:
        """A weight is dropped if its 64 random bits are less than this."""
        return min(int(self.dropout * 2**64), 2**64 - 1)

    @property
    def boost(self) -> float:
        """What the weights that are not dropped are multiplied by."""
        return 0.0 if self.dropout == 1 else 1 / (1 - self.dropout)


class Extras(NamedTuple, Generic[T]):
    """The last inputs, each of which is there only if the settings call for it."""

    # Broadcasts to the scores. If boolean, `True` attends; otherwise it is added.
    mask: T | None
    # A 0-d int64: query `i` sees the keys up to `i + offset`.
    offset: T | None
    # 0-d uint64. Score number `n` uses the random bits of `counter + n`.
    key: T | None
    counter: T | None


def extras_of(settings: Settings, inputs: Sequence[T]) -> Extras[T]:
    present = (settings.is_masked, settings.is_causal, *[settings.dropout > 0] * 2)
    given = iter(inputs[len(inputs) - sum(present) :])
    return Extras(*(next(given) if is_present else None for is_present in present))


@primitive
class FlashAttention(Composite, MultiPrimitive, PartlyBatched):
    """Takes `q (..., m, d)`, `k (..., n, d)` and `v (..., n, e)` first and the extras last.

    The expansion is the definition; a target that has kernels for it runs those instead.
    """

    settings: Settings
    fusion = Fusion.OPAQUE

    def expand(self, *inputs: Any, **_: Any) -> Sequence[Node]:
        raise NotImplementedError

    def partly_batched(self, inputs: Sequence[Node], varies: Sequence[bool]) -> Sequence[Node]:
        size = inputs[list(varies).index(True)].shape[0]
        numbers = self.settings.is_causal + 2 * (self.settings.dropout > 0)
        count = len(inputs) - numbers
        if self.settings.dropout or any(varies[count:]):
            return batch_function(self.expand, *inputs, varies=varies)
        arrays = (
            x if own else broadcast(x, (size, *x.shape))
            for x, own in zip(inputs[:count], varies, strict=False)
        )
        return self.results(*arrays, *inputs[count:])

    def _pullback_of_expansion(
        self, grads: Sequence[Node | None], results: Sequence[Node], inputs: Sequence[Node]
    ) -> Gradients:
        types = [tracked_type(x.shape, x.dtype, x.device) for x in inputs]
        expansion = traced(Trace(self.name), self.expand, types)
        return Call(expansion.freeze(), self.name).pullback(grads, results, *inputs)

    def _softmax(self, q: Node, k: Node, extras: Extras[Node]) -> tuple[Node, Node, Node]:
        """The weights, each row's largest score, and the reciprocal of its sum of exponentials."""
        scores = matmul(q, transpose(k)) * self.settings.scale
        last = scores.ndim - 1
        if (mask := extras.mask) is not None:
            scores = pw.where(mask, scores, -math.inf) if mask.dtype is bool_ else scores + mask
        if extras.offset is not None:
            rows, columns = (positions(scores.shape, axis, q.device) for axis in (last - 1, last))
            scores = pw.where(pw.less_equal(columns, rows + extras.offset), scores, -math.inf)
        # A row that sees nothing gets zeros.
        peak = detached(Max((last,))(scores))
        peak = pw.where(pw.equal(peak, -math.inf), 0, peak)
        powers = pw.exp(scores - peak)
        total = Sum((last,))(powers)
        reciprocal = pw.where(pw.equal(total, 0), 0, 1 / total)
        return powers * reciprocal, peak, reciprocal

    def _dropped(self, x: Node, extras: Extras[Node]) -> Node:
        if extras.key is None or extras.counter is None:
            return x
        numbers = pw.cast(reshape(iota(x.size, x.device), x.shape), uint64)
        bits = pw.random_bits(extras.key, numbers + extras.counter)
        return pw.where(pw.less(bits, self.settings.drop_below), 0, x * self.settings.boost)


class Attention(FlashAttention):
    """`softmax(q @ k.mT * scale) @ v`, and two numbers per row from which weights can be remade."""

    def result_types(self, q: Node, k: Node, v: Node, *extras: Node) -> Sequence[ResultType]:
        per_row = (*q.shape[:-1], 1), q.dtype
        return ((*q.shape[:-1], v.shape[-1]), q.dtype), per_row, per_row

    def expand(self, q: Node, k: Node, v: Node, *rest: Node) -> Sequence[Node]:
        extras = extras_of(self.settings, rest)
        weights, peak, reciprocal = self._softmax(q, k, extras)
        return matmul(self._dropped(weights, extras), v), peak, reciprocal

    def pullback(
        self, grads: Sequence[Node | None], results: Sequence[Node], *inputs: Node
    ) -> Gradients:
        grad, (q, k, v, *rest), (output, peak, reciprocal) = grads[0], inputs, results
        if grad is None:
            return [None] * len(inputs)
        if any(x.tracked and x.dtype.is_float for x in rest):
            # A learned mask has a gradient for every score, so there is no memory to save.
            return self._pullback_of_expansion([grad, None, None], results, inputs)
        expected = Sum((grad.ndim - 1,))(grad * output)
        op = AttentionGradient(self.settings)
        shares = op.results(q, k, v, grad, expected, detached(peak), detached(reciprocal), *rest)
        return *shares, *[None] * len(rest)


class AttentionGradient(FlashAttention):
    """`(q, k, v, grad, sum(grad * output), peak, reciprocal, *extras) -> (dq, dk, dv)`."""

    def result_types(self, q: Node, k: Node, v: Node, *others: Node) -> Sequence[ResultType]:
        return [(x.shape, x.dtype) for x in (q, k, v)]

    def expand(
        self, q: Node, k: Node, v: Node, grad: Node, expected: Node, *rest: Node
    ) -> Sequence[Node]:
        extras = extras_of(self.settings, rest)
        weights = self._softmax(q, k, extras)[0]
        of_weights = self._dropped(matmul(grad, transpose(v)), extras)
        of_scores = pw.scale(weights, of_weights - expected) * self.settings.scale
        of_v = matmul(transpose(self._dropped(weights, extras)), grad)
        return matmul(of_scores, k), matmul(transpose(of_scores), q), of_v

    def pullback(
        self, grads: Sequence[Node | None], results: Sequence[Node], *inputs: Node
    ) -> Gradients:
        return self._pullback_of_expansion(grads, results, inputs)
