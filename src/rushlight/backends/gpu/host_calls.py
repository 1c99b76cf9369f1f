"""Host calls. Those for which the GPU has no routine take their arrays to NumPy and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rushlight.backends import host_calls
from rushlight.backends.gpu.device import Device
from rushlight.backends.gpu.loops import PlacedOperand
from rushlight.backends.gpu.places import Array
from rushlight.compiler.passes.link import Place
from rushlight.ir.node import Node
from rushlight.ir.primitive import Primitive, types_of
from rushlight.ir.shapes import Shape

# Queues a host call on the GPU if it can, and says whether it has.
Routines = Callable[[Primitive, Sequence[Array], Sequence[Array]], bool]


class HostCallStep(NamedTuple):
    """As in `HostKernel`."""

    node: Node
    inputs: tuple[PlacedOperand, ...]
    outputs: tuple[PlacedOperand, ...]
    is_conditional: bool

    def run(self, gpu: Device, bases: Sequence[Any], routines: Routines) -> None:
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
        node = self.node
        inputs = arrays(self.inputs, [x.shape for x in node.inputs])
        outputs = arrays(self.outputs, [shape for shape, _ in types_of(node)])
        if not routines(node.op, inputs, outputs):
            _through_numpy(gpu, node, inputs, outputs)


def _through_numpy(gpu: Device, node: Node, inputs: list[Array], outputs: list[Array]) -> None:
    # What lies in the gaps between an output's elements must be written back as it was.
    copies = [gpu.read(*x.span) if x.has_gaps else np.empty(x.span[1], np.uint8) for x in outputs]
    host_calls.call(
        node,
        [x.within(gpu.read(*x.span), x.span[0]) for x in inputs],
        [x.within(memory, x.span[0]) for x, memory in zip(outputs, copies, strict=True)],
    )
    for x, memory in zip(outputs, copies, strict=True):
        gpu.write(x.span[0], memory)
