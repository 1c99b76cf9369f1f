"""Buffers in main memory, and the pool that spares large ones their page faults."""

from __future__ import annotations

import threading
from collections.abc import Callable
from ctypes import addressof, c_char, c_double, c_float, c_int64, memmove
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.compiler import Backend
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.dtypes import DType, as_dtype, bfloat16, float32, float64, int64
from rushlight.ir.shapes import dense_strides

# A cache line, and the widest vector.
ALIGNMENT = 64
# Below this size the system allocator keeps freed memory mapped by itself.
_POOLED_FROM = 1 << 16
# Below this size, clearing memory takes less time than getting the address of a NumPy array.
_SMALL = 1 << 13
_SMALL_TYPES = [c_char * (size + 2 * ALIGNMENT) for size in range(0, _SMALL, ALIGNMENT)]
# Idle blocks are kept up to this total, or up to the total in use if that is more.
_IDLE_BYTES = 1 << 28

_C_TYPES: dict[DType, Any] = {float32: c_float, float64: c_double, int64: c_int64}

# Each of these frees memory that is kept only to be used again.
reserves: list[Callable[[], None]] = []


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if count < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.4g} PiB"


def allocate(nbytes: int) -> tuple[object, int]:
    """Aligned, uninitialised memory: an object that keeps it alive, and its address."""
    if nbytes < _SMALL:
        small = _SMALL_TYPES[nbytes // ALIGNMENT]()
        return small, addressof(small) + ALIGNMENT - 1 & -ALIGNMENT
    try:
        memory = np.empty(nbytes + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        for give_up in reserves:
            give_up()
        try:
            memory = np.empty(nbytes + ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise MemoryError(f"cannot allocate {format_bytes(nbytes)}") from None
    return memory, addressof(c_char.from_buffer(memory.data)) + ALIGNMENT - 1 & -ALIGNMENT


class _BlockPool:
    """Large blocks that are waiting to be used again."""

    def __init__(self) -> None:
        # By size, with the size that was used longest ago first.
        self._idle: dict[int, list[tuple[object, int]]] = {}
        self._idle_bytes = self._leased_bytes = 0
        # Skipped while it is held: the collector can return a block while this thread takes one.
        self._busy = threading.Lock()
        reserves.append(self._clear)

    def _clear(self) -> None:
        if not self._busy.locked():
            with self._busy:
                self._idle, self._idle_bytes = {}, 0

    def take(self, size: int) -> tuple[object, int]:
        block = None
        if not self._busy.locked():
            with self._busy:
                if blocks := self._idle.get(size):
                    self._idle_bytes -= size
                    block = blocks.pop()
        if block is None:
            block = allocate(size)
        self._leased_bytes += size
        return block

    def give_back(self, size: int, block: tuple[object, int]) -> None:
        self._leased_bytes -= size
        if self._busy.locked():
            return
        with self._busy:
            blocks = self._idle[size] = self._idle.pop(size, [])
            blocks.append(block)
            self._idle_bytes += size
            while self._idle_bytes > max(_IDLE_BYTES, self._leased_bytes):
                oldest = next(iter(self._idle))
                if self._idle[oldest]:
                    self._idle[oldest].pop()
                    self._idle_bytes -= oldest
                else:
                    del self._idle[oldest]


class _Lease:
    """A block that returns to the pool when nothing points at it."""

    __slots__ = ("block", "size")
    pool = _BlockPool()

    def __init__(self, size: int) -> None:
        self.size = 0
        self.block = self.pool.take(size)
        self.size = size

    def __del__(self) -> None:
        if self.size:
            self.pool.give_back(self.size, self.block)


class _ArrayInterface:
    """Shows a buffer's memory to NumPy, and keeps the buffer from being overwritten meanwhile."""

    __slots__ = ("__array_interface__", "buffer")

    def __init__(self, buffer: Buffer, writable: bool) -> None:
        shape, dtype, strides, _ = buffer.layout
        self.buffer = buffer
        self.__array_interface__ = {
            "version": 3,
            "data": (buffer.address, not writable),
            "shape": shape,
            "typestr": "u2" if dtype is bfloat16 else dtype.numpy.str,
            "strides": tuple([stride * dtype.itemsize for stride in strides]),
        }


def as_array(buffer: Buffer, *, writable: bool = False) -> NDArray[Any]:
    """The elements, in place."""
    array = np.asarray(_ArrayInterface(buffer, writable))
    return array.view(bfloat16.numpy) if buffer.layout.dtype is bfloat16 else array


class HostBackend(Backend):
    """A back end that computes in main memory."""

    is_host = True

    def could_hold(self, nbytes: int) -> bool:
        try:
            allocate(nbytes)  # Only addresses are reserved, and they are given back at once.
        except (MemoryError, OverflowError):
            return False
        return True

    def empty(self, layout: Layout) -> Buffer:
        nbytes = prod(layout.shape) * layout.dtype.itemsize
        if nbytes < _POOLED_FROM:
            return Buffer(layout, *allocate(nbytes))
        # Sizes are rounded up by at most an eighth, so that similar ones share blocks.
        step = 1 << nbytes.bit_length() - 4
        try:
            lease = _Lease(nbytes + step - 1 & -step)
        except MemoryError:
            wanted = f"{format_bytes(nbytes)} for shape {layout.shape} and dtype {layout.dtype}"
            raise MemoryError(f"cannot allocate {wanted}") from None
        return Buffer(layout, lease, lease.block[1])

    def upload(self, array: NDArray[Any], *, share: bool = False) -> Buffer:
        dtype = as_dtype(array.dtype)
        if share and can_share(array):
            strides = tuple(stride // dtype.itemsize for stride in array.strides)
            buffer = Buffer(Layout(array.shape, dtype, strides), array, array.ctypes.data)
            buffer.is_foreign = True
        else:
            buffer = self.empty(Layout(array.shape, dtype, dense_strides(array.shape)))
            if array.nbytes < _SMALL and array.dtype.isnative:
                memmove(buffer.address, array.tobytes(), array.nbytes)
            else:
                as_array(buffer, writable=True)[...] = array
        return buffer

    def download(self, buffer: Buffer) -> NDArray[Any]:
        return as_array(buffer)

    def item(self, buffer: Buffer) -> Any:
        element = _C_TYPES.get(buffer.layout.dtype)
        return element.from_address(buffer.address).value if element else super().item(buffer)


def can_share(array: NDArray[Any]) -> bool:
    """Whether kernels can read the array where it is."""
    whole_elements = all(stride % array.itemsize == 0 for stride in array.strides)
    return whole_elements and array.dtype.isnative and bool(array.flags.aligned)
