"""A device's name, with the attributes of PyTorch's `torch.device`."""

from __future__ import annotations

from functools import cache

from rushlight.ir.errors import DTypeError


class Device(str):
    """A device is its name. "cuda:0" is "cuda", the one GPU that a process uses."""

    __slots__ = ()

    def __new__(cls, type: str, index: int | None = None) -> Device:
        if not isinstance(type, str):
            raise DTypeError(f'a device is a name such as "cpu", not {type!r}')
        return super().__new__(cls, f"{type}:{index}" if index else type.removesuffix(":0"))

    @property
    def type(self) -> str:
        """The name without a number."""
        return str(self).partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        """The number of a GPU, and `None` for main memory."""
        return None if self in ("cpu", "reference") else int(self.partition(":")[2] or 0)


device_named = cache(Device)
