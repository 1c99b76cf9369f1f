"""The values in a PyTorch pickle. Tensors on one storage share its memory until a write."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.io.pickles import numpy, python
from rushlight.io.pickles.building import Builder, Maker, sequence
from rushlight.io.reading import handed_over
from rushlight.io.stand_ins import StandIn
from rushlight.ir import dtypes
from rushlight.ir.dtypes import DType
from rushlight.tensors.tensor import Tensor

_KINDS = {
    "Bool": dtypes.bool_,
    "Byte": dtypes.uint8,
    "Char": dtypes.int8,
    "Short": dtypes.int16,
    "Int": dtypes.int32,
    "Long": dtypes.int64,
    "Half": dtypes.float16,
    "BFloat16": dtypes.bfloat16,
    "Float": dtypes.float32,
    "Double": dtypes.float64,
    "ComplexFloat": dtypes.complex64,
    "ComplexDouble": dtypes.complex128,
    "QUInt8": dtypes.uint8,
    "QInt8": dtypes.int8,
    "QInt32": dtypes.int32,
    "QUInt4x2": dtypes.uint8,
    "QUInt2x4": dtypes.uint8,
}
_HOMES = ("torch", "torch.cuda")
_ELEMENTS = frozenset(dtype.name for dtype in dtypes.ALL)
# What a pickle's names of dtypes, and of kinds of storage, stand for.
DTYPES: dict[str, DType] = {
    **{f"{home}.{kind}Storage": dtype for kind, dtype in _KINDS.items() for home in _HOMES},
    **{f"torch.{dtype.name}": dtype for dtype in dtypes.ALL},
    "torch.storage.UntypedStorage": dtypes.uint8,
}


def builder(device: str, fetch: Callable[[Any], Any] | None, makers: dict[str, Maker]) -> Builder:
    """A builder that knows Python's, NumPy's and PyTorch's values, and those of `makers`."""
    known: dict[str, Maker] = {
        **python.MAKERS,
        **numpy.MAKERS,
        **makers,
        **{f"{home}.{kind}Tensor": partial(_oldest, device) for kind in _KINDS for home in _HOMES},
        "torch._utils._rebuild_tensor": partial(_oldest, device),
        "torch._utils._rebuild_tensor_v2": partial(_of_typed_storage, device),
        "torch._utils._rebuild_tensor_v3": partial(_of_untyped_storage, device),
        "torch._utils._rebuild_device_tensor_from_numpy": partial(_moved, device),
        "torch._utils._rebuild_device_tensor_from_cpu_tensor": partial(_moved, device),
        "torch._utils._rebuild_xla_tensor": partial(_moved, device),
        "torch._utils._rebuild_parameter": _wrapped,
        "torch._utils._rebuild_parameter_with_state": _wrapped,
        "torch.nn.parameter.Parameter": _wrapped,
        "torch.autograd.variable.Variable": _wrapped,
        "torch.torch_version.TorchVersion": _wrapped,
        "torch.device": _wrapped,
        "torch.Size": lambda made: tuple(sequence(made.args[0])),
    }

    def subclass(made: StandIn) -> Any:
        function, _, args, _ = made.args
        inner = StandIn(function.name, args)
        # A wrapper subclass has no storage, and keeps its tensors among its attributes.
        return known[inner.name](inner) if inner.name in known else made

    known["torch._tensor._rebuild_from_type"] = subclass
    known["torch._tensor._rebuild_from_type_v2"] = subclass
    return Builder(known, DTYPES, fetch)


def _wrapped(made: StandIn) -> Any:
    """The first argument, or what the earliest versions put first in the state."""
    return (made.args or made.state)[0]


def _moved(device: str, made: StandIn) -> Any:
    data, dtype, *_ = made.args
    return rl.asarray(data, dtype=dtype, device=device) if isinstance(dtype, DType) else made


def _oldest(device: str, made: StandIn) -> Any:
    if len(details := made.state or made.args) != 4:
        return made
    storage, offset, shape, strides = details
    if not shape and not storage.size:  # Before version 0.4, no axes meant no elements.
        shape, strides = (0,), (1,)
    return view(device, storage, offset, shape, strides)


def _of_typed_storage(device: str, made: StandIn) -> Tensor:
    storage, offset, shape, strides, _tracked, _hooks, *flags = made.args
    return view(device, storage, offset, shape, strides, *flags)


def _of_untyped_storage(device: str, made: StandIn) -> Any:
    storage, offset, shape, strides, _tracked, _hooks, dtype, *flags = made.args
    if isinstance(dtype, StandIn):
        return StandIn(f"a tensor of {dtype.name}", made.args)
    whole = storage[: storage.size - storage.size % dtype.itemsize]
    return view(device, whole.view(dtype.numpy), offset, shape, strides, *flags)


def view(
    device: str,
    storage: NDArray[Any],
    offset: int,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    flags: dict[str, bool] | None = None,
) -> Tensor:
    numbers = (offset, *sequence(shape), *sequence(strides))
    if (
        type(storage) is not np.ndarray
        or storage.ndim != 1
        or storage.dtype.name not in _ELEMENTS
        or not all(type(n) is int and n >= 0 for n in numbers)
    ):
        raise ValueError("its pickle has a malformed tensor")
    if 0 in shape:
        return handed_over(np.empty(shape, storage.dtype), device)
    last = offset + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))
    if last >= storage.size:
        raise ValueError(
            f"a tensor of shape {shape} reaches element {last} of a storage of {storage.size}"
        )
    if storage.dtype == np.bool_ and storage[offset : last + 1].view(np.uint8).max() > 1:
        raise ValueError("a boolean tensor has bytes other than 0 and 1")
    steps = [0 if n == 1 else s * storage.itemsize for n, s in zip(shape, strides, strict=True)]
    array = np.ndarray(
        shape, storage.dtype, storage.view(np.uint8).data, offset * storage.itemsize, steps
    )
    tensor = handed_over(array, device)
    # PyTorch negates and conjugates lazily, and saves the flags instead of the result.
    if flags and flags.get("conj"):
        tensor = rl.conj(tensor)
    return -tensor if flags and flags.get("neg") else tensor
