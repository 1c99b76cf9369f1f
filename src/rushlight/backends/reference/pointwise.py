"""The pointwise table, in NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rushlight.backends import host_calls
from rushlight.backends.host_calls import Array
from rushlight.ir.dtypes import as_dtype
from rushlight.ir.ops.pointwise import THREEFRY_PARITY, THREEFRY_ROTATIONS


def _power(x: Array, p: Array) -> Array:
    if x.dtype.kind != "i":
        return _precisely(np.power)(x, p)
    return np.where(p >= 0, x ** np.maximum(p, 0), np.where(np.abs(x) == 1, x ** (p & 1), 0))


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _threefry(key: Array, counter: Array) -> Array:
    def halves(word: Array) -> list[Array]:
        return [word.astype(np.uint32), (word >> np.uint64(32)).astype(np.uint32)]

    keys = halves(key)
    keys.append(keys[0] ^ keys[1] ^ np.uint32(THREEFRY_PARITY))
    a, b = (word + part for word, part in zip(halves(counter), keys, strict=False))
    for group in range(1, 6):
        for rotation in THREEFRY_ROTATIONS[(group - 1) % 2]:
            a = a + b
            b = a ^ (b << rotation | b >> 32 - rotation)
        a, b = a + keys[group % 3], b + keys[(group + 1) % 3] + group
    return np.asarray(a.astype(np.uint64) | b.astype(np.uint64) << np.uint64(32))


def _precisely(function: Callable[..., Any]) -> Callable[..., Array]:
    """`function` in double precision, so that the result cannot depend on NumPy's vector code."""
    return lambda *xs: function(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in xs))


_SAME_NAME = """floor_divide remainder copysign floor ceil trunc less less_equal signbit bitwise_and
    bitwise_or bitwise_xor bitwise_invert"""
_TRANSCENDENTAL = f"{host_calls.TRANSCENDENTAL} atan2 hypot"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **host_calls.FUNCTIONS,
    **{name: getattr(np, name) for name in _SAME_NAME.split()},
    **{name: _precisely(getattr(np, name)) for name in _TRANSCENDENTAL.split()},
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "sigmoid": _precisely(_sigmoid),
    "maximum": lambda a, b: np.where((a > b) | (a != a), a, b),
    "minimum": lambda a, b: np.where((a < b) | (a != a), a, b),
    "relu": lambda x: np.where(x < 0, np.zeros_like(x), x),
    "nextafter": lambda a, b: np.where(a == b, b, np.nextafter(a, b)),
    "power": _power,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "random_bits": _threefry,
}


def apply(name: str, *arrays: Array) -> Array:
    """A row of the table. The caller rounds the result to its dtype."""
    dtype = as_dtype(arrays[-1].dtype)
    if dtype.is_half and name not in ("nextafter", "where"):
        arrays = tuple(array.astype(np.float32) for array in arrays)
    result = np.asarray(FUNCTIONS[name](*arrays))
    return result.astype(np.float32) if dtype.is_half and result.dtype == np.float64 else result
