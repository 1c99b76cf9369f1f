"""Nodes that have no inputs."""

from __future__ import annotations

import math
from typing import Any

from rushlight.ir.buffer import Buffer
from rushlight.ir.dtypes import DType, Number, int64
from rushlight.ir.node import History, Node
from rushlight.ir.primitive import Fusion, Primitive, primitive
from rushlight.ir.shapes import Shape
from rushlight.ir.symbols import Symbol


class Source(Primitive):
    fusion = Fusion.SOURCE
    cost = 0


@primitive
class Data(Source):
    """Elements that were in memory from the start."""


@primitive
class Scalar(Source):
    """A Python number that reaches kernels at run time, so plans never depend on its value."""


@primitive
class Constant(Source):
    """A number of a formula. It is compiled into kernels, unless it `may_vary` with shapes."""

    value: Number
    dtype: DType
    device: str
    # Part of what makes two constants the same, since 0.0 equals -0.0.
    is_negative: bool
    may_vary: bool
    varying = ("value",)

    def __call__(self, *inputs: Node) -> Node:
        return Node(self, (), (), self.dtype, self.device)


@primitive
class Iota(Source):
    """The int64 vector 0, 1, 2, ..."""

    length: int
    device: str
    varying = ("length",)

    def __call__(self, *inputs: Node) -> Node:
        return Node(self, (), (self.length,), int64, self.device)


@primitive
class Argument(Source):
    """A stand-in for a value that is given later."""


DATA, SCALAR, ARGUMENT = Data(), Scalar(), Argument()


def stored(buffer: Buffer, device: str, history: History | None = None) -> Node:
    node = Node(DATA, (), buffer.layout.shape, buffer.layout.dtype, device, buffer)
    node.history = history
    return node


def scalar(value: Number, dtype: DType, device: str) -> Node:
    """`value` must be of the dtype's kind (a float dtype takes an int too) and within its range."""
    return Node(SCALAR, (), (), dtype, device, value)


def constant(value: Any, dtype: DType, device: str, *, may_vary: bool = False) -> Node:
    is_negative = False
    if dtype.is_complex:
        value, may_vary = complex(value), False
    elif type(value) is Symbol and dtype.is_float:
        value, is_negative = value / 1, value < 0
    elif dtype.is_float:
        # NaN equals nothing, so only the very same one finds its primitive again.
        value = float(value) if value == value else math.nan
        is_negative = math.copysign(1, value) < 0
    elif type(value) is not Symbol:
        value = int(value)
    # Integers are counts and positions, more often than not.
    return Constant(value, dtype, str(device), is_negative, may_vary or dtype.is_integer)()


def iota(length: int, device: str) -> Node:
    return Iota(length, str(device))()


def argument(shape: Shape, dtype: DType, device: str, history: History | None = None) -> Node:
    node = Node(ARGUMENT, (), shape, dtype, device)
    node.history = history
    return node


def known_number(node: Node) -> Any:
    """The value of `node` if it is a number or a constant, and otherwise `None`."""
    if isinstance(node.op, Constant):
        return node.op.value
    return node.data if node.op is SCALAR else None
