"""Sums of products: matrix multiplication and convolution."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from rushlight.ir.dtypes import DType, float32
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.movement import (
    broadcast,
    example,
    flip,
    is_repeat,
    pad,
    permute,
    reshape,
    transpose,
)
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.windows import Windows, trim
from rushlight.ir.primitive import (
    Composite,
    Fusion,
    Gradients,
    Primitive,
    ResultType,
    Saves,
    primitive,
)
from rushlight.ir.shapes import Axes, Shape, broadcast_shapes, collapsed
from rushlight.ir.symbols import larger, smaller


@primitive
class Contract(Primitive):
    """The sum of `a * b` along `axes`, which stay with length 1. The operands have equal rank.

    Kernels run their vectors along the axes that only `b` has, and those end up innermost in
    memory. So a convolution, whose weights are `b`, comes out channels-last.

    With a `precision`, both operands are rounded to that, here and in the gradients. They may then
    be of that dtype already, and the sums and the result are float32.
    """

    axes: Axes
    precision: DType | None = None
    fusion = Fusion.CONTRACTION
    saves = Saves.OTHER_INPUTS

    def result_type(self, a: Node, b: Node) -> ResultType:
        assert a.ndim == b.ndim and (self.precision or a.dtype is b.dtype)
        shape = collapsed(broadcast_shapes(self.name, a.shape, b.shape), self.axes)
        return shape, float32 if self.precision else a.dtype

    def pullback(self, grad: Node, result: Node, a: Node, b: Node) -> Gradients:
        full = broadcast_shapes(self.name, a.shape, b.shape)

        def towards(x: Node, left: Node, right: Node) -> Node | None:
            spread = tuple(axis for axis, extent in enumerate(full) if x.shape[axis] != extent)
            total = Contract(spread, self.precision)
            return broadcast(total(left, right), x.shape) if x.tracked else None

        return towards(a, grad, b), towards(b, a, grad)

    def batched(self, a: Node, b: Node) -> Node:
        return Contract(tuple(axis + 1 for axis in self.axes), self.precision)(a, b)


@primitive
class Matmul(Composite):
    """`(..., m, k), (..., k, n) -> (..., m, n)`. The leading axes have equal rank and broadcast."""

    precision: DType | None
    saves = Saves.OTHER_INPUTS

    def result_type(self, a: Node, b: Node) -> ResultType:
        assert len(a.shape) == len(b.shape) and a.shape[-1] == b.shape[-2] and a.dtype is b.dtype
        lead = broadcast_shapes("matmul", a.shape[:-2], b.shape[:-2])
        return (*lead, a.shape[-2], b.shape[-1]), a.dtype

    def expand(self, a: Node, b: Node) -> Node:
        rows, columns = reshape(a, (*a.shape, 1)), reshape(b, (*b.shape[:-2], 1, *b.shape[-2:]))
        sums = Contract((a.ndim - 1,), self.precision)(rows, columns)
        return reshape(sums, self.result_type(a, b)[0])

    def pullback(self, grad: Node, result: Node, a: Node, b: Node) -> Gradients:
        return (
            self(grad, transpose(b)) if a.tracked else None,
            self(transpose(a), grad) if b.tracked else None,
        )

    def batched(self, a: Node, b: Node) -> Node:
        return self(a, b)


matmul = Matmul(None)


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

    def windows(self, w: Node) -> Windows:
        return Windows(w.shape[2:], self.stride, self.dilation)

    def result_type(self, x: Node, w: Node) -> ResultType:
        if x.shape[1] != w.shape[1] * self.groups or w.shape[0] % self.groups:
            raise ShapeError(
                "convolution needs as many input channels as weight.shape[1] * groups, "
                "and filters that divide among the groups",
                got={"input": x.shape, "weight": w.shape, "groups": self.groups},
            )
        padded = tuple(n + sum(width) for n, width in zip(x.shape[2:], self.padding, strict=True))
        return (x.shape[0], w.shape[0], *self.windows(w).counts(padded)), x.dtype

    def _patches(self, x: Node, w: Node) -> Node:
        """`(n, groups, 1, c / groups, *counts, *size)`, which is a view of the padded input."""
        patches = self.windows(w)(pad(cast(x, self.precision or x.dtype), self.padding))
        return reshape(patches, (x.shape[0], self.groups, 1, w.shape[1], *patches.shape[2:]))

    def expand(self, x: Node, w: Node) -> Node:
        rank = len(self.stride)
        per_group = w.shape[0] // self.groups
        filters = reshape(w, (1, self.groups, per_group, w.shape[1], *(1,) * rank, *w.shape[2:]))
        total = Contract((3, *range(4 + rank, 4 + 2 * rank)), self.precision)
        return reshape(total(self._patches(x, w), filters), self.result_type(x, w)[0])

    def pullback(self, grad: Node, result: Node, x: Node, w: Node) -> Gradients:
        return (
            self.transposed(grad, w, x.shape[2:]) if x.tracked else None,
            self._filter_gradient(grad, x, w) if w.tracked else None,
        )

    def _filter_gradient(self, grad: Node, x: Node, w: Node) -> Node:
        rank = len(self.stride)
        per_group = w.shape[0] // self.groups
        grad = reshape(grad, (x.shape[0], self.groups, per_group, 1, *grad.shape[2:], *(1,) * rank))
        total = Contract((0, *range(4, 4 + rank)), self.precision)
        return reshape(total(self._patches(x, w), grad), w.shape)

    def transposed(self, y: Node, w: Node, lengths: Shape) -> Node:
        """The transpose of this convolution of an input of spatial `lengths`, applied to `y`.

        Outputs whose positions are equal modulo the stride, a *phase*, use the same filter taps.
        So it is one convolution of stride 1, with channels for each phase, then an interleave.
        """
        rank, groups, channels = len(self.stride), self.groups, w.shape[1]
        spans = self.windows(w).spans
        dilation = tuple(
            gap if step == 1 else 1 for gap, step in zip(self.dilation, self.stride, strict=True)
        )
        for axis, (gap, kept) in enumerate(zip(self.dilation, dilation, strict=True), 2):
            w = w if gap == kept else _spread(w, axis, gap)
        w = pad(w, [(0, -n % step) for n, step in zip(w.shape[2:], self.stride, strict=True)])
        taps = tuple(n // step for n, step in zip(w.shape[2:], self.stride, strict=True))

        per_group = w.shape[0] // groups
        w = reshape(w, (groups, per_group, channels, *_interleaved(taps, self.stride)))
        w = permute(w, (0, *range(4, w.ndim, 2), 2, 1, *range(3, w.ndim, 2)))
        w = reshape(w, (groups * prod(self.stride) * channels, per_group, *taps))
        w = flip(w, tuple(range(2, 2 + rank)))

        padding, starts = [], []
        for axis, (step, (before, after)) in enumerate(zip(self.stride, self.padding, strict=True)):
            # A length is rounded up to whole strides if `y` would be the same for that one, so
            # that the two are padded alike.
            count, length = y.shape[2 + axis], lengths[axis]
            longest = count * step + spans[axis] - 1 - before - after
            end = before + larger(smaller(length + -length % step, longest), length)
            first, stop = before // step, -(-end // step)
            padding.append(((taps[axis] - 1) * dilation[axis] - first, stop - count))
            starts.append(before - first * step)
        x = Convolution((1,) * rank, tuple(padding), dilation, groups, self.precision)(y, w)

        counts = x.shape[2:]
        x = reshape(x, (y.shape[0], groups, *self.stride, channels, *counts))
        order = _interleaved(tuple(range(3 + rank, 3 + 2 * rank)), tuple(range(2, 2 + rank)))
        whole = (count * step for count, step in zip(counts, self.stride, strict=True))
        x = reshape(permute(x, (0, 1, 2 + rank, *order)), (y.shape[0], groups * channels, *whole))
        return trim(x, tuple(starts), lengths, self.stride) if prod(self.stride) > 1 else x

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


def _interleaved(first: Shape, second: Shape) -> Shape:
    return tuple(item for pair in zip(first, second, strict=True) for item in pair)


def _spread(x: Node, axis: int, gap: int) -> Node:
    """`x` with `gap - 1` zeros after each element along `axis`."""
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    x = pad(reshape(x, (*before, x.shape[axis], 1, *after)), [(0, gap - 1), *[(0, 0)] * len(after)])
    return reshape(x, (*before, x.shape[axis] * gap, *after))
