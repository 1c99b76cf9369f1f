"""Loop kernels whose operands have been given places in the GPU's memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import gcd
from typing import NamedTuple

from rushlight.compiler.ir.blocks import Access, coalesce
from rushlight.compiler.ir.kernels import Body, Instruction
from rushlight.compiler.passes.link import Place
from rushlight.ir.dtypes import DType
from rushlight.ir.shapes import Shape, Strides

# The widest load. Every base that is an address is a multiple of it.
VECTOR_BYTES = 16


def alignment(place: Place) -> int:
    return gcd(VECTOR_BYTES, place.offset, *(scale for _, scale in place.shifts))


class PlacedOperand(NamedTuple):
    place: Place
    dtype: DType
    strides: Strides
    # The `(length, stride)` of one more axis, along which a computed index chooses.
    indexed: tuple[int, int] | None = None


Placer = Callable[[Access], PlacedOperand]


def reach(shape: Sequence[int], strides: Strides) -> tuple[int, int]:
    """The least and the greatest offset that a walk visits."""
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum([min(end, 0) for end in ends]), sum([max(end, 0) for end in ends])


class Loops(NamedTuple):
    """As in `LoopKernel`."""

    body: Body
    operands: tuple[PlacedOperand, ...]
    outer: Shape
    inner: Shape = ()
    along: bool = False


def copying(shape: Shape, source: PlacedOperand, target: PlacedOperand) -> Loops:
    """A copy that visits the axes of `shape` in the order of the target's memory."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(target.strides[axis]))
    loops = coalesce(order, shape, [source.strides, target.strides])
    body = Instruction("load", source.dtype, (), 0), Instruction("store", source.dtype, (0,), 1)
    operands = tuple(
        x._replace(strides=tuple(x.strides[axis] for axis, _ in loops) or (0,))
        for x in (source, target)
    )
    return Loops(body, operands, tuple(extent for _, extent in loops) or (1,))
