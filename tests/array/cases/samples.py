"""Statistics that skip NaN, summaries, curves and block matrices."""

from functools import partial

import numpy as np

import rushlight as rl
from tests.array.cases.statistics import NOT_EMPTY, same
from tests.array.cases.table import ANY, INEXACT, NUMERIC, REAL, STRIDED, Input, case


def with_gaps(x):
    if x.dtype.kind in "fc" and x.ndim:
        x.flat[1::5] = np.nan
    return x


def call(name, function, *inputs, **options):
    """A row for `function(namespace, *inputs)`."""
    return case(name, partial(function, np), *inputs, ours=partial(function, rl), **options)


def least_squares(xp, a, b):
    solution, residuals, rank, values = xp.linalg.lstsq(a, b)
    return solution, residuals, xp.astype(rank, xp.int64), values


GAPPY = Input((3, 4, 7), prepare=with_gaps)
RISING = Input((7,), 0.5, 1.5, prepare=lambda x: np.cumsum(x).reshape(x.shape) - 3)
WEIGHTS = partial(Input, low=1, high=3)

CASES = [
    same("nansum", GAPPY, dtypes=ANY, axis=1),
    same("nanmean", GAPPY, dtypes=ANY, axis=(0, 2), keepdims=True),
    same("nanvar", GAPPY, dtypes=NUMERIC, axis=2, correction=1),
    same("nanstd", GAPPY, dtypes=NUMERIC, axis=1),
    same("nanmax", GAPPY, dtypes=REAL, axis=1),
    same("nanmin", GAPPY, dtypes=REAL),
    same("nanmedian", GAPPY, dtypes=REAL, layouts=NOT_EMPTY, axis=2),
    same("nanquantile", GAPPY, layouts=NOT_EMPTY, q=[0, 0.3, 1], axis=(0, 2)),
    call(
        "average",
        lambda xp, x, w: xp.average(x, (2, 0), w),
        (3, 4, 5),
        WEIGHTS((5, 3)),
        dtypes=NUMERIC,
        layouts=STRIDED,
    ),
    same("corrcoef", (4, 9), (9,), dtypes=NUMERIC, layouts=STRIDED),
    call(
        "histogram",
        lambda xp, x: xp.histogram(x, 4),
        (5, 6),
        dtypes=REAL,
        layouts=(*STRIDED, "0-d"),
        differentiable=False,
    ),
    call(
        "histogram",
        lambda xp, x, w: xp.histogram(x, [-3, -1, 0.5, 3], density=True, weights=w)[0],
        Input((5, 6), dtype=rl.int32),
        WEIGHTS((5, 6)),
        layouts=STRIDED,
        label="weights",
    ),
    same("interp", Input((3, 9), -5, 5), RISING, (7,), layouts=(*STRIDED, "empty")),
    same("interp", Input((19,), -5, 5), RISING, (7,), layouts=STRIDED, left=9, right=-9),
    same("trapezoid", (3, 7), RISING, dtypes=INEXACT, layouts=(*STRIDED, "empty"), label="x"),
    same("trapezoid", (3, 7), (3, 7), axis=0),
    same("trapezoid", (3, 7), dtypes=NUMERIC, dx=0.5),
    same("gradient", (3, 7), dtypes=NUMERIC, layouts=(*STRIDED, "empty")),
    same("gradient", (3, 7), RISING, layouts=STRIDED, axis=1, edge_order=2),
    same("convolve", (19,), (3,), dtypes=ANY),
    same("convolve", (4,), (9,), mode="same"),
    same("convolve", (9,), (4,), mode="valid"),
    same("polyval", (3,), Input((2, 5), -2, 2), dtypes=NUMERIC),
    same("diag", (3,), dtypes=ANY, k=-1),
    same("diag", (3, 5), k=1),
    same("kron", (3, 2), (2, 2, 4), dtypes=ANY),
    call(
        "linalg.lstsq",
        least_squares,
        (7, 3),
        (7,),
        dtypes=INEXACT,
        layouts=STRIDED,
        slack=8,
    ),
]
