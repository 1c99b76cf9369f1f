from functools import partial

import numpy as np
from scipy.special import erf

from benchmarks.wide.programs import namespace

_generator = np.random.default_rng(0)


def set_threads(count):
    """Only NumPy's BLAS has threads. It reads their number from the environment as it loads."""


def _smallest(x, k):
    chosen = np.argpartition(x, k)[:, :k]
    return np.take_along_axis(chosen, np.take_along_axis(x, chosen, 1).argsort(), 1)


xp = namespace(
    np,
    argsort=partial(np.argsort, stable=True),
    erf=erf,
    normal=lambda seed, shape: _generator.standard_normal(shape, np.float32),
    smallest=_smallest,
)


def wide_program(arrays, program):
    run = partial(program, xp, *arrays)
    yield "eager", lambda: (run, run())
