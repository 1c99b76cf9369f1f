"""From a kernel to the words that launch it, for whatever extents it turns out to have."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from rushlight.backends.cpu.jit import Routine
from rushlight.backends.cpu.launch import PARALLEL_FROM, Launch
from rushlight.backends.cpu.runner import SLICE_CYCLES, Header
from rushlight.backends.cpu.templates import attention, contraction, quantized, rows, top_k
from rushlight.codegen.loops import round_up
from rushlight.codegen.machine import Machine
from rushlight.compiler.binding import bound, slots_in
from rushlight.compiler.ir.blocks import Access, Block
from rushlight.compiler.ir.kernels import (
    AttentionKernel,
    ContractionKernel,
    Kernel,
    LoopKernel,
    NodeKernel,
    QuantizedKernel,
    TopKernel,
)
from rushlight.compiler.passes.split import split_depth, split_rows
from rushlight.ir.symbols import Tape, Values, Variants, example, larger, opaque

TEMPLATES: dict[type[Kernel], Callable[[Any, Machine, int], Launch]] = {
    AttentionKernel: attention.schedule,
    QuantizedKernel: quantized.schedule,
    TopKernel: top_k.schedule,
    LoopKernel: rows.schedule,
    ContractionKernel: contraction.schedule,
}
# A kernel is one launch, or two if its sum is split.
MAX_LAUNCHES = 2
# Schedules differ where an extent crosses a threshold or stops being a multiple of the vectors.
_MAX_VARIANTS = 32


def anonymous(kernel: Kernel) -> tuple[Hashable, Callable[[], Kernel], list[Access]]:
    """What `kernel` is apart from its addresses: as a key, and as a kernel. Also its accesses.

    A block's `index` is then the number of its address. Address 0 is that of the workspace.
    """
    form: tuple[Any, ...]
    if isinstance(kernel, LoopKernel):
        accesses, form = [*kernel.operands], (kernel.body, kernel.outer, kernel.inner, kernel.along)
    elif isinstance(kernel, ContractionKernel):
        p = kernel.product
        accesses = [p.left, p.right, *kernel.operands]
        form = (
            kernel.body,
            p.micro,
            kernel.shape,
            len(kernel.batch),
            p.depth,
            p.left_steps,
            p.right_step,
            p.is_in_panels,
        )
    else:
        assert isinstance(kernel, NodeKernel)
        accesses = [*kernel.inputs, *kernel.outputs]
        form = kernel.node.op, *[x.shape for x in kernel.node.inputs]
    walks = [(x.block.kind == "positions", x.block.dtype, x.strides, x.indexed) for x in accesses]

    def build() -> Kernel:
        given = [
            Access(Block(x.block.kind, x.block.dtype, 0, at), x.strides, indexed=x.indexed)
            for at, x in enumerate(accesses, 1)
        ]
        if isinstance(kernel, NodeKernel):
            count = len(kernel.inputs)
            return replace(kernel, inputs=tuple(given[:count]), outputs=tuple(given[count:]))
        if isinstance(kernel, ContractionKernel):
            product = replace(kernel.product, left=given[0], right=given[1])
            return replace(kernel, product=product, operands=tuple(given[2:]))
        assert isinstance(kernel, LoopKernel)
        return replace(kernel, operands=tuple(given))

    return (*form, *walks), build, accesses


def parts_of(kernel: Kernel, machine: Machine) -> tuple[tuple[Kernel, ...], int]:
    """What is launched for `kernel`, and the bytes of workspace between the parts."""
    pieces = None
    if isinstance(kernel, LoopKernel):
        pieces = split_rows(kernel, machine.lanes)
    elif isinstance(kernel, ContractionKernel):
        pieces = split_depth(kernel)
    return ((kernel,), 0) if pieces is None else (pieces[:2], pieces.workspace_bytes)


class Launches(NamedTuple):
    """A kernel's launches, each a `Header` and then parameters, and the memory that they need."""

    words: list[Any]
    starts: list[int]
    # Where the words are routines, whose addresses belong there.
    routines: list[int]
    scratch_bytes: int
    workspace_bytes: int


class Schedule:
    """Serves all kernels of a plan that differ only in their addresses, as repeated layers' do.

    If the kernel's extents are symbols, its template's choices are recorded on tapes of their own.
    So another choice of code for one kernel never needs another plan.
    """

    def __init__(self, kernel: Kernel, machine: Machine, threads: int, is_generic: bool) -> None:
        self._kernel, self._machine, self._threads = kernel, machine, threads
        self._slots = slots_in(kernel) if is_generic else []
        self._fixed = None if self._slots else self._scheduled(kernel)
        self._variants: Variants[tuple[Launches, list[int]]] = Variants(_MAX_VARIANTS)

    def launches(self, values: Values) -> Launches:
        if self._fixed is not None:
            return self._fixed
        inputs = [values[slot] for slot in self._slots]
        for tape, recorded in self._variants:
            if (own := tape.replay(inputs)) is not None:
                self._variants.put_first(tape, recorded)
                return _launches_in(own, *recorded)
        tape = Tape()
        symbols = dict(zip(self._slots, tape.symbols(inputs), strict=True))
        new = self._scheduled(bound(self._kernel, symbols))
        recorded = new, [*map(tape.slot_of, (*new.words, *new[-2:]))]
        tape.close()
        self._variants.put_first(tape, recorded)
        return _launches_in(tape.values, *recorded)

    def _scheduled(self, kernel: Kernel) -> Launches:
        parts, workspace_bytes = parts_of(kernel, self._machine)
        words: list[Any] = []
        starts, scratch_bytes = [], 0
        for part in parts:
            launch = TEMPLATES[type(part)](part, self._machine, self._threads)
            starts.append(len(words))
            pace = _pace(self._threads, launch.tasks, launch.cycles)
            words += Header(launch.routine, launch.tasks, *pace)
            words += launch.values()
            if launch.scratch_bytes:
                scratch_bytes = larger(scratch_bytes, round_up(launch.scratch_bytes + 128, 128))
        routines = [at for at, word in enumerate(words) if isinstance(example(word), Routine)]
        return Launches(words, starts, routines, scratch_bytes, workspace_bytes)


def _launches_in(values: Values, launches: Launches, slots: list[int]) -> Launches:
    *words, scratch_bytes, workspace_bytes = map(values.__getitem__, slots)
    return Launches(words, launches.starts, launches.routines, scratch_bytes, workspace_bytes)


@opaque
def _pace(threads: int, tasks: int, cycles: float) -> tuple[int, int, bool]:
    """The rest of a `Header`."""
    each = int(cycles / tasks / threads) + 1
    is_parallel = threads > 1 and tasks > 1 and cycles >= PARALLEL_FROM
    return round_up(SLICE_CYCLES // each + 1, threads), each, is_parallel
