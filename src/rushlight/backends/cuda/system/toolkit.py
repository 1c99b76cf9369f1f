"""The parts of NVIDIA's toolkit that are used directly, from their wheels or from the system."""

from __future__ import annotations

import ctypes
from functools import cache
from pathlib import Path

from rushlight.backends.cuda.system.presence import INSTALL_HINT
from rushlight.extras import require
from rushlight.ir.errors import DeviceError


def cublas() -> ctypes.CDLL:
    finder = require("cuda.pathfinder", "cuda")
    try:
        return ctypes.CDLL(finder.load_nvidia_dynamic_lib("cublas").abs_path)
    except finder.DynamicLibNotFoundError as error:
        raise DeviceError('the device "cuda" needs cuBLAS', hint=INSTALL_HINT) from error


@cache
def libdevice() -> bytes:
    """The bitcode of the maths library, which reduces huge angles."""
    finder = require("cuda.pathfinder", "cuda")
    try:
        return Path(finder.find_bitcode_lib("device")).read_bytes()
    except finder.BitcodeLibNotFoundError as error:
        raise DeviceError('the device "cuda" needs libdevice', hint=INSTALL_HINT) from error
