"""Running plans on a GPU, apart from how its kernels are queued."""

from __future__ import annotations

import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.gpu.device import Device
from rushlight.backends.gpu.host_calls import HostCallStep
from rushlight.backends.gpu.linking import Linked
from rushlight.backends.gpu.places import Array, is_worth_remembering
from rushlight.backends.host import format_bytes
from rushlight.compiler import Backend, Code, Frame, Plan, Target
from rushlight.compiler.binding import bound
from rushlight.compiler.ir.kernels import Kernel
from rushlight.compiler.program import Timer
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.dtypes import Number, as_dtype
from rushlight.ir.primitive import Primitive
from rushlight.ir.shapes import dense_strides
from rushlight.ir.symbols import Values

D = TypeVar("D", bound=Device)


class GpuBackend(Backend, Generic[D]):
    is_host = False
    target: Target

    def __init__(self, name: str, gpu: D, target: Target) -> None:
        self.name, self.gpu, self.target = name, gpu, target
        # The GPU runs one program after another, so threads lose nothing by queueing in turn.
        self.turn = threading.RLock()

    @abstractmethod
    def code_for(self, plan: Plan) -> GpuCode:
        """`plan` has no symbols."""

    def compute(self, op: Primitive, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        """Queue a host call if the GPU has a routine that suits it, and say whether it has."""
        return False

    def spare_memory(self) -> None:
        """Let go of what is kept only for later runs."""

    def fill(self, address: int, memory: NDArray[np.uint8]) -> None:
        """Write all of a new buffer."""
        self.gpu.write(address, memory)

    def could_hold(self, nbytes: int) -> bool:
        return nbytes <= self.gpu.capacity

    def allocate(self, nbytes: int) -> tuple[object, int]:
        try:
            try:
                return self.gpu.allocate(nbytes)
            except MemoryError:
                self.spare_memory()
                return self.gpu.allocate(nbytes)
        except MemoryError as error:
            size = format_bytes(nbytes)
            raise MemoryError(f"cannot allocate {size} on {self.name}: {error}") from None

    def empty(self, layout: Layout) -> Buffer:
        self.gpu.attach()
        return Buffer(layout, *self.allocate(layout.nbytes))

    def upload(self, array: NDArray[Any], *, share: bool = False) -> Buffer:
        dtype = as_dtype(array.dtype)
        buffer = self.empty(Layout(array.shape, dtype, dense_strides(array.shape)))
        memory = np.ascontiguousarray(array, dtype.numpy).reshape(-1).view(np.uint8)
        self.fill(buffer.address, memory)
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
                return self.code_for(bound(plan, values) if values else plan)

        return code


class GpuCode(Code):
    def __init__(self, backend: GpuBackend[Any], plan: Plan, linked: Linked) -> None:
        self.backend, self._plan, self.linked = backend, plan, linked

    @property
    def plan(self) -> Plan:
        return self._plan

    @abstractmethod
    def frame(self, given: list[Any]) -> GpuFrame:
        """`given` has the address of each buffer, and each number."""

    def start(self, given: Sequence[Buffer | Number]) -> Frame:
        self.backend.gpu.attach()
        buffers: Sequence[Any] = given
        for check, index, checked in self.linked.checks:
            check.compute(checked.within(self.backend.bytes_of(buffers[index])))
        return self.frame([x.address if type(x) is Buffer else x for x in given])


class GpuFrame(Frame):
    """No argument is overwritten before the last host call, and nothing after it raises."""

    def __init__(self, code: GpuCode, bases: list[Any]) -> None:
        self._backend, self._steps, self.bases = code.backend, code.linked.steps, bases
        # What is left to queue, once the run is irreversible.
        self._rest: deque[Callable[[], None]] | None = None

    @abstractmethod
    def pieces(self, is_stepwise: bool) -> Sequence[Any]:
        """The host calls and what goes between them. If `is_stepwise`, each is one step."""

    @abstractmethod
    def batch(self, pieces: list[Any]) -> Callable[[], None]:
        """What queues `pieces`, which are no host calls. It does so once, however often called."""

    @property
    def is_irreversible(self) -> bool:
        return self._rest is not None

    def run(self, timer: Timer | None) -> None:
        with self._backend.turn:
            if self._rest is None:
                self._rest = deque(self._timed(timer) if timer else self._untimed())
            while self._rest:
                self._rest[0]()
                self._rest.popleft()

    def _call(self, step: HostCallStep) -> None:
        step.run(self._backend.gpu, self.bases, self._backend.compute)

    def _untimed(self) -> Iterator[Callable[[], None]]:
        """Run up to the last host call, and give the rest."""
        waiting = list[Any]()
        for piece in self.pieces(is_stepwise=False):
            if isinstance(piece, HostCallStep):
                self.batch(waiting)()
                waiting = []
                self._call(piece)
            else:
                waiting.append(piece)
        yield self.batch(waiting)

    def _timed(self, timer: Timer) -> Iterator[Callable[[], None]]:
        """Like `_untimed`, but kernel by kernel, waiting for each."""

        def timed(kernel: Kernel, action: Callable[[], None]) -> None:
            timer(kernel, time.perf_counter(), self._backend.gpu.seconds_for(action))

        waiting = list[Callable[[], None]]()
        steps = zip(self._steps, self.pieces(is_stepwise=True), strict=True)
        for kernel, group in groupby(steps, lambda pair: pair[0].kernel):
            pieces = [piece for _, piece in group]
            if isinstance(pieces[0], HostCallStep):
                for action in waiting:
                    action()
                waiting = []
                for piece in pieces:
                    timed(kernel, partial(self._call, piece))
            else:
                waiting.append(partial(timed, kernel, self.batch(pieces)))
        yield from waiting
