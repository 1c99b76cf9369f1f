"""NumPy's `.npy` and `.npz` files.

`numpy.load` allocates what a header claims before it looks for the data, so only its parser of
headers is used.
"""

from __future__ import annotations

from io import BytesIO
from math import prod
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from rushlight.io.archive import read_exactly
from rushlight.io.pickles import numpy, python
from rushlight.io.pickles.building import Builder
from rushlight.io.pickles.parsing import parse
from rushlight.io.reading import handed_over
from rushlight.io.stand_ins import StandIn
from rushlight.ir.dtypes import ALL, bfloat16

# How each version gives the length of its header, and encodes it.
_HEADERS = {(1, 0): (2, "latin-1"), (2, 0): (4, "latin-1"), (3, 0): (4, "utf-8")}
# NumPy's own limit is too low for a table of some hundred columns. Parsing this much is quick.
_MOST_HEADER_BYTES = 1 << 17
_TENSOR_DTYPES = frozenset(dtype.numpy for dtype in ALL if dtype is not bfloat16)


def read_archive(archive: ZipFile, device: str) -> dict[str, Any]:
    """The arrays by name. As in NumPy, any other member gives its bytes."""
    members = archive.infolist()
    if members and not any(member.filename.endswith(".npy") for member in members):
        raise ValueError("it is a zip archive, but neither NumPy's nor PyTorch's")
    found = {}
    for member in members:
        name = member.filename.removesuffix(".npy")
        with archive.open(member) as stream:
            if name != member.filename:
                found[name] = read_array(stream, member.file_size, repr(name), device)
            elif not member.is_dir():
                found[name] = stream.read()
    return found


def read_array(stream: IO[bytes], size: int, name: str, device: str) -> Any:
    """The array in a stream of `size` bytes.

    Numbers give a tensor, text and objects give Python values, and the rest stays an array.
    """
    shape, is_fortran, dtype = _header(stream, name)
    if dtype.hasobject:
        data = stream.read()  # To the end, where an archive checks its sum.
        objects = Builder(python.MAKERS | numpy.MAKERS).build(parse(BytesIO(data), len(data)))
        return _listed(objects) if isinstance(objects, np.ndarray) else objects
    claimed, held = prod(shape) * dtype.itemsize, size - stream.tell()
    if claimed != held or min(shape, default=0) < 0:
        raise ValueError(f"{name} claims shape {shape} of {dtype}, but has {held} bytes of data")
    if not dtype.itemsize:
        return StandIn(f"an array of {dtype}", (shape,))
    array = numpy.checked_array(read_exactly(stream, claimed).view(dtype))
    array = array.reshape(shape, order="F" if is_fortran else "C")
    if dtype.kind in "US":
        return _listed(array)
    return handed_over(array, device) if array.dtype in _TENSOR_DTYPES else array


def _listed(array: NDArray[Any]) -> Any:
    # An array without elements can still claim any number of empty rows.
    return array.tolist() if array.size else []


def _header(stream: IO[bytes], name: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    version = npy_format.read_magic(stream)
    if version not in _HEADERS:
        raise ValueError(f"{name} has the unsupported .npy version {version}")
    width, encoding = _HEADERS[version]
    length = int.from_bytes(stream.read(width), "little")
    if length > _MOST_HEADER_BYTES:
        raise ValueError(f"{name} claims a header of {length} bytes, over {_MOST_HEADER_BYTES}")
    # NumPy has no public parser for version 3, but with escapes any header is one of version 2.
    text = read_exactly(stream, length).tobytes().decode(encoding)
    header = text.encode("ascii", "backslashreplace")
    framed = BytesIO(len(header).to_bytes(4, "little") + header)
    return npy_format.read_array_header_2_0(framed, len(header))
