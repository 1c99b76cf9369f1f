"""A plan as a list of steps for the GPU, in terms of the bases that each run provides."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rushlight.backends.cuda import products, templates
from rushlight.backends.cuda.buffers import is_worth_remembering
from rushlight.backends.cuda.library import HostStep
from rushlight.backends.cuda.loops import Loops
from rushlight.backends.cuda.places import ZERO, Array, Operand, Place
from rushlight.backends.cuda.products import Gemm
from rushlight.backends.cuda.templates.frame import Launch
from rushlight.compiler import Plan
from rushlight.compiler.ir.blocks import POSITIONS, Access, Block
from rushlight.compiler.ir.kernels import (
    ContractionKernel,
    HostKernel,
    Kernel,
    LoopKernel,
    RecurrenceKernel,
)
from rushlight.compiler.passes.inline import Guard
from rushlight.ir.primitive import Check

Action = Launch | Gemm | HostStep
Locate = Callable[[Block], Place]


class Step(NamedTuple):
    kernel: Kernel
    action: Action


class HostCheck(NamedTuple):
    """A check of `elements`, whose address counts from the start of an argument."""

    check: Check
    argument: int
    elements: Array


class Linked:
    """The bases are zero, the arena, the arguments and the new results, in that order.

    An argument's base is its address, or the number itself. Recurrences are unrolled.
    """

    ARENA, FIRST_GIVEN = 1, 2

    def __init__(self, plan: Plan) -> None:
        homes = (plan.memory.home(result.block) for result in plan.results)
        self.new_results = [home for home in dict.fromkeys(homes) if home.kind == "computed"]
        self.given = {block: at for at, block in enumerate((*plan.arguments, *self.new_results))}
        self.arena_bytes = self._temporaries = plan.memory.arena_bytes
        # The host makes these before anything is launched, so their flags need no kernels.
        found = {kernel: check for kernel in plan.kernels if (check := _host_check(kernel))}
        self.checks = list(found.values())
        others = [kernel for kernel in plan.kernels if kernel not in found]
        flags = {kernel.reads[-1].block for kernel in found}
        flags -= {x.block for kernel in others for x in kernel.reads} | set(self.given)

        locate = _locator(plan, Place(self.ARENA), self._outside)
        self.steps = [
            step
            for kernel in others
            if not flags.issuperset(x.block for x in kernel.writes)
            for step in self._steps_of(kernel, locate)
        ]
        # Where a graph keeps its copies of the products' operands whose addresses keep changing.
        gemms = [step.action for step in self.steps if isinstance(step.action, Gemm)]
        self.staging = Place(self.ARENA, products.aligned(self.arena_bytes))
        needs = (gemm.staging_bytes(self.ARENA) for gemm in gemms)
        self.arena_bytes = self.staging.offset + max(needs, default=0)

    def _outside(self, block: Block) -> Place:
        return Place(self.FIRST_GIVEN + self.given[block], is_number=block.kind == "number")

    def _steps_of(self, kernel: Kernel, locate: Locate) -> Iterator[Step]:
        def operands(accesses: tuple[Access, ...]) -> tuple[Operand, ...]:
            return tuple(_operand(access, locate) for access in accesses)

        if isinstance(kernel, LoopKernel):
            outer, inner = kernel.outer, kernel.inner
            loops = Loops(kernel.body, operands(kernel.operands), outer, inner, kernel.along)
            yield Step(kernel, templates.schedule(loops))
        elif isinstance(kernel, ContractionKernel):
            for part in products.lowered(kernel, lambda x: _operand(x, locate), self._scratch()):
                yield Step(kernel, part if isinstance(part, Gemm) else templates.schedule(part))
        elif isinstance(kernel, RecurrenceKernel):
            for turn in range(kernel.length):
                inside = _locator_for_turn(kernel, turn, locate)
                for member in kernel.body.kernels:
                    yield from self._steps_of(member, inside)
        else:
            assert isinstance(kernel, HostKernel)
            inputs, outputs = operands(kernel.inputs), operands(kernel.outputs)
            yield Step(kernel, HostStep(kernel.node, inputs, outputs, kernel.is_conditional))

    def _scratch(self) -> Callable[[int], Place]:
        """Hands out memory beyond the temporaries, which the next kernel may use again."""
        end = self._temporaries

        def take(nbytes: int) -> Place:
            nonlocal end
            start = products.aligned(end)
            end = start + nbytes
            self.arena_bytes = max(self.arena_bytes, end)
            return Place(self.ARENA, start)

        return take


def _host_check(kernel: Kernel) -> HostCheck | None:
    if not (isinstance(kernel, HostKernel) and isinstance(kernel.node.op, Guard)):
        return None
    node, x, block = kernel.node, kernel.inputs[0], kernel.inputs[0].block
    if block.kind != "argument" or x.shifts or not is_worth_remembering(block.dtype, block.nbytes):
        return None
    elements = Array(x.offset * block.dtype.itemsize, node.shape, block.dtype, x.strides)
    return HostCheck(kernel.node.op.check, block.index, elements)


def _locator(plan: Plan, arena: Place, outside: Locate) -> Locate:
    def locate(block: Block) -> Place:
        home = plan.memory.home(block)
        if home in plan.memory.arena_offsets:
            return arena.moved(plan.memory.arena_offsets[home])
        return Place(ZERO) if block is POSITIONS else outside(home)

    return locate


def _locator_for_turn(loop: RecurrenceKernel, turn: int, locate: Locate) -> Locate:
    body = loop.body
    homes = (body.memory.home(result.block) for result in body.results)
    bound = dict(zip((*body.arguments, *homes), (*loop.arguments, *loop.results), strict=True))

    def outside(block: Block) -> Place:
        access, step = bound[block]
        return _place_of(access, locate).moved(turn * step * block.dtype.itemsize)

    return _locator(body, _place_of(loop.arena, locate), outside)


def _place_of(access: Access, locate: Locate) -> Place:
    size = 1 if access.block is POSITIONS else access.block.dtype.itemsize
    start = locate(access.block).moved(access.offset * size)
    shifts = [
        (_place_of(Access(shift.block, (), shift.offset), locate), shift.stride * size)
        for shift in access.shifts
    ]
    return start._replace(shifts=(*start.shifts, *shifts))


def _operand(access: Access, locate: Locate) -> Operand:
    return Operand(_place_of(access, locate), access.block.dtype, access.strides, access.indexed)
