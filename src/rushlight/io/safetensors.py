"""Safetensors files. Ours describe the nesting of their state in the header's metadata."""

from __future__ import annotations

import json
import os
import re
import zlib
from collections.abc import Mapping
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from rushlight.array import api as rl
from rushlight.io.atomic import replacing
from rushlight.io.nesting import Flattened, rebuilt
from rushlight.io.reading import aligned_bytes, blaming, handed_over, tidy_booleans
from rushlight.io.stand_ins import StandIn

FORMAT_VERSION = 1

_DTYPES = {
    "BOOL": rl.bool, "U8": rl.uint8, "I8": rl.int8, "U16": rl.uint16, "I16": rl.int16,
    "U32": rl.uint32, "I32": rl.int32, "U64": rl.uint64, "I64": rl.int64, "F16": rl.float16,
    "BF16": rl.bfloat16, "F32": rl.float32, "F64": rl.float64, "C64": rl.complex64,
}  # fmt: skip


def write(state: object, path: Path) -> None:
    flat = Flattened(state)
    rl.materialize(*[x for x in flat.tensors.values() if not x.is_materialized])
    arrays, records = {}, {}
    for name, tensor in flat.tensors.items():
        array = np.asarray(tensor.numpy(), order="C")
        records[name] = [tensor.dtype.name, _checksum(array)]
        # The format has no complex128, so its parts go along a last axis.
        arrays[name] = array[..., None].view(np.float64) if tensor.dtype is rl.complex128 else array
    description = json.dumps({"state": flat.tree, "tensors": records}, separators=(",", ":"))
    metadata = {
        "format": "pt",  # The layouts are PyTorch's, and its model loaders ask for this mark.
        "rushlight.version": str(FORMAT_VERSION),
        "rushlight.description": description,
        "rushlight.checksum": str(zlib.crc32(description.encode())),
    }
    with replacing(path) as draft:
        try:
            save_file(arrays, draft, metadata)
        except SafetensorError as error:
            if found := re.search(r"os error (\d+)", str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from error
            raise ValueError(f"cannot save {path}: {error}") from error


def read(path: Path, device: str) -> Any:
    """The state in a file: nested as it was saved, or else its tensors by name."""
    with (
        blaming(path, "it is truncated, corrupt or not safetensors"),
        # A mapping would change, or fault, if someone wrote over the file.
        safe_open(path, "numpy", backend="pread") as file,
    ):
        description = _description(file.metadata() or {})
        entries = {name: file.get_slice(name) for name in file.offset_keys()}
        if description is not None and (odd := description["tensors"].keys() ^ entries.keys()):
            raise ValueError(f"its tensors are not those that were saved: see {min(odd)!r}")
        tensors: dict[str, Any] = {}
        sizes = {}
        for name, entry in entries.items():
            code, shape = entry.get_dtype(), tuple(entry.get_shape())
            if code in _DTYPES:
                # Asking for its NumPy dtype is also what teaches NumPy bfloat16.
                sizes[name] = prod(shape) * _DTYPES[code].numpy.itemsize
            elif description is None:
                tensors[name] = StandIn(f"a tensor of {code}", (shape,))
            else:
                raise ValueError(f"{name!r} is corrupt: it was not saved as {code}")
        unread = sum(sizes.values())
        for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
            array = file.get_tensor(name)
            if description is not None:
                array = _verified(name, array, *description["tensors"][name])
            tidy_booleans(array)
            # A copy is aligned for vectors. It is made only where it cannot raise the peak.
            unread -= sizes[name]
            tensors[name] = handed_over(array if sizes[name] > unread else _aligned(array), device)
            del array
        if description is None:
            return {name: tensors[name] for name in entries}
        return rebuilt(description["state"], tensors.__getitem__)


def _aligned(array: NDArray[Any]) -> NDArray[Any]:
    """A copy outside the back end's pool, which would keep the memory of a dropped weight."""
    copy = aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def _description(metadata: Mapping[str, str]) -> Any:
    """What `write` put in the metadata, or `None` for a file from elsewhere."""
    if not any(key.startswith("rushlight.") for key in metadata):
        return None
    if (version := metadata["rushlight.version"]) != str(FORMAT_VERSION):
        raise ValueError(
            f"it has format version {version}, and this release reads {FORMAT_VERSION}. "
            "Upgrade Rushlight."
        )
    text = metadata["rushlight.description"]
    if metadata["rushlight.checksum"] != str(zlib.crc32(text.encode())):
        raise ValueError("its header is corrupt (wrong checksum)")
    return json.loads(text)


def _verified(name: str, array: NDArray[Any], dtype: str, checksum: int) -> NDArray[Any]:
    if dtype == "complex128":
        array = array.view(np.complex128)[..., 0]
    if array.dtype.name != dtype or _checksum(array) != checksum:
        raise ValueError(f"{name!r} is corrupt, or was changed after saving (wrong checksum)")
    return array


def _checksum(array: NDArray[Any]) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(str(array.shape).encode()))
