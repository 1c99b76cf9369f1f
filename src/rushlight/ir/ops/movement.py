"""Primitives that rearrange elements and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import prod

from rushlight.ir.dtypes import DType, int64
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.sources import constant, iota
from rushlight.ir.primitive import Fusion, Gradients, Primitive, ResultType, Saves, primitive
from rushlight.ir.shapes import (
    Axes,
    Shape,
    Strides,
    are_same,
    dense_strides,
    inverse,
    reshaped_strides,
    with_extent,
)


class View(Primitive):
    """Its result is its input's memory, read with other strides."""

    fusion = Fusion.VIEW
    saves = Saves.NOTHING
    cost = 0

    def strides(self, shape: Shape, strides: Strides) -> Strides | None:
        """The result's strides given the input's, or `None` if no strides can show it."""
        raise NotImplementedError


@primitive
class Reshape(View):
    """The same elements, in C order, in another shape."""

    shape: Shape
    varying = ("shape",)

    def result_type(self, x: Node) -> ResultType:
        if prod(self.shape) != prod(x.shape):
            raise ShapeError(
                "reshape must keep the number of elements",
                got={"shape": x.shape, "new shape": self.shape},
            )
        return self.shape, x.dtype

    def strides(self, shape: Shape, strides: Strides) -> Strides | None:
        return reshaped_strides(shape, strides, self.shape)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (reshape(grad, x.shape),)

    def batched(self, x: Node) -> Node:
        return reshape(x, (x.shape[0], *self.shape))


@primitive
class Permute(View):
    """Axis `i` of the result is axis `order[i]` of the input."""

    order: Axes

    def result_type(self, x: Node) -> ResultType:
        return tuple([x.shape[axis] for axis in self.order]), x.dtype

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        return tuple([strides[axis] for axis in self.order])

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (permute(grad, inverse(self.order)),)

    def batched(self, x: Node) -> Node:
        return permute(x, (0, *(axis + 1 for axis in self.order)))


@primitive
class Broadcast(View):
    """Repeat along new leading axes and along axes of length 1."""

    shape: Shape
    varying = ("shape",)

    def result_type(self, x: Node) -> ResultType:
        pairs = zip(reversed(x.shape), reversed(self.shape), strict=False)
        if x.ndim > len(self.shape) or any(old not in (1, new) for old, new in pairs):
            raise ShapeError(f"shape {x.shape} cannot be broadcast to {self.shape}")
        return self.shape, x.dtype

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        kept = (0 if extent == 1 else stride for extent, stride in zip(shape, strides, strict=True))
        return (*(0,) * (len(self.shape) - len(shape)), *kept)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (grad,)

    def batched(self, x: Node) -> Node:
        ones = (1,) * (len(self.shape) + 1 - x.ndim)
        return broadcast(reshape(x, (x.shape[0], *ones, *x.shape[1:])), (x.shape[0], *self.shape))


@primitive
class Slice(View):
    """`(x, *starts)`: a regular selection, as by basic indexing and transposing.

    Axis `i` of the result has length `shape[i]` and walks axis `axes[i]` of `x` in steps of
    `steps[i]`; `None` is a new axis of length 1. Along each of `offset_axes` the selection begins
    at the matching one of `starts`, a 0-d int64 that must be in range, and elsewhere at 0.
    """

    shape: Shape
    axes: tuple[int | None, ...]
    steps: tuple[int, ...]
    offset_axes: Axes
    varying = ("shape",)

    def result_type(self, x: Node, *starts: Node) -> ResultType:
        return self.shape, x.dtype

    def strides(self, shape: Shape, strides: Strides) -> Strides:
        walks = zip(self.axes, self.steps, strict=True)
        return tuple([0 if axis is None else strides[axis] * step for axis, step in walks])

    def saved(self, node: Node) -> Sequence[Node]:
        return node.inputs[1:]

    def pullback(self, grad: Node, result: Node, x: Node, *starts: Node) -> Gradients:
        return SliceUpdate(self)(zeros(x.shape, grad), grad, *starts), *[None] * len(starts)

    def under_batch(self, size: int) -> Slice:
        """The same selection from each element of a new first axis."""
        return Slice(
            (size, *self.shape),
            (0, *(None if axis is None else axis + 1 for axis in self.axes)),
            (1, *self.steps),
            tuple(axis + 1 for axis in self.offset_axes),
        )

    def batched(self, x: Node, *starts: Node) -> Node:
        from rushlight.ir.ops.indexing import Gather

        size = x.shape[0]
        if (shared := shared_starts(starts)) is not None:
            return self.under_batch(size)(x, *shared)
        rows = reshape(x, (size, prod(x.shape[1:])))
        return reshape(Gather(1)(rows, self.flat_indices(x, starts)), (size, *self.shape))

    def flat_indices(self, x: Node, starts: Sequence[Node]) -> Node:
        """Where the selection lies in each flattened element of batch `x`, given batched starts."""
        size, shape = x.shape[0], x.shape[1:]
        strides = dense_strides(shape)
        within = broadcast(constant(0, int64, x.device), self.shape)
        for axis, step in enumerate(self.strides(shape, strides)):
            within = within + positions(self.shape, axis, x.device) * step
        indices = reshape(within, (1, prod(self.shape)))
        for axis, start in zip(self.offset_axes, starts, strict=True):
            indices = indices + reshape(start, (size, 1)) * strides[axis]
        return indices


@primitive
class SliceUpdate(Primitive):
    """`(x, update, *starts)`: `x` with `update` in the place that `region` selects."""

    region: Slice
    varying = ("region",)
    fusion = Fusion.ASSEMBLY

    def result_type(self, x: Node, update: Node, *starts: Node) -> ResultType:
        assert (update.shape, update.dtype) == (self.region.shape, x.dtype)
        return x.shape, x.dtype

    def saved(self, node: Node) -> Sequence[Node]:
        return node.inputs[2:]

    def pullback(self, grad: Node, result: Node, x: Node, update: Node, *starts: Node) -> Gradients:
        rest = self(grad, zeros(update.shape, grad), *starts) if x.tracked else None
        return rest, self.region(grad, *starts), *[None] * len(starts)

    def batched(self, x: Node, update: Node, *starts: Node) -> Node:
        from rushlight.ir.ops.indexing import Scatter

        size = x.shape[0]
        if (shared := shared_starts(starts)) is not None:
            return SliceUpdate(self.region.under_batch(size))(x, update, *shared)
        indices = self.region.flat_indices(x, starts)
        rows = reshape(x, (size, prod(x.shape[1:])))
        return reshape(Scatter(1, "set")(rows, indices, reshape(update, indices.shape)), x.shape)


def shared_starts(starts: Sequence[Node]) -> list[Node] | None:
    """The 0-d nodes behind batched `starts`, if the whole batch shares them."""
    if all(is_repeat(start, ()) for start in starts):
        return [example(start) for start in starts]
    return None


def is_repeat(x: Node, shape: Shape) -> bool:
    """Whether the batch `x` is one example of `shape`, many times."""
    # Once it is stored, its input may be gone or overwritten.
    is_broadcast = isinstance(x.op, Broadcast) and x.data is None and not x.hooks
    return is_broadcast and x.inputs[0].shape == shape


def example(repeat: Node) -> Node:
    """What a batch that `is_repeat` repeats."""
    return repeat.inputs[0] if repeat.tracked else detached(repeat.inputs[0])


@primitive
class Pad(Primitive):
    """Surround with `widths[axis] = (before, after)` copies of `fill`."""

    widths: tuple[tuple[int, int], ...]
    fill: float
    varying = ("widths",)
    fusion = Fusion.ASSEMBLY
    saves = Saves.NOTHING

    def result_type(self, x: Node) -> ResultType:
        return tuple(n + sum(width) for n, width in zip(x.shape, self.widths, strict=True)), x.dtype

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (crop(grad, [before for before, _ in self.widths], x.shape),)

    def batched(self, x: Node) -> Node:
        return Pad(((0, 0), *self.widths), self.fill)(x)


@primitive
class Concat(Primitive):
    """Join along an existing axis."""

    axis: int
    fusion = Fusion.ASSEMBLY
    saves = Saves.NOTHING

    def result_type(self, *pieces: Node) -> ResultType:
        first = pieces[0]
        rest = with_extent(first.shape, self.axis, 0)
        for piece in pieces:
            if piece.ndim != first.ndim or with_extent(piece.shape, self.axis, 0) != rest:
                raise ShapeError(
                    f"concat needs shapes that differ only on axis {self.axis}",
                    got={"shapes": f"{first.shape} and {piece.shape}"},
                )
        total = sum(piece.shape[self.axis] for piece in pieces)
        return with_extent(rest, self.axis, total), first.dtype

    def pullback(self, grad: Node, result: Node, *pieces: Node) -> Gradients:
        starts = accumulate((piece.shape[self.axis] for piece in pieces), initial=0)
        return [
            narrow(grad, self.axis, start, piece.shape[self.axis]) if piece.tracked else None
            for start, piece in zip(starts, pieces, strict=False)
        ]

    def batched(self, *pieces: Node) -> Node:
        return Concat(self.axis + 1)(*pieces)


@primitive
class Transfer(Primitive):
    """The same value on another device. The runtime does it between plans."""

    device: str
    fusion = Fusion.OPAQUE
    saves = Saves.NOTHING

    def __call__(self, *inputs: Node) -> Node:
        return Node(self, inputs, inputs[0].shape, inputs[0].dtype, self.device)

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (Transfer(x.device)(grad),)

    def batched(self, x: Node) -> Node:
        return self(x)


def reshape(x: Node, shape: Shape) -> Node:
    return x if are_same(x.shape, shape) else Reshape(shape)(x)


def permute(x: Node, order: Axes) -> Node:
    return x if order == tuple(range(len(order))) else Permute(order)(x)


def transpose(x: Node) -> Node:
    """Swap the last two axes."""
    rank = len(x.shape)
    return Permute((*range(rank - 2), rank - 1, rank - 2))(x)


def broadcast(x: Node, shape: Shape) -> Node:
    return x if are_same(x.shape, shape) else Broadcast(shape)(x)


def zeros(shape: Shape, like: Node, dtype: DType | None = None) -> Node:
    return broadcast(constant(0, dtype or like.dtype, like.device), shape)


def positions(shape: Shape, axis: int, device: str) -> Node:
    """Each element's index along `axis`, ready to broadcast against `shape`."""
    return reshape(iota(shape[axis], device), with_extent((1,) * len(shape), axis, shape[axis]))


def crop(x: Node, starts: Sequence[int], shape: Shape, steps: Sequence[int] | None = None) -> Node:
    """The block of `shape` at fixed `starts`, which become part of the plan."""
    steps = tuple(steps or (1,) * x.ndim)
    if shape == x.shape and set(steps) <= {1}:
        return x
    moved = tuple(axis for axis, start in enumerate(starts) if start)
    region = Slice(shape, tuple(range(x.ndim)), steps, moved)
    return region(x, *(constant(starts[axis], int64, x.device) for axis in moved))


def narrow(x: Node, axis: int, start: int, length: int) -> Node:
    return crop(x, with_extent((0,) * x.ndim, axis, start), with_extent(x.shape, axis, length))


def flip(x: Node, axes: Axes) -> Node:
    starts = [max(extent - 1, 0) if axis in axes else 0 for axis, extent in enumerate(x.shape)]
    return crop(x, starts, x.shape, [-1 if axis in axes else 1 for axis in range(x.ndim)])


def pad(x: Node, widths: Sequence[tuple[int, int]], fill: float = 0) -> Node:
    """Pad the last `len(widths)` axes. A negative width crops."""
    widths = [(0, 0)] * (x.ndim - len(widths)) + list(widths)
    grown = tuple((max(before, 0), max(after, 0)) for before, after in widths)
    shape = tuple(extent + sum(width) for extent, width in zip(x.shape, widths, strict=True))
    if any(map(any, grown)):
        x = Pad(grown, fill)(x)
    return crop(x, [max(-before, 0) for before, _ in widths], shape)
