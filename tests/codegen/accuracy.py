"""The error of the elementary functions: `python -m tests.codegen.accuracy [COUNT]`.

Each is tried on about `COUNT` arguments of every size. float32 is compared with float64, and
float64 with mpmath at the arguments where it is furthest from the C library's long double.
"""

import math
import sys

import mpmath
import numpy as np

import rushlight as rl
from rushlight.ir.ops.pointwise import TABLE
from rushlight.tensors.operands import wrap

_IN_NUMPY = """exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh
    atanh atan2 hypot power"""
ORACLES = {
    **{name: getattr(np, name) for name in _IN_NUMPY.split()},
    **{name: np.vectorize(getattr(math, name)) for name in ("erf", "erfc")},
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x))),
}
_EXACT = {"log2": lambda x: mpmath.log(x, 2), "sigmoid": lambda x: 1 / (1 + mpmath.exp(-x))}
BINARY = ("atan2", "hypot", "power")
# The share of float64 arguments that mpmath, which is slow, is asked about.
_CHECKED = 0.01


def ours(name, *arrays):
    return wrap(TABLE[name](*(rl.tensor(x)._node for x in arrays))).numpy()


def edges(dtype):
    info = np.finfo(dtype)
    ends = np.log([float(info.max), float(info.tiny), float(info.smallest_subnormal)])
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        info.max,
        np.inf,
        np.nan,
        0.5,
        1,
        2,
        3,
        4,
        2**20,
    ]
    sizes += [*ends, *(ends + np.log(2)), *(ends - np.log(2)), 2**40, 1 + info.eps, 1 - info.epsneg]
    sizes += [2 / info.eps - 1, 1 / info.eps + 1, 0.5 / info.eps + 0.5]
    return np.concatenate([sizes, np.negative(sizes)]).astype(dtype)


def _numbers(dtype, count, rng):
    """Of any bits, of ordinary sizes, near 1, and near the multiples of pi/2."""
    size, width = count // 8, np.dtype(dtype).itemsize
    signs = rng.choice([-1, 1], size)
    ordinary = [
        *(rng.uniform(-reach, reach, size) for reach in (1, 3, 30)),
        *(signs * 2 ** rng.uniform(-reach, reach, size) for reach in (10, 45)),
        signs + rng.normal(size=size) * 2 ** rng.uniform(-6 * width, 0, size),
        np.rint(2 ** rng.uniform(0, 42, size)) * (np.pi / 2),
    ]
    return np.concatenate([np.frombuffer(rng.bytes(size * width), dtype), *ordinary], dtype=dtype)


def arguments(name, dtype, count, rng):
    x, awkward = _numbers(dtype, count, rng), edges(dtype)
    if name not in BINARY:
        return [np.concatenate([awkward, x])]
    y = rng.permutation(x)
    if name == "power":
        # Most pairs would overflow. These have results of every size, and some whole exponents.
        reach = np.log(np.finfo(dtype).max)
        aimed = (rng.uniform(-1.2 * reach, reach, len(x)) / np.log(np.abs(x))).astype(dtype)
        y = np.choose(rng.integers(3, size=len(x)), [y, aimed, np.rint(aimed)])
    pairs = (grid.ravel() for grid in np.meshgrid(awkward, awkward))
    return [np.concatenate(both) for both in zip(pairs, (x, y), strict=True)]


def _in_ulp(got, exact):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    rounded = exact.astype(got.dtype)
    ulp = np.spacing(np.minimum(np.abs(rounded), np.finfo(got.dtype).max * 0.75))
    is_special = ~np.isfinite(rounded) | ~np.isfinite(got) | (exact == 0)
    is_same = (got == rounded) & (np.signbit(got) == np.signbit(rounded))
    is_same |= np.isnan(got) & np.isnan(rounded)
    return np.where(is_special, np.where(is_same, 0, np.inf), np.abs(got - exact) / ulp)


@mpmath.workprec(120)
def _exact_error(name, got, *given):
    exact = (_EXACT.get(name) or getattr(mpmath, name))(*map(mpmath.mpf, given))
    return float(abs(got - exact) / np.spacing(min(abs(float(exact)), 1e308)))


@np.errstate(all="ignore")
def worst_error(name, dtype, count, seed=0):
    """The largest error in ulp, and the arguments that have it."""
    given = arguments(name, dtype, count, np.random.default_rng(seed))
    got = ours(name, *given)
    # For float64 this judges special values, and picks the other arguments to check.
    wide = np.float64 if dtype is np.float32 or name.startswith("erf") else np.longdouble
    rough = ORACLES[name](*(x.astype(wide) for x in given))
    errors = _in_ulp(got, rough).astype(np.float64)
    if dtype is np.float64:
        doubtful = np.flatnonzero(np.isfinite(got) & (got != 0) & np.isfinite(rough))
        chosen = doubtful[np.argsort(errors[doubtful])[-int(_CHECKED * count) :]]
        errors[doubtful] = 0
        errors[chosen] = [_exact_error(name, got[n], *(x[n] for x in given)) for n in chosen]
    return errors.max(), [x[errors.argmax()].item() for x in given]


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    for name in ORACLES:
        found = (worst_error(name, dtype, count) for dtype in (np.float32, np.float64))
        print(f"{name:8}", *(f"{error:6.2f} ulp at {at!s:48}" for error, at in found), flush=True)
