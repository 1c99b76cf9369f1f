"""The few functions of cuBLAS that the back end calls, with their C arguments, on NumPy."""

import ctypes

import numpy as np

from rushlight.backends.gpu.places import Array
from rushlight.ir import dtypes

_TYPES = {0: dtypes.float32, 1: dtypes.float64, 2: dtypes.float16, 14: dtypes.bfloat16}
_COMPUTE_TYPES = {68: ctypes.c_float, 70: ctypes.c_double}
_INVALID_VALUE = 7


class _Function:
    """Its arguments pass through C types, as those of a real one do."""

    def __init__(self, function):
        self._function, self.argtypes = function, ()

    def __call__(self, handle, *arguments):
        pairs = zip(self.argtypes[1:], arguments, strict=True)
        return self._function(*(kind(argument).value for kind, argument in pairs))


class Cublas:
    def __init__(self, view, on_product):
        self._view, self._on_product = view, on_product
        for name in ("Create_v2", "SetStream_v2", "SetWorkspace_v2", "SetMathMode"):
            setattr(self, f"cublas{name}", lambda *_: 0)
        self.cublasGemmEx_64 = _Function(self._one)
        self.cublasGemmStridedBatchedEx_64 = _Function(self._many)

    def _one(self, *x):
        return self._many(*x[:9], 0, *x[9:12], 0, *x[12:16], 0, 1, *x[16:])

    def _many(self, flips_a, flips_b, m, n, k, alpha, *rest):
        """`c = alpha * a @ b + beta * c`, on matrices that are stored by columns."""
        beta, (batch, compute_type, _) = rest[8], rest[13:]
        roles = (rest[:4], flips_a, m, k), (rest[4:8], flips_b, k, n), (rest[9:13], 0, m, n)
        matrices = []
        for (address, type, pitch, step), is_flipped, rows, columns in roles:
            if pitch < (columns if is_flipped else rows):
                return _INVALID_VALUE
            strides = (step, pitch, 1) if is_flipped else (step, 1, pitch)
            matrices.append(
                self._view(Array(address, (batch, rows, columns), _TYPES[type], strides))
            )
        (a, b, c), scalar = matrices, _COMPUTE_TYPES[compute_type]
        assert (scalar.from_address(alpha).value, scalar.from_address(beta).value) == (1, 0)
        self._on_product()
        with np.errstate(all="ignore"):
            c[...] = a.astype(scalar) @ b.astype(scalar)
        return 0
