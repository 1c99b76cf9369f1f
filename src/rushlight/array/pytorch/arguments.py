"""How PyTorch reads the arguments that many of its functions share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from rushlight.array.arguments import as_integers
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.shapes import Axes, normalize_axes, normalize_axis
from rushlight.tensors.tensor import Tensor

Dims: TypeAlias = int | Sequence[int] | None


def integers(
    operation: str, role: str, given: tuple[Any, ...], named: Any = None
) -> tuple[int, ...]:
    """Integers that came one by one, as one sequence, or by keyword."""
    if bool(given) == (named is not None):
        raise DTypeError(f"{operation} needs its {role} once, as integers or as one sequence")
    return as_integers(operation, role, given if len(given) > 1 else given[0] if given else named)


def one_axis(operation: str, x: Tensor, dim: int) -> int:
    """`dim` counted from the front. A tensor with no axes counts as having one."""
    return normalize_axis(operation, dim, max(x.ndim, 1))


def some_axes(operation: str, x: Tensor, dim: Dims) -> Axes:
    """The axes of `x` among `dim`."""
    return normalize_axes(operation, dim, max(x.ndim, 1))[: x.ndim]


def reduced_axes(operation: str, x: Tensor, dim: Dims) -> Axes:
    """`some_axes`, where an empty sequence means all of them."""
    return some_axes(operation, x, dim) or tuple(range(x.ndim))


def like(x: Tensor, options: dict[str, Any]) -> dict[str, Any]:
    """`options`, with the dtype and device of `x` unless they give others."""
    given = {name: value for name, value in options.items() if value is not None}
    return {"dtype": x.dtype, "device": x.device} | given


def lifted(x: Tensor) -> Tensor:
    """`x` with at least one axis."""
    return x if x.ndim else x.reshape(1)


def require_ranks(operation: str, **tensors: tuple[Tensor, int]) -> None:
    for name, (x, rank) in tensors.items():
        if x.ndim != rank:
            raise ShapeError(f"{operation} needs {name} with {rank} axes", got={"shape": x.shape})


def require_floating(operation: str, x: Tensor) -> Tensor:
    if not x.dtype.is_inexact:
        raise DTypeError(
            f"{operation} needs a floating tensor, not {x.dtype}", hint="Call .float() first."
        )
    return x
