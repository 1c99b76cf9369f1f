"""A plan as a list of steps for the GPU, in terms of the bases that each run provides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any, NamedTuple

from rushlight.backends.gpu.dispatch import Dispatch
from rushlight.backends.gpu.host_calls import HostCallStep
from rushlight.backends.gpu.loops import Loops, PlacedOperand, Placer
from rushlight.backends.gpu.places import Array, is_worth_remembering
from rushlight.backends.gpu.templates import attention, contraction, maps, rows, scatter
from rushlight.backends.gpu.templates.point import is_atomic
from rushlight.compiler import Plan, Target
from rushlight.compiler.ir.blocks import Access
from rushlight.compiler.ir.kernels import (
    WRITES,
    AttentionKernel,
    ContractionKernel,
    HostKernel,
    Instruction,
    Kernel,
    LoopKernel,
    RecurrenceKernel,
)
from rushlight.compiler.passes.inline import FlaggedCheck
from rushlight.compiler.passes.link import Linker
from rushlight.compiler.passes.split import split_rows, sum_of_pieces, without_short_piece
from rushlight.ir.dtypes import float64, widened
from rushlight.ir.primitive import Check


class LinkedStep(NamedTuple):
    kernel: Kernel
    # A `Dispatch`, a `HostCallStep`, or whatever a back end's own `product` gives.
    action: Any


class HostCheck(NamedTuple):
    """A check of `elements`, whose address counts from the start of an argument."""

    check: Check
    argument: int
    elements: Array


class Linked:
    """The steps of a plan, in which recurrences are unrolled."""

    def __init__(self, plan: Plan, target: Target, linker: Linker) -> None:
        self._target, self.workspace_bytes = target, 0
        # The host makes these before anything is launched, so their flags need no kernels.
        found = {kernel: check for kernel in plan.kernels if (check := _host_check(kernel))}
        self.checks = list(found.values())
        others = [kernel for kernel in plan.kernels if kernel not in found]
        flags = {kernel.reads[-1].block for kernel in found}
        flags -= {x.block for kernel in others for x in kernel.reads} | set(plan.given)

        self.by_kernel = {
            number: list(self._steps_of(kernel, linker))
            for number, kernel in enumerate(plan.kernels)
            if kernel not in found and not flags.issuperset(x.block for x in kernel.writes)
        }
        self.steps = [step for steps in self.by_kernel.values() for step in steps]

    def dispatches(self) -> Iterator[tuple[int, Dispatch]]:
        """Each after the number of its kernel."""
        for number, steps in self.by_kernel.items():
            yield from ((number, x.action) for x in steps if isinstance(x.action, Dispatch))

    def reserve(self, nbytes: int) -> None:
        """Note that a kernel needs this much of the workspace."""
        self.workspace_bytes = max(self.workspace_bytes, nbytes)

    def product(self, kernel: ContractionKernel, place: Placer) -> Iterator[Any]:
        """The actions of a contraction."""
        count, dtype = contraction.piece_count(kernel), widened(kernel.product.left.block.dtype)
        if count == 1:
            operands = tuple(x.with_strides((0, *x.strides)) for x in kernel.operands)
            yield contraction.schedule(replace(kernel, operands=operands), count, place)
            return
        wide = float64 if self._target.has_float64 else dtype
        partials, last = sum_of_pieces(kernel, count, dtype, wide)
        self.reserve(count * prod(kernel.shape) * dtype.itemsize)
        body = Instruction("product", dtype), Instruction("store", dtype, (0,), 0)
        yield contraction.schedule(replace(kernel, body=body, operands=(partials,)), count, place)
        yield from self._loops(last, place)

    def _steps_of(self, kernel: Kernel, linker: Linker) -> Iterator[LinkedStep]:
        if isinstance(kernel, RecurrenceKernel):
            for turn in range(kernel.length):
                inside = linker.inside(kernel, turn)
                for member in kernel.body.kernels:
                    yield from self._steps_of(member, inside)
        else:
            actions = self._actions(kernel, partial(_operand, linker))
            yield from (LinkedStep(kernel, action) for action in actions)

    def _actions(self, kernel: Kernel, place: Placer) -> Iterator[Any]:
        if isinstance(kernel, ContractionKernel):
            yield from self.product(kernel, place)
        elif isinstance(kernel, AttentionKernel):
            yield from attention.schedule(kernel, place)
        elif isinstance(kernel, HostKernel):
            inputs, outputs = (tuple(map(place, x)) for x in (kernel.inputs, kernel.outputs))
            yield HostCallStep(kernel.node, inputs, outputs, kernel.is_conditional)
        else:
            assert isinstance(kernel, LoopKernel)
            parts = [kernel]
            if (pieces := split_rows(kernel, lanes=1)) is not None:
                assert isinstance(pieces.first, LoopKernel)
                parts = [*without_short_piece(pieces.first), pieces.last]
                self.reserve(pieces.workspace_bytes)
            for part in parts:
                yield from self._loops(part, place)

    def _loops(self, kernel: LoopKernel, place: Placer) -> Iterator[Dispatch]:
        def placed(x: LoopKernel) -> Loops:
            return Loops(x.body, tuple(map(place, x.operands)), x.outer, x.inner, x.along)

        if not kernel.inner or any(map(is_atomic, kernel.body)):
            yield maps.schedule(placed(kernel))
        elif any(step.op in WRITES and len(step.args) > 1 for step in kernel.body):
            yield from (scatter.schedule(placed(x), self._target) for x in scatter.parts(kernel))
        else:
            yield rows.schedule(placed(kernel), self._target)


def _host_check(kernel: Kernel) -> HostCheck | None:
    if not (isinstance(kernel, HostKernel) and isinstance(kernel.node.op, FlaggedCheck)):
        return None
    node, x, block = kernel.node, kernel.inputs[0], kernel.inputs[0].block
    if block.kind != "argument" or x.shifts or not is_worth_remembering(block.dtype, block.nbytes):
        return None
    elements = Array(x.offset * block.dtype.itemsize, node.shape, block.dtype, x.strides)
    return HostCheck(kernel.node.op.check, block.index, elements)


def _operand(linker: Linker, access: Access) -> PlacedOperand:
    return PlacedOperand(
        linker.place_of(access), access.block.dtype, access.strides, access.indexed
    )
