"""PyTorch's zip files: a pickle of the structure, and one member for each storage."""

from __future__ import annotations

from typing import Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.array.tensor import Tensor
from rushlight.graph import dtypes
from rushlight.graph.dtypes import DType
from rushlight.io.archive import read_exactly
from rushlight.io.pickles import Maker, Record, checked_key, unpickle
from rushlight.io.reading import handed_over

_STORAGES = {
    "torch.storage.UntypedStorage": dtypes.uint8,
    "torch.BoolStorage": dtypes.bool_,
    "torch.ByteStorage": dtypes.uint8,
    "torch.CharStorage": dtypes.int8,
    "torch.ShortStorage": dtypes.int16,
    "torch.IntStorage": dtypes.int32,
    "torch.LongStorage": dtypes.int64,
    "torch.HalfStorage": dtypes.float16,
    "torch.BFloat16Storage": dtypes.bfloat16,
    "torch.FloatStorage": dtypes.float32,
    "torch.DoubleStorage": dtypes.float64,
    "torch.ComplexFloatStorage": dtypes.complex64,
    "torch.ComplexDoubleStorage": dtypes.complex128,
}
_NUMPY_CODES = {dtype.numpy.str[1:]: dtype for dtype in dtypes.ALL if dtype is not dtypes.bfloat16}


def _first(value: Any, *_: Any) -> Any:
    return value


def _items(sequence: Any) -> Any:
    if type(sequence) not in (list, tuple):
        raise ValueError(f"its pickle has a {type(sequence).__name__} where a sequence belongs")
    return sequence


def _dict(items: Any = ()) -> dict[Any, Any]:
    return {checked_key(k): v for k, v in (items.items() if type(items) is dict else _items(items))}


def _numpy_scalar(dtype: DType, data: bytes) -> Any:
    return np.frombuffer(data, dtype.numpy).item()


# What a pickle may name, besides the functions that rebuild a tensor from its storage.
_NAMES: dict[str, Any] = {
    **_STORAGES,
    **{f"torch.{dtype.name}": dtype for dtype in dtypes.ALL},
    "torch.Tensor": None,
    "torch.nn.parameter.Parameter": None,
    "torch._utils._rebuild_parameter": Maker(_first),
    "torch._utils._rebuild_parameter_with_state": Maker(_first),
    "torch._tensor._rebuild_from_type_v2": Maker(
        lambda make, _, args, __: make.function(*_items(args))
    ),
    "torch.Size": Maker(lambda lengths: tuple(_items(lengths))),
    "torch.device": Maker(_first),
    "torch.torch_version.TorchVersion": Maker(_first),
    "collections.OrderedDict": Maker(_dict),
    "collections.Counter": Maker(_dict),
    "argparse.Namespace": Maker(lambda: Record()),
    "builtins.set": Maker(lambda items: set(map(checked_key, _items(items)))),
    "builtins.complex": Maker(lambda real, imag: complex(real, imag)),
    "builtins.bytes": Maker(lambda: b""),
    "_codecs.encode": Maker(lambda text, _: str.encode(text, "latin-1")),
    "numpy.dtype": Maker(lambda code, *_: _NUMPY_CODES[checked_key(code)]),
    "numpy.core.multiarray.scalar": Maker(_numpy_scalar),
    "numpy._core.multiarray.scalar": Maker(_numpy_scalar),
}


def pickle_name(archive: ZipFile) -> str | None:
    """The member that holds the structure, if this is a PyTorch file."""
    return next((n for n in archive.namelist() if n.partition("/")[2] == "data.pkl"), None)


def read_archive(archive: ZipFile, pickle: str, device: str) -> Any:
    folder, names = pickle.removesuffix("data.pkl"), archive.namelist()
    if f"{folder}constants.pkl" in names:
        raise ValueError("it is a TorchScript program. Save its state_dict, or export it to ONNX.")
    if f"{folder}byteorder" in names and archive.read(f"{folder}byteorder") != b"little":
        raise ValueError("it was saved on a big-endian machine")
    reader = _Reader(archive, folder, device)
    return unpickle(archive.read(pickle), reader.find, reader.storage)


class _Reader:
    """Rebuilds tensors. Those that share a storage share its memory, until they are written to."""

    def __init__(self, archive: ZipFile, folder: str, device: str) -> None:
        self._archive, self._folder, self._device = archive, folder, device
        self._storages: dict[str, NDArray[np.uint8]] = {}

    def find(self, name: str) -> Any:
        name = name.replace("__builtin__.", "builtins.")
        if name == "torch._utils._rebuild_tensor_v2":
            return Maker(self._tensor)
        if name == "torch._utils._rebuild_tensor_v3":
            return Maker(self._tensor_of_dtype)
        if name not in _NAMES:
            raise ValueError(
                f"it needs {name}, and no code is run from a file. "
                "Save a state_dict of dense tensors, numbers and strings instead."
            )
        return _NAMES[name]

    def storage(self, reference: Any) -> NDArray[Any]:
        match reference:
            case ("storage", DType() as dtype, str(key), _, int(length)):
                pass
            case _:
                raise ValueError("its pickle has a malformed reference to a storage")
        member = self._archive.getinfo(f"{self._folder}data/{key}")
        if member.file_size != length * dtype.itemsize:
            raise ValueError(
                f"storage {key} claims {length} of {dtype}, but has {member.file_size} bytes"
            )
        if key not in self._storages:
            with self._archive.open(member) as stream:
                self._storages[key] = read_exactly(stream, member.file_size)
        return self._storages[key].view(dtype.numpy)

    def _tensor_of_dtype(self, storage: Any, *details: Any) -> Tensor:
        offset, shape, strides, tracked, hooks, dtype, *flags = details
        return self._tensor(
            storage.view(dtype.numpy), offset, shape, strides, tracked, hooks, *flags
        )

    def _tensor(
        self,
        storage: NDArray[Any],
        offset: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        _tracked: object,
        _hooks: object,
        flags: dict[str, bool] | None = None,
    ) -> Tensor:
        numbers = (offset, *_items(shape), *_items(strides))
        if type(storage) is not np.ndarray or not all(type(n) is int and n >= 0 for n in numbers):
            raise ValueError("its pickle has a malformed tensor")
        if 0 in shape:
            return handed_over(np.empty(shape, storage.dtype), self._device)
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
        tensor = handed_over(array, self._device)
        # PyTorch negates and conjugates lazily, and saves the flags instead of the result.
        if flags and flags.get("conj"):
            tensor = rl.conj(tensor)
        return -tensor if flags and flags.get("neg") else tensor
