"""The LLVM back end: fused, vectorised, threaded machine code."""

from rushlight.backends.cpu.backend import CpuBackend
from rushlight.backends.cpu.threads import get_num_threads
from rushlight.codegen.machine import host
from rushlight.codegen.objects import cache_directory

__all__ = ["CpuBackend", "describe"]


def describe() -> dict[str, str]:
    """What code is generated for, how many threads run it, and where it is cached."""
    return {
        "target": f"{host().triple}, {host().target.name}",
        "threads": str(get_num_threads()),
        "cache": str(cache_directory()),
    }
