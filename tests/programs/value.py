"""A tensor of the model: its views, its writes and its promotion. `model` adds the operators."""

import functools

import numpy as np

from tests.programs.bounds import (
    FLOAT32,
    INT64,
    Bounds,
    convert,
    need,
    promote,
    rounded,
)
from tests.programs.samples import is_float


class Value(Bounds):
    """A tensor of the model."""

    # As in NumPy, `x[i]` of a vector takes no assignment.
    is_element = False

    def view_by(self, function):
        """A view where NumPy gives one, and otherwise a copy."""
        low, high = function(self.low), function(self.high)
        return Value(low, high) if isinstance(low, np.ndarray) else Value.between(low, high)

    def copy_by(self, function):
        return Value.between(function(self.low), function(self.high))

    def copy(self):
        return self.copy_by(np.array)

    def detach(self):
        return Value(self.low, self.high)

    def materialize(self):
        return self

    cache = materialize

    def __getitem__(self, key):
        key, advanced = _index(key)
        part = (self.copy_by if advanced else self.view_by)(lambda x: x[key])
        part.is_element = not advanced and not isinstance(self.low[key], np.ndarray)
        return part

    def __setitem__(self, key, value):
        key, (target, value) = _index(key)[0], promoted(self, value)
        need(target.dtype == self.dtype and not self.is_element)
        self.low[key], self.high[key] = value.low.copy(), value.high.copy()


def _index(key):
    parts = key if isinstance(key, tuple) else (key,)
    advanced = any(isinstance(part, Value | list) for part in parts)
    return tuple(part.known if isinstance(part, Value) else part for part in parts), advanced


def astype(x, dtype):
    if dtype.kind == "b" and not x.is_exact:
        need(((x.low > 0) | (x.high < 0) | (x.low == x.high) | (x.low != x.low)).all())
    return Value.between(*rounded(x.low, x.high, dtype))


def promoted(*operands, inexact=False):
    dtype = functools.reduce(promote, [x.dtype for x in operands if isinstance(x, Value)])
    numbers = {type(x) for x in operands}
    if (inexact or float in numbers) and not is_float(dtype):
        dtype = FLOAT32
    elif int in numbers and dtype.kind == "b":
        dtype = INT64
    return [as_value(x, dtype) for x in operands]


def as_value(x, dtype):
    if isinstance(x, Value):
        return x if x.dtype == dtype else astype(x, dtype)
    if is_float(dtype):
        return Value.between(*convert(np.array(float(x)), dtype))
    return Value.exactly(np.array(x, dtype))
