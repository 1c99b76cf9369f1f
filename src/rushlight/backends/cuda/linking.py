"""A plan as a list of steps for the GPU, in terms of the bases that each run provides."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rushlight.backends.cuda import products
from rushlight.backends.cuda.host_calls import HostCallStep
from rushlight.backends.cuda.places import Array, is_worth_remembering
from rushlight.backends.cuda.products import Gemm
from rushlight.backends.gpu import templates
from rushlight.backends.gpu.dispatch import Dispatch
from rushlight.backends.gpu.loops import Loops, PlacedOperand
from rushlight.compiler import Plan
from rushlight.compiler.ir.blocks import Access
from rushlight.compiler.ir.kernels import (
    ContractionKernel,
    HostKernel,
    Kernel,
    LoopKernel,
    RecurrenceKernel,
)
from rushlight.compiler.passes.inline import FlaggedCheck
from rushlight.compiler.passes.link import ARENA, Linker, Place
from rushlight.compiler.passes.split import split_rows, without_short_piece
from rushlight.ir.primitive import Check

Action = Dispatch | Gemm | HostCallStep


class LinkedStep(NamedTuple):
    kernel: Kernel
    action: Action


class HostCheck(NamedTuple):
    """A check of `elements`, whose address counts from the start of an argument."""

    check: Check
    argument: int
    elements: Array


class Linked:
    """The steps of a plan, in which recurrences are unrolled."""

    def __init__(self, plan: Plan) -> None:
        self.arena_bytes = self._temporaries = plan.memory.arena_bytes
        # The host makes these before anything is launched, so their flags need no kernels.
        found = {kernel: check for kernel in plan.kernels if (check := _host_check(kernel))}
        self.checks = list(found.values())
        others = [kernel for kernel in plan.kernels if kernel not in found]
        flags = {kernel.reads[-1].block for kernel in found}
        flags -= {x.block for kernel in others for x in kernel.reads} | set(plan.given)

        linker = Linker.of(plan)
        self.by_kernel = {
            number: list(self._steps_of(kernel, linker))
            for number, kernel in enumerate(plan.kernels)
            if kernel not in found and not flags.issuperset(x.block for x in kernel.writes)
        }
        self.steps = [step for steps in self.by_kernel.values() for step in steps]
        # Where a graph keeps its copies of the products' operands whose addresses keep changing.
        gemms = [step.action for step in self.steps if isinstance(step.action, Gemm)]
        self.staging = Place(ARENA, products.aligned(self.arena_bytes))
        needs = (gemm.staging_bytes(ARENA) for gemm in gemms)
        self.arena_bytes = self.staging.offset + max(needs, default=0)

    def _steps_of(self, kernel: Kernel, linker: Linker) -> Iterator[LinkedStep]:
        def operands(accesses: tuple[Access, ...]) -> tuple[PlacedOperand, ...]:
            return tuple(_operand(access, linker) for access in accesses)

        if isinstance(kernel, LoopKernel):
            parts = [kernel]
            if (pieces := split_rows(kernel, lanes=1)) is not None:
                assert isinstance(pieces.first, LoopKernel)
                parts = [*without_short_piece(pieces.first), pieces.last]
                self.arena_bytes = max(self.arena_bytes, self._temporaries + pieces.workspace_bytes)
            for x in parts:
                loops = Loops(x.body, operands(x.operands), x.outer, x.inner, x.along)
                yield LinkedStep(kernel, templates.schedule(loops))
        elif isinstance(kernel, ContractionKernel):
            for part in products.lowered(kernel, lambda x: _operand(x, linker), self._scratch()):
                yield LinkedStep(
                    kernel, part if isinstance(part, Gemm) else templates.schedule(part)
                )
        elif isinstance(kernel, RecurrenceKernel):
            for turn in range(kernel.length):
                inside = linker.inside(kernel, turn)
                for member in kernel.body.kernels:
                    yield from self._steps_of(member, inside)
        else:
            assert isinstance(kernel, HostKernel)
            inputs, outputs = operands(kernel.inputs), operands(kernel.outputs)
            yield LinkedStep(
                kernel, HostCallStep(kernel.node, inputs, outputs, kernel.is_conditional)
            )

    def _scratch(self) -> Callable[[int], Place]:
        """Hands out memory beyond the temporaries, which the next kernel may use again."""
        end = self._temporaries

        def take(nbytes: int) -> Place:
            nonlocal end
            start = products.aligned(end)
            end = start + nbytes
            self.arena_bytes = max(self.arena_bytes, end)
            return Place(ARENA, start)

        return take


def _host_check(kernel: Kernel) -> HostCheck | None:
    if not (isinstance(kernel, HostKernel) and isinstance(kernel.node.op, FlaggedCheck)):
        return None
    node, x, block = kernel.node, kernel.inputs[0], kernel.inputs[0].block
    if block.kind != "argument" or x.shifts or not is_worth_remembering(block.dtype, block.nbytes):
        return None
    elements = Array(x.offset * block.dtype.itemsize, node.shape, block.dtype, x.strides)
    return HostCheck(kernel.node.op.check, block.index, elements)


def _operand(access: Access, linker: Linker) -> PlacedOperand:
    return PlacedOperand(
        linker.place_of(access), access.block.dtype, access.strides, access.indexed
    )
