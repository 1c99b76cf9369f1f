"""The library's functions, run eagerly in NumPy on `Bounds`. A program sees this module as `rl`."""

import builtins
import functools
import math
import types

import ml_dtypes
import numpy as np
import scipy.special

import rushlight
from tests.programs.bounds import (
    FLOAT32,
    FLOAT64,
    convert,
    either_zero,
    monotone,
    multilinear,
    need,
    rounded,
)
from tests.programs.samples import DTYPES, is_float
from tests.programs.value import Value, as_value, promoted
from tests.programs.value import astype as astype

# How far a transcendental function may be from the true value. NumPy's float64 has its own 4.
ULPS = {"float16": 1, "bfloat16": 1, "float32": 4, "float64": 8}


def _in_arithmetic(function):
    """16-bit floats are computed as float32 and then rounded."""

    def call(*arrays):
        dtype = arrays[-1].dtype
        if not (is_float(dtype) and dtype.itemsize == 2):
            return function(*arrays)
        result = np.asarray(function(*(x.astype(FLOAT32) for x in arrays)))
        return result.astype(dtype) if result.dtype == FLOAT32 else result

    return call


def _pointwise(function, kinds="fiu", *, inexact=False, ordered=True, any_zero=False):
    def call(*operands):
        operands = promoted(*operands, inexact=inexact)
        need(("f" if is_float(operands[0].dtype) else operands[0].dtype.kind) in kinds)
        need(ordered or builtins.all(x.is_exact for x in operands))
        bounds = monotone(_in_arithmetic(function), *operands)
        return Value.between(*(either_zero(*bounds) if any_zero else bounds))

    return call


def _transcendental(name, function, *, ordered=False):
    """Near NumPy's value, and with the very bits that Rushlight gives when nothing is fused."""

    def call(*operands):
        operands = promoted(*operands, inexact=True)
        dtype, exact = operands[0].dtype, builtins.all(x.is_exact for x in operands)
        need(exact or ordered)
        low, high = monotone(lambda *xs: function(*(x.astype(FLOAT64) for x in xs)), *operands)
        info = ml_dtypes.finfo(dtype)

        def slack(x):
            ulp = np.maximum(np.abs(x) * float(info.eps), float(info.smallest_subnormal))
            return np.where(np.isfinite(x), ULPS[dtype.name] * ulp, 0)

        near = rounded(low - slack(low), high + slack(high), dtype)
        if not exact:
            return Value.between(*either_zero(*near))
        flat = [
            rushlight.tensor(x.ravel()) for x in np.broadcast_arrays(*(x.low for x in operands))
        ]
        alone = functools.reduce(getattr, name.split("."), rushlight)(*flat).numpy()
        alone = alone.reshape(low.shape)
        accepted = (near[0] <= alone) & (alone <= near[1])
        return Value.exactly(np.where(accepted, alone, convert(low, dtype)[0]))

    return call


def _of_finite(function):
    """NumPy and the Array API differ on infinities in floored division."""

    def call(a, b):
        need(np.isfinite(a).all() and np.isfinite(b).all())
        return function(a, b)

    return call


def _signed(function):
    """The sign of a NaN is not defined."""

    def call(*arrays):
        need(not np.isnan(arrays[-1]).any())
        return function(*arrays)

    return call


def _whole(function):
    return _pointwise(lambda x: function(x) if is_float(x.dtype) else x)


def _scaling(function, *, either_side=True):
    """A number that scales a 16-bit float is rounded to float32, and the result to 16 bits."""

    def call(a, b):
        x, number = (b, a) if either_side and not isinstance(a, Value) else (a, b)
        is_half = isinstance(x, Value) and is_float(x.dtype) and x.dtype.itemsize == 2
        if not is_half or isinstance(number, Value):
            return function(a, b)
        return astype(function(*(astype(v, FLOAT32) if v is x else v for v in (a, b))), x.dtype)

    return call


add, subtract, multiply = map(_pointwise, (np.add, np.subtract, np.multiply))
negative, abs, square = map(_pointwise, (np.negative, np.abs, np.square))
floor, ceil, trunc, round = map(_whole, (np.floor, np.ceil, np.trunc, np.rint))
divide, sqrt, reciprocal = (
    _pointwise(f, inexact=True) for f in (np.divide, np.sqrt, np.reciprocal)
)
maximum, minimum, sign = (_pointwise(f, any_zero=True) for f in (np.maximum, np.minimum, np.sign))
floor_divide = _pointwise(_of_finite(np.floor_divide), ordered=False)
multiply, divide = _scaling(multiply), _scaling(divide)
floor_divide = _scaling(floor_divide, either_side=False)
remainder = _pointwise(_of_finite(np.remainder), ordered=False)
copysign, signbit = (_pointwise(_signed(f), "f") for f in (np.copysign, np.signbit))
isnan, isinf, isfinite = map(_pointwise, (np.isnan, np.isinf, np.isfinite))
less, less_equal = _pointwise(np.less), _pointwise(np.less_equal)
greater, greater_equal = _pointwise(np.greater), _pointwise(np.greater_equal)
equal, not_equal = (_pointwise(f, "fiub", ordered=False) for f in (np.equal, np.not_equal))
bitwise_and, bitwise_or, bitwise_xor, bitwise_invert = (
    _pointwise(f, "iub") for f in (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)
)
bitwise_left_shift, bitwise_right_shift = (
    _pointwise(f, "iu") for f in (np.left_shift, np.right_shift)
)

MONOTONE = [
    *("exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "sinh", "cosh"),
    *("asin", "acos", "atan", "asinh", "acosh", "atanh"),
]
OTHER_TRANSCENDENTAL = ["sin", "cos", "tan", "atan2", "hypot", "pow"]
for _name in MONOTONE + OTHER_TRANSCENDENTAL:
    globals()[_name] = _transcendental(_name, getattr(np, _name), ordered=_name in MONOTONE)
special = types.SimpleNamespace(
    erf=_transcendental("special.erf", scipy.special.erf, ordered=True),
    expit=_transcendental(
        "special.expit", lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))), ordered=True
    ),
)


def _small_power(x, exponent):
    """The exponents that are promised to be products."""
    need(exponent in (2, 3))
    return multiply(x, x) if exponent == 2 else multiply(multiply(x, x), x)


def clip(x, low, high):
    return minimum(maximum(x, low), high)


def where(condition, a, b):
    a, b = promoted(a, b)
    return Value.between(
        *(np.where(condition.known, *ends) for ends in ((a.low, b.low), (a.high, b.high)))
    )


def _viewing(function):
    return lambda x, *args, **options: x.view_by(lambda a: function(a, *args, **options))


def _copying(function):
    return lambda x, *args, **options: x.copy_by(lambda a: function(a, *args, **options))


reshape, permute_dims, broadcast_to = map(_viewing, (np.reshape, np.permute_dims, np.broadcast_to))
expand_dims, squeeze, moveaxis = map(_viewing, (np.expand_dims, np.squeeze, np.moveaxis))
flip = _viewing(lambda x, axis: np.flip(x, axis) if x.ndim else x)
roll, tile, repeat, tril, triu = map(_copying, (np.roll, np.tile, np.repeat, np.tril, np.triu))
pad = _copying(np.pad)


def _joining(function):
    def call(pieces, axis):
        pieces = promoted(*pieces)
        return Value.between(
            function([x.low for x in pieces], axis=axis),
            function([x.high for x in pieces], axis=axis),
        )

    return call


concat, stack = _joining(np.concat), _joining(np.stack)


def take(x, indices, axis):
    return x.copy_by(lambda a: np.take(a, indices.known, axis))


def take_along_axis(x, indices, axis):
    return x.copy_by(lambda a: np.take_along_axis(a, indices.known, axis))


def index_add(x, axis, indices, values):
    need(x.dtype == values.dtype and x.dtype.kind != "b" and x.dtype.name[-7:] != "float16")
    split = x.shape[axis]

    def added(joined):
        result, updates = np.split(np.moveaxis(joined, axis, 0).copy(), [split])
        np.add.at(result, indices.known, updates)
        return np.moveaxis(result, 0, axis)

    return Value.between(*multilinear(added, [concat([x, values], axis)], indices.size + 1))


def scatter(x, axis, indices, values):
    need(x.dtype == values.dtype)
    result = x.copy()
    np.put_along_axis(result.low, indices.known, values.low, axis)
    np.put_along_axis(result.high, indices.known, values.high, axis)
    return result


def dynamic_slice(x, start, length, axis):
    first = int(start.known)
    need(0 <= first <= x.shape[axis] - length)
    return x[(*[slice(None)] * (axis % x.ndim), slice(first, first + length))]


def full(shape, value, dtype):
    return as_value(value, dtype).copy_by(lambda x: np.broadcast_to(x, shape))


def arange(stop):
    return Value.exactly(np.arange(stop))


def materialize(*values):
    pass


def _count(x, axis):
    return math.prod(np.take(x.shape, axis).flat) if axis not in (None, ()) else x.size


def _accumulated(x):
    return (
        x
        if is_float(x.dtype)
        else as_value(x, DTYPES["uint64" if x.dtype.kind == "u" else "int64"])
    )


def _summing(function):
    def call(x, axis=None, **options):
        bounds = multilinear(
            lambda a: function(a, axis=axis, **options), [_accumulated(x)], _count(x, axis)
        )
        return Value.between(*bounds)

    return call


def _multiplying(function):
    def call(x, axis=None, **options):
        if is_float(x.dtype):
            # No partial product may leave the normal range, whatever the order.
            ends = np.abs(np.stack([x.low, x.high]).astype(FLOAT64))
            digits = np.abs(np.log2(np.where(ends > 0, ends, 1))).max(axis=0)
            need((np.sum(digits, axis=axis) < 100).all() and _count(x, axis) < 200)
        bounds = multilinear(
            lambda a: function(a, axis=axis, **options),
            [_accumulated(x)],
            _count(x, axis),
            exact_on_grid=False,
        )
        return Value.between(*bounds)

    return call


sum, cumulative_sum = _summing(np.sum), _summing(np.cumulative_sum)
prod, cumulative_prod = _multiplying(np.prod), _multiplying(np.cumulative_prod)


def mean(x, axis=None, keepdims=False):
    count = _count(x, axis)
    need(is_float(x.dtype) and count and x.size)
    sum(x, axis)  # It must not overflow on the way.
    average = functools.partial(np.mean, axis=axis, keepdims=keepdims)
    return Value.between(*multilinear(average, [x], count, exact_on_grid=False))


def _ordering(function):
    def call(x, **options):
        need(x.dtype.kind != "b")
        ends = (_in_arithmetic(lambda a: function(a, **options))(end) for end in (x.low, x.high))
        return Value.between(*either_zero(*map(np.asarray, ends)))

    return call


def _deciding(function):
    return lambda x, **options: Value.exactly(
        _in_arithmetic(lambda a: function(a, **options))(x.known)
    )


max, min, sort = map(_ordering, (np.max, np.min, np.sort))
argmax, argmin, any, all = map(_deciding, (np.argmax, np.argmin, np.any, np.all))
argsort = _deciding(functools.partial(np.argsort, stable=True))


def topk(x, k, axis):
    return [take(flip(sort(x, axis=axis), axis), arange(k), axis)]


def matmul(a, b):
    a, b = promoted(a, b)
    need(a.dtype.kind != "b" and a.ndim)
    return Value.between(*multilinear(np.matmul, [a, b], a.shape[-1]))


def einsum(subscripts, *operands):
    operands = promoted(*operands)
    dtype = operands[0].dtype
    if is_float(dtype):
        # Partial results are rounded, so their range must be safe in any order.
        sizes = [np.abs(x.middle) for x in operands]
        need(dtype.itemsize > 2)
        need(builtins.all(((x == 0) | ((x > 1e-9) & (x < 1e9))).all() for x in sizes))
    terms = math.prod(x.size for x in operands)
    summed = functools.partial(np.einsum, subscripts)
    return Value.between(*multilinear(summed, operands, builtins.min(terms, 1 << 20)))


def _in_place(function):
    def method(self, other):
        result = function(self, other)
        need(result.shape == self.shape and result.dtype == self.dtype)
        self[...] = result
        return self

    return method


_OPERATORS = {
    "add": add, "sub": subtract, "mul": multiply, "truediv": divide, "floordiv": floor_divide,
    "mod": remainder, "and": bitwise_and, "or": bitwise_or, "xor": bitwise_xor, "matmul": matmul,
    "lshift": bitwise_left_shift, "rshift": bitwise_right_shift, "pow": _small_power,
    "lt": less, "le": less_equal, "gt": greater, "ge": greater_equal, "eq": equal, "ne": not_equal,
}  # fmt: skip
for _name, _function in _OPERATORS.items():
    setattr(Value, f"__{_name}__", lambda a, b, function=_function: function(a, b))
    setattr(Value, f"__r{_name}__", lambda a, b, function=_function: function(b, a))
    setattr(Value, f"__i{_name}__", _in_place(_function))
Value.__neg__, Value.__invert__ = negative, bitwise_invert

globals().update(DTYPES)
