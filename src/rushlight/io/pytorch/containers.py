"""The three ways in which PyTorch has stored a pickle beside its storages."""

from __future__ import annotations

import struct
import tarfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from numpy.typing import NDArray

from rushlight.io.archive import read_exactly
from rushlight.io.pickles.building import Builder
from rushlight.io.pickles.parsing import as_bytes, parse
from rushlight.io.pytorch import tensors
from rushlight.io.stand_ins import StandIn
from rushlight.ir.dtypes import DType

# The first two pickles of the format from before version 1.6.
_MAGIC, _PROTOCOL = 0x1950A86A20F9469CFC6C, 1001


def pickle_name(archive: ZipFile) -> str | None:
    """The member that holds the structure, if this is a PyTorch file."""
    return next((n for n in archive.namelist() if n.partition("/")[2] == "data.pkl"), None)


def read_zip(archive: ZipFile, pickle: str, device: str) -> Any:
    """Since version 1.6: one member for the pickle, and one for each storage."""
    folder, names = pickle.removesuffix("data.pkl"), archive.namelist()
    # PyTorch can be told to write zeros for checksums. Damage does not zero them all.
    if not any(member.CRC for member in archive.infolist()):
        for member in archive.infolist():
            member.CRC = None  # type: ignore[assignment]
    if f"{folder}byteorder" in names and archive.read(f"{folder}byteorder") != b"little":
        raise ValueError("it was saved on a big-endian machine")
    storages: dict[str, NDArray[np.uint8]] = {}

    def fetch(reference: Any) -> NDArray[Any]:
        dtype, key, length = _storage(reference)
        member = archive.getinfo(f"{folder}data/{key}")
        if member.file_size != length * dtype.itemsize:
            raise ValueError(
                f"storage {key} claims {length} of {dtype}, but has {member.file_size} bytes"
            )
        if key not in storages:
            with archive.open(member) as stream:
                storages[key] = read_exactly(stream, member.file_size)
        return storages[key].view(dtype.numpy)

    data = archive.read(pickle)
    state = _build(parse(BytesIO(data), len(data)), device, fetch)
    if not storages and any(name.startswith(f"{folder}constants/") for name in names):
        raise ValueError(
            "it is a frozen TorchScript program, whose weights have no names. "
            "Save the state_dict of its model, or export it to ONNX."
        )
    return state


def read_pickles(stream: IO[bytes], size: int, device: str) -> Any:
    """Before version 1.6: five pickles, then the storages. A lone pickle is read too."""
    first = parse(stream, size)
    is_pytorch = first == _MAGIC
    if stream.tell() == size and not is_pytorch:
        return _build(first, device)
    if not is_pytorch or parse(stream, size) != _PROTOCOL:
        raise ValueError("it has more after its first pickle, but is not a PyTorch file")
    _machine, graph, keys = (parse(stream, size) for _ in range(3))

    # Only the references say how wide each storage's elements are, and so where the next begins.
    dtypes: dict[str, DType] = {}
    for reference in _references(graph):
        if reference[0] != "module":
            dtype, key, _ = _storage(reference)
            dtypes.setdefault(key, dtype)
    order = _build(keys, device)
    if not isinstance(order, list) or sorted(map(str.__str__, order)) != sorted(dtypes):
        raise ValueError("its list of storages is corrupt")
    storages = {key: _counted(stream, size, dtypes[key]) for key in order}

    def fetch(reference: Any) -> Any:
        if reference[0] == "module":  # A class, with its source code.
            return reference[1]
        dtype, key, length = _storage(reference)
        storage = storages[key].view(dtype.numpy)
        if storage.size != length:
            raise ValueError(f"storage {key} claims {length} of {dtype}, but has {storage.size}")
        return storage if reference[5] is None else _part(storage, *reference[5][1:])

    return _build(graph, device, fetch)


def read_tar(path: Path, device: str) -> Any:
    """The first format: members for the storages, for the tensors' layouts, and for the pickle."""
    size = path.stat().st_size
    found: dict[int, Any] = {}

    def record(stream: IO[bytes]) -> Any:
        return _build(parse(stream, size), device)

    with tarfile.open(path, "r:") as archive:
        members = {m.name: archive.extractfile(m) for m in archive if m.isreg() and not m.sparse}
        storages, layouts, pickle = map(members.get, ("storages", "tensors", "pickle"))
        if storages is None or layouts is None or pickle is None:
            raise ValueError("it is a tar archive, but truncated or not PyTorch's")
        for _ in range(record(storages)):
            key, _, dtype = record(storages)
            found[int(key)] = _counted(storages, size, dtype)
        for key, whole, offset, length in record(storages):
            found[int(key)] = _part(found[int(whole)], offset, length)
        for _ in range(record(layouts)):
            key, storage, _ = record(layouts)
            (rank,) = struct.unpack("<i4x", layouts.read(8))
            *numbers, offset = (_integer(layouts) for _ in range(2 * rank + 1))
            shape, strides = tuple(numbers[:rank]) or (0,), tuple(numbers[rank:]) or (1,)
            found[int(key)] = tensors.view(device, found[int(storage)], offset, shape, strides)
        return _build(
            parse(pickle, size),
            device,
            lambda key: key[0] if isinstance(key, tuple) else found[int(key)],
        )


def _build(graph: Any, device: str, fetch: Callable[[Any], Any] | None = None) -> Any:
    def embedded(made: StandIn) -> Any:
        """Under the `pickle` module, each storage is a whole file of the old format."""
        data = as_bytes(made.args[0])
        return read_pickles(BytesIO(data), len(data), device)

    return tensors.builder(device, fetch, {"torch.storage._load_from_bytes": embedded}).build(graph)


def _references(graph: Any) -> list[Any]:
    """What a graph refers to, from a pass that makes nothing but containers and stand-ins."""
    found: list[Any] = []

    def note(reference: Any) -> Any:
        found.append(reference)
        return StandIn("storage")

    Builder({}, tensors.DTYPES, note).build(graph)
    return found


def _storage(reference: Any) -> tuple[DType, str, int]:
    match reference:
        case ("storage", DType() as dtype, str(key), _, int(length), *_):
            return dtype, key, length
    raise ValueError("its pickle has a malformed reference to a storage")


def _integer(stream: IO[bytes]) -> int:
    return int(read_exactly(stream, 8).view("<i8")[0])


def _counted(stream: IO[bytes], size: int, dtype: DType) -> NDArray[Any]:
    """A storage that begins with its length, in a stream of at most `size` bytes."""
    count, left = _integer(stream) * dtype.itemsize, size - stream.tell()
    if not 0 <= count <= left:
        raise ValueError(f"it is truncated: a storage claims {count} bytes, and {left} are left")
    return read_exactly(stream, count).view(dtype.numpy)


def _part(storage: NDArray[Any], offset: int, length: int) -> NDArray[Any]:
    if not 0 <= offset <= offset + length <= storage.size:
        raise ValueError("a view of a storage reaches outside it")
    return storage[offset : offset + length]
