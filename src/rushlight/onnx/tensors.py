"""The tensors and element types in an ONNX file, external data included."""

from __future__ import annotations

from math import prod
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from rushlight.extras import require
from rushlight.io.archive import read_exactly
from rushlight.io.reading import beside, tidy_booleans
from rushlight.ir import dtypes
from rushlight.ir.dtypes import DType

# By their numbers in `TensorProto.DataType`.
DTYPES = {
    1: dtypes.float32,
    2: dtypes.uint8,
    3: dtypes.int8,
    4: dtypes.uint16,
    5: dtypes.int16,
    6: dtypes.int32,
    7: dtypes.int64,
    9: dtypes.bool_,
    10: dtypes.float16,
    11: dtypes.float64,
    12: dtypes.uint32,
    13: dtypes.uint64,
    16: dtypes.bfloat16,
}


def element_type(number: int, subject: str) -> DType:
    if number not in DTYPES:
        names = {code: name for name, code in require("onnx", "onnx").TensorProto.DataType.items()}
        raise ValueError(f"{subject} has the unsupported element type {names.get(number, number)}")
    return DTYPES[number]


def read_tensor(tensor: Any, model: Path) -> NDArray[Any]:
    """The values of a `TensorProto` in the file `model`."""
    subject, shape = f"the tensor {tensor.name!r}", tuple(tensor.dims)
    dtype = element_type(tensor.data_type, subject)
    if min(shape, default=0) < 0:
        raise ValueError(f"{subject} claims the shape {shape}")
    if tensor.data_location == tensor.EXTERNAL:
        raw = _external_bytes(tensor, model, prod(shape) * dtype.itemsize, subject)
        array: NDArray[Any] = raw.view(dtype.numpy).reshape(shape)
    else:
        try:
            array = require("onnx", "onnx").numpy_helper.to_array(tensor)
        except ValueError as error:
            raise ValueError(f"{subject} does not hold the shape {shape} that it claims") from error
    if dtype is dtypes.bool_:
        tidy_booleans(array := array.copy())
    return array


def _external_bytes(tensor: Any, model: Path, count: int, subject: str) -> NDArray[Any]:
    details = {entry.key: entry.value for entry in tensor.external_data}
    path, offset = beside(model, details.get("location")), int(details.get("offset", 0))
    if int(details.get("length", count)) != count:
        raise ValueError(f"{subject} needs {count} bytes, but claims {details['length']}")
    size = path.stat().st_size
    if not 0 <= offset <= size - count:
        raise ValueError(
            f"{subject} claims {count} bytes from {offset}, but {path.name} has {size}"
        )
    with path.open("rb") as stream:
        stream.seek(offset)
        return read_exactly(stream, count)
