"""The devices by name. A back end is imported when it is first used."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.backends.cuda.system import presence
from rushlight.backends.webgpu import adapter
from rushlight.compiler import Backend
from rushlight.ir.errors import DeviceError


def _cpu() -> Backend:
    from rushlight.backends.cpu import CpuBackend

    return CpuBackend()


def _reference() -> Backend:
    from rushlight.backends.reference import ReferenceBackend

    return ReferenceBackend()


def _cuda() -> Backend:
    if (error := presence.obstacle()) is not None:
        raise error
    from rushlight.backends.cuda.backend import CudaBackend
    from rushlight.backends.cuda.system.driver import CupyGpu

    return CudaBackend(CupyGpu())


def _webgpu() -> Backend:
    adapter.find()
    from rushlight.backends.webgpu.backend import WebGpuBackend

    return WebGpuBackend()


_BACKENDS: dict[str, Callable[[], Backend]] = {
    "cpu": _cpu,
    "reference": _reference,
    "cuda": _cuda,
    "webgpu": _webgpu,
}
_default = "cpu"
# Not `functools.cache`, which would give a name and the `Device` of that name a back end each.
_started: dict[str, Backend] = {}


def backend(device: str) -> Backend:
    return _started.get(device) or _started.setdefault(device, _BACKENDS[device]())


def devices() -> list[str]:
    """The devices that tensors can be put on."""
    is_usable = {"cuda": presence.obstacle() is None, "webgpu": adapter.is_present()}
    return [name for name in _BACKENDS if is_usable.get(name, True)]


def known_name(device: object) -> str | None:
    """The plain name of a device, usable or not. "cuda:0" is "cuda", a process's one GPU."""
    name = device.removesuffix(":0") if isinstance(device, str) else None
    return name if name in _BACKENDS else None


def resolve(device: str | None) -> str:
    """The name of a usable device; `None` means the default."""
    if device is None:
        return _default
    if (name := known_name(device)) is None:
        raise DeviceError(f"there is no device {device!r}", hint=f"The devices are {devices()}.")
    backend(name)
    return name


def get_default_device() -> str:
    """Where new tensors go when no device is named."""
    return _default


def set_default_device(device: str) -> None:
    """Choose where new tensors go when no device is named."""
    global _default
    _default = resolve(device)
