"""Tables in memory: tensors, arrays, lists, and the data frames of pandas and its like."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.array.tensor import Tensor
from rushlight.graph.errors import DTypeError


def as_column(given: Any) -> Tensor | NDArray[Any]:
    """Rows of numbers that an array of indices can gather from."""
    if isinstance(given, Tensor):
        return given.materialize()
    if isinstance(given, np.ndarray):
        return _numeric(given, "an array")
    if hasattr(given, "columns"):
        array = np.column_stack(
            [_numeric(given[name], f"column {name!r}") for name in given.columns]
        )
    else:
        name = getattr(given, "name", None)
        array = _numeric(given, f"column {name!r}" if name else f"a {type(given).__name__}")
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _numeric(values: Any, description: str) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind in "OSUMm":
        raise DTypeError(
            f"a table must hold numbers, but {description} does not",
            got={"dtype": getattr(values, "dtype", array.dtype)},
            hint="Encode it as numbers, or leave it out.",
        )
    return array
