"""What flows along the edges of an ONNX graph.

ONNX computes shapes with ordinary operators. Those values are kept on the host, where they can be
read even inside a trace, and become tensors only if they meet one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rushlight.io.reading import handed_over
from rushlight.ir.dtypes import DType, as_dtype, int64
from rushlight.ir.ops.movement import Concat, reshape, zeros
from rushlight.ir.shapes import Shape
from rushlight.ir.symbols import opaque, pinned
from rushlight.tensors.extension import active_trace, setting
from rushlight.tensors.operands import number_node, wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import deferred

# Up to this many elements, work on known values is done on the host. Shapes, pads and lists of
# lengths fit easily; masks and tables are better left to a kernel.
SMALL = 256
# Known values are computed where nothing has to be compiled.
HOST = "reference"


class Key(NamedTuple):
    """A small array, in a form that can be hashed."""

    dtype: DType
    shape: Shape
    data: bytes


class Known:
    """An array on the host. Unless it is `Varying`, it depends on constants alone."""

    __slots__ = ("_conversions", "_tensors", "array", "dtype", "key", "shape")

    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.shape, self.dtype = array, array.shape, as_dtype(array.dtype)
        # Equal for equal values. A large one has none.
        self.key = Key(self.dtype, self.shape, array.tobytes()) if array.size <= SMALL else None
        self._tensors: dict[str, Tensor] = {}
        self._conversions: dict[DType, Known] = {}

    @property
    def is_small(self) -> bool:
        return self.array.size <= SMALL

    @property
    def items(self) -> tuple[Any, ...]:
        return tuple(self.array.ravel().tolist())

    def on(self, device: str) -> Tensor:
        if self.array.size == 1:  # As a number, it is a part of a graph and not an argument.
            return wrap(reshape(number_node("ONNX", self.items[0], self.dtype, device), self.shape))
        if device not in self._tensors:
            with untraced():
                self._tensors[device] = handed_over(self.array, device)
        return self._tensors[device]

    def tolist(self) -> Any:
        return self.array.tolist()

    def converted(self, dtype: DType) -> Known:
        """The same one each time, so that recordings which read it are equal."""
        if dtype not in self._conversions:
            with untraced():
                self._conversions[dtype] = Known(self.on(HOST).astype(dtype).numpy())
        return self._conversions[dtype]

    def __reduce__(self) -> tuple[Any, ...]:
        return Known, (self.array,)


class Varying(Known):
    """An array that may differ in each call. Its items are numbers, or in a recording symbols."""

    __slots__ = ()

    def __init__(self, items: Iterable[Any], shape: Shape, dtype: DType) -> None:
        self.array = np.fromiter(items, np.object_).reshape(shape)
        self.shape, self.dtype, self.key = shape, dtype, None

    def on(self, device: str) -> Tensor:
        nodes = [number_node("ONNX", x, self.dtype, device) for x in self.items]
        if not nodes:
            return wrap(zeros(self.shape, number_node("ONNX", 0, self.dtype, device)))
        whole = nodes[0] if len(nodes) == 1 else Concat(0)(*[reshape(x, (1,)) for x in nodes])
        return wrap(reshape(whole, self.shape))

    def tolist(self) -> Any:
        # Operators are written for symbols only where they take lengths.
        return self.array.tolist() if self.dtype.is_integer else self.pinned().tolist()

    def converted(self, dtype: DType) -> Known:
        return Varying([_converted(x, self.dtype, dtype) for x in self.items], self.shape, dtype)

    def pinned(self) -> Known:
        """Its values now, to which a recording is then held."""
        return Known(np.array([*map(pinned, self.items)], self.dtype.numpy).reshape(self.shape))

    def __reduce__(self) -> tuple[Any, ...]:
        return Varying, (self.items, self.shape, self.dtype)


@opaque
def _converted(item: Any, old: DType, new: DType) -> Any:
    return Known(np.array(item, old.numpy)).converted(new).items[0]


Array: TypeAlias = Tensor | Known
# Besides arrays, there are sequences, and optional values that are absent.
Value: TypeAlias = Array | list[Any] | None


def lengths_of(x: Array, lengths: Shape, shape: Shape) -> Known:
    """Numbers that follow from the shape of `x`, which is fixed if it is on the host."""
    found = Varying(lengths, shape, int64)
    return found.pinned() if isinstance(x, Known) else found


def as_known(x: Array) -> Known:
    """`x` on the host. A tensor is read."""
    return x if isinstance(x, Known) else Varying(x.numpy().ravel().tolist(), x.shape, x.dtype)


@contextmanager
def untraced() -> Iterator[None]:
    """A context for work on constants, which runs now even inside a trace."""
    with setting(active_trace, None), deferred():
        yield


def as_tensor(value: Value, device: str) -> Any:
    """`value` with a tensor in the place of each known array."""
    if isinstance(value, list):
        return [as_tensor(item, device) for item in value]
    return value.on(device) if isinstance(value, Known) else value


def as_number(value: Any) -> Any:
    """The one number in what `tolist` gave. Exporters often write a scalar with shape `(1,)`."""
    while isinstance(value, list):
        (value,) = value
    return value
