"""Reducing scatters, windows, distances, spectrograms, eliminations and gamma-like functions."""

from functools import partial

import numpy as np
import scipy.linalg
import scipy.special

import rushlight as rl
from tests.array.cases.maths import LAPACK, SQUARE, TALL, WELL_POSED, WIDE, special
from tests.array.cases.table import ANY, INEXACT, REAL, STRIDED, WIDE_FLOATS, Input, case

REDUCERS = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "amax": np.max, "amin": np.min}
TAPER = Input((8,), 0.5, 1)


def scatter_reduced(x, index, source, reduce, include_self):
    result = x.copy()
    for row, column in np.ndindex(x.shape):
        if met := [*source[row, index[row] == column]]:
            found = REDUCERS[reduce](met + [x[row, column]] * include_self)
            result[row, column] = np.floor(found) if x.dtype.kind in "iu" else found
    return result


def scatter_reduce(reduce, include_self, length, dtypes):
    return case(
        "scatter_reduce",
        scatter_reduced,
        Input((3, length), -1.9, 1.9),
        Input((3, 6), 0, 3, rl.int64),
        Input((3, 6), -1.9, 1.9),
        ours=lambda x, i, s, **options: rl.scatter_reduce(x, 1, i, s, **options),
        dtypes=dtypes,
        layouts=(*STRIDED, "broadcast", "empty"),
        reduce=reduce,
        include_self=include_self,
    )


def distances(a, b, p):
    return np.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], axis=-1, ord=p)


def spectrogram(x, window):
    padded = np.pad(x, [(0, 0), (4, 4)], "reflect")
    frames = [padded[:, at : at + 8] * window for at in range(0, x.shape[1] + 1, 3)]
    return np.fft.rfft(np.stack(frames, -1), axis=1)


def overlap_added(spectra, window):
    signal, weight = np.zeros((len(spectra), 17)), np.zeros(17)
    for at, spectrum in enumerate(np.moveaxis(spectra, -1, 0)):
        signal[:, 3 * at : 3 * at + 8] += np.fft.irfft(spectrum) * window
        weight[3 * at : 3 * at + 8] += window**2
    return (signal / weight)[:, 4:-4]


def searched(rows, values, side):
    found = [np.searchsorted(*pair, side) for pair in zip(rows, values, strict=True)]
    return np.array(found, int).reshape(values.shape)


def with_scipy(name, function, *inputs, **options):
    """A row for `function(linalg, *inputs)`."""
    ours, oracle = partial(function, rl.linalg), partial(function, scipy.linalg)
    options = {"dtypes": LAPACK, "layouts": STRIDED, "slack": 8} | options
    return case(f"linalg.{name}", oracle, *inputs, ours=ours, **options)


def triangular(linalg, a, b, **options):
    return linalg.solve_triangular(a, b, **options)


def factors(linalg, a):
    lu, pivots = linalg.lu_factor(a)
    return lu, pivots.astype(np.int32)


def factored_solution(linalg, a, b, trans):
    return linalg.lu_solve(linalg.lu_factor(a), b, trans)


CASES = [
    scatter_reduce("sum", False, 4, INEXACT),
    scatter_reduce("mean", True, 4, REAL),
    scatter_reduce("prod", False, 19, INEXACT),
    scatter_reduce("amax", False, 4, (*REAL, rl.bool)),
    scatter_reduce("amin", True, 19, (*REAL, rl.bool)),
    case(
        "sliding_window_view",
        np.lib.stride_tricks.sliding_window_view,
        (3, 5, 6),
        dtypes=ANY,
        window_shape=(2, 3, 2),
        axis=(1, -1, 1),
    ),
    *(case("cdist", distances, (3, 4, 5), (6, 5), layouts=STRIDED, p=p) for p in (1, 2, 3.5)),
    case(
        "stft",
        spectrogram,
        (3, 19),
        TAPER,
        ours=lambda x, window: rl.stft(x, 8, 3, window=window),
        layouts=STRIDED,
        dtypes=WIDE_FLOATS,
    ),
    case(
        "istft",
        lambda re, im, window: overlap_added(re + 1j * im, window),
        (3, 5, 4),
        (3, 5, 4),
        TAPER,
        ours=lambda re, im, window: rl.istft(re + 1j * im, 8, 3, window=window),
        layouts=STRIDED,
        dtypes=WIDE_FLOATS,
    ),
    *(
        case(
            "searchsorted",
            searched,
            Input((3, 11), prepare=lambda x: np.sort(np.where(x > 3, np.nan, x).round())),
            Input((3, 19), prepare=lambda x: np.where(x > 3, np.nan, x).round()),
            label=f"rows,{side}",
            layouts=(*STRIDED, "empty"),
            differentiable=False,
            side=side,
        )
        for side in ("left", "right")
    ),
    with_scipy("solve_triangular", triangular, WELL_POSED, (3, 4, 2), lower=True),
    with_scipy("solve_triangular", triangular, WELL_POSED, (4,), trans="C", unit_diagonal=True),
    with_scipy("expm", lambda linalg, a: linalg.expm(a), SQUARE),
    with_scipy("lu_factor", factors, TALL, label="tall"),
    with_scipy("lu_factor", factors, WIDE, label="wide"),
    *(with_scipy("lu_solve", factored_solution, SQUARE, (4, 2), trans=t, slack=64) for t in (0, 2)),
    *(special(name, (3, 19), dtypes=REAL) for name in ("erfc", "ndtr")),
    *(special(name, Input((3, 19), -3, 10)) for name in ("i0", "i1")),
    *(special(name, Input((3, 19), 0.1, 12)) for name in ("gammaln", "digamma")),
    special("ndtri", Input((3, 19), 0.01, 0.99)),
    case(
        "special.polygamma",
        partial(scipy.special.polygamma, 2),
        Input((3, 19), 0.3, 12),
        ours=lambda x: rl.special.polygamma(2, x),
    ),
]
