"""Linear algebra, Fourier transforms, special functions and `einsum`."""

from functools import partial

import numpy as np
import scipy.special

import rushlight as rl
from tests.array.cases.table import (
    COMPLEX,
    FLOATS,
    INEXACT,
    LAYOUTS,
    NUMERIC,
    REAL,
    STRIDED,
    WIDE_FLOATS,
    Input,
    case,
)

LAPACK = WIDE_FLOATS + COMPLEX
SIGNAL, TALL, WIDE, SQUARE = (3, 4, 5), (3, 5, 2), (3, 2, 5), (3, 4, 4)
WELL_POSED = Input(SQUARE, -1, 1, prepare=lambda x: x + 5 * np.eye(4) if x.ndim else x)
# Its eigenvalues are far apart, and ordered by their real parts as its diagonal is.
SPREAD = Input(SQUARE, -1, 1, prepare=lambda x: x + 8 * np.diag(np.arange(4)) if x.ndim else x)
SINGULAR = Input(SQUARE, prepare=lambda x: x * [1, 1, 0, 1] if x.ndim else x)


def linalg(name, *inputs, dtypes=INEXACT, **options):
    return case(f"linalg.{name}", getattr(np.linalg, name), *inputs, dtypes=dtypes, **options)


def through(name, function, *inputs, **options):
    """A row for `function(namespace, *inputs)`, which does not see the choice of basis."""
    ours, oracle = partial(function, rl), partial(function, np)
    return case(f"linalg.{name}", oracle, *inputs, ours=ours, dtypes=LAPACK, slack=8, **options)


def adjoint(xp, x):
    return xp.conj(xp.matrix_transpose(x))


def projectors(xp, vectors):
    return vectors[..., :, None, :] * xp.conj(vectors[..., None, :, :])


def cholesky(xp, x, upper):
    return xp.linalg.cholesky(x @ adjoint(xp, x), upper=upper)


def eigh(xp, x):
    values, vectors = xp.linalg.eigh(x + adjoint(xp, x))
    return values, projectors(xp, vectors)


def eig(xp, x):
    values, vectors = xp.linalg.eig(x)
    order = xp.argsort(xp.real(values), axis=-1)
    vectors = xp.take_along_axis(vectors, order[..., None, :], axis=-1)
    return xp.take_along_axis(values, order, axis=-1) + 0j, projectors(xp, vectors) + 0j


def svd(xp, x, full_matrices):
    u, s, vh = xp.linalg.svd(x, full_matrices=full_matrices)
    rank = s.shape[-1]
    pairs = u[..., :, :rank, None] * vh[..., None, :rank, :]
    left, right = u[..., rank:], vh[..., rank:, :]
    return s, pairs, left @ adjoint(xp, left), adjoint(xp, right) @ right


def fourier(name, **options):
    dtypes = FLOATS if name.startswith(("rfft", "ihfft")) else LAPACK
    # NumPy is no guide to what a transform along no axes should do.
    layouts = LAYOUTS[:-1] if name.endswith(("n", "shift")) else LAYOUTS
    oracle = getattr(np.fft, name)
    return case(f"fft.{name}", oracle, SIGNAL, dtypes=dtypes, layouts=layouts, **options)


def special(name, *inputs, **options):
    return case(f"special.{name}", getattr(scipy.special, name), *inputs, **options)


def einsum(subscripts, *inputs, **options):
    def call(xp, *operands):
        return xp.einsum(subscripts, *operands)

    ours, oracle = partial(call, rl), partial(call, np)
    return case("einsum", oracle, *inputs, ours=ours, label=subscripts, **options)


CASES = [
    linalg("solve", WELL_POSED, (3, 4, 2)),
    linalg("solve", WELL_POSED, (4,), label="vector"),
    linalg("solve", WELL_POSED, (2, 1, 4, 1), label="broadcast"),
    linalg("inv", WELL_POSED),
    linalg("det", WELL_POSED),
    linalg("slogdet", SQUARE, slack=8),
    linalg("pinv", TALL, label="tall"),
    linalg("pinv", WIDE, rtol=1e-3),
    linalg("matrix_rank", SINGULAR, differentiable=False, layouts=STRIDED),
    *(
        case(
            "linalg.matrix_power",
            lambda x, n: np.linalg.matrix_power(x, n),
            WELL_POSED,
            ours=lambda x, n: rl.linalg.matrix_power(x, n),
            dtypes=LAPACK,
            n=n,
        )
        for n in (-2, 0, 5)
    ),
    *(through("cholesky", cholesky, WELL_POSED, upper=upper) for upper in (False, True)),
    linalg("qr", TALL, label="tall"),
    linalg("qr", WIDE, label="wide", slack=8),
    linalg("qr", SQUARE, mode="complete", slack=8),
    through("eigh", eigh, SPREAD),
    through("eigvalsh", lambda xp, x: xp.linalg.eigvalsh(x + adjoint(xp, x)), SPREAD),
    through("eig", eig, SPREAD),
    through("eigvals", lambda xp, x: xp.sum(xp.linalg.eigvals(x) ** 2, axis=-1) + 0j, SQUARE),
    through("svd", svd, SPREAD, full_matrices=False),
    through("svd", svd, TALL, full_matrices=True, label="tall"),
    through("svd", svd, WIDE, full_matrices=True, label="wide"),
    linalg("svdvals", TALL),
    *(linalg("vector_norm", SIGNAL, axis=(2, 0), ord=p) for p in (1, 2, 3.5, np.inf)),
    *(linalg("vector_norm", SIGNAL, axis=1, keepdims=True, ord=p) for p in (0, -1, -np.inf)),
    *(linalg("matrix_norm", TALL, ord=p) for p in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)),
    linalg("norm", SIGNAL),
    linalg("norm", SIGNAL, ord=1, axis=(2, 0), keepdims=True),
    linalg("cross", (2, 3, 4), (3, 1), dtypes=NUMERIC, axis=-2),
    linalg("outer", (3,), (19,), dtypes=NUMERIC),
    *(linalg("diagonal", SIGNAL, dtypes=NUMERIC, offset=offset) for offset in (-1, 2, 7)),
    linalg("trace", SIGNAL, dtypes=NUMERIC, offset=1),
    *(fourier(name) for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")),
    *(fourier(name, n=6, axis=1, norm="ortho") for name in ("fft", "rfft", "hfft")),
    *(fourier(name, n=3, norm="forward") for name in ("ifft", "irfft", "ihfft")),
    *(fourier(name) for name in ("fft2", "ifft2", "rfft2", "irfft2", "fftshift", "ifftshift")),
    *(fourier(name, s=(7, 3), axes=(2, 1)) for name in ("fftn", "ifftn", "rfftn", "irfftn")),
    *(
        case(
            f"fft.{name}",
            partial(getattr(np.fft, name), n),
            ours=partial(getattr(rl.fft, name), n),
            label=str(n),
            dtypes=(rl.float32,),
            d=0.3,
        )
        for name in ("fftfreq", "rfftfreq")
        for n in (6, 7)
    ),
    special("erf", (3, 19), dtypes=REAL),
    special("expit", (3, 19), dtypes=REAL),
    special("erfinv", Input((3, 19), -0.99, 0.99)),
    special("logit", Input((3, 19), 0.01, 0.99)),
    special("xlogy", (3, 19), Input((19,), 0.1, 4)),
    special("logsumexp", (3, 4, 19), axis=(0, 2), layouts=(*STRIDED, "broadcast")),
    einsum("bij,bjk->bki", (3, 4, 5), (3, 5, 19), dtypes=NUMERIC),
    einsum("iij,k,...j->...ik", (3, 3, 4), (2,), (5, 4), dtypes=LAPACK),
]
