"""What layers, optimizers and training loops may know of traces and of a tensor's insides.

With `updates.py`, `sparse.py` and `recorded_once`, it is all that they use below the arrays.
`active_trace.get()` is the `Trace` in progress, if any: see its `watch`, `guard` and
`forbid_replay`.
"""

from __future__ import annotations

from typing import TypeVar

from rushlight.ir.modes import Sealed, active_trace, grad_enabled, setting, sparing_modes
from rushlight.ir.tracer import Trace, substitutable
from rushlight.runtime.garbage import uncollected
from rushlight.tensors.operands import common_device
from rushlight.tensors.quotients import Quotients
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import Selection

__all__ = [
    "Quotients",
    "Sealed",
    "Trace",
    "active_trace",
    "alias_as",
    "become",
    "common_device",
    "copy_as",
    "grad_enabled",
    "overwrite",
    "selected_axes",
    "setting",
    "share_base",
    "sparing_modes",
    "substitutable",
    "uncollected",
    "version",
]

Kind = TypeVar("Kind", bound=Tensor)


def copy_as(kind: type[Kind], x: Tensor) -> Kind:
    """`x.copy()` as an instance of `kind`."""
    return kind._of(x._node)


def alias_as(kind: type[Kind], x: Tensor) -> Kind:
    """`x.detach()` as an instance of `kind`."""
    return kind._on(*x._detached_parts(x._view))


def overwrite(x: Tensor, value: Tensor) -> None:
    """`x[...] = value`, for a value with the shape, dtype and device of `x`."""
    x._write(value._node)


def become(x: Tensor, value: Tensor) -> None:
    """Have the leaf `x` take the dtype, device and values of untracked `value`."""
    cell = x._cell
    if cell.aliases is not None:
        # Detached tensors cannot follow it to another dtype or device.
        del cell.aliases.regions[cell]
        cell.aliases = None
    cell.write(value._node)


def version(x: Tensor) -> object:
    """An object that stays the same one until `x` or its base is written to."""
    return x._cell.node


def share_base(x: Tensor, y: Tensor) -> bool:
    """Whether they are one tensor, or views of one."""
    return x._cell is y._cell


def selected_axes(x: Tensor) -> tuple[int | None, ...] | None:
    """The axis of its base that each axis came from, if the view `x` began as a subscript."""
    steps = () if x._view is None else x._view.steps
    return steps[0].axes if steps and isinstance(steps[0], Selection) else None
