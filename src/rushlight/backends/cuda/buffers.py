"""Values in the GPU's memory."""

from __future__ import annotations

from math import prod

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.cuda.places import Array
from rushlight.backends.host import Layout
from rushlight.ir.dtypes import DType
from rushlight.ir.node import Buffer

# Integers and booleans up to this size keep a copy on the host once they have had one. They are
# often indices, which can then be checked without waiting for the GPU.
_REMEMBERED_BYTES = 1 << 20


def is_worth_remembering(dtype: DType, nbytes: int) -> bool:
    return not dtype.is_inexact and nbytes <= _REMEMBERED_BYTES


class GpuBuffer(Buffer):
    """Dense elements at `address`, in memory that `owner` keeps alive."""

    __slots__ = ("address", "is_volatile", "on_host", "owner")

    def __init__(self, layout: Layout, owner: object, address: int) -> None:
        self.layout, self.holders, self.owner, self.address = layout, [], owner, address
        self.on_host: NDArray[np.uint8] | None = None
        self.is_volatile = False

    @property
    def nbytes(self) -> int:
        return prod(self.layout[0]) * self.layout[1].itemsize

    @property
    def array(self) -> Array:
        return Array(self.address, *self.layout)

    @property
    def remembers(self) -> bool:
        return not self.is_volatile and is_worth_remembering(self.layout[1], self.nbytes)

    def taken_over(self, layout: Layout) -> GpuBuffer:
        """The same memory, for the result that is about to overwrite it."""
        self.on_host = None
        return self if layout == self.layout else GpuBuffer(layout, self.owner, self.address)

    def mark_volatile(self) -> None:
        self.is_volatile, self.on_host = True, None
