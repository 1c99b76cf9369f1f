"""Running plans on the CPU."""

from __future__ import annotations

import struct
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rushlight.backends.cpu import runner
from rushlight.backends.cpu.machine import host
from rushlight.backends.cpu.packing import WithPackedWeights
from rushlight.backends.cpu.program import SLICE_CYCLES, Program
from rushlight.backends.cpu.threads import get_num_threads, pool
from rushlight.backends.host import HostBackend, HostBuffer, allocate, reserves
from rushlight.backends.protocol import Commit, Executable, kernel_timer, uninterrupted
from rushlight.backends.reference.primitives import evaluate
from rushlight.compiler import Job, Plan, Target, plan
from rushlight.compiler.ir.kernels import HostKernel, Kernel
from rushlight.ir.dtypes import Number
from rushlight.ir.node import Buffer
from rushlight.ir.primitive import MultiPrimitive

# An arena above this size is given up after so many runs in a row have needed less than half of it.
_LARGE_ARENA, _PATIENCE = 1 << 26, 64
# Linking takes a step for each slice of work, so above this size it first asks for the memory.
_DOUBTFUL_BYTES = 1 << 38
# Each run fills in the words from this byte on: the next step, the scratch memory and the bases.
_FILLED = 8 * runner.NEXT


class CpuBackend(HostBackend):
    @property
    def target(self) -> Target:
        return host().target

    def prepare(self, job: Job) -> Executable:
        compiled = _compile(job)
        return WithPackedWeights(job, compiled, _compile) if compiled.plan.packable else compiled


def _compile(job: Job) -> _Compiled:
    return _Compiled(plan(job, host().target))


class _Arena:
    """The memory for temporaries and scratch, which all plans share."""

    __slots__ = ("address", "memory", "size", "underused")
    # The arena is taken from here for each run, in case a signal handler starts another.
    idle: list[_Arena] = []  # noqa: RUF012

    def __init__(self, size: int) -> None:
        self.memory, self.address = allocate(size)
        self.size, self.underused = size, 0

    @classmethod
    def take(cls, size: int) -> _Arena:
        if cls.idle:
            arena = cls.idle.pop()
            is_roomy = arena.size > _LARGE_ARENA and arena.size > 2 * size
            arena.underused = arena.underused + 1 if is_roomy else 0
            if arena.size >= size and arena.underused < _PATIENCE:
                return arena
            del arena
        return cls(size)


reserves.append(_Arena.idle.clear)


class _Compiled(Executable):
    def __init__(self, plan: Plan) -> None:
        self.plan: Plan = plan
        largest = max([plan.memory.arena_bytes, *(result.block.nbytes for result in plan.results)])
        if largest > _DOUBTFUL_BYTES:
            allocate(largest)
        self._run, self._runner = runner.runner()
        program = self._program = Program(plan, host(), get_num_threads())
        formats = (x.word_format for x in plan.arguments)
        self._fill = struct.Struct(f"QQ{''.join(formats)}{len(program.new_results) + 1}Q").pack_into
        layouts = {plan.memory.home(result.block): result.layout for result in plan.results}
        self._new_layouts = [layouts[block] for block in program.new_results]
        # Each output is an argument, a new result, or a result that took over an argument.
        places = {block: at for at, block in enumerate((*plan.arguments, *program.new_results))}
        homes = {result: plan.memory.home(result.block) for result in plan.results}
        self._outputs = [places[homes[result]] for result in plan.results]
        self._takeovers = [
            (places[home], result.layout)
            for result, home in homes.items()
            if home.kind == "argument" and home is not result.block
        ]

    def run(self, arguments: Sequence[Buffer | Number], commit: Commit) -> None:
        program, threads = self._program, pool.wanted or 1
        if program.threads != threads:
            program = self._program = Program(self.plan, host(), threads)
        workers = pool.staff(threads) if program.is_parallel else 1
        given: list[Any] = [*arguments, *map(HostBuffer.empty, self._new_layouts)]
        temporaries = self.plan.memory.arena_bytes
        arena = _Arena.take(temporaries + workers * program.scratch_bytes)
        bases = [x.address if type(x) is HostBuffer else x for x in given]
        self._fill(program.words, _FILLED, 0, arena.address + temporaries, *bases, arena.address)
        for counter in program.counters:
            program.words[counter] = 0
        for at, layout in self._takeovers:
            given[at] = given[at].taken_over(layout)
        outputs = list(map(given.__getitem__, self._outputs))
        try:
            self._finish(program, commit, outputs)
        except BaseException:
            # There is no way back once an argument is overwritten, or `commit` has begun.
            at = program.words[runner.NEXT]
            if at > program.reversible_steps or at == program.step_count:
                uninterrupted(partial(self._finish, program, commit, outputs))
            raise
        finally:
            _Arena.idle[:] = (arena,)

    def _finish(self, program: Program, commit: Commit, outputs: list[Buffer]) -> None:
        """Run the program from where it stands to its end."""
        if (timer := kernel_timer.get()) is not None:
            self._advance_timed(program, timer)
        while program.words[runner.NEXT] < program.step_count:
            self._step(program, SLICE_CYCLES)
        commit(outputs)

    def _step(self, program: Program, budget: int) -> None:
        words = program.words
        self._run(program.address, pool.address, budget)
        if words[runner.IS_WAITING]:
            kernel, first = program.kernels[words[runner.NEXT]]
            assert isinstance(kernel, HostKernel)
            _call_library(kernel, words[first : first + len(kernel.inputs) + len(kernel.outputs)])
            words[runner.NEXT] += 1

    def _advance_timed(
        self, program: Program, timer: Callable[[Kernel, float, float], None]
    ) -> None:
        while (at := program.words[runner.NEXT]) < program.step_count:
            kernel, start = program.kernels[at][0], time.perf_counter()
            while (
                program.step_count > (at := program.words[runner.NEXT])
                and program.kernels[at][0] is kernel
            ):
                self._step(program, 0)
            timer(kernel, start, time.perf_counter() - start)


def _call_library(kernel: HostKernel, addresses: Sequence[int]) -> None:
    node = kernel.node
    is_bundle = isinstance(node.op, MultiPrimitive)
    declared = (
        node.op.result_types(*node.inputs)
        if isinstance(node.op, MultiPrimitive)
        else [(node.shape, node.dtype)]
    )
    types = [*((x.shape, x.dtype) for x in node.inputs), *declared]
    buffers = [
        HostBuffer((shape, dtype, access.strides), None, address)
        for (shape, dtype), access, address in zip(
            types, (*kernel.inputs, *kernel.outputs), addresses, strict=True
        )
    ]
    count = len(kernel.inputs)
    with np.errstate(all="ignore"):
        results = evaluate(node, [buffer.array() for buffer in buffers[:count]])
        for buffer, result in zip(
            buffers[count:], results if is_bundle else [results], strict=True
        ):
            buffer.array(writable=True)[...] = result
