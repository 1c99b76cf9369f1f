"""Contractions as batches of matrix products, with copies of what is not a matrix already.

For a convolution, the copy of the left operand is its input's windows laid side by side.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from math import inf, prod
from typing import NamedTuple

from rushlight.backends.gpu.loops import Loops, PlacedOperand, copying
from rushlight.codegen.loops import round_up
from rushlight.compiler.ir.blocks import Access, coalesce
from rushlight.compiler.ir.kernels import ContractionKernel
from rushlight.compiler.passes.link import Place
from rushlight.ir.dtypes import DType
from rushlight.ir.shapes import Shape, Strides, dense_strides

# cuBLAS chooses its kernels by how operands are aligned, up to this.
_ALIGNMENT = 256
# Copying more than this takes longer than calling cuBLAS outside a graph.
_STAGED_BYTES = 1 << 23


def aligned(nbytes: int) -> int:
    return round_up(nbytes, _ALIGNMENT)


class Matrices(NamedTuple):
    """Matrices that are `step` elements apart. Their rows, or else columns, are `pitch` apart."""

    place: Place
    by_rows: bool
    pitch: int
    step: int


class Gemm(NamedTuple):
    """`batch` products `(rows, depth) @ (depth, columns)`. The result is stored by rows."""

    dtype: DType
    batch: int
    rows: int
    columns: int
    depth: int
    left: Matrices
    right: Matrices
    result: Matrices

    @property
    def places(self) -> tuple[Place, Place, Place]:
        return self.left.place, self.right.place, self.result.place

    def _stageable(self) -> Iterator[tuple[str, Place, int]]:
        """The operands that are worth copying, and how many elements each spans."""
        sizes = (self.rows, self.depth), (self.depth, self.columns), (self.rows, self.columns)
        for role, (height, width) in zip(("left", "right", "result"), sizes, strict=True):
            x: Matrices = getattr(self, role)
            lines, length = (height, width) if x.by_rows else (width, height)
            span = (self.batch - 1) * x.step + (lines - 1) * x.pitch + length
            would_spoil_gaps = role == "result" and span > self.batch * height * width
            if span * self.dtype.itemsize <= _STAGED_BYTES and not would_spoil_gaps:
                yield role, x.place, span

    def staging_bytes(self, arena: int) -> int:
        """The most room that `staged` can need."""
        spans = (span for _, place, span in self._stageable() if place.slot != arena)
        return sum(aligned(span * self.dtype.itemsize) + _ALIGNMENT for span in spans)

    def staged(self, pinned: Container[int], room: Place) -> list[Loops | Gemm]:
        """The same product with only `pinned` operands and those copied to `room`, if it can be.

        A copy keeps its original's pitch and alignment, so the result keeps its bits.
        """
        before, after, gemm = list[Loops](), list[Loops](), self
        for role, place, span in self._stageable():
            if place.slot not in pinned:
                stand_in = room.moved(place.offset % _ALIGNMENT)
                room = room.moved(aligned(span * self.dtype.itemsize) + _ALIGNMENT)
                gemm = gemm._replace(**{role: getattr(self, role)._replace(place=stand_in)})
                original, copy = (PlacedOperand(x, self.dtype, (1,)) for x in (place, stand_in))
                if role == "result":
                    after.append(copying((span,), copy, original))
                else:
                    before.append(copying((span,), original, copy))
        return [*before, gemm, *after] if all(x.slot in pinned for x in gemm.places) else [self]


class _MatrixStack(NamedTuple):
    """An operand whose axes are those of `batch`, then `rows`, then `columns`."""

    operand: PlacedOperand
    batch: Shape
    rows: Shape
    columns: Shape

    @property
    def shape(self) -> Shape:
        return self.batch + self.rows + self.columns

    def strides(self) -> tuple[Strides, Strides, Strides]:
        strides, first, second = self.operand.strides, len(self.batch), -len(self.columns)
        return strides[:first], strides[first:second], strides[second:]


def lowered(
    kernel: ContractionKernel,
    operand: Callable[[Access], PlacedOperand],
    scratch: Callable[[int], Place],
) -> Iterator[Loops | Gemm]:
    """The steps of a contraction that has no epilogue. `scratch(nbytes)` gives spare memory."""
    product, (target,) = kernel.product, kernel.operands
    batch, rows, columns, depth = kernel.batch, kernel.rows, (kernel.columns,), prod(product.depth)
    left = product.left.with_strides(product.left.strides[:-1] + product.left_steps)
    right = product.right.with_strides(
        (*product.right.strides[: len(batch)], product.right_step, product.right.strides[-1])
    )
    factors = []
    for stack in (
        _MatrixStack(operand(left), batch, rows, product.depth),
        _MatrixStack(operand(right), batch, (depth,), columns),
    ):
        matrices = _in_place(stack)
        if matrices is None:
            if not any(stack.strides()[0]):
                stack = stack._replace(batch=(1,) * len(batch))
            copy, matrices = _dense(stack, scratch, by_rows=_suits_rows(stack))
            yield copying(stack.shape, stack.operand, copy)
        factors.append(matrices)

    stack, sizes = _MatrixStack(operand(target), batch, rows, columns), (prod(batch), prod(rows))
    result, copy = _in_place(stack), stack.operand
    if result is None or not result.by_rows:
        copy, result = _dense(stack, scratch, by_rows=True)
    yield Gemm(copy.dtype, *sizes, kernel.columns, depth, factors[0], factors[1], result)
    if copy is not stack.operand:
        yield copying(stack.shape, copy, stack.operand)


def _one_stride(shape: Shape, strides: Strides) -> int | None:
    """The stride with which one loop walks all of `shape`, if any does."""
    loops = coalesce(range(len(shape)), shape, [strides])
    return None if len(loops) > 1 else strides[loops[0][0]] if loops else 0


def _in_place(stack: _MatrixStack) -> Matrices | None:
    """The operand where it is, if cuBLAS can take that."""
    place, height, width = stack.operand.place, prod(stack.rows), prod(stack.columns)
    step, down, across = map(_one_stride, stack[1:], stack.strides())
    if step is None or down is None or across is None or step < 0 or place.shifts:
        return None
    if (across == 1 or width == 1) and (down >= width or height == 1):
        return Matrices(place, True, max(down, width), step)
    if (down == 1 or height == 1) and (across >= height or width == 1):
        return Matrices(place, False, max(across, height), step)
    return None


def _suits_rows(stack: _MatrixStack) -> bool:
    """Whether a copy that is stored by rows reads memory in at least as good an order."""
    down, across = (
        min((abs(stride) for stride in strides if stride), default=inf)
        for strides in stack.strides()[1:]
    )
    return across <= down


def _dense(
    stack: _MatrixStack, scratch: Callable[[int], Place], *, by_rows: bool
) -> tuple[PlacedOperand, Matrices]:
    """Room for a copy of the operand, as loops and as cuBLAS see it."""
    axes, first, second = tuple(range(len(stack.shape))), len(stack.batch), -len(stack.columns)
    order = axes if by_rows else (*axes[:first], *axes[second:], *axes[first:second])
    dtype, height, width = stack.operand.dtype, prod(stack.rows), prod(stack.columns)
    place = scratch(prod(stack.shape) * dtype.itemsize)
    step = height * width if prod(stack.batch) > 1 else 0
    matrices = Matrices(place, by_rows, width if by_rows else height, step)
    return PlacedOperand(place, dtype, dense_strides(stack.shape, order)), matrices
