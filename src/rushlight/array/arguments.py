"""Checking and normalising the arguments that many array functions share."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias

from rushlight.backends.host import format_bytes
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.modes import active_trace
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.checks import Require
from rushlight.ir.shapes import Shape
from rushlight.ir.shapes import as_integer as as_integer
from rushlight.ir.symbols import Symbol
from rushlight.lazy.evaluation import evaluate
from rushlight.runtime import devices
from rushlight.tensors.operands import Operand, node_of, wrap
from rushlight.tensors.tensor import Tensor

ShapeLike: TypeAlias = int | Sequence[int]
AxisLike: TypeAlias = int | Sequence[int] | None

# Smaller tensors are assumed to fit, which spares them a call to the system's allocator.
_SURELY_FITS = 1 << 30


def as_tensor(operation: str, x: Operand) -> Tensor:
    return x if isinstance(x, Tensor) else wrap(node_of(operation, x))


def as_integers(operation: str, role: str, values: Any) -> tuple[int, ...]:
    """One integer or a sequence of them, as a tuple."""
    is_sequence = isinstance(values, tuple | list | range) or getattr(values, "ndim", 0) > 0
    given = values if is_sequence else (values,)
    try:
        return tuple(
            [n if type(n) in (int, Symbol) else as_integer(operation, role, n) for n in given]
        )
    except TypeError:
        raise DTypeError(
            f"{operation} needs an integer or a tuple of integers", got={role: repr(values)}
        ) from None


def as_shape(operation: str, shape: ShapeLike) -> Shape:
    lengths = as_integers(operation, "shape", shape)
    if any(n < 0 for n in lengths):
        raise ShapeError(f"{operation} needs lengths that are not negative", got={"shape": lengths})
    return lengths


def require_room(operation: str, shape: Shape, dtype: DType, device: str) -> None:
    """Raise now if `device` would refuse the memory that a lazy result needs once it is read."""
    nbytes = prod(shape) * dtype.itemsize
    if nbytes > _SURELY_FITS and not devices.backend(device).could_hold(nbytes):
        raise MemoryError(
            f"{operation} cannot allocate {format_bytes(nbytes)} "
            f"for shape {shape} and dtype {dtype} on {device}"
        )


def require_real(operation: str, x: Node) -> Node:
    if x.dtype.is_complex:
        raise DTypeError(
            f"{operation} is not defined for {x.dtype}, which has no order",
            hint="Take abs or real first.",
        )
    return x


def require_choice(operation: str, role: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{operation}: {role} must be one of {list(choices)}, not {value!r}")


def required(holds: Node, rule: str, value: Node) -> Node:
    """`value`, provided that all of `holds` is true. A trace finds that out when it runs."""
    checked = Require(rule)(holds)
    if active_trace.get() is not None:
        return pw.where(checked, value, 0)
    evaluate((checked,))
    return value
