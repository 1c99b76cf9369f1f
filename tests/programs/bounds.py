"""What the model knows of a value: a lower and an upper bound on each element.

Nearly always the two have the same bits, and then so must Rushlight's result. They differ only
where the order of a sum, or which of two equal zeros wins, is left open. IEEE arithmetic is
monotone, so bounds pass through later operations with no slack added.
"""

import itertools

import ml_dtypes
import numpy as np

from tests.programs.samples import DTYPES, is_float

FLOAT32, FLOAT64, INT64 = DTYPES["float32"], DTYPES["float64"], DTYPES["int64"]
# Sums of multiples of this are exact in any order, while they are small.
QUANTUM = 2.0**-4
# FlashAttention accumulation keeps the error of a long float32 sum below that of one this long.
LONGEST_RUN = 512


class UnfitError(Exception):
    """The model cannot say what this line should give, so no program may contain it."""


def need(condition):
    if not condition:
        raise UnfitError


def same_bits(a, b):
    """Elementwise. All NaNs count as one."""
    if not is_float(a.dtype):
        return a == b
    unsigned = f"u{a.dtype.itemsize}"
    return (a.view(unsigned) == b.view(unsigned)) | ((a != a) & (b != b))


class Bounds:
    """Two arrays with the layout, and the sharing of memory, that NumPy would give the value."""

    def __init__(self, low, high):
        self.low, self.high = low, high

    @classmethod
    def between(cls, low, high):
        """A computed result, which owns its memory and is in C order."""
        result = cls(np.array(low, order="C"), np.array(high, order="C"))
        differ = ~same_bits(result.low, result.high)
        if differ.any():
            need(is_float(result.dtype))
            need(np.isfinite(result.low[differ]).all() and np.isfinite(result.high[differ]).all())
        return result

    @classmethod
    def exactly(cls, array):
        return cls(np.array(array, order="C"), np.array(array, order="C"))

    shape = property(lambda self: self.low.shape)
    ndim = property(lambda self: self.low.ndim)
    size = property(lambda self: self.low.size)
    dtype = property(lambda self: self.low.dtype)

    @property
    def is_exact(self):
        return bool(same_bits(self.low, self.high).all())

    @property
    def known(self):
        need(self.is_exact)
        return self.low

    @property
    def middle(self):
        low, high = self.low.astype(FLOAT64), self.high.astype(FLOAT64)
        return np.where(low == high, low, low / 2 + high / 2)

    def admits(self, array):
        """Which elements of `array` are allowed."""
        exact = same_bits(self.low, self.high)
        inside = (self.low <= array) & (array <= self.high)
        return np.where(exact, same_bits(self.low, array), inside)


def monotone(function, *operands):
    """The bounds of a function that is monotone in each operand on either side of zero."""
    choices = [[x.low] if x.is_exact else [x.low, x.high, _nearest_zero(x)] for x in operands]
    results = [np.asarray(function(*corner)) for corner in itertools.product(*choices)]
    if len(results) == 1:
        return results[0], results[0]
    stack = np.stack(results)
    if not is_float(stack.dtype):
        return stack.min(axis=0), stack.max(axis=0)
    wide = stack.astype(FLOAT64)
    need((np.isnan(wide) == np.isnan(wide[0])).all())
    low, high, negative = wide.min(axis=0), wide.max(axis=0), np.signbit(wide)
    low = np.where(low == 0, np.where(negative.any(axis=0), -0.0, 0.0), low)
    high = np.where(high == 0, np.where(negative.all(axis=0), -0.0, 0.0), high)
    return low.astype(stack.dtype), high.astype(stack.dtype)


def _nearest_zero(x):
    return np.where((x.low < 0) & (x.high > 0), np.zeros_like(x.low), x.low)


def either_zero(low, high):
    """The bounds, opened so that a zero may have either sign."""
    if not is_float(low.dtype):
        return low, high
    zero = np.zeros((), low.dtype)
    return np.where(low == 0, -zero, low), np.where(high == 0, zero, high)


def convert(x, dtype):
    """Bounds on a cast of an array. Floats truncate and saturate, and NaN gives 0."""
    if x.dtype.name == "bfloat16":
        x = x.astype(FLOAT32)
    if is_float(x.dtype) and dtype.kind in "iu":
        info, wide = np.iinfo(dtype), np.nan_to_num(x.astype(FLOAT64), nan=0.0)
        result = np.where((info.min < wide) & (wide < info.max), wide, 0).astype(dtype)
        result[wide <= info.min], result[wide >= info.max] = info.min, info.max
        return result, result
    if dtype.name == "bfloat16" and x.dtype != FLOAT32:
        # ml_dtypes would round twice.
        near = x.astype(FLOAT32)
        exact = (near == x) & ((np.abs(near) < 2.0**53) | is_float(x.dtype)) | ~np.isfinite(near)
        ends = (np.nextafter(near, np.float32(end)) for end in (-np.inf, np.inf))
        return tuple(np.where(exact, near, end).astype(dtype) for end in ends)
    return x.astype(dtype), x.astype(dtype)


def rounded(low, high, dtype):
    return convert(np.asarray(low), dtype)[0], convert(np.asarray(high), dtype)[1]


def multilinear(function, operands, terms, *, exact_on_grid=True):
    """The bounds of a sum of at most `terms` products, formed in any order."""
    dtype = operands[0].dtype
    if not is_float(dtype):
        result = np.asarray(function(*(x.low for x in operands)))
        return result, result
    info = ml_dtypes.finfo(FLOAT64 if dtype == FLOAT64 else FLOAT32)
    middles = [x.middle for x in operands]
    if len(operands) > 1 and not all(np.isfinite(x).all() for x in middles):
        # An infinity times a value that may be zero could be anything.
        need(not any(((x.low < x.high) & (x.low <= 0) & (x.high >= 0)).any() for x in operands))
    sizes = [np.where(np.isfinite(x), np.abs(x), 0) for x in middles]
    reaches = [
        np.where(np.isfinite(m), np.maximum(np.abs(x.low), np.abs(x.high)).astype(FLOAT64), 0)
        for x, m in zip(operands, middles, strict=True)
    ]
    center, size, reach = (np.asarray(function(*arrays)) for arrays in (middles, sizes, reaches))
    need((reach < float(info.max) / 4).all())

    steps = 2 * terms if dtype == FLOAT64 else min(terms, LONGEST_RUN)
    error = np.abs(reach - size) + (steps + 4) * float(info.eps) * reach
    error += (terms + 1) * float(info.smallest_subnormal)
    if exact_on_grid and all((r % QUANTUM == 0).all() for r in (*sizes, *reaches)):
        fits = reach < QUANTUM ** len(operands) / float(info.eps)
        error = np.where(fits & (reach == size), 0, error)
    return either_zero(*rounded(center - error, center + error, dtype))


def promote(a, b):
    """The dtype of a result, given those of two tensors."""
    if a == b or b.kind == "b":
        return a
    if a.kind == "b":
        return b
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if is_float(a):
        return FLOAT32 if a.itemsize == b.itemsize else max(a, b, key=lambda d: d.itemsize)
    need(np.promote_types(a, b).kind in "iu")
    return np.promote_types(a, b)
