"""The IDX files of MNIST: a header with the shape, then one byte for each element."""

from __future__ import annotations

import gzip
import struct
from math import prod
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rushlight.data.files import DataError, reading

_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTES = b"\x00\x00\x08"


def find_idx(folder: Path, name: str) -> Path | None:
    """The file `name`, gzipped or not. Some unpackers spell `-idx3` as `.idx3`."""
    spellings = (name, name.replace("-idx", ".idx"))
    paths = (folder / f"{spelling}{suffix}" for spelling in spellings for suffix in ("", ".gz"))
    return next((path for path in paths if path.is_file()), None)


def read_idx(path: Path, ndim: int) -> NDArray[np.uint8]:
    """The array of `ndim` axes in `path`."""
    with reading(path):
        content = path.read_bytes()
        # The name cannot tell, since browsers unpack a download and leave it its suffix.
        if content.startswith(_GZIP_MAGIC):
            content = gzip.decompress(content)
    header = struct.Struct(f">4x{ndim}I")
    if len(content) < header.size or not content.startswith(_UNSIGNED_BYTES + bytes([ndim])):
        raise DataError(f"{path} does not start as an IDX file of bytes in {ndim} dimensions")
    shape = header.unpack_from(content)
    if (found := len(content) - header.size) != prod(shape):
        fault = "is truncated" if found < prod(shape) else "is too long"
        raise DataError(f"{path} {fault}: shape {shape} needs {prod(shape)} bytes, not {found}")
    return np.frombuffer(content, np.uint8, offset=header.size).reshape(shape)


def read_labelled(images: Path, labels: Path) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Images of shape `(count, 1, height, width)`, and their labels."""
    pixels, targets = read_idx(images, 3), read_idx(labels, 1)
    if len(pixels) != len(targets):
        raise DataError(
            f"{images} has {len(pixels)} images, but {labels} has {len(targets)} labels"
        )
    return pixels[:, None], targets
