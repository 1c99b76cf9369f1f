"""Tensors as text."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight.compat.options import checked
from rushlight.ir.dtypes import DEFAULTS, bfloat16, float32
from rushlight.ir.modes import active_trace
from rushlight.ir.shapes import as_integer
from rushlight.runtime.devices import get_default_device
from rushlight.tensors.tensor import Tensor

__all__ = ["set_printoptions"]

_PREFIX = "tensor("
_options: dict[str, Any] = {
    "precision": 4,
    "threshold": 1000,
    "edgeitems": 3,
    "linewidth": 80,
    "suppress": False,
}


@checked
def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    suppress: bool | None = None,
) -> None:
    """Choose how tensors print. The options mean what NumPy's do, and leave NumPy's alone.

    A tensor of more than `threshold` elements shows `edgeitems` at each end of each axis.
    `suppress` prints small numbers without an exponent.
    """
    counts = {
        "precision": precision,
        "threshold": threshold,
        "edgeitems": edgeitems,
        "linewidth": linewidth,
    }
    chosen = {
        name: as_integer("set_printoptions", name, value)
        for name, value in counts.items()
        if value is not None
    }
    if min(chosen.values(), default=0) < 0:
        raise ValueError(f"set_printoptions needs numbers that are not negative; got {chosen}")
    _options.update(chosen)
    if suppress is not None:
        _options["suppress"] = bool(suppress)


def represent(x: Tensor) -> str:
    """The values, and whatever they do not show. Inside a trace there are no values yet."""
    traced = active_trace.get() is not None
    details = []
    if traced or x.size > _options["threshold"] or (x.size == 0 and x.ndim > 1):
        details.append(f"shape={x.shape}")
    if traced or x.dtype not in DEFAULTS.values() or (x.size == 0 and x.dtype is not float32):
        details.append(f"dtype={x.dtype}")
    if x.device != get_default_device():
        details.append(f"device={x.device!r}")
    if x.requires_grad:
        details.append("requires_grad=True")
    return _PREFIX + ", ".join(["<traced>" if traced else _values(x), *details]) + ")"


def _values(x: Tensor) -> str:
    array = x.numpy()
    with np.printoptions(**_options):
        shown = array.astype(np.float32) if x.dtype is bfloat16 else array
        return np.array2string(shown, separator=", ", prefix=_PREFIX)


def formatted(x: Tensor, spec: str) -> str:
    """A tensor with no axes formats as its number."""
    if x.ndim == 0 and (spec or active_trace.get() is None):
        return format(x.item(), spec)
    if spec:
        raise TypeError(f"the format {spec!r} needs a tensor with no axes; got shape {x.shape}")
    return represent(x)
