"""Whether there is a GPU to use, found out without starting CUDA.

Starting it takes up to seconds, and a process that has done so cannot use it after a fork.
"""

from __future__ import annotations

import ctypes
import os
from functools import cache
from importlib.util import find_spec

from rushlight.ir.errors import DeviceError

# CuPy alone lacks cuBLAS and libdevice. These are the packages of the extra "cuda".
INSTALL_HINT = (
    'Run: pip install "cupy-cuda13x[ctk]>=14.2" "cuda-pathfinder>=1.5.1" "nvidia-nvvm==13.*"'
)
# CUDA 13 supports nothing older, and kernels are compiled for this.
OLDEST_CAPABILITY = 7, 5
_OLDEST_CUDA = 13
_MANAGEMENT_LIBRARY = "nvml.dll" if os.name == "nt" else "libnvidia-ml.so.1"


def obstacle() -> DeviceError | None:
    """What keeps "cuda" from being used, if anything does."""
    if find_spec("cupy") is None:
        return DeviceError('the device "cuda" needs CuPy', hint=INSTALL_HINT)
    version, capabilities = _driver()
    if version < _OLDEST_CUDA:
        return DeviceError(
            f'the device "cuda" needs an NVIDIA driver for CUDA {_OLDEST_CUDA}',
            got={"one for CUDA": version} if version else None,
            hint="Install version 580 or later, and check that nvidia-smi works.",
        )
    if not capabilities or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return DeviceError(
            'the device "cuda" needs an NVIDIA GPU, and none is visible',
            hint="Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
        )
    return age_obstacle(max(capabilities))


def age_obstacle(capability: tuple[int, int]) -> DeviceError | None:
    """An error if a GPU of this compute capability is too old."""
    if capability >= OLDEST_CAPABILITY:
        return None
    needed, found = (f"{major}.{minor}" for major, minor in (OLDEST_CAPABILITY, capability))
    return DeviceError(
        f'the device "cuda" needs a GPU of compute capability {needed} or later',
        got={"compute capability": found},
        hint='Choose a newer GPU with CUDA_VISIBLE_DEVICES, or use the device "cpu".',
    )


@cache
def _driver() -> tuple[int, list[tuple[int, int]]]:
    """The driver's major CUDA version, which is 0 if there is none, and each GPU's capability."""
    version, count, capabilities = ctypes.c_int(), ctypes.c_uint(), []
    try:
        library = ctypes.CDLL(_MANAGEMENT_LIBRARY)
    except OSError:
        return 0, []
    if library.nvmlInit_v2() == 0:
        library.nvmlSystemGetCudaDriverVersion(ctypes.pointer(version))
        library.nvmlDeviceGetCount_v2(ctypes.pointer(count))
        for number in range(count.value):
            # Where the library does not say, `CupyGpu` finds out.
            gpu, parts = ctypes.c_void_p(), [ctypes.c_int(n) for n in OLDEST_CAPABILITY]
            if library.nvmlDeviceGetHandleByIndex_v2(number, ctypes.pointer(gpu)) == 0:
                library.nvmlDeviceGetCudaComputeCapability(gpu, *map(ctypes.pointer, parts))
            capabilities.append((parts[0].value, parts[1].value))
        library.nvmlShutdown()
    return version.value // 1000, capabilities
