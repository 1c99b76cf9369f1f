"""What emulation asks of a builder, which sends it the operations that its device lacks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.values import U64, Value, ValueType


class EmulatingBuilder(KernelBuilder, ABC):
    @abstractmethod
    def halves(self, x: Value) -> tuple[Value, Value]:
        """The low and the high word of a 64-bit integer."""

    @abstractmethod
    def joined(self, low: Value, high: Value, type: ValueType = U64) -> Value: ...

    @abstractmethod
    def leading_zeros(self, x: Value) -> Value:
        """Of a 64-bit integer, as an int32."""

    @abstractmethod
    def routine(self, function: Callable[..., Value], *arguments: Any) -> Value:
        """`function(*arguments)`, by a call. It is written once for each list of their types."""


def builder_of(x: Value) -> EmulatingBuilder:
    assert isinstance(x.k, EmulatingBuilder)
    return x.k
