"""Loop kernels whose operands have been given places in the GPU's memory."""

from __future__ import annotations

from typing import NamedTuple

from rushlight.backends.cuda.places import Operand
from rushlight.compiler.ir.blocks import coalesce
from rushlight.compiler.ir.kernels import Body, Instruction
from rushlight.ir.shapes import Shape


class Loops(NamedTuple):
    """As in `LoopKernel`."""

    body: Body
    operands: tuple[Operand, ...]
    outer: Shape
    inner: Shape = ()
    along: bool = False


def copying(shape: Shape, source: Operand, target: Operand) -> Loops:
    """A copy that visits the axes of `shape` in the order of the target's memory."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(target.strides[axis]))
    loops = coalesce(order, shape, [source.strides, target.strides])
    body = Instruction("load", source.dtype, (), 0), Instruction("store", source.dtype, (0,), 1)
    operands = tuple(
        x._replace(strides=tuple(x.strides[axis] for axis, _ in loops) or (0,))
        for x in (source, target)
    )
    return Loops(body, operands, tuple(extent for _, extent in loops) or (1,))
