"""Makers of NumPy's dtypes, arrays and scalars.

NumPy's own `__setstate__` trusts its input, down to which bytes are pointers, so these use only
the public constructors.
"""

from __future__ import annotations

import re
import sys
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.io.pickles.building import Maker, sequence
from rushlight.io.pickles.parsing import as_bytes
from rushlight.io.reading import tidy_booleans
from rushlight.io.stand_ins import StandIn


def checked_array(array: NDArray[Any]) -> NDArray[Any]:
    """A flat array of bytes from a file, in native order and with valid elements."""
    if not array.dtype.isnative and array.dtype.names is None:
        array = array.byteswap(inplace=True).view(array.dtype.newbyteorder("="))
    tidy_booleans(array)
    if array.dtype.kind == "U" and np.max(array.view(np.uint32), initial=0) > sys.maxunicode:
        raise ValueError("it has an array of text that is not valid")
    return array


def _dtype(made: StandIn) -> Any:
    code = made.args[0]
    if not isinstance(code, str) or not re.fullmatch(r"[biufcSUVOMm]\d+", code):
        return made
    _, order, block, names, fields, size, *rest = made.state
    spelling: Any = order + ("O" if code[0] == "O" else code)
    parts = []
    if block is not None:
        spelling, parts = block, [block[0]]
    elif names is not None:
        parts, offsets = ([fields[name][i] for name in map(str.__str__, names)] for i in (0, 1))
        spelling = {"names": names, "formats": parts, "offsets": offsets, "itemsize": size}
    elif code[0] in "Mm":
        unit, count, *_ = rest[-1][1]
        spelling += f"[{count:d}{as_bytes(unit).decode()}]".replace("[1generic]", "")
    if not all(isinstance(part, np.dtype) and not part.hasobject for part in parts):
        return made
    try:
        return np.dtype(spelling)
    except TypeError:  # Such as another platform's long double.
        return made


def _from_data(made: StandIn, data: Any, dtype: Any, shape: Any, order: Any) -> Any:
    if not isinstance(dtype, np.dtype) or not dtype.itemsize:
        return made
    if not all(type(length) is int and length >= 0 for length in sequence(shape)):
        raise ValueError("its pickle has a malformed array")
    if dtype.hasobject:  # They are listed by rows, whatever their layout was.
        return np.fromiter(sequence(data), object).reshape(shape)
    data = as_bytes(data)
    if len(data) != prod(shape) * dtype.itemsize:
        raise ValueError(f"an array claims shape {shape} of {dtype}, but has {len(data)} bytes")
    return checked_array(np.frombuffer(bytearray(data), dtype)).reshape(shape, order=order)


def _array(made: StandIn) -> Any:
    match made.state:
        case (1, shape, dtype, is_fortran, data):
            return _from_data(made, data, dtype, shape, "F" if is_fortran else "C")
    return made  # A subclass with a state of its own.


def _from_buffer(made: StandIn) -> Any:
    data, dtype, shape, order, *axes = made.args
    array = _from_data(made, data, dtype, shape, "F" if order == "F" else "C")
    return array.transpose(*axes) if order == "K" and array is not made else array


def _scalar(made: StandIn) -> Any:
    dtype, data = made.args
    if isinstance(dtype, np.dtype) and dtype.kind in "US" and not dtype.itemsize:
        return dtype.type().item()
    if isinstance(dtype, np.dtype) and dtype.hasobject:
        return data
    if (array := _from_data(made, data, dtype, (), "C")) is made:
        return made
    # A time would lose its unit as a Python value, and a record its names.
    return array[()] if dtype.kind in "MmV" else array.item()


MAKERS: dict[str, Maker] = {
    "numpy.dtype": _dtype,
    "numpy._core.multiarray._reconstruct": _array,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
}
