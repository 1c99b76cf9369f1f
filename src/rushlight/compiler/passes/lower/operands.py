"""A contraction's operands in the dtypes, and the words, that its micro-kernel reads."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from rushlight.compiler.ir.blocks import POSITIONS, Access, memory_order
from rushlight.compiler.ir.expressions import Apply, Expression, Literal, Load, converted, unwidened
from rushlight.compiler.passes.lower.lowering import Lowering
from rushlight.ir.dtypes import DType, bool_, int64, uint8, uint16, uint32
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise
from rushlight.ir.ops.movement import Broadcast
from rushlight.ir.ops.pointwise import Bitcast, Cast
from rushlight.ir.shapes import Axes, Shape, with_extent


class Source(NamedTuple):
    """Memory with strides over `shape`, whose elements give an operand after `casts`."""

    access: Access
    shape: Shape
    casts: tuple[DType, ...] = ()

    @classmethod
    def of(cls, lowering: Lowering, x: Node, shape: Shape, precision: DType | None) -> Source:
        """`x` as narrow as it is, or is wanted. A weight is seen through a cast that rounds it."""
        recipe = unwidened(lowering.recipes[x])
        casts: tuple[DType, ...] = ()
        if isinstance(recipe, Apply) and isinstance(recipe.op, Cast) and recipe.dtype.is_half:
            (inner,) = recipe.args
            if isinstance(inner, Load) and not inner.args and inner.access.block.kind == "argument":
                recipe, casts = inner, (recipe.dtype,)
        access = lowering.in_memory(x, recipe)
        strides = Broadcast(shape).strides(x.shape, access.strides)
        source = cls(access.with_strides(strides), shape, casts)
        return source.to(precision) if precision else source

    @property
    def dtype(self) -> DType:
        return self.casts[-1] if self.casts else self.access.block.dtype

    def to(self, dtype: DType) -> Source:
        return self if dtype is self.dtype else self._replace(casts=(*self.casts, dtype))

    @property
    def overlaps(self) -> bool:
        """Whether it visits elements several times, as windows do."""
        return self.access.footprint(self.shape) > self.access.block.size

    def is_in_words(self, axis: int, group: int) -> bool:
        """Whether each `group` along `axis` is side by side already."""
        strides = self.access.strides
        others = (*strides[:axis], self.shape[axis], *strides[axis + 1 :])
        return group == 1 or (strides[axis] == 1 and not any(n % group for n in others))

    def is_apart(self, axis: int) -> bool:
        """Whether its block is cut into slices along `axis` that the other axes stay within."""
        access, step = self.access, self.access.strides[axis]
        if step <= 0 or access.shifts or access.offset or min(access.strides) < 0:
            return False
        whole, reach = step * self.shape[axis], 0
        for other, (extent, stride) in enumerate(zip(self.shape, access.strides, strict=True)):
            if other != axis and stride < step:
                reach += stride * (extent - 1)
            elif other != axis and stride % whole:
                return False
        return reach < step and access.block.size % whole == 0


def group_axis(left: Source, depth: Axes) -> int:
    """The axis of the depth, given outermost first, along which elements are to form words."""
    usable = [axis for axis in depth if not left.overlaps or left.is_apart(axis)] or [*depth]
    return usable[-1] if left.access.strides[usable[-1]] == 1 else usable[0]


def in_words(lowering: Lowering, source: Source, axis: int, group: int) -> Access:
    """`source` after its casts, with strides that count words of a `group` along `axis`."""
    access, shape, casts = source
    in_place = source.is_in_words(axis, group)
    is_all = access.footprint(shape) >= access.block.size
    if casts and is_all and (in_place or access.block.kind == "computed"):
        # The copy of a whole block joins its producer, and serves each contraction that reads it.
        access, casts = replace(access, block=lowering.converted(access.block, casts)), ()
    elif casts and in_place:
        order = memory_order(shape, access.strides)
        access = lowering.store(converted(Load(access), *casts), access.visited(shape), order)
        return in_words(lowering, Source(access, shape), axis, group)
    if in_place:
        return access.with_strides(
            x if at == axis else x // group for at, x in enumerate(access.strides)
        )
    if not (source.overlaps and source.is_apart(axis)):
        return _grouped(
            lowering, Source(access, access.visited(shape, (axis,)), casts), axis, group
        )

    step, whole = access.strides[axis], access.strides[axis] * shape[axis]
    slices = Access(access.block, (whole, step, 1), after=access.after)
    words = _grouped(
        lowering, Source(slices, (access.block.size // whole, shape[axis], step), casts), 1, group
    )
    pitch = -(-shape[axis] // group) * step
    strides = (
        x if at == axis or x < step else x // whole * pitch for at, x in enumerate(access.strides)
    )
    return Access(words.block, tuple(strides))


def _grouped(lowering: Lowering, source: Source, axis: int, group: int) -> Access:
    """A copy in words, of which the last is filled with zeros."""
    (access, shape, casts), dtype = source, source.dtype
    length, nowhere = shape[axis], (0,) * len(shape)
    strides = with_extent(access.strides, axis, 0)
    table = replace(access, strides=strides, indexed=(length, access.strides[axis]))
    end = Load(replace(lowering.number(length, int64), strides=nowhere))

    def part(at: int) -> Expression:
        index = Load(Access(POSITIONS, with_extent(nowhere, axis, group), at))
        element = converted(Load(table, index), *casts)
        unsigned = uint16 if dtype.itemsize == 2 else uint8
        bits = converted(Apply(Bitcast(unsigned), unsigned, element), uint32)
        if not at:
            return bits
        shifted = Apply(pointwise.shift_left, uint32, bits, Literal(at * dtype.bits, uint32))
        is_there = Apply(pointwise.less, bool_, index, end)
        return Apply(pointwise.where, uint32, is_there, shifted, Literal(0, uint32))

    word = reduce(partial(Apply, pointwise.bitwise_or, uint32), map(part, range(group)))
    counts = with_extent(shape, axis, -(-length // group))
    return lowering.store(word, counts, memory_order(shape, access.strides))
