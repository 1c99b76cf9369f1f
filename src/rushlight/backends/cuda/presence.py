"""Whether there is a GPU to use, found out without starting CUDA.

Starting it takes up to seconds, and a process that has done so cannot use it after a fork.
"""

from __future__ import annotations

import ctypes
import os
from functools import cache
from importlib.util import find_spec

from rushlight.graph.errors import DeviceError

_OLDEST_CUDA = 13
_MANAGEMENT_LIBRARY = "nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1"


def obstacle() -> DeviceError | None:
    """What keeps "cuda" from being used, if anything does."""
    if find_spec("cupy") is None:
        return DeviceError('the device "cuda" needs CuPy', hint="Run: pip install cupy-cuda13x")
    version, count = _driver()
    if version < _OLDEST_CUDA:
        return DeviceError(
            f'the device "cuda" needs an NVIDIA driver for CUDA {_OLDEST_CUDA}',
            got={"one for CUDA": version} if version else None,
            hint="Install version 580 or later, and check that nvidia-smi works.",
        )
    if not count or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return DeviceError(
            'the device "cuda" needs an NVIDIA GPU, and none is visible',
            hint="Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
        )
    return None


@cache
def _driver() -> tuple[int, int]:
    """The major CUDA version of the driver, which is 0 if there is none, and its number of GPUs."""
    version, count = ctypes.c_int(), ctypes.c_uint()
    try:
        library = ctypes.CDLL(_MANAGEMENT_LIBRARY)
    except OSError:
        return 0, 0
    if library.nvmlInit_v2() == 0:
        library.nvmlSystemGetCudaDriverVersion(ctypes.byref(version))
        library.nvmlDeviceGetCount_v2(ctypes.byref(count))
        library.nvmlShutdown()
    return version.value // 1000, count.value
