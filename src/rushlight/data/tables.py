"""Tables in memory: tensors, arrays, lists, and the data frames of pandas and its like."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.errors import DTypeError
from rushlight.tensors.tensor import Tensor


def is_numeric(array: NDArray[Any] | np.generic) -> bool:
    """Whether a tensor could hold `array`: it has no objects, text or times."""
    return array.dtype.kind not in "OSUMm"


def is_labelled(given: Any) -> bool:
    """Whether `given` is a frame or a series, where `given[i]` need not be row `i`."""
    return hasattr(type(given), "to_numpy") and hasattr(type(given), "__array__")


def is_frame(given: Any) -> bool:
    # The class is asked, since a series takes its labels for attributes.
    return hasattr(type(given), "columns")


def as_column(given: Any) -> Tensor | NDArray[Any]:
    """Rows of numbers that an array of indices can gather from."""
    if isinstance(given, Tensor):
        return given.materialize()
    if isinstance(given, np.ndarray):
        return _numeric(given, "an array")
    if is_frame(given):
        # Names may repeat in pandas, and one that does picks all of its columns.
        named = given.items() if hasattr(given, "iloc") else ((x, given[x]) for x in given.columns)
        array = np.column_stack([_numeric(values, f"column {name!r}") for name, values in named])
    else:
        name = getattr(given, "name", None)
        array = _numeric(given, f"a {type(given).__name__}" if name is None else f"column {name!r}")
    return array.astype(np.float32) if array.dtype == np.float64 else array


def _numeric(values: Any, description: str) -> NDArray[Any]:
    array = np.asarray(values)
    if not is_numeric(array):
        raise DTypeError(
            f"a table must hold numbers, but {description} does not",
            got={"dtype": getattr(values, "dtype", array.dtype)},
            hint='Encode it as numbers or leave it out. For text, use frame.to_dict("records").',
        )
    return array
