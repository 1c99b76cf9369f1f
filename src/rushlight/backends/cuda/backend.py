"""Running plans on a GPU."""

from __future__ import annotations

import struct
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.cuda.buffers import GpuBuffer
from rushlight.backends.cuda.gpu import Batch, Command, Gpu
from rushlight.backends.cuda.library import HostStep
from rushlight.backends.cuda.linking import Linked
from rushlight.backends.cuda.places import Array
from rushlight.backends.cuda.products import Gemm
from rushlight.backends.cuda.program import Piece, Program, product_command
from rushlight.backends.host import Layout, format_bytes
from rushlight.backends.protocol import Backend, Commit, Executable, kernel_timer, uninterrupted
from rushlight.compiler import Job, Plan, Target, plan
from rushlight.compiler.ir.kernels import Kernel
from rushlight.ir.dtypes import Number, as_dtype
from rushlight.ir.node import Buffer
from rushlight.ir.shapes import dense_strides

# An arena above this size is given up after so many runs in a row have needed less than half of it.
_LARGE_ARENA, _PATIENCE = 1 << 28, 64


class _Arena:
    """The memory for temporaries. Plans run one after another on the GPU, so all can share it."""

    __slots__ = ("address", "owner", "size", "underused")

    def __init__(self, size: int, owner: object, address: int) -> None:
        self.size, self.owner, self.address, self.underused = size, owner, address, 0


class CudaBackend(Backend):
    is_host = False

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        # The arena is taken from here for each run, in case a signal handler starts another.
        self.idle_arenas: list[_Arena] = []

    @property
    def target(self) -> Target:
        return Target(
            self.gpu.name,
            lanes=1,
            contracts_halves=True,
            has_epilogues=False,
            has_attention=False,
            splits_k=True,
        )

    def could_hold(self, nbytes: int) -> bool:
        return nbytes <= self.gpu.capacity

    def allocate(self, nbytes: int) -> tuple[object, int]:
        try:
            try:
                return self.gpu.allocate(nbytes)
            except MemoryError:
                self.idle_arenas.clear()
                return self.gpu.allocate(nbytes)
        except MemoryError as error:
            raise MemoryError(f"cannot allocate {format_bytes(nbytes)} on cuda: {error}") from None

    def empty(self, layout: Layout) -> GpuBuffer:
        return GpuBuffer(layout, *self.allocate(prod(layout[0]) * layout[1].itemsize))

    def take_arena(self, size: int) -> _Arena:
        if self.idle_arenas:
            arena = self.idle_arenas.pop()
            is_roomy = arena.size > _LARGE_ARENA and arena.size > 2 * size
            arena.underused = arena.underused + 1 if is_roomy else 0
            if arena.size >= size and arena.underused < _PATIENCE:
                return arena
            del arena
        return _Arena(size, *self.allocate(size))

    def upload(self, array: NDArray[Any], *, share: bool = False) -> GpuBuffer:
        self.gpu.attach()
        dtype = as_dtype(array.dtype)
        buffer = self.empty((array.shape, dtype, dense_strides(array.shape)))
        memory = np.ascontiguousarray(array, dtype.numpy).reshape(-1).view(np.uint8)
        self.gpu.write(buffer.address, memory)
        if buffer.remembers:
            buffer.on_host = memory.copy()
        return buffer

    def download(self, buffer: Buffer) -> NDArray[Any]:
        assert isinstance(buffer, GpuBuffer)
        array = Array(0, *buffer.layout).within(self.bytes_of(buffer))
        array.flags.writeable = False
        return array

    def bytes_of(self, buffer: GpuBuffer) -> NDArray[np.uint8]:
        memory = buffer.on_host
        if memory is None:
            self.gpu.attach()
            memory = self.gpu.read(buffer.address, buffer.nbytes)
            buffer.on_host = memory if buffer.remembers else None
        memory.flags.writeable = False
        return memory

    def prepare(self, job: Job) -> Executable:
        self.gpu.attach()
        return _Compiled(self, plan(job, self.target))


class _Compiled(Executable):
    def __init__(self, backend: CudaBackend, plan: Plan) -> None:
        self.plan: Plan = plan
        self._backend, self._gpu = backend, backend.gpu
        linked = self._linked = Linked(plan)
        self._program = Program(self._gpu, linked)
        formats = (x.word_format for x in linked.given)
        self._fill = struct.Struct(f"QQ{''.join(formats)}").pack_into
        self._words = np.empty(linked.FIRST_GIVEN + len(linked.given), np.int64)
        layouts = {plan.memory.home(result.block): result.layout for result in plan.results}
        self._new_layouts = [layouts[block] for block in linked.new_results]
        # Each output is an argument, a new result, or a result that took over an argument.
        self._outputs = [linked.given[plan.memory.home(x.block)] for x in plan.results]
        taken = {home for home in plan.memory.homes.values() if home.kind == "argument"}
        self._takeovers = [(home.index, layouts[home]) for home in layouts if home in taken]

    def run(self, arguments: Sequence[Buffer | Number], commit: Commit) -> None:
        backend = self._backend
        self._gpu.attach()
        given: list[Any] = [*arguments, *map(backend.empty, self._new_layouts)]
        for check, index, checked in self._linked.checks:
            check.compute(checked.within(backend.bytes_of(given[index])))
        arena = backend.take_arena(self._linked.arena_bytes)
        try:
            bases = [0, arena.address, *[x.address if type(x) is GpuBuffer else x for x in given]]
            self._fill(self._words.data, 0, *bases)
            for at, layout in self._takeovers:
                given[at] = given[at].taken_over(layout)
            finish = partial(commit, [given[at] for at in self._outputs])
            if (timer := kernel_timer.get()) is not None:
                self._run_timed(bases, timer, finish)
            else:
                self._run(self._program.pieces(bases, self._words), bases, finish)
        finally:
            backend.idle_arenas[:] = (arena,)

    def _run(self, pieces: list[Piece], bases: list[Any], commit: Callable[[], None]) -> None:
        """No argument is overwritten before the last library call, and nothing after it raises."""
        commands: list[Command] = []
        for piece in pieces:
            if isinstance(piece, HostStep):
                Batch(self._gpu, commands)()
                commands.clear()
                piece.run(self._gpu, bases)
            else:
                commands.append(self._command(piece, bases))
        queue = Batch(self._gpu, commands)

        def finish() -> None:
            queue()
            commit()

        uninterrupted(finish)

    def _command(self, piece: Command | Gemm, bases: list[Any]) -> Command:
        return product_command(self._gpu.queue, piece, bases) if isinstance(piece, Gemm) else piece

    def _run_timed(
        self,
        bases: list[Any],
        timer: Callable[[Kernel, float, float], None],
        commit: Callable[[], None],
    ) -> None:
        """Run kernel by kernel, waiting for each."""
        steps = zip(self._linked.steps, self._program.stepwise(self._words), strict=True)
        remaining: deque[tuple[Kernel, Callable[[], None]]] = deque()

        def advance() -> None:
            while remaining:
                kernel, queue = remaining[0]
                timer(kernel, time.perf_counter(), self._gpu.seconds_for(queue))
                remaining.popleft()

        for kernel, group in groupby(steps, lambda pair: pair[0].kernel):
            commands: list[Command] = []
            for _, piece in group:
                if isinstance(piece, HostStep):
                    remaining.append((kernel, partial(piece.run, self._gpu, bases)))
                    advance()
                else:
                    commands.append(self._command(piece, bases))
            if commands:
                remaining.append((kernel, Batch(self._gpu, commands)))

        def finish() -> None:
            advance()
            commit()

        uninterrupted(finish)
