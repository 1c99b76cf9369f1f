"""`Parameter` and `Buffer`, and when initial values are computed."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Self

from rushlight.array import api as rl
from rushlight.array.arrangement.manipulation import is_read_only
from rushlight.compat.options import require_flag
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import DTypeError
from rushlight.tensors.extension import alias_as, copy_as, setting
from rushlight.tensors.tensor import Tensor

_deferring: ContextVar[bool] = ContextVar("deferring", default=False)


def deferred_init() -> AbstractContextManager[None]:
    """A context in which initial values stay recipes, which cost nothing until they are read.

    Build a model in it when a checkpoint is about to replace its values. Those that the checkpoint
    leaves alone come out as they would have without it.

    >>> with rl.nn.deferred_init():
    ...     layer = rl.nn.Linear(4096, 4096)
    >>> layer.weight.is_materialized
    False
    """
    return setting(_deferring, True)


def settle(tensor: Tensor) -> None:
    """Compute an initial value, so that a model's first step has the plan of every later one."""
    if not _deferring.get():
        tensor.materialize()


class Parameter(Tensor):
    """A leaf tensor that a `Module` lists among its `parameters()` once it is an attribute.

    It shares the values of `data`, later writes included, but not their history.
    """

    def __new__(cls, data: Tensor, requires_grad: bool = True) -> Self:
        _require_data("Parameter", data)
        require_flag("Parameter", "requires_grad", requires_grad)
        if is_read_only(data):
            data = data.copy()
        # Stored first, so that the two have one buffer.
        settle(data)
        self = alias_as(cls, data)
        settle(self)
        return self.requires_grad_(requires_grad)

    def __init__(self, data: Tensor, requires_grad: bool = True) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


class Buffer(Tensor):
    """A tensor that a `Module` takes as by `register_buffer` once it is an attribute."""

    persistent = True

    def __new__(cls, data: Tensor, *, persistent: bool = True) -> Self:
        _require_data("Buffer", data)
        require_flag("Buffer", "persistent", persistent)
        self = alias_as(cls, data)
        self.persistent = persistent
        return self

    def __init__(self, data: Tensor, *, persistent: bool = True) -> None:
        pass


def _require_data(kind: str, data: object) -> None:
    if not isinstance(data, Tensor):
        raise DTypeError(
            f"{kind} takes a tensor, not {type(data).__name__}", hint="Convert it with rl.tensor."
        )


def blank(shape: tuple[int, ...], device: str | None, dtype: DType | None) -> Parameter:
    """A parameter that takes no memory until `reset_parameters` fills it."""
    return copy_as(Parameter, rl.zeros(shape, dtype=dtype, device=device)).requires_grad_()
