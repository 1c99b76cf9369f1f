"""Which GPU `wgpu` offers."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from rushlight.extras import install_command, require
from rushlight.ir.errors import DeviceError


def find() -> Any:
    """The fastest adapter, or a `DeviceError`."""
    found, process = _found()
    if os.getpid() != process:
        raise DeviceError(
            "WebGPU cannot be used in a process that was forked after it had started",
            hint='Start processes with multiprocessing.get_context("spawn").',
        )
    return found


@cache
def _found() -> tuple[Any, int]:
    try:
        wgpu = require("wgpu", "webgpu")
    except ModuleNotFoundError:
        hint = f"Run: {install_command('webgpu')}"
        raise DeviceError('the device "webgpu" needs wgpu', hint=hint) from None
    try:
        return wgpu.gpu.request_adapter_sync(power_preference="high-performance"), os.getpid()
    except (RuntimeError, ValueError) as error:
        raise DeviceError(
            f'the device "webgpu" found no adapter ({error})',
            hint="Install the GPU's driver for Vulkan, Metal or DirectX 12.",
        ) from None


def is_present() -> bool:
    try:
        return find() is not None
    except DeviceError:
        return False


def is_software() -> bool:
    return bool(find().info["adapter_type"] == "CPU")


def description() -> str:
    try:
        info = find().info
    except DeviceError as error:
        return f"none: {error}"
    kind = "software, so much slower than the device cpu" if is_software() else "a GPU"
    return f"{info['device']} through {info['backend_type']}: {kind}"
