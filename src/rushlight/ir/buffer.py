"""Values in a device's memory."""

from __future__ import annotations

from math import prod
from threading import Lock
from typing import Any, NamedTuple

from rushlight.ir.dtypes import DType
from rushlight.ir.shapes import Shape, Strides


class Layout(NamedTuple):
    """All that a program is told about a buffer."""

    shape: Shape
    dtype: DType
    strides: Strides
    # Whether it has kept its values over so many runs that prepacked copies of it pay.
    is_constant: bool = False

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


class Buffer:
    """Elements at `address`, in memory that `owner` keeps alive.

    Whoever reads that memory keeps a reference to the buffer, and so it is not overwritten.
    """

    __slots__ = (
        "__weakref__",
        "address",
        "claim",
        "copies",
        "is_foreign",
        "layout",
        "owner",
        "uses",
    )

    def __init__(self, layout: Layout, owner: object, address: int) -> None:
        self.layout, self.owner, self.address = layout, owner, address
        self.is_foreign = False  # Someone else's memory is never overwritten.
        self.claim: Lock | None = None  # While this is locked, a run is overwriting the buffer.
        self.uses: float = 0  # The runs that would have liked a prepacked copy.
        # The same values in other forms, such as prepacked or in another device's memory.
        self.copies: dict[Any, Any] | None = None

    @property
    def is_volatile(self) -> bool:
        return self.uses < 0

    def mark_volatile(self) -> None:
        """Note that someone else may write to this memory, so no copy of it stays true."""
        self.uses, self.copies = float("-inf"), None

    def overwritten(self, layout: Layout) -> None:
        """Note that a run has left a result here."""
        self.layout, self.copies, self.uses = layout, None, min(self.uses, 0)
