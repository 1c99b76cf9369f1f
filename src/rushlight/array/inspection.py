"""What the array standard lets a library ask about this one."""

from __future__ import annotations

from typing import Any

from rushlight.array.datatypes import isdtype
from rushlight.ir import dtypes as types
from rushlight.ir.dtypes import DType
from rushlight.runtime import devices as registry

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
# Values are read and exchanged as NumPy arrays, so NumPy's limit holds.
MAX_AXES = 64


class Info:
    """Capabilities, devices and dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_AXES}

    def default_device(self) -> str:
        return registry.get_default_device()

    def devices(self) -> tuple[str, ...]:
        return tuple(registry.devices())

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        registry.resolve(device)
        return {
            "real floating": types.float32,
            "complex floating": types.complex64,
            "integral": types.int64,
            "indexing": types.int64,
        }

    def dtypes(
        self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The standard's dtypes of that `kind`. It has no 16-bit floats, so they are left out."""
        registry.resolve(device)
        standard = [dtype for dtype in types.ALL if not dtype.is_half]
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> Info:  # noqa: N807
    """The capabilities, devices and dtypes of this library."""
    return Info()
