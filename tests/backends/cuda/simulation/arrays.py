"""NumPy in the place of CuPy, with the ways in which CuPy is known to differ."""

from types import SimpleNamespace

import numpy as np


def _flushed(x):
    if not isinstance(x, np.ndarray):
        return x
    x = np.asarray(x)
    if x.dtype != np.float32:
        return x
    return np.where(abs(x) < np.finfo(x.dtype).tiny, np.copysign(0, x), x)


class FlushingArray(np.ndarray):
    """CuPy compiles with `-ftz=true`, so its kernels take float32 subnormals for zero."""

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        if "out" in options:
            options["out"] = tuple(map(np.asarray, options["out"]))
        return getattr(ufunc, method)(*map(_flushed, inputs), **options)


def _rfft(x, axis=-1, norm=None):
    """CuPy hands contiguous input to cuFFT as it is, which needs the alignment of a complex."""
    if np.moveaxis(x, axis, -1).flags.c_contiguous and x.ctypes.data % (2 * x.itemsize):
        raise RuntimeError("CUFFT_INVALID_VALUE")
    return np.fft.rfft(np.asarray(x), axis=axis, norm=norm)


LIBRARY = SimpleNamespace(**vars(np) | {"fft": SimpleNamespace(**vars(np.fft) | {"rfft": _rfft})})
