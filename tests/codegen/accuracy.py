"""The error of the inline float32 functions: `python -m tests.codegen.accuracy [STEP]`.

It tries every `STEP`th of the 2**32 bit patterns, against float64.
"""

import sys

import numpy as np
from scipy import special

import rushlight as rl

_IN_NUMPY = ("exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "sin", "cos")
FUNCTIONS = {
    **{name: (getattr(rl, name), getattr(np, name)) for name in _IN_NUMPY},
    **{name: (getattr(rl.special, name), getattr(special, name)) for name in ("erf", "expit")},
}
_CHUNK = 1 << 22


def errors_in_ulp(name, x):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    ours, oracle = FUNCTIONS[name]
    got = ours(rl.tensor(x)).numpy()
    with np.errstate(all="ignore"):
        exact = oracle(x.astype(np.float64))
        rounded = exact.astype(np.float32)
        errors = np.abs(got - exact) / np.spacing(np.minimum(np.abs(rounded), np.float32(3e38)))
    is_special = ~np.isfinite(rounded) | ~np.isfinite(got) | (exact == 0)
    is_same = (got.view(np.uint32) == rounded.view(np.uint32)) | (np.isnan(got) & np.isnan(rounded))
    return np.where(is_special, np.where(is_same, 0, np.inf), errors)


def worst_error(name, step):
    """The largest error, and an input that has it."""
    worst = []
    for start in range(0, 1 << 32, _CHUNK * step):
        bits = np.arange(start, min(start + _CHUNK * step, 1 << 32), step).astype(np.uint32)
        errors = errors_in_ulp(name, bits.view(np.float32))
        worst.append((errors.max(), bits.view(np.float32)[errors.argmax()]))
    return max(worst, key=lambda pair: pair[0])


if __name__ == "__main__":
    for name in FUNCTIONS:
        error, place = worst_error(name, int(sys.argv[1]) if sys.argv[1:] else 1)
        print(f"{name:6} {error:.2f} ulp at {place}", flush=True)
