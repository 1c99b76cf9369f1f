"""Checks on the arguments of a random draw, made before it reserves any counters."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

from rushlight.array.arguments import ShapeLike, as_shape, require_room
from rushlight.array.creation import asarray
from rushlight.compat.options import checked
from rushlight.ir.dtypes import (
    DType,
    as_dtype,
    float32,
    widened,
)
from rushlight.ir.errors import DeviceError, DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import scalar
from rushlight.ir.shapes import Shape, broadcast_shapes, normalize_axis
from rushlight.runtime import devices
from rushlight.tensors.operands import as_number, promoted
from rushlight.tensors.tensor import Tensor

Size = ShapeLike | None


def shape_of(operation: str, size: Size) -> Shape:
    return () if size is None else as_shape(operation, size)


def _placed(operation: str, x: Any, device: str) -> Node:
    """A tensor that must be on `device`, or other data that is put there."""
    if isinstance(x, Tensor) and x.device != device:
        raise DeviceError(
            f"{operation} needs its tensors on the device that it draws on",
            got={"devices": f"{x.device} and {device}"},
        )
    return asarray(x, device=device)._node


def on_device(operation: str, x: Any, device: str) -> Node:
    """A real parameter."""
    node = _placed(operation, x, device)
    if node.dtype.is_complex:
        raise DTypeError(f"{operation} needs real parameters", got={"dtype": node.dtype})
    return node


@checked
def refuse_shapes(operation: str, given: Sequence[Any], *, takes_tensors: bool) -> None:
    """A sequence in a parameter's place is most often a shape, which must not become its values."""
    for x in given:
        if isinstance(x, tuple | list):
            raise DTypeError(
                f"{operation} got the {type(x).__name__} {reprlib.repr(x)} as a parameter",
                hint="A shape goes in size=." + " Convert values with rl.asarray." * takes_tensors,
            )


def parameters(
    operation: str, given: Sequence[Any], size: Size, dtype: DType | None, device: str | None
) -> tuple[list[Node], Shape, DType]:
    """The parameters in the precision of the arithmetic, and the result's shape and dtype."""
    numbers: list[Any] = [as_number(x) for x in given]
    arrays = [x for x, number in zip(given, numbers, strict=True) if number is None]
    refuse_shapes(operation, arrays, takes_tensors=True)
    like = promoted(operation, *arrays, inexact=True)[0] if arrays else None
    dtype = as_dtype(dtype) if dtype is not None else like.dtype if like else float32
    if not dtype.is_float:
        raise DTypeError(f"{operation} needs a real floating dtype", got={"dtype": dtype})
    device = like.device if like and device is None else devices.resolve(device)
    nodes = [
        cast(on_device(operation, x, device), widened(dtype))
        if number is None
        else scalar(float(number), widened(dtype), device)
        for x, number in zip(given, numbers, strict=True)
    ]
    natural = broadcast_shapes(operation, *[x.shape for x in nodes])
    shape = natural if size is None else as_shape(operation, size)
    require_room(operation, shape, dtype, device)
    if natural and broadcast_shapes(operation, natural, shape) != shape:
        raise ShapeError(
            f"{operation} needs parameters that broadcast to its size",
            got={"parameters": natural, "size": shape},
        )
    return nodes, shape, dtype


def population(
    operation: str, x: Any, axis: int, device: str | None
) -> tuple[Node | None, int, str]:
    """What to draw from (`None` for a range), how many members it has, and the device."""
    if isinstance(count := as_number(x), int):
        normalize_axis(operation, axis, 1)
        return None, shape_of(operation, count)[0], devices.resolve(device)
    if device is None and isinstance(x, Tensor):
        device = x.device
    source = _placed(operation, x, devices.resolve(device))
    return source, source.shape[normalize_axis(operation, axis, source.ndim)], source.device
