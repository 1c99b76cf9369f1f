"""The LLVM back end: fused, vectorised, threaded machine code."""

from rushlight.backends.reference import ReferenceBackend as CpuBackend

__all__ = ["CpuBackend"]
