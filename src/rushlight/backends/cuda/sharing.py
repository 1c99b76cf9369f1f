"""Buffers as DLPack capsules and back, by way of the GPU's array library."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.backends.cuda.backend import CudaBackend
from rushlight.backends.gpu.loops import VECTOR_BYTES
from rushlight.backends.gpu.places import Array
from rushlight.compiler import Backend
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.dtypes import as_dtype, bfloat16
from rushlight.ir.shapes import dense_strides


class Sharing:
    """bfloat16 is labelled as uint16 in the capsules on this side."""

    def __init__(self, backend: Backend) -> None:
        assert isinstance(backend, CudaBackend)
        self._backend, self._gpu = backend, backend.gpu
        self.dlpack_device = self._gpu.dlpack_device
        self._gpu.attach()

    def exported(self, buffer: Buffer, copy: bool, options: dict[str, Any]) -> Any:
        """A capsule of a copy in C order, or of the buffer's own memory."""
        if not copy:
            buffer.mark_volatile()
        with self._gpu.array_library():
            array = self._gpu.shown(Array.of(buffer), buffer)
            return (array.copy(order="C") if copy else array).__dlpack__(**options)

    def imported(self, source: Any, copy: bool, was_bfloat: Callable[[], bool]) -> Buffer:
        """A buffer with the values of `source`, or with its very memory."""
        if (found := tuple(source.__dlpack_device__())) != self.dlpack_device:
            raise BufferError(f"the array is on GPU {found[1]}, not on {self.dlpack_device[1]}")
        with self._gpu.array_library() as xp:
            array = xp.from_dlpack(source)
            dtype = bfloat16 if was_bfloat() else as_dtype(array.dtype)
            layout = Layout(array.shape, dtype, dense_strides(array.shape))
            if copy:
                buffer = self._backend.empty(layout)
                self._gpu.shown(Array.of(buffer))[...] = array
                # Wait, since the owner may write to its memory from any stream once this returns.
                self._gpu.read(buffer.address, min(layout.nbytes, 1))
                return buffer
        address = self._gpu.address_of(array)
        if not array.flags.c_contiguous or address % VECTOR_BYTES:
            raise BufferError(
                f"copy=False needs GPU memory in C order, {VECTOR_BYTES}-byte aligned"
            )
        buffer = Buffer(layout, array, address)
        buffer.is_foreign = True
        buffer.mark_volatile()
        return buffer
