"""A plan's kernels, compiled, in the table that the runner reads."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rushlight.backends.cpu import jit, runner
from rushlight.backends.cpu.launch import PARALLEL_FROM, Launch, Routine
from rushlight.backends.cpu.runner import BASES, SLICE_CYCLES, Patch, Step
from rushlight.backends.cpu.templates import attention, contraction, rows
from rushlight.codegen.loops import round_up
from rushlight.codegen.machine import Machine
from rushlight.compiler import Plan
from rushlight.compiler.ir.blocks import Access
from rushlight.compiler.ir.kernels import (
    AttentionKernel,
    ContractionKernel,
    HostKernel,
    Kernel,
    LoopKernel,
    RecurrenceKernel,
)
from rushlight.compiler.passes.link import FIRST_GIVEN, Linker, Place

TEMPLATES: dict[type[Kernel], Callable[[Any, Machine, int], Launch]] = {
    AttentionKernel: attention.schedule,
    LoopKernel: rows.schedule,
    ContractionKernel: contraction.schedule,
}


class Table:
    """int64 words: the runner's header, the bases, then parameters, patches and steps.

    Words refer to each other by number, so a frame is a plain copy.
    """

    def __init__(self, plan: Plan, machine: Machine, threads: int) -> None:
        self._machine, self.threads = machine, threads
        self._words = [0] * (BASES + FIRST_GIVEN + len(plan.given))
        self._functions: list[jit.Function] = []
        self._steps: list[Step] = []
        # For each step, its kernel and where its parameters begin.
        self.steps: list[tuple[Kernel, int]] = []
        self.scratch_bytes = 0
        self.is_parallel = False

        linker = Linker.of(plan)
        for kernel in plan.kernels[: plan.memory.reversible]:
            self._add(kernel, linker)
        self.reversible_steps = len(self._steps)
        for kernel in plan.kernels[plan.memory.reversible :]:
            self._add(kernel, linker)

        words = self._words
        words[runner.SCRATCH_STEP], words[runner.THREADS] = self.scratch_bytes, threads
        words[runner.COUNT] = len(self._steps)
        words[runner.STEPS] = self._append([word for step in self._steps for word in step])
        self.words = array("q", words).tobytes()
        del self._words, self._steps

    def _append(self, words: Sequence[int]) -> int:
        self._words += words
        return len(self._words) - len(words)

    def _parameters(
        self, values: Sequence[int | Access | Routine], linker: Linker
    ) -> tuple[int, int, int]:
        """Add parameters and their patches. Gives where those begin, and where the patches end."""
        first = self._append([0 if isinstance(x, Access) else self._number(x) for x in values])
        patches = [
            word
            for at, x in enumerate(values, first)
            if isinstance(x, Access)
            for patch in self._patches(at, linker.place_of(x))
            for word in patch
        ]
        return first, self._append(patches), len(self._words)

    def _patches(self, word: int, place: Place) -> Iterator[Patch]:
        yield Patch(word, *_start_of(place), scale=0)
        for source, scale in place.shifts:
            if source.shifts:
                # The offset itself moves, as in a recurrence, so its address comes first.
                yield from self._patches(address := self._append([0]), source)
                source = Place(address - BASES)
            yield Patch(word, *_start_of(source), scale)

    def _number(self, x: int | Routine) -> int:
        if not isinstance(x, Routine):
            return x
        self._functions.append(x.load())
        return self._functions[-1].address

    def _add_step(self, kernel: Kernel, step: Step) -> None:
        self._steps.append(step)
        self.steps.append((kernel, step.parameters))

    def _add(self, kernel: Kernel, linker: Linker) -> None:
        if isinstance(kernel, HostKernel):
            words = self._parameters((*kernel.inputs, *kernel.outputs), linker)
            flag = words[0] + len(kernel.inputs) - 1 if kernel.is_conditional else 0
            self._add_step(kernel, Step(runner.CALL_PYTHON, *words, link=flag))
        elif isinstance(kernel, RecurrenceKernel):
            counter, first = self._append([0]), len(self._steps)
            inside = linker.inside(kernel, Place(counter - BASES, is_number=True))
            for member in kernel.body.kernels:
                self._add(member, inside)
            self._add_step(kernel, Step(runner.REPEAT, counter, tasks=kernel.length, link=first))
        else:
            self._add_launch(
                kernel, TEMPLATES[type(kernel)](kernel, self._machine, self.threads), linker
            )

    def _add_launch(self, kernel: Kernel, launch: Launch, linker: Linker) -> None:
        function = self._number(launch.routine)
        words = self._parameters(list(launch.values()), linker)
        self.scratch_bytes = max(self.scratch_bytes, round_up(launch.scratch_bytes + 128, 128))
        is_parallel = self.threads > 1 and launch.tasks > 1 and launch.cycles >= PARALLEL_FROM
        self.is_parallel |= is_parallel
        each = int(launch.cycles / launch.tasks / self.threads) + 1
        at_once = round_up(SLICE_CYCLES // each + 1, self.threads)
        self._add_step(kernel, Step(function, *words, launch.tasks, at_once, each, is_parallel))


def llvm_ir(plan: Plan, machine: Machine, threads: int) -> Iterator[tuple[int, str]]:
    """Each function that a `Table` would load, after the number of its kernel in `plan`."""
    for number, kernel in enumerate(plan.kernels):
        if isinstance(kernel, RecurrenceKernel):
            yield from ((number, ir) for _, ir in llvm_ir(kernel.body, machine, threads))
        elif not isinstance(kernel, HostKernel):
            launch = TEMPLATES[type(kernel)](kernel, machine, threads)
            for x in (launch.routine, *launch.values()):
                if isinstance(x, Routine):
                    yield number, jit.ir_for(machine, x.emit, x.types, *x.options)


def _start_of(place: Place) -> tuple[int, int]:
    """The word that holds the base of `place`, and the bytes to add. A number is read in place."""
    word = BASES + place.slot
    return (runner.ORIGIN, 8 * word + place.offset) if place.is_number else (word, place.offset)
