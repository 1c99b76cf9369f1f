"""Primitives that have kernels of their own."""

from __future__ import annotations

from dataclasses import replace

from rushlight.compiler.ir.blocks import Access, memory_order
from rushlight.compiler.ir.expressions import Expression, Load
from rushlight.compiler.ir.kernels import (
    AttentionKernel,
    HostKernel,
    Moving,
    QuantizedKernel,
    RecurrenceKernel,
    TopKernel,
)
from rushlight.compiler.ir.plan import Signature
from rushlight.compiler.ir.stages import Ready
from rushlight.compiler.passes.inline import FlaggedCheck
from rushlight.compiler.passes.lower.lowering import Lowering, host_call, rule
from rushlight.ir.buffer import Layout
from rushlight.ir.dtypes import uint8
from rushlight.ir.node import Node
from rushlight.ir.ops.composites.attention import Attention, FlashAttention, extras_of
from rushlight.ir.ops.composites.quantized import QuantizedLinear
from rushlight.ir.ops.control.recurrence import Recurrence
from rushlight.ir.ops.host.sorting import Argsort
from rushlight.ir.primitive import HostCall
from rushlight.ir.shapes import dense_strides


@rule(FlashAttention)
def _attention(lowering: Lowering, op: FlashAttention, node: Node) -> Expression | list[Expression]:
    rank = node.inputs[0].ndim

    def contiguous(x: Node, axis: int) -> Access:
        access = lowering.stored(x)
        if x.shape[axis] == 1 or access.strides[axis] == 1:
            return access
        return lowering.store(Load(access), x.shape, tuple(range(rank)))

    def laid_out_like(access: Access, x: Node, shape: tuple[int, ...]) -> Access:
        # Heads that were split off a wider axis can then be merged again without a copy.
        order = [axis for axis in memory_order(x.shape, access.strides) if axis != rank - 1]
        return lowering.allocate(shape, x.dtype, (*order, rank - 1))

    q, k, v, *others = node.inputs
    extras = extras_of(op.settings, others)
    inputs = [contiguous(q, -1), lowering.stored(k), lowering.stored(v)]
    shapes = [shape for shape, _ in op.result_types(*node.inputs)]
    if isinstance(op, Attention):
        outputs = [laid_out_like(inputs[0], q, shapes[0]), *lowering.results_of(node)[1:]]
    else:
        outputs = [laid_out_like(*alike) for alike in zip(inputs, (q, k, v), shapes, strict=True)]
        inputs += [contiguous(others[0], -1), *map(lowering.stored, others[1:4])]
    if (mask := extras.mask) is not None:
        # Vectors run along the queries. Later layers find the mask as this one leaves it.
        scores, given = (*q.shape[:-1], k.shape[-2]), Load(lowering.stored(mask))
        lowering.recipes[mask] = lowering.contiguous_along(given, scores, rank - 2)
    inputs += [lowering.stored(x) for x in extras if x is not None]
    return lowering.emit_whole(AttentionKernel(node, tuple(inputs), tuple(outputs)))


@rule(QuantizedLinear)
def _quantized(
    lowering: Lowering, op: QuantizedLinear, node: Node
) -> Expression | list[Expression]:
    def in_order(x: Node, axes: slice) -> Access:
        access = lowering.stored(x)
        walks = zip(x.shape[axes], access.strides[axes], dense_strides(x.shape)[axes], strict=True)
        if all(extent == 1 or stride == wanted for extent, stride, wanted in walks):
            return access
        return lowering.store(Load(access), x.shape, tuple(range(x.ndim)))

    x, *weight = node.inputs
    inputs = in_order(x, slice(2, None)), *(in_order(y, slice(None)) for y in weight)
    return lowering.emit_whole(QuantizedKernel(node, inputs, tuple(lowering.results_of(node))))


@rule(FlaggedCheck)
def _check(lowering: Lowering, op: FlaggedCheck, node: Node) -> Expression:
    x, flag = map(lowering.stored, node.inputs)
    (unused,) = lowering.results_of(node)
    lowering.emit(Ready(HostKernel(node, (x, flag), (unused,), is_conditional=True)))
    return Load(replace(x, after=(*x.after, unused.block)))


@rule(HostCall)
def _host_call(lowering: Lowering, op: HostCall, node: Node) -> Expression | list[Expression]:
    return host_call(lowering, op, node)


@rule(Argsort)
def _argsort(lowering: Lowering, op: Argsort, node: Node) -> Expression | list[Expression]:
    (x,) = node.inputs
    if not (isinstance(op, lowering.target.native) and op.suits_a_kernel(x)):
        return host_call(lowering, op, node)
    return lowering.emit_whole(
        TopKernel(node, (lowering.stored(x),), (*lowering.results_of(node),))
    )


@rule(Recurrence)
def _recurrence(lowering: Lowering, op: Recurrence, node: Node) -> list[Expression]:
    initial, sequences, constants = op.split(node.inputs)
    length, results = sequences[0].shape[0], lowering.results_of(node)
    states = results[: op.carries]

    def slices(access: Access, ahead: int = 0) -> Moving:
        """Slice `t + ahead` in step `t`."""
        step, first = access.strides[0], (length - 1 if op.reverse else 0) + ahead
        return Moving(
            access.with_strides(access.strides[1:], first * step), -step if op.reverse else step
        )

    before = [slices(access, op.reverse) for access in states]
    after = [slices(access, not op.reverse) for access in states]
    for x, start in zip(initial, before, strict=True):
        lowering.write(lowering.recipes[x], x.shape, start.access)
    if length:
        arguments = (
            *before,
            *(slices(lowering.stored(x)) for x in sequences),
            *(Moving(lowering.stored(x), 0) for x in constants),
        )
        layouts = tuple(
            Layout(x.shape, x.dtype, given.access.strides, at >= len(arguments) - len(constants))
            for at, (x, given) in enumerate(zip(op.step.arguments, arguments, strict=True))
        )
        body = lowering.plan(op.step, Signature(layouts, fresh_outputs=True), lowering.target)
        numbers = zip(body.numbers, body.arguments[len(arguments) :], strict=False)
        arguments += tuple(Moving(lowering.number(x, block.dtype), 0) for x, block in numbers)
        for packing in body.packings:
            view = arguments[packing.argument].access.with_strides(packing.strides, packing.offset)
            copy = lowering.computed(packing.graph(node.device), view)
            arguments += (Moving(copy, 0),)
        outputs = (*after, *map(slices, results[op.carries :]))
        arena = lowering.allocate((body.arena_bytes,), uint8)
        lowering.emit(Ready(RecurrenceKernel(body, length, arguments, outputs, arena)))
    return [Load(access) for access in results]
