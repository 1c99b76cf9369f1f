"""The GPU, through CuPy. Work goes to the default stream, as CuPy's and PyTorch's does."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any

import cupy
import cupyx
import numpy as np
from cupy.cuda import driver, runtime
from numpy.typing import NDArray

from rushlight.backends.cuda.codegen.ptx import ptx_for
from rushlight.backends.cuda.device import Batch, Command, Gpu, Queue
from rushlight.backends.cuda.products import Gemm
from rushlight.backends.cuda.system import presence, toolkit
from rushlight.backends.cuda.system.blas import WORKSPACE_BYTES, Blas
from rushlight.backends.gpu.places import Array
from rushlight.backends.host import format_bytes
from rushlight.codegen.builder import ENTRY
from rushlight.ir.dtypes import bfloat16
from rushlight.ir.errors import DeviceError

# The driver sends this much from ordinary memory without waiting for the GPU. More goes through
# pinned memory, up to a size at which the wait no longer matters beside the copy.
_INLINE_BYTES, _PINNED_BYTES = 1 << 16, 1 << 26
# The host may be this many such copies ahead of the GPU.
_COPIES_AHEAD = 8
_DLPACK_CUDA = 2


class _Stream(Queue):
    def __init__(self, stream: Any, workspace: int) -> None:
        self.stream, self._workspace = stream, workspace

    def launch(self, kernel: Any, blocks: int, threads: int, parameters: int) -> Command:
        grid = blocks, 1, 1, threads, 1, 1
        return partial(driver.launchKernel, kernel.ptr, *grid, 0, self.stream.ptr, parameters, 0)

    @cached_property
    def _blas(self) -> Blas:
        return Blas(toolkit.cublas(), self.stream.ptr, self._workspace)

    def multiply(self, gemm: Gemm, left: int, right: int, result: int) -> Command:
        return self._blas.multiply(gemm, left, right, result)


class CupyGpu(Gpu):
    errors = driver.CUDADriverError, runtime.CUDARuntimeError

    def __init__(self) -> None:
        try:
            self._number = runtime.getDevice()
            properties = runtime.getDeviceProperties(self._number)
            # Graphs are recorded on a stream of their own, which other threads' work stays out of.
            apart = cupy.cuda.Stream(non_blocking=True)
        except runtime.CUDARuntimeError as error:
            raise DeviceError(
                f"CUDA cannot start: {error}", hint="Check nvidia-smi and CUDA_VISIBLE_DEVICES."
            ) from None
        if obstacle := presence.age_obstacle((properties["major"], properties["minor"])):
            raise obstacle
        self.name, self.capacity = properties["name"].decode(), properties["totalGlobalMem"]
        self.dlpack_device, self._process = (_DLPACK_CUDA, self._number), os.getpid()
        # In a pool of its own, freed memory was last used on our stream and is safe to use again.
        self._pool, self._pinned_pool = cupy.cuda.MemoryPool(), cupy.cuda.PinnedMemoryPool()
        self._copies: deque[tuple[Any, Any]] = deque()
        self._workspace, workspace = self.allocate(WORKSPACE_BYTES)
        self._default = cupy.cuda.Stream.null
        self.queue, self._recorder = _Stream(self._default, workspace), _Stream(apart, workspace)

    def attach(self) -> None:
        if os.getpid() != self._process:
            raise DeviceError(
                "CUDA cannot be used in a process that was forked after it had started",
                hint='Start processes with multiprocessing.get_context("spawn").',
            )
        runtime.setDevice(self._number)

    def allocate(self, nbytes: int) -> tuple[object, int]:
        if nbytes > self.capacity:
            raise MemoryError(f"{self.name} has {format_bytes(self.capacity)}")
        try:
            memory = self._pool.malloc(nbytes)
        except cupy.cuda.memory.OutOfMemoryError:
            used, capacity = format_bytes(self._pool.used_bytes()), format_bytes(self.capacity)
            raise MemoryError(f"this process's tensors hold {used} of its {capacity}") from None
        return memory, memory.ptr

    def write(self, address: int, source: NDArray[Any]) -> None:
        nbytes, kind = source.nbytes, runtime.memcpyHostToDevice
        if _INLINE_BYTES < nbytes <= _PINNED_BYTES:
            pinned, done = self._pinned_pool.malloc(nbytes), cupy.cuda.Event(disable_timing=True)
            np.frombuffer(pinned, source.dtype, source.size)[:] = source
            runtime.memcpyAsync(address, pinned.ptr, nbytes, kind, 0)
            done.record(self._default)
            self._copies.append((done, pinned))
            if len(self._copies) > _COPIES_AHEAD:
                oldest = self._copies.popleft()
                oldest[0].synchronize()
        elif nbytes:
            runtime.memcpyAsync(address, source.ctypes.data, nbytes, kind, 0)

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        memory = np.empty(nbytes, np.uint8)
        if nbytes:
            runtime.memcpy(memory.ctypes.data, address, nbytes, runtime.memcpyDeviceToHost)
        return memory

    def load(self, ir: str) -> Any:
        module = cupy.cuda.Module()
        module.load(ptx_for(ir))
        return module.get_function(ENTRY)

    def record(self, make: Callable[[Queue], Iterable[Command]]) -> Command:
        commands, stream = list(make(self._recorder)), self._recorder.stream
        try:
            stream.begin_capture()
            Batch(self, commands)()
            graph = stream.end_capture()
        except BaseException:
            # The stream is unusable until a failed capture is ended, which itself reports an error.
            with suppress(*self.errors):
                stream.end_capture()
            raise
        return partial(graph.launch, self._default)

    def seconds_for(self, queue: Callable[[], None]) -> float:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record(self._default)
        queue()
        end.record(self._default)
        end.synchronize()
        return float(cupy.cuda.get_elapsed_time(start, end)) / 1e3

    @contextmanager
    def array_library(self) -> Iterator[Any]:
        memory = cupy.cuda.using_allocator(self._pool.malloc)
        with self._default, memory, cupyx.errstate(linalg="raise"):
            yield cupy

    def shown(self, x: Array, owner: object = None) -> Any:
        start, nbytes = x.span
        memory = cupy.cuda.UnownedMemory(start, nbytes, owner, self._number)
        dtype = np.uint16 if x.dtype is bfloat16 else x.dtype.numpy
        first = cupy.cuda.MemoryPointer(memory, x.address - start)
        return cupy.ndarray(x.shape, dtype, first, x.byte_strides)

    def address_of(self, array: Any) -> int:
        return int(array.data.ptr)
