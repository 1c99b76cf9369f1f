"""Where elements are in the GPU's memory: relative to a run's bases, and then for good."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.gpu.loops import reach
from rushlight.ir.buffer import Buffer
from rushlight.ir.dtypes import DType
from rushlight.ir.shapes import Shape, Strides

# Integers and booleans up to this size keep a copy on the host once they have had one. They are
# often indices, which can then be checked without waiting for the GPU.
_REMEMBERED_BYTES = 1 << 20


def is_worth_remembering(dtype: DType, nbytes: int) -> bool:
    return not dtype.is_inexact and nbytes <= _REMEMBERED_BYTES


class Array(NamedTuple):
    """Elements at a known address."""

    address: int
    shape: Shape
    dtype: DType
    strides: Strides

    @classmethod
    def of(cls, buffer: Buffer) -> Array:
        return cls(buffer.address, *buffer.layout[:3])

    @property
    def span(self) -> tuple[int, int]:
        """The address of the lowest element, and the bytes from there to the end of the highest."""
        if 0 in self.shape:
            return self.address, 0
        (low, high), size = reach(self.shape, self.strides), self.dtype.itemsize
        return self.address + low * size, (high - low + 1) * size

    @property
    def has_gaps(self) -> bool:
        return self.span[1] > prod(self.shape) * self.dtype.itemsize

    @property
    def byte_strides(self) -> Strides:
        return tuple([stride * self.dtype.itemsize for stride in self.strides])

    def within(self, memory: NDArray[np.uint8], start: int = 0) -> NDArray[Any]:
        """The same elements in a host's copy of the memory from `start` on."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype.numpy)
        offset = self.address - start
        return np.ndarray(self.shape, self.dtype.numpy, memory, offset, self.byte_strides)
