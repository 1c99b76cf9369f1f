"""A plan as the int64 words that the runner reads."""

from __future__ import annotations

from array import array
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from rushlight.backends.cpu import jit, runner
from rushlight.backends.cpu.runner import BASES, Header, Patch, Step
from rushlight.backends.cpu.schedules import MAX_LAUNCHES, Schedule, anonymous
from rushlight.codegen.loops import round_up
from rushlight.codegen.machine import Machine
from rushlight.compiler import Plan
from rushlight.compiler.ir.kernels import HostKernel, Kernel, RecurrenceKernel
from rushlight.compiler.passes.link import FIRST_GIVEN, Linker, Place
from rushlight.ir.symbols import Symbol, Values, concrete


class Words(NamedTuple):
    """A table for one set of extents and one number of threads."""

    words: array[int]
    threads: int
    is_parallel: bool
    # The bytes of temporaries and workspace, and those of scratch memory for each thread.
    shared_bytes: int
    scratch_bytes: int
    # What keeps its code loaded.
    routines: list[Any]


class Table:
    """The runner's header and the bases; addresses, patches and steps; and then the launches.

    Only the launches and some patches depend on extents. Words refer to each other by number, so a
    frame is a plain copy.
    """

    def __init__(self, plan: Plan, machine: Machine) -> None:
        self._machine, self._temporaries = machine, plan.arena_bytes
        self._words: list[Any] = [0] * (BASES + FIRST_GIVEN + len(plan.given))
        self._steps: list[Step] = []
        # For each step, its kernel and where its addresses begin.
        self.steps: list[tuple[Kernel, int]] = []
        # Each distinct kernel, and the words that say where its launches are.
        self._kernels: dict[Hashable, tuple[Kernel, int]] = {}
        self._schedules: dict[int, list[Schedule]] = {}

        linker = Linker.of(plan)
        for kernel in plan.kernels[: plan.memory.reversible]:
            self._add(kernel, linker)
        self.reversible_steps = len(self._steps)
        for kernel in plan.kernels[plan.memory.reversible :]:
            self._add(kernel, linker)

        words = self._words
        words[runner.COUNT] = len(self._steps)
        words[runner.STEPS] = self._append([word for step in self._steps for word in step])
        self._varying = [(at, x.slot) for at, x in enumerate(words) if type(x) is Symbol]
        self._fixed = array("q", [0 if type(x) is Symbol else x for x in words])
        self._directory = [entry for _, entry in self._kernels.values()]
        self._distinct = [kernel for kernel, _ in self._kernels.values()]
        del self._words, self._steps, self._kernels

    def bind(self, values: Values, threads: int) -> Words:
        """The words for the extents whose symbols have `values`. Missing code is compiled now."""
        if (schedules := self._schedules.get(threads)) is None:
            schedules = [Schedule(x, self._machine, threads, bool(values)) for x in self._distinct]
            self._schedules = {threads: schedules}
        words, tail = self._fixed[:], list[Any]()
        for at, slot in self._varying:
            words[at] = values[slot]
        places, scratch, workspace, is_parallel = [], 0, 0, False
        for entry, schedule in zip(self._directory, schedules, strict=True):
            launches, first = schedule.launches(values), len(tail)
            tail += launches.words
            places += [first + at for at in launches.routines]
            for at, start in enumerate(launches.starts, entry):
                words[at] = len(words) + first + start
                is_parallel |= tail[first + start + _IS_PARALLEL]
            if launches.scratch_bytes > scratch:
                scratch = launches.scratch_bytes
            if launches.workspace_bytes > workspace:
                workspace = launches.workspace_bytes
        routines = [tail[at] for at in places]
        jit.load(routines, threads)
        for at, routine in zip(places, routines, strict=True):
            tail[at] = routine.function.address
        words.fromlist(tail)
        words[runner.SCRATCH_STEP], words[runner.THREADS] = scratch, threads
        shared = concrete(self._temporaries, values) + round_up(workspace, 128)
        return Words(words, threads, is_parallel, shared, scratch, routines)

    def _append(self, words: Sequence[Any]) -> int:
        self._words += words
        return len(self._words) - len(words)

    def _addresses(self, places: Sequence[Place], room: int = 0) -> tuple[int, int, int]:
        """Add `room`, words for `places` and their patches. Gives both starts, and the end."""
        first = self._append([0] * (room + len(places)))
        patches = [
            word
            for at, place in enumerate(places, first + room)
            for patch in self._patches(at, place)
            for word in patch
        ]
        return first, self._append(patches), len(self._words)

    def _patches(self, word: int, place: Place) -> Iterator[Patch]:
        yield Patch(word, *_start_of(place), 0)
        for source, scale in place.shifts:
            if source.shifts:
                # The offset itself moves, as in a recurrence, so its address comes first.
                yield from self._patches(address := self._append([0]), source)
                source = Place(address - BASES)
            yield Patch(word, *_start_of(source), scale)

    def _add_step(self, kernel: Kernel, step: Step) -> None:
        self._steps.append(step)
        self.steps.append((kernel, step.addresses))

    def _add(self, kernel: Kernel, linker: Linker) -> None:
        if isinstance(kernel, HostKernel):
            words = self._addresses([*map(linker.place_of, (*kernel.inputs, *kernel.outputs))])
            flag = words[0] + len(kernel.inputs) - 1 if kernel.is_conditional else 0
            self._add_step(kernel, Step(runner.CALL_PYTHON, *words, link=flag))
        elif isinstance(kernel, RecurrenceKernel):
            counter, first = self._append([0, kernel.length]), len(self._steps)
            inside = linker.inside(kernel, Place(counter - BASES, is_number=True))
            for member in kernel.body.kernels:
                self._add(member, inside)
            self._add_step(kernel, Step(runner.REPEAT, counter, link=first))
        else:
            key, build, accesses = anonymous(kernel)
            if key not in self._kernels:
                self._kernels[key] = build(), self._append([0] * MAX_LAUNCHES)
            entry = self._kernels[key][1]
            words = self._addresses([linker.workspace, *map(linker.place_of, accesses)], room=1)
            self._add_step(kernel, Step(runner.LAUNCH, *words, link=entry))
            for later in range(entry + 1, entry + MAX_LAUNCHES):
                self._add_step(kernel, Step(runner.LAUNCH, words[0], link=later))


_IS_PARALLEL = Header._fields.index("is_parallel")


def llvm_ir(plan: Plan, machine: Machine, threads: int) -> Iterator[tuple[int, str]]:
    """Each function that a `Table` would load, after the number of its kernel in `plan`."""
    for number, kernel in enumerate(plan.kernels):
        if isinstance(kernel, RecurrenceKernel):
            yield from ((number, ir) for _, ir in llvm_ir(kernel.body, machine, threads))
        elif not isinstance(kernel, HostKernel):
            launches = Schedule(anonymous(kernel)[1](), machine, threads, False).launches(())
            yield from ((number, launches.words[at].ir(machine)) for at in launches.routines)


def _start_of(place: Place) -> tuple[int, int]:
    """The word that holds the base of `place`, and the bytes to add. A number is read in place."""
    word = BASES + place.slot
    return (runner.ORIGIN, 8 * word + place.offset) if place.is_number else (word, place.offset)
