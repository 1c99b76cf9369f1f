"""What the GPU templates ask of a builder, besides arithmetic and control flow."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.values import Value, ValueType

# So many threads can exchange values without going through memory.
WARP = 32


class GpuBuilder(KernelBuilder, ABC):
    """Writes a kernel for blocks of `threads`. An address in the GPU's memory is an int64."""

    threads: int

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
        """What thread `lane % WARP` of this warp has for `x`. The whole warp must ask at once."""

    @abstractmethod
    def ballot(self, x: Value) -> Value:
        """A bit for each thread of this warp, set if its `x` is. The whole warp must ask."""

    @abstractmethod
    def trailing_zeros(self, bits: Value) -> Value:
        """Of a ballot that is not zero."""

    @abstractmethod
    def load(self, address: Value, element: ValueType, count: int = 1) -> list[Value]:
        """`count` neighbouring elements, which must be aligned as a whole."""

    @abstractmethod
    def store(self, address: Value, values: Sequence[Value]) -> None: ...

    @abstractmethod
    def add_atomically(self, address: Value, integer: Value) -> None: ...

    @abstractmethod
    def shared(self, count: int) -> SharedArray: ...


class SharedArray(ABC):
    """Memory that a block's threads have in common, with room for any scalar in each slot."""

    @abstractmethod
    def get(self, index: Value, type: ValueType) -> Value: ...

    @abstractmethod
    def set(self, index: Value, value: Value) -> None: ...
