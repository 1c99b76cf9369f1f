"""Exchanging tensors with other libraries through DLPack. NumPy or CuPy handles the capsules."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.array.creation import asarray
from rushlight.compat.options import checked
from rushlight.ir.buffer import Buffer
from rushlight.ir.dtypes import bfloat16
from rushlight.ir.ops.identities import detached
from rushlight.lazy.exchange import adopt, value_of
from rushlight.runtime.devices import backend
from rushlight.tensors.interop import refuse_tracked, untracked_values
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor

if TYPE_CHECKING:
    from rushlight.backends.cuda.sharing import Sharing

__all__ = ["from_dlpack"]

# DLPack's code for main memory and the number of that device, and its code for a GPU's memory.
HOST, _CUDA = (1, 0), 2
# NumPy has no bfloat16, so those capsules pass through it labelled as unsigned integers.
_UNSIGNED, _BFLOAT = 1, 4


class _Description(ctypes.Structure):
    """`DLTensor`, as far as its type code."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _Versioned(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("description", _Description),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabel(capsule: Any, old: int, new: int) -> bool:
    """Change the type code of an unused capsule from `old` to `new`, and say if it was `old`."""
    name = _name_of(capsule)
    address = _address_in(capsule, name)
    if name == b"dltensor":
        description = _Description.from_address(address)
    elif name == b"dltensor_versioned" and _Versioned.from_address(address).major == 1:
        description = _Versioned.from_address(address).description
    else:
        return False
    if description.code != old:
        return False
    description.code = new
    return True


def _cuda() -> Sharing:
    from rushlight.backends.cuda.sharing import Sharing

    return Sharing(backend("cuda"))


def device_of(x: Tensor) -> tuple[int, int]:
    device = backend(x.device)
    return _cuda().dlpack_device if device.has_dlpack and not device.is_host else HOST


def to_dlpack(x: Tensor, stream: Any, max_version: Any, dl_device: Any, copy: bool | None) -> Any:
    if not backend(x.device).is_host:
        if device_of(x) != HOST and (dl_device is None or tuple(dl_device) != HOST):
            return _from_gpu(x, copy, stream=stream, max_version=max_version, dl_device=dl_device)
        if copy is False:
            raise BufferError(f"a tensor on {x.device} reaches main memory only as a copy")
    values = untracked_values(x, "export through DLPack")
    # Ours is the copy, so that it is also writable and in C order, which every consumer takes.
    array = values if copy is False else np.array(values, order="C")
    array = array.view(np.uint16) if x.dtype is bfloat16 else array
    capsule = array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device)
    if x.dtype is bfloat16:
        _relabel(capsule, _UNSIGNED, _BFLOAT)
    return capsule


def _from_gpu(x: Tensor, copy: bool | None, **options: Any) -> Any:
    refuse_tracked(x, "export through DLPack")
    if not isinstance(buffer := value_of(detached(x._node)), Buffer):
        buffer = backend(x.device).upload(x.numpy())
    capsule = _cuda().exported(buffer, copy is not False, options)
    if x.dtype is bfloat16:
        _relabel(capsule, _UNSIGNED, _BFLOAT)
    return capsule


class _Producer:
    """Another library's array, as NumPy and CuPy can take it."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat = source, False
        self.__dlpack_device__ = source.__dlpack_device__

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        self.is_bfloat = _relabel(capsule, _BFLOAT, _UNSIGNED)
        return capsule


@checked
def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor with the values of another library's array.

    They are copied, unless `copy=False` promises that nobody will write to them again.
    """
    if isinstance(x, Tensor):
        return asarray(x.detach(), device=device, copy=copy is not False)
    producer = _Producer(x)
    if x.__dlpack_device__()[0] == _CUDA and device in (None, "cuda"):
        buffer = _cuda().imported(producer, copy is not False, lambda: producer.is_bfloat)
        return wrap(adopt(buffer, "cuda"))
    # Asking for nothing special lets NumPy take the capsules of older libraries too.
    wanted = None if tuple(x.__dlpack_device__()) == HOST else "cpu"
    array = np.from_dlpack(producer, device=wanted, copy=False if copy is False else None)  # type: ignore[arg-type]
    array = array.view(bfloat16.numpy) if producer.is_bfloat else array
    return asarray(array, device=device, copy=copy)
