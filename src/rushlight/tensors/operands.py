"""From what users pass to nodes: promotion, Python numbers and devices."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.dtypes import (
    DEFAULTS,
    INTEGER_RANGES,
    DType,
    Number,
    as_dtype,
    float32,
    promote,
    promote_with_scalar,
)
from rushlight.ir.errors import DeviceError, DTypeError
from rushlight.ir.node import Node
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import constant, scalar
from rushlight.ir.symbols import Symbol, example, pinned
from rushlight.lazy.exchange import upload
from rushlight.runtime import devices
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import Step

Operand: TypeAlias = Tensor | Number | np.generic | NDArray[Any]

wrap = Tensor._of


def node_of(operation: str, x: Any) -> Node:
    """The value of an argument that should be a tensor."""
    return x._node if isinstance(x, Tensor) else promoted(operation, x)[0]


def viewed(x: Tensor, step: Step) -> Tensor | None:
    """`step` of `x` as a view, or `None` if NumPy would have to copy."""
    result = object.__new__(Tensor)
    return result if result._show(x, step) else None


def as_number(x: object) -> Number | None:
    """`x` as a plain Python number, if it is a Python or a NumPy scalar."""
    if isinstance(x, np.generic):
        x = x.item()
    for kind in DEFAULTS:
        if isinstance(x, kind):
            number: Number = kind(x)
            return number
    return None


def number_node(operation: str, number: Any, dtype: DType, device: str) -> Node:
    """A number, whose kind is no higher than that of `dtype`, as a 0-d node."""
    if dtype.is_complex:
        with np.errstate(over="ignore"):
            return upload(np.asarray(pinned(number), dtype.numpy), device)
    if dtype.is_integer:
        low, high = INTEGER_RANGES[dtype]
        if not low <= number <= high:
            raise OverflowError(f"{operation}: the integer {number} does not fit in {dtype}")
    if type(number) is Symbol:
        return constant(number, dtype, device, may_vary=True)
    return scalar(float(number) if dtype.is_float else int(number), dtype, device)


def common_device(operation: str, *operands: object) -> str:
    """The device of all the tensors among `operands`, or the default if there are none."""
    found = list(dict.fromkeys(x.device for x in operands if isinstance(x, Tensor | Node)))
    if len(found) > 1:
        raise DeviceError(
            f"{operation} needs its tensors on one device",
            got={"devices": " and ".join(found)},
            hint=f"Move one with .to({found[0]!r}).",
        )
    return found[0] if found else devices.resolve(None)


def promoted(operation: str, *operands: Any, inexact: bool = False) -> list[Node]:
    """Tensors, arrays and numbers as nodes of one dtype and device.

    With `inexact`, integers and booleans become float32.
    """
    if len(operands) == 2 and isinstance(operands[0], Tensor):
        # The two common cases, which are worth a short cut.
        a, other = operands[0]._node, operands[1]
        if a.dtype.is_float:
            if type(other) is float:
                return [a, scalar(other, a.dtype, a.device)]
            if type(other) is int:
                return [a, scalar(float(other), a.dtype, a.device)]
            if isinstance(other, Tensor):
                b = other._node
                if a.dtype is b.dtype and a.device == b.device:
                    return [a, b]

    device = common_device(operation, *operands)
    values = [_node_or_number(operation, x, device) for x in operands]
    dtype = None
    for x in values:
        if isinstance(x, Node):
            dtype = x.dtype if dtype is None else promote(dtype, x.dtype)
    kinds: list[type] = [type(example(x)) for x in values if not isinstance(x, Node)]
    for kind in kinds:
        dtype = DEFAULTS[kind] if dtype is None else promote_with_scalar(dtype, kind)
    assert dtype is not None
    if inexact and not dtype.is_inexact:
        dtype = float32
    return [
        cast(x, dtype) if isinstance(x, Node) else number_node(operation, x, dtype, device)
        for x in values
    ]


def _node_or_number(operation: str, x: Any, device: str) -> Any:
    if isinstance(x, Tensor):
        return x._node
    if type(x) is Symbol:
        return x
    if (number := as_number(x)) is not None:
        return number
    if isinstance(x, np.ndarray):
        as_dtype(x.dtype)
        return upload(x, device)
    raise DTypeError(
        f"{operation} takes tensors, arrays and numbers, not {type(x).__name__}",
        hint="Convert it with rl.asarray.",
    )
