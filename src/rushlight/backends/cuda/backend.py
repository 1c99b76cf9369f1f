"""Running plans on a GPU."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.arenas import Arenas
from rushlight.backends.cuda.codegen.builder import PtxBuilder
from rushlight.backends.cuda.commands import Commands, Piece, product_command
from rushlight.backends.cuda.device import Batch, Command, Gpu
from rushlight.backends.cuda.host_calls import HostCallStep
from rushlight.backends.cuda.linking import Linked
from rushlight.backends.cuda.places import Array, is_worth_remembering
from rushlight.backends.cuda.products import Gemm
from rushlight.backends.gpu.dispatch import Dispatch
from rushlight.backends.host import format_bytes
from rushlight.compiler import Backend, Code, Frame, Plan, Target
from rushlight.compiler.binding import bound
from rushlight.compiler.ir.kernels import Kernel
from rushlight.compiler.passes.link import FIRST_GIVEN, bases_format
from rushlight.compiler.program import Timer
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.dtypes import Number, as_dtype
from rushlight.ir.shapes import dense_strides
from rushlight.ir.symbols import Values


class CudaBackend(Backend):
    is_host = False

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.arenas = gpu, Arenas(self.allocate)
        # The GPU runs one program after another, so threads lose nothing by queueing in turn.
        self.turn = threading.RLock()
        self.target = Target(
            gpu.name,
            lanes=1,
            contracts_halves=True,
            has_epilogues=False,
        )

    def could_hold(self, nbytes: int) -> bool:
        return nbytes <= self.gpu.capacity

    def allocate(self, nbytes: int) -> tuple[object, int]:
        try:
            try:
                return self.gpu.allocate(nbytes)
            except MemoryError:
                self.arenas.idle.clear()
                return self.gpu.allocate(nbytes)
        except MemoryError as error:
            raise MemoryError(f"cannot allocate {format_bytes(nbytes)} on cuda: {error}") from None

    def empty(self, layout: Layout) -> Buffer:
        self.gpu.attach()
        return Buffer(layout, *self.allocate(layout.nbytes))

    def upload(self, array: NDArray[Any], *, share: bool = False) -> Buffer:
        dtype = as_dtype(array.dtype)
        buffer = self.empty(Layout(array.shape, dtype, dense_strides(array.shape)))
        memory = np.ascontiguousarray(array, dtype.numpy).reshape(-1).view(np.uint8)
        self.gpu.write(buffer.address, memory)
        if is_worth_remembering(dtype, memory.nbytes):
            buffer.copies = {"host": memory.copy()}
        return buffer

    def download(self, buffer: Buffer) -> NDArray[Any]:
        array = Array.of(buffer).within(self.bytes_of(buffer), buffer.address)
        array.flags.writeable = False
        return array

    def bytes_of(self, buffer: Buffer) -> NDArray[np.uint8]:
        memory: NDArray[np.uint8] | None = (buffer.copies or {}).get("host")
        if memory is None:
            self.gpu.attach()
            memory = self.gpu.read(buffer.address, buffer.layout.nbytes)
            if is_worth_remembering(buffer.layout.dtype, memory.nbytes) and not buffer.is_volatile:
                buffer.copies = {"host": memory}
        memory.flags.writeable = False
        return memory

    def load(self, plan: Plan) -> Callable[[Values], Code]:
        def code(values: Values) -> Code:
            self.gpu.attach()
            with self.turn:
                return _CudaCode(self, bound(plan, values) if values else plan)

        return code

    def llvm_ir(self, plan: Plan) -> Iterator[tuple[int, str]]:
        for number, steps in Linked(plan).by_kernel.items():
            forms = dict.fromkeys(x.action.form for x in steps if isinstance(x.action, Dispatch))
            yield from ((number, form.text(PtxBuilder)) for form in forms)


class _CudaCode(Code):
    def __init__(self, backend: CudaBackend, plan: Plan) -> None:
        self.backend, self._plan, self.linked = backend, plan, Linked(plan)
        self.commands = Commands(backend.gpu, self.linked)
        self.fill = bases_format(plan).pack_into
        self.words = np.empty(FIRST_GIVEN + len(plan.given), np.int64)

    @property
    def plan(self) -> Plan:
        return self._plan

    def start(self, given: Sequence[Buffer | Number]) -> Frame:
        self.backend.gpu.attach()
        buffers: Sequence[Any] = given
        for check, index, checked in self.linked.checks:
            check.compute(checked.within(self.backend.bytes_of(buffers[index])))
        return _CudaFrame(self, given)


class _CudaFrame(Frame):
    """No argument is overwritten before the last host call, and nothing after it raises."""

    def __init__(self, code: _CudaCode, given: Sequence[Buffer | Number]) -> None:
        self._code, self._gpu = code, code.backend.gpu
        self._arena = code.backend.arenas.take(code.linked.arena_bytes)
        self._bases = [
            0,
            self._arena.address,
            *[x.address if type(x) is Buffer else x for x in given],
        ]
        # What is left to queue, once the run is irreversible.
        self._rest: deque[Callable[[], None]] | None = None

    @property
    def is_irreversible(self) -> bool:
        return self._rest is not None

    def run(self, timer: Timer | None) -> None:
        code = self._code
        with code.backend.turn:
            if self._rest is None:
                code.fill(code.words.data, 0, *self._bases)
                self._rest = deque(self._timed(timer) if timer else self._untimed())
            while self._rest:
                self._rest[0]()
                self._rest.popleft()

    def close(self) -> None:
        self._code.backend.arenas.idle.append(self._arena)

    def _untimed(self) -> Iterator[Batch]:
        """Run up to the last host call, and give the rest."""
        commands: list[Command] = []
        for piece in self._code.commands.pieces(self._bases, self._code.words):
            if isinstance(piece, HostCallStep):
                Batch(self._gpu, commands)()
                commands = []
                piece.run(self._gpu, self._bases)
            else:
                commands.append(self._command(piece))
        yield Batch(self._gpu, commands)

    def _timed(self, timer: Timer) -> Iterator[Callable[[], None]]:
        """Like `_untimed`, but kernel by kernel, waiting for each."""

        def timed(kernel: Kernel, action: Callable[[], None]) -> None:
            timer(kernel, time.perf_counter(), self._gpu.seconds_for(action))

        code, waiting = self._code, list[Callable[[], None]]()
        steps = zip(code.linked.steps, code.commands.stepwise(code.words), strict=True)
        for kernel, group in groupby(steps, lambda pair: pair[0].kernel):
            pieces = [piece for _, piece in group]
            if isinstance(pieces[0], HostCallStep):
                for action in waiting:
                    action()
                waiting = []
                for piece in pieces:
                    timed(kernel, partial(piece.run, self._gpu, self._bases))  # type: ignore[union-attr]
            else:
                waiting.append(
                    partial(timed, kernel, Batch(self._gpu, list(map(self._command, pieces))))
                )
        yield from waiting

    def _command(self, piece: Piece) -> Command:
        assert not isinstance(piece, HostCallStep)
        return (
            product_command(self._gpu.queue, piece, self._bases)
            if isinstance(piece, Gemm)
            else piece
        )
