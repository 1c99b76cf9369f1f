"""All that the compiler knows about a device."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from rushlight.ir.dtypes import DType, bfloat16, float32, int8, int16, int32, uint8
from rushlight.ir.primitive import Primitive


class MicroKernel(NamedTuple):
    """One step of a contraction, which adds the products of a `group` of the depth to a total.

    An operand's group lies in memory as one *word*, which is as wide as the total.
    """

    left: DType
    right: DType
    total: DType

    @classmethod
    def plain(cls, dtype: DType) -> MicroKernel:
        return cls(dtype, dtype, dtype)

    @property
    def group(self) -> int:
        return self.total.itemsize // self.left.itemsize


BFLOAT16 = MicroKernel(bfloat16, bfloat16, float32)
UINT8_INT8, INT8_UINT8 = MicroKernel(uint8, int8, int32), MicroKernel(int8, uint8, int32)
INT8, INT16 = MicroKernel(int8, int8, int32), MicroKernel(int16, int16, int32)


@dataclass(frozen=True)
class Target:
    name: str
    # How many float32 elements one instruction works on.
    lanes: int
    # Whether it has instructions for float64. If not, that is emulated, and so is best avoided.
    has_float64: bool = True
    # Whether its kernels can move complex numbers. If not, all work on those is host calls.
    has_complex: bool = False
    # On a GPU, the most threads in a block, and whether 32 of them can vote without the others.
    largest_block: int = 1
    has_ballots: bool = False
    # Whether contractions take 16-bit floats as they are. If not, operands are widened first.
    contracts_halves: bool = False
    # Whether a contraction's pointwise consumers can run before its store.
    has_epilogues: bool = True
    # Whether its contractions take a left operand that varies along the columns.
    has_depthwise: bool = False
    # The composites and host calls that it has kernels for, which they need not have.
    native: tuple[type[Primitive], ...] = ()
    # The widths, in vectors and best first, of the panels that its contractions like to read.
    panel_vectors: tuple[int, ...] = ()
    # Those that it has besides the plain ones for floats, quickest first.
    micro_kernels: tuple[MicroKernel, ...] = ()
