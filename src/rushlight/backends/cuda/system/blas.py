"""Matrix products on cuBLAS. It is called directly, since CuPy will not call it in a graph."""

from __future__ import annotations

import ctypes
from ctypes import c_int, c_int64, c_size_t, c_void_p
from functools import partial
from typing import Any

from rushlight.backends.cuda.device import Command
from rushlight.backends.cuda.products import Gemm
from rushlight.ir import dtypes
from rushlight.ir.errors import DeviceError

# What cuBLAS recommends for the largest GPUs. With its own, it could not be recorded in a graph.
WORKSPACE_BYTES = 1 << 25

# The numbers of cublas_api.h and library_types.h.
_DATA_TYPES = {dtypes.float32: 0, dtypes.float64: 1, dtypes.float16: 2, dtypes.bfloat16: 14}
_COMPUTE_32F, _COMPUTE_64F, _DEFAULT_ALGORITHM, _ALLOC_FAILED = 68, 70, -1, 3
# Partial sums of 16-bit floats stay in float32. Nothing here allows TF32.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16

_ONE_AND_ZERO = (ctypes.c_float * 2)(1, 0), (ctypes.c_double * 2)(1, 0)


def _check(status: int) -> None:
    if status == _ALLOC_FAILED:
        raise MemoryError("the GPU has too little memory left to start cuBLAS")
    if status:
        raise DeviceError(f"cuBLAS cannot start: its status is {status}")


class Blas:
    """cuBLAS on one stream."""

    def __init__(self, library: Any, stream: int, workspace: int) -> None:
        self._handle = c_void_p()
        _check(library.cublasCreate_v2(ctypes.byref(self._handle)))
        _check(library.cublasSetStream_v2(self._handle, c_void_p(stream)))
        size = c_size_t(WORKSPACE_BYTES)
        _check(library.cublasSetWorkspace_v2(self._handle, c_void_p(workspace), size))
        _check(library.cublasSetMathMode(self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION))
        self._one, self._many = library.cublasGemmEx_64, library.cublasGemmStridedBatchedEx_64
        head: list[Any] = [c_void_p, c_int, c_int, c_int64, c_int64, c_int64, c_void_p]
        matrix: list[Any] = [c_void_p, c_int, c_int64]
        stack = [*matrix, c_int64]
        self._one.argtypes = [*head, *matrix, *matrix, c_void_p, *matrix, c_int, c_int]
        self._many.argtypes = [*head, *stack, *stack, c_void_p, *stack, c_int64, c_int, c_int]

    def multiply(self, gemm: Gemm, left: int, right: int, result: int) -> Command:
        """cuBLAS stores by columns, so it is asked for the transpose, `right.T @ left.T`."""
        type, is_double = _DATA_TYPES[gemm.dtype], gemm.dtype is dtypes.float64
        one = ctypes.addressof(_ONE_AND_ZERO[is_double])
        zero, count = one + (8 if is_double else 4), 4 if gemm.batch > 1 else 3
        return partial(
            self._many if gemm.batch > 1 else self._one,
            self._handle,
            not gemm.right.by_rows,
            not gemm.left.by_rows,
            gemm.columns,
            gemm.rows,
            gemm.depth,
            one,
            *(right, type, gemm.right.pitch, gemm.right.step)[:count],
            *(left, type, gemm.left.pitch, gemm.left.step)[:count],
            zero,
            *(result, type, gemm.result.pitch, gemm.result.step)[:count],
            *(gemm.batch,)[: count - 3],
            _COMPUTE_64F if is_double else _COMPUTE_32F,
            _DEFAULT_ALGORITHM,
        )
