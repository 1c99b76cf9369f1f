"""NumPy's `.npy` and `.npz` files.

`numpy.load` allocates what a header claims before it looks for the data, so only its parser of
headers is used.
"""

from __future__ import annotations

import sys
from math import prod
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy_format

from rushlight.graph.dtypes import ALL, bfloat16
from rushlight.io.archive import read_exactly
from rushlight.io.reading import handed_over, tidy_booleans

_HEADER_READERS = {
    (1, 0): npy_format.read_array_header_1_0,
    (2, 0): npy_format.read_array_header_2_0,
}
_TENSOR_DTYPES = frozenset(dtype.numpy for dtype in ALL if dtype is not bfloat16)


def read_archive(archive: ZipFile, device: str) -> dict[str, Any]:
    found = {}
    for member in archive.infolist():
        name = member.filename.removesuffix(".npy")
        with archive.open(member) as stream:
            found[name] = read_array(stream, member.file_size, repr(name), device)
    return found


def read_array(stream: IO[bytes], size: int, name: str, device: str) -> Any:
    """The array in a stream of `size` bytes: a tensor, or Python strings if it holds text."""
    version = npy_format.read_magic(stream)
    if version not in _HEADER_READERS:
        raise ValueError(f"{name} has the unsupported .npy version {version}")
    shape, is_fortran, dtype = _HEADER_READERS[version](stream)
    native = dtype.newbyteorder("=")
    if dtype.hasobject:
        raise ValueError(f"{name} holds pickled objects, and loading those could run code")
    if native not in _TENSOR_DTYPES and not (dtype.kind in "US" and dtype.itemsize):
        raise ValueError(f"{name} has the dtype {dtype}, which a tensor cannot have")
    claimed, held = prod(shape) * dtype.itemsize, size - stream.tell()
    if claimed != held or min(shape, default=0) < 0:
        raise ValueError(f"{name} claims shape {shape} of {dtype}, but has {held} bytes of data")
    array = read_exactly(stream, claimed).view(dtype)
    if not dtype.isnative:
        array = array.byteswap(inplace=True).view(native)
    tidy_booleans(array)
    array = array.reshape(shape, order="F" if is_fortran else "C")
    if dtype.kind == "U" and np.max(array.reshape(-1).view(np.uint32), initial=0) > sys.maxunicode:
        raise ValueError(f"{name} is not valid text")
    if dtype.kind in "US":
        return array.tolist() if array.size else []
    return handed_over(array, device)
