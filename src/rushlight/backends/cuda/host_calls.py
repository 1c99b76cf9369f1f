"""Library calls. Those for which the GPU has no routine take their arrays to NumPy and back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight.backends.cuda import routines
from rushlight.backends.cuda.gpu import Gpu
from rushlight.backends.cuda.places import Array
from rushlight.backends.gpu.loops import PlacedOperand
from rushlight.backends.reference.primitives import evaluate
from rushlight.compiler.passes.link import Place
from rushlight.ir.node import Node
from rushlight.ir.primitive import MultiPrimitive
from rushlight.ir.shapes import Shape


class HostCallStep(NamedTuple):
    """As in `HostKernel`."""

    node: Node
    inputs: tuple[PlacedOperand, ...]
    outputs: tuple[PlacedOperand, ...]
    is_conditional: bool

    def run(self, gpu: Gpu, bases: Sequence[Any]) -> None:
        def address_of(place: Place) -> int:
            shifts = (scale * int64_at(source) for source, scale in place.shifts)
            return int(bases[place.slot]) + place.offset + sum(shifts)

        def int64_at(place: Place) -> int:
            address = address_of(place)
            return address if place.is_number else int(gpu.read(address, 8).view(np.int64)[0])

        def arrays(operands: Sequence[PlacedOperand], shapes: Sequence[Shape]) -> list[Array]:
            pairs = zip(operands, shapes, strict=True)
            return [Array(address_of(x.place), shape, x.dtype, x.strides) for x, shape in pairs]

        if self.is_conditional and not gpu.read(address_of(self.inputs[-1].place), 1)[0]:
            return
        node, shapes = self.node, [self.node.shape]
        if isinstance(node.op, MultiPrimitive):
            shapes = [shape for shape, _ in node.op.result_types(*node.inputs)]
        inputs = arrays(self.inputs, [x.shape for x in node.inputs])
        outputs = arrays(self.outputs, shapes)
        if not routines.compute(gpu, node.op, inputs, outputs):
            _through_numpy(gpu, node, inputs, outputs)


def _through_numpy(gpu: Gpu, node: Node, inputs: list[Array], outputs: list[Array]) -> None:
    with np.errstate(all="ignore"):
        found = evaluate(node, [x.within(gpu.read(*x.span), x.span[0]) for x in inputs])
        results = found if isinstance(node.op, MultiPrimitive) else [found]
        for output, result in zip(outputs, results, strict=True):
            start, nbytes = output.span
            memory = gpu.read(start, nbytes) if output.has_gaps else np.empty(nbytes, np.uint8)
            output.within(memory, start)[...] = result
            gpu.write(start, memory)
