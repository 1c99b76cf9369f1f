"""What flows along the edges of an ONNX graph.

ONNX computes shapes with ordinary operators. Those values are kept on the host, where they can be
read even inside a trace, and become tensors only if they meet one.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rushlight.io.reading import handed_over
from rushlight.ir.dtypes import DType, as_dtype
from rushlight.ir.node import Node
from rushlight.ir.ops.sources import argument
from rushlight.ir.shapes import Shape
from rushlight.ir.symbols import Symbol, decision, example, opaque, pinned
from rushlight.tensors.extension import active_trace, setting
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import deferred

# Up to this many elements, work on known values is done on the host. Shapes, pads and lists of
# lengths fit easily; masks and tables are better left to a kernel.
SMALL = 256
# Known values are computed where nothing has to be compiled.
HOST = "reference"


class Key(NamedTuple):
    """A small array, in a form that can be hashed."""

    dtype: np.dtype[Any]
    shape: Shape
    data: bytes

    def array(self) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


class Known:
    """An array that depends only on constants and on the shapes of the inputs."""

    __slots__ = ("_tensors", "array", "key", "shape")

    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.shape = array, array.shape
        # Equal for equal values. A large one has none.
        self.key = Key(array.dtype, array.shape, array.tobytes()) if array.size <= SMALL else None
        self._tensors: dict[str, Tensor] = {}

    @staticmethod
    def of(key: Key) -> Known:
        return Known(key.array())

    def on(self, device: str) -> Tensor:
        if device not in self._tensors:
            with untraced():
                self._tensors[device] = handed_over(self.array, device)
        return self._tensors[device]

    def tolist(self) -> Any:
        return self.array.tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        return Known, (self.array,)


class Varying(Known):
    """A known array in a recording, which may differ in each call. `token` stands for its key."""

    __slots__ = ("stand_in", "token")

    def __init__(self, token: Any) -> None:
        self.token, self.key, self._tensors = token, example(token), {}
        self.array = example(token).array()
        _outline(token)  # The recording holds only for this dtype and rank.
        self.shape = _shape(token)
        self.stand_in: Node | None = None

    def on(self, device: str) -> Tensor:
        if self.stand_in is None:
            self.stand_in = argument(self.shape, dtype_of(self), device)
        return wrap(self.stand_in)

    def tolist(self) -> Any:
        if self.array.dtype.kind not in "iu":
            return pinned(self.token).array().tolist()
        shape = tuple(map(pinned, self.shape))
        return np.fromiter(_items(self.token), np.object_).reshape(shape).tolist()


@decision
def _outline(key: Key) -> str:
    return key.dtype.char * (1 + len(key.shape))


@opaque
def _shape(key: Key) -> Shape:
    return key.shape


@opaque
def _items(key: Key) -> tuple[Any, ...]:
    return tuple(key.array().ravel().tolist())


@opaque
def _key_of(lengths: Shape | int) -> Any:
    return Known(np.array(lengths, np.int64)).key


def known_lengths(lengths: Shape | int) -> Known:
    key = _key_of(lengths)
    return Varying(key) if type(key) is Symbol else Known.of(key)


Array: TypeAlias = Tensor | Known
# Besides arrays, there are sequences, and optional values that are absent.
Value: TypeAlias = Array | list[Any] | None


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


def dtype_of(value: Array) -> DType:
    return as_dtype(value.array.dtype) if isinstance(value, Known) else value.dtype


def as_number(value: Any) -> Any:
    """The one number in what `tolist` gave. Exporters often write a scalar with shape `(1,)`."""
    while isinstance(value, list):
        (value,) = value
    return value
