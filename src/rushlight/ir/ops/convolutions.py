"""Convolution and its two transposes, each of which has the others as its gradients."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from rushlight.ir.dtypes import DType
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.contractions import Contract
from rushlight.ir.ops.movement import (
    example,
    flip,
    is_repeat,
    pad,
    permute,
    reshape,
)
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.windows import Windows, trim
from rushlight.ir.passes.batching import batch_function
from rushlight.ir.primitive import (
    Composite,
    Gradients,
    ResultType,
    Saves,
    primitive,
)
from rushlight.ir.shapes import Shape
from rushlight.ir.symbols import larger, smaller


@primitive
class Convolution(Composite):
    """`(n, c, *lengths), (f, c / groups, *size) -> (n, f, *counts)`, without flipping the filter.

    `padding` holds `(before, after)` for each spatial axis; a negative width crops.
    """

    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]
    groups: int
    precision: DType | None = None
    varying = ("padding",)
    saves = Saves.OTHER_INPUTS

    def windows(self, size: Shape) -> Windows:
        return Windows(size, self.stride, self.dilation)

    def result_type(self, x: Node, w: Node) -> ResultType:
        if x.shape[1] != w.shape[1] * self.groups or w.shape[0] % self.groups:
            raise ShapeError(
                "convolution needs as many input channels as weight.shape[1] * groups, "
                "and filters that divide among the groups",
                got={"input": x.shape, "weight": w.shape, "groups": self.groups},
            )
        padded = tuple(n + sum(width) for n, width in zip(x.shape[2:], self.padding, strict=True))
        return (x.shape[0], w.shape[0], *self.windows(w.shape[2:]).counts(padded)), x.dtype

    def patches(self, x: Node, size: Shape) -> Node:
        """`(n, groups, 1, c / groups, *counts, *size)`, which is a view of the padded input."""
        patches = self.windows(size)(pad(cast(x, self.precision or x.dtype), self.padding))
        return reshape(
            patches, (x.shape[0], self.groups, 1, x.shape[1] // self.groups, *patches.shape[2:])
        )

    def expand(self, x: Node, w: Node) -> Node:
        rank = len(self.stride)
        per_group = w.shape[0] // self.groups
        filters = reshape(w, (1, self.groups, per_group, w.shape[1], *(1,) * rank, *w.shape[2:]))
        total = Contract((3, *range(4 + rank, 4 + 2 * rank)), self.precision)
        return reshape(total(self.patches(x, w.shape[2:]), filters), self.result_type(x, w)[0])

    def pullback(self, grad: Node, result: Node, x: Node, w: Node) -> Gradients:
        return (
            TransposedConvolution(self, x.shape[2:])(grad, w) if x.tracked else None,
            FilterGradient(self, w.shape[2:])(x, grad) if w.tracked else None,
        )

    def batched(self, x: Node, w: Node) -> Node:
        size, count = x.shape[:2]
        if is_repeat(w, w.shape[1:]):
            y = self(reshape(x, (size * count, *x.shape[2:])), example(w))
            return reshape(y, (size, count, *y.shape[1:]))
        # Each element of the batch has its own filters, so each becomes more groups.
        swap = (1, 0, *range(2, x.ndim))
        x = reshape(permute(x, swap), (count, size * x.shape[2], *x.shape[3:]))
        grouped = replace(self, groups=self.groups * size)
        y = grouped(x, reshape(w, (size * w.shape[1], *w.shape[2:])))
        return permute(reshape(y, (count, size, w.shape[1], *y.shape[2:])), swap)


@primitive
class TransposedConvolution(Composite):
    """`(n, f, *counts), (f, c / groups, *size) -> (n, c, *lengths)`: the transpose of `forward`.

    Outputs whose positions are equal modulo the stride, a *phase*, use the same filter taps. So it
    is one convolution of stride 1, with channels for each phase, then an interleave.
    """

    forward: Convolution
    lengths: Shape
    varying = ("forward", "lengths")
    saves = Saves.OTHER_INPUTS

    def result_type(self, y: Node, w: Node) -> ResultType:
        return (y.shape[0], w.shape[1] * self.forward.groups, *self.lengths), y.dtype

    def expand(self, y: Node, w: Node) -> Node:
        conv, lengths = self.forward, self.lengths
        rank, groups, channels = len(conv.stride), conv.groups, w.shape[1]
        spans = conv.windows(w.shape[2:]).spans
        dilation = tuple(
            gap if step == 1 else 1 for gap, step in zip(conv.dilation, conv.stride, strict=True)
        )
        for axis, (gap, kept) in enumerate(zip(conv.dilation, dilation, strict=True), 2):
            w = w if gap == kept else _spread(w, axis, gap)
        w = pad(w, [(0, -n % step) for n, step in zip(w.shape[2:], conv.stride, strict=True)])
        taps = tuple(n // step for n, step in zip(w.shape[2:], conv.stride, strict=True))

        per_group = w.shape[0] // groups
        w = reshape(w, (groups, per_group, channels, *_interleaved(taps, conv.stride)))
        w = permute(w, (0, *range(4, w.ndim, 2), 2, 1, *range(3, w.ndim, 2)))
        w = reshape(w, (groups * prod(conv.stride) * channels, per_group, *taps))
        w = flip(w, tuple(range(2, 2 + rank)))

        padding, starts = [], []
        for axis, (step, (before, after)) in enumerate(zip(conv.stride, conv.padding, strict=True)):
            # A length is rounded up to whole strides if `y` would be the same for that one, so
            # that the two are padded alike.
            count, length = y.shape[2 + axis], lengths[axis]
            longest = count * step + spans[axis] - 1 - before - after
            end = before + larger(smaller(length + -length % step, longest), length)
            first, stop = before // step, -(-end // step)
            padding.append(((taps[axis] - 1) * dilation[axis] - first, stop - count))
            starts.append(before - first * step)
        x = Convolution((1,) * rank, tuple(padding), dilation, groups, conv.precision)(y, w)

        counts = x.shape[2:]
        x = reshape(x, (y.shape[0], groups, *conv.stride, channels, *counts))
        order = _interleaved(tuple(range(3 + rank, 3 + 2 * rank)), tuple(range(2, 2 + rank)))
        whole = (count * step for count, step in zip(counts, conv.stride, strict=True))
        x = reshape(permute(x, (0, 1, 2 + rank, *order)), (y.shape[0], groups * channels, *whole))
        return trim(x, tuple(starts), lengths, conv.stride) if prod(conv.stride) > 1 else x

    def pullback(self, grad: Node, result: Node, y: Node, w: Node) -> Gradients:
        # With an output padding of a stride or more, some windows fit that `y` has no part in.
        conv, counts = self.forward, self.forward.result_type(grad, w)[0][2:]
        walks = zip(conv.padding, counts, y.shape[2:], conv.stride, strict=True)
        padding = tuple((before, after - (n - m) * step) for (before, after), n, m, step in walks)
        conv = replace(conv, padding=padding)
        return (
            conv(grad, w) if y.tracked else None,
            FilterGradient(conv, w.shape[2:])(grad, y) if w.tracked else None,
        )

    def batched(self, y: Node, w: Node) -> Node:
        return batch_function(self.definition, y, w)[0]


@primitive
class FilterGradient(Composite):
    """`(n, c, *lengths), (n, f, *counts) -> (f, c / groups, *size)`, for `forward`."""

    forward: Convolution
    size: Shape
    varying = ("forward", "size")
    saves = Saves.OTHER_INPUTS

    def result_type(self, x: Node, y: Node) -> ResultType:
        return (y.shape[1], x.shape[1] // self.forward.groups, *self.size), x.dtype

    def expand(self, x: Node, y: Node) -> Node:
        conv, rank, (count, filters, *counts) = self.forward, len(self.size), y.shape
        split = reshape(y, (count, conv.groups, filters // conv.groups, 1, *counts, *(1,) * rank))
        total = Contract((0, *range(4, 4 + rank)), conv.precision)
        return reshape(total(conv.patches(x, self.size), split), self.result_type(x, y)[0])

    def pullback(self, grad: Node, result: Node, x: Node, y: Node) -> Gradients:
        return (
            TransposedConvolution(self.forward, x.shape[2:])(y, grad) if x.tracked else None,
            self.forward(x, grad) if y.tracked else None,
        )

    def batched(self, x: Node, y: Node) -> Node:
        return batch_function(self.definition, x, y)[0]


def _interleaved(first: Shape, second: Shape) -> Shape:
    return tuple(item for pair in zip(first, second, strict=True) for item in pair)


def _spread(x: Node, axis: int, gap: int) -> Node:
    """`x` with `gap - 1` zeros after each element along `axis`."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    x = pad(reshape(x, (*before, x.shape[axis], 1, *after)), [(0, gap - 1), *[(0, 0)] * len(after)])
    return reshape(x, (*before, x.shape[axis] * gap, *after))
