"""Nodes that have no inputs."""

from __future__ import annotations

from typing import Any

from rushlight.ir.dtypes import DType, Number, int64
from rushlight.ir.node import Buffer, Node
from rushlight.ir.primitive import Fusion, Primitive, primitive
from rushlight.ir.shapes import Shape


class Source(Primitive):
    fusion = Fusion.SOURCE


@primitive
class Data(Source):
    """Elements that were in memory from the start."""


@primitive
class Scalar(Source):
    """A Python number that reaches kernels at run time, so plans never depend on its value."""


@primitive
class Constant(Source):
    """A number of a formula, which is compiled into kernels."""

    # Text tells 0.0 from -0.0 and makes NaN equal to itself.
    text: str

    def value(self, dtype: DType) -> Number:
        if dtype.is_inexact:
            return float(self.text) if dtype.is_float else complex(self.text)
        return int(self.text)


@primitive
class Iota(Source):
    """The int64 vector 0, 1, 2, ..."""

    length: int


@primitive
class Argument(Source):
    """A stand-in for a value that is given later."""


DATA, SCALAR, ARGUMENT = Data(), Scalar(), Argument()


def stored(buffer: Buffer, device: str) -> Node:
    shape, dtype, _ = buffer.layout
    node = Node(DATA, (), shape, dtype, device)
    node.store(buffer)
    return node


def scalar(value: Number, dtype: DType, device: str) -> Node:
    """`value` must be of the dtype's kind (a float dtype takes an int too) and within its range."""
    return Node(SCALAR, (), (), dtype, device, value)


def constant(value: Any, dtype: DType, device: str) -> Node:
    return Node(Constant(repr(value if dtype.is_inexact else int(value))), (), (), dtype, device)


def iota(length: int, device: str) -> Node:
    return Node(Iota(length), (), (length,), int64, device)


def argument(shape: Shape, dtype: DType, device: str) -> Node:
    return Node(ARGUMENT, (), shape, dtype, device)
