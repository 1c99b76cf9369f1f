"""The simulated GPU: memory with known bounds, and NumPy in the place of CuPy."""

import ctypes
import weakref
from collections import Counter
from contextlib import contextmanager
from functools import partial
from time import perf_counter

import numpy as np

from rushlight.backends.cuda.codegen.builder import LARGEST_BLOCK
from rushlight.backends.cuda.device import Batch, Gpu, Queue
from rushlight.backends.cuda.system.blas import Blas
from rushlight.backends.gpu.places import Array
from rushlight.ir.dtypes import bfloat16, uint8
from tests.backends.cuda.simulation import scheduler, translation
from tests.backends.cuda.simulation.arrays import LIBRARY, FlushingArray
from tests.backends.cuda.simulation.cublas import Cublas

_ALIGNMENT = 256


class KernelFaultError(AssertionError):
    pass


class _Allocation:
    """It starts out as NaNs, which show if they are read."""

    def __init__(self, nbytes, live):
        self._live, self.address = live, None
        self._memory = np.full(nbytes + 2 * _ALIGNMENT, 0xFF, np.uint8)
        self.address = self._memory.ctypes.data + _ALIGNMENT & -_ALIGNMENT
        live[self.address] = self.address + nbytes

    def __del__(self):
        self._live.pop(self.address, None)


class _Window:
    def __init__(self, x, owner):
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (x.address, False),
            "shape": x.shape,
            "typestr": "u2" if x.dtype is bfloat16 else x.dtype.numpy.str,
            "strides": x.byte_strides,
        }


class SimulatedGpu(Gpu, Queue):
    """`events` counts what the host asks of it."""

    name, dlpack_device = "a simulated GPU", (2, 0)
    errors = (KernelFaultError,)

    def __init__(self, on_load=lambda ir: None, capacity=1 << 33):
        self.queue, self.capacity, self.events = self, capacity, Counter()
        self.on_load, self._live, self._is_replaying = on_load, {}, False
        self._blas = Blas(Cublas(self._checked, partial(self._note, "product")), 0, 0)
        self._own = [_Allocation(n, {}) for n in (64, LARGEST_BLOCK * translation.RECORD_BYTES)]

    def _note(self, event):
        self.events[event] += not self._is_replaying

    def attach(self):
        pass

    def allocate(self, nbytes):
        if nbytes + sum(end - start for start, end in self._live.copy().items()) > self.capacity:
            raise MemoryError("it is full")
        allocation = _Allocation(nbytes, self._live)
        return allocation, allocation.address

    def _checked(self, x):
        start, nbytes = x.span
        if nbytes and not any(a <= start <= b - nbytes for a, b in self._live.copy().items()):
            raise KernelFaultError(f"{x} is not allocated")
        return np.asarray(_Window(x, None)).view(x.dtype.numpy)

    def write(self, address, source):
        self._checked(Array(address, (source.nbytes,), uint8, (1,)))[:] = source.view(np.uint8)

    def read(self, address, nbytes):
        self._note("wait")
        return self._checked(Array(address, (nbytes,), uint8, (1,))).copy()

    def load(self, ir):
        self.on_load(ir)
        return translation.load(ir)

    def launch(self, kernel, blocks, threads, parameters):
        return partial(self._launch, kernel, blocks, threads, parameters)

    def _launch(self, kernel, blocks, threads, parameters):
        self._note("launch")
        assert 0 < blocks < 2**31 and 0 < threads <= LARGEST_BLOCK and threads % 32 == 0
        bounds = np.array(sorted(self._live.copy().items()), np.int64)
        spare, records = (allocation.address for allocation in self._own)
        context = np.array([0, bounds.ctypes.data, bounds.size, spare, 0], np.int64)
        words = ctypes.c_int64.from_address(parameters).value
        scheduler.run_grid(kernel["entry"], words, blocks, threads, records, context.ctypes.data)
        if fault := context[scheduler.FAULT]:
            raise KernelFaultError(f"a kernel {scheduler.FAULTS[fault]}")

    def multiply(self, gemm, left, right, result):
        return self._blas.multiply(gemm, left, right, result)

    def record(self, make):
        self._note("recording")
        return partial(self._replay, list(make(self)))

    def _replay(self, commands):
        self._note("graph")
        self._is_replaying = True
        try:
            Batch(self, commands)()
        finally:
            self._is_replaying = False

    def seconds_for(self, queue):
        start = perf_counter()
        queue()
        return perf_counter() - start

    @contextmanager
    def array_library(self):
        with np.errstate(all="ignore"):
            yield LIBRARY

    def shown(self, x, owner=None):
        return np.asarray(_Window(x, owner)).view(FlushingArray)

    def address_of(self, array):
        start = array.ctypes.data
        if array.flags.c_contiguous and start not in self._live:
            self._live[start] = start + array.nbytes
            weakref.finalize(array, self._live.pop, start)
        return start
