"""What the GPU templates ask of a builder, besides arithmetic and control flow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.values import Value, ValueType

# So many neighbouring threads can exchange values cheaply.
WARP = 32


class Address(NamedTuple):
    """A byte in the memory of the kernel's place with this number."""

    place: int
    byte: Value


class GpuBuilder(KernelBuilder, ABC):
    """Writes a kernel for blocks of `threads`."""

    threads: int
    address_type: ValueType

    @abstractmethod
    def starts(self, count: int) -> list[Value]:
        """The first parameters, all int64: where each of so many places is, or its number."""

    @abstractmethod
    def word(self) -> Value:
        """The next parameter, an int64."""

    @abstractmethod
    def thread(self) -> Value:
        """This thread's number in its block."""

    @abstractmethod
    def block(self) -> Value: ...

    @abstractmethod
    def barrier(self) -> None:
        """Wait for the whole block."""

    @abstractmethod
    def from_lane(self, x: Value, lane: Value) -> Value:
        """What thread `lane % WARP` of this warp has for `x`. The whole block must ask."""

    def ballot(self, x: Value) -> Value:
        """A bit for each thread of this warp, set if its `x` is. The whole warp must ask."""
        raise NotImplementedError("only for a target that has ballots")

    def trailing_zeros(self, bits: Value) -> Value:
        """Of a ballot that is not zero."""
        raise NotImplementedError("only for a target that has ballots")

    @abstractmethod
    def load(self, address: Address, element: ValueType, count: int = 1) -> list[Value]:
        """`count` neighbouring elements, which must be aligned as a whole."""

    @abstractmethod
    def store(self, address: Address, values: Sequence[Value]) -> None: ...

    @abstractmethod
    def add_atomically(self, address: Address, integer: Value) -> None: ...

    @abstractmethod
    def shared(self, count: int, bits: int = 64) -> SharedArray: ...


class SharedArray(ABC):
    """Memory that a block has in common, with room for a scalar of so many bits in each slot."""

    @abstractmethod
    def get(self, index: Value, type: ValueType) -> Value: ...

    @abstractmethod
    def set(self, index: Value, value: Value) -> None: ...
