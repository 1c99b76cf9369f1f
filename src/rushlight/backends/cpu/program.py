"""Linking a plan: its kernels, compiled, in the table that the runner reads."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from rushlight.backends.cpu import jit, runner
from rushlight.backends.cpu.launch import PARALLEL_FROM, Launch, Routine, round_up
from rushlight.backends.cpu.machine import Machine
from rushlight.backends.cpu.runner import Patch, Step
from rushlight.backends.cpu.templates import attention, contraction, rows
from rushlight.compiler import Plan
from rushlight.compiler.ir.blocks import POSITIONS, Access, Block
from rushlight.compiler.ir.kernels import (
    AttentionKernel,
    ContractionKernel,
    HostKernel,
    Kernel,
    LoopKernel,
    RecurrenceKernel,
)

# The runner returns to Python after about this many cycles on each thread, a twentieth of a second.
SLICE_CYCLES = 150_000_000

TEMPLATES: dict[type[Kernel], Callable[[Any, Machine, int], Launch]] = {
    AttentionKernel: attention.schedule,
    LoopKernel: rows.schedule,
    ContractionKernel: contraction.schedule,
}


@dataclass(frozen=True)
class _Word:
    """The address of a word of the program, which is known once the program has its memory."""

    index: int


@dataclass(frozen=True)
class Place:
    """`*base + offset` bytes, plus `scale` times the int64 at each of the `shifts`."""

    base: _Word
    offset: int = 0
    shifts: tuple[tuple[Place, int], ...] = ()


Locate = Callable[[Block], Place]


class Program:
    """The words of a linked plan.

    After the header come the *bases* that each run fills in: the arguments (an address, or a
    number itself), the new results and the arena. Parameters, patches and steps follow.
    """

    def __init__(self, plan: Plan, machine: Machine, threads: int) -> None:
        self._machine, self.threads = machine, threads
        homes = (plan.memory.home(result.block) for result in plan.results)
        self.new_results = [home for home in dict.fromkeys(homes) if home.kind == "computed"]
        given = [*plan.arguments, *self.new_results]
        self._words: list[int | _Word] = [0] * (runner.HEADER_WORDS + len(given) + 1)
        self._bases = {block: _Word(at) for at, block in enumerate(given, runner.HEADER_WORDS)}
        self._arena = Place(_Word(len(self._words) - 1))
        self._zero, self._origin = self._append([0]), self._append([_Word(0)])
        self._functions: list[jit.Function] = []
        self._steps: list[Step] = []
        # For each step, its kernel and where its parameters begin.
        self.kernels: list[tuple[Kernel, int]] = []
        self.counters: list[int] = []
        self.scratch_bytes = 0
        self.is_parallel = False

        locate = self._locator(plan, self._arena, self._given)
        for kernel in plan.kernels[: plan.memory.reversible]:
            self._link(kernel, locate)
        self.reversible_steps = len(self._steps)
        for kernel in plan.kernels[plan.memory.reversible :]:
            self._link(kernel, locate)

        self._words[runner.SCRATCH_STEP] = self.scratch_bytes
        self._words[runner.COUNT] = self.step_count = len(self._steps)
        self._words[runner.STEPS] = self._append([word for step in self._steps for word in step])
        self.words = (ctypes.c_int64 * len(self._words))()
        self.address = ctypes.addressof(self.words)
        self.words[:] = [
            self.address + 8 * w.index if isinstance(w, _Word) else w for w in self._words
        ]
        del self._words, self._steps

    def _append(self, words: Sequence[int | _Word]) -> _Word:
        self._words += words
        return _Word(len(self._words) - len(words))

    def _given(self, block: Block) -> Place:
        base = self._bases[block]
        return Place(self._origin, 8 * base.index) if block.kind == "number" else Place(base)

    def _locator(self, plan: Plan, arena: Place, outside: Locate) -> Locate:
        def locate(block: Block) -> Place:
            home = plan.memory.home(block)
            if home in plan.memory.arena_offsets:
                return Place(arena.base, arena.offset + plan.memory.arena_offsets[home])
            return Place(self._zero) if block is POSITIONS else outside(home)

        return locate

    def _place_of(self, access: Access, locate: Locate) -> Place:
        start = locate(access.block)
        size = 1 if access.block is POSITIONS else access.block.dtype.itemsize
        shifts = [
            (self._place_of(Access(shift.block, (), shift.offset), locate), shift.stride * size)
            for shift in access.shifts
        ]
        return Place(start.base, start.offset + access.offset * size, (*start.shifts, *shifts))

    def _parameters(
        self, values: Sequence[int | Access | Routine], locate: Locate
    ) -> tuple[_Word, _Word, _Word]:
        """Add parameters and their patches. Gives where those begin, and where the patches end."""
        first = self._append([0 if isinstance(x, Access) else self._number(x) for x in values])
        patches = [
            word
            for at, x in enumerate(values, first.index)
            if isinstance(x, Access)
            for patch in self._patches(_Word(at), self._place_of(x, locate))
            for word in patch
        ]
        return first, self._append(patches), _Word(len(self._words))

    def _patches(self, word: _Word, place: Place) -> Iterator[Patch]:
        yield Patch(word, place.base, place.offset, 0)
        for source, scale in place.shifts:
            if source.shifts:
                # The offset itself moves, as in a recurrence, so its address comes first.
                yield from self._patches(address := self._append([0]), source)
                source = Place(address)
            yield Patch(word, source.base, source.offset, scale)

    def _number(self, x: int | Routine) -> int:
        if isinstance(x, int):
            return x
        self._functions.append(x.load())
        return self._functions[-1].address

    def _add_step(self, kernel: Kernel, step: Step) -> None:
        self._steps.append(step)
        self.kernels.append((kernel, step.parameters.index))

    def _link(self, kernel: Kernel, locate: Locate) -> None:
        if isinstance(kernel, HostKernel):
            parameters, patches, end = self._parameters((*kernel.inputs, *kernel.outputs), locate)
            flag = _Word(parameters.index + len(kernel.inputs) - 1) if kernel.is_conditional else 0
            self._add_step(
                kernel, Step(runner.CALL_PYTHON, parameters, flag, 0, patches, end, 1, False)
            )
            return
        if isinstance(kernel, RecurrenceKernel):
            self._link_loop(kernel, locate)
            return
        launch = TEMPLATES[type(kernel)](kernel, self._machine, self.threads)
        function = self._number(launch.routine)
        parameters, patches, end = self._parameters(list(launch.values()), locate)
        self.scratch_bytes = max(self.scratch_bytes, round_up(launch.scratch_bytes + 128, 128))
        is_parallel = self.threads > 1 and launch.tasks > 1 and launch.cycles >= PARALLEL_FROM
        self.is_parallel |= is_parallel
        # A long kernel is several steps, between which Ctrl-C is heard.
        each = launch.cycles / launch.tasks / self.threads
        most = round_up(int(SLICE_CYCLES / each) + 1, self.threads)
        for first in range(0, launch.tasks, most):
            tasks = min(most, launch.tasks - first)
            self._add_step(
                kernel,
                Step(
                    function,
                    parameters,
                    first,
                    tasks,
                    patches,
                    end,
                    int(each * tasks) + 1,
                    is_parallel,
                ),
            )

    def _link_loop(self, loop: RecurrenceKernel, locate: Locate) -> None:
        body, counter, first = loop.body, self._append([0]), len(self._steps)
        self.counters.append(counter.index)
        homes = (body.memory.home(result.block) for result in body.results)
        bound = dict(zip((*body.arguments, *homes), (*loop.arguments, *loop.results), strict=True))

        def outside(block: Block) -> Place:
            access, step = bound[block]
            start = self._place_of(access, locate)
            turn = Place(self._origin, 8 * counter.index), step * block.dtype.itemsize
            return Place(start.base, start.offset, (*start.shifts, turn)) if step else start

        inside = self._locator(body, self._place_of(loop.arena, locate), outside)
        for kernel in body.kernels:
            self._link(kernel, inside)
        self._add_step(loop, Step(runner.REPEAT, counter, first, loop.length, 0, 0, 1, False))
