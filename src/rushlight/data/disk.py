"""Data sets that are kept in a file, so that costly preparation is done once.

The file is an SQLite database with one row for each item: its structure as JSON, and the bytes of
its arrays. Reading it runs no code.
"""

from __future__ import annotations

import json
import sqlite3
from collections import namedtuple
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cache
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from rushlight.data.collate import as_tensors, map_columns, stack_items
from rushlight.data.datasets import Dataset, Indices, by_position, position
from rushlight.data.files import DataError, Location, MissingDataError, reading
from rushlight.data.shortcuts import stands_in
from rushlight.io.atomic import replacing
from rushlight.ir.dtypes import as_dtype
from rushlight.ir.errors import DTypeError
from rushlight.tensors.tensor import Tensor

FORMAT_VERSION = 1


def save_dataset(dataset: Iterable[Any], path: Location) -> DiskDataset:
    """Write every item to `path`, which is replaced only once all are written.

    Items nest tuples, lists and dicts around tensors, arrays, numbers, strings and `None`.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft, closing(sqlite3.connect(draft)) as database, database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        database.execute("CREATE TABLE items (id INTEGER PRIMARY KEY, structure, arrays)")
        database.executemany("INSERT INTO items VALUES (?, ?, ?)", _rows(by_position(dataset)))
    return DiskDataset(path)


def _rows(dataset: Any) -> Iterator[tuple[int, str, bytearray]]:
    # The items are those that a loader would get, which iterating does not always give.
    iterates = stands_in(type(dataset), "__iter__", "__getitem__")
    if hasattr(dataset, "__len__") and (isinstance(dataset, Mapping) or not iterates):
        dataset = map(dataset.__getitem__, range(len(dataset)))
    for number, item in enumerate(dataset):
        arrays = bytearray()
        yield number, json.dumps(_encode(item, arrays)), arrays


def _encode(item: Any, arrays: bytearray) -> Any:
    if isinstance(item, Tensor):
        item = item.detach().numpy()
    if isinstance(item, np.ndarray | np.generic) and not isinstance(item, str):
        dtype, offset = as_dtype(item.dtype), len(arrays)
        arrays += item.astype(dtype.numpy).tobytes()
        return {"array": [dtype.numpy.name, item.shape, offset]}
    if isinstance(item, Mapping):
        return {"dict": [[_encode(x, arrays) for x in pair] for pair in item.items()]}
    if isinstance(item, tuple):
        names = {"names": [type(item).__name__, *item._fields]} if hasattr(item, "_fields") else {}
        return {"tuple": [_encode(x, arrays) for x in item], **names}
    if isinstance(item, list):
        return [_encode(x, arrays) for x in item]
    if not isinstance(item, int | float | str | None):
        raise DTypeError(f"save_dataset cannot store a {type(item).__name__}")
    return item


def _decode(structure: Any, arrays: bytes) -> Any:
    match structure:
        case {"array": [name, shape, offset]}:
            return np.frombuffer(arrays, np.dtype(name), prod(shape), offset).reshape(shape)
        case {"dict": pairs}:
            return {map_columns(_hashable, key): value for key, value in _decode(pairs, arrays)}
        case {"tuple": fields, "names": names}:
            return _named(tuple(names), _decode(fields, arrays))
        case {"tuple": fields}:
            return tuple(_decode(fields, arrays))
        case list():
            return [_decode(x, arrays) for x in structure]
    return structure


def _named(names: tuple[str, ...], fields: Iterable[Any]) -> Any:
    return _named_type(names)(*fields)


@cache
def _named_type(names: tuple[str, ...]) -> Any:
    """One with the name and fields of the class that was saved. Importing that would run code."""
    plain = namedtuple(names[0], names[1:], rename=True)  # type: ignore[misc]
    members = {"__slots__": (), "__reduce__": lambda self: (_named, (names, tuple(self)))}
    return type(names[0], (plain,), members)


def _hashable(key: Any) -> Any:
    """A NumPy number is stored as an array, which cannot be a key."""
    return key.item() if isinstance(key, np.ndarray) else key


class DiskDataset(Dataset):
    """The items that `save_dataset` wrote to `path`, read when they are asked for."""

    def __init__(self, path: Location) -> None:
        self.path = Path(path).resolve()
        if not self.path.is_file():
            raise MissingDataError(f"there is no data set {self.path}")
        with self._opened() as database:
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version != FORMAT_VERSION:
                raise DataError(f"{self.path} has format version {version}, not {FORMAT_VERSION}")
            (last,) = database.execute("SELECT max(id) FROM items").fetchone()
        self._length: int = 0 if last is None else last + 1

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        # A connection for each use is cheap, and safe across threads and forks.
        address = f"{self.path.as_uri()}?mode=ro"
        with reading(self.path), closing(sqlite3.connect(address, uri=True)) as database:
            yield database

    def _read(self, indices: Iterable[int]) -> list[Any]:
        query = "SELECT structure, arrays FROM items WHERE id = ?"
        with self._opened() as database:
            rows = [database.execute(query, [position(i, len(self))]).fetchone() for i in indices]
        if None in rows:
            raise DataError(
                f"{self.path} no longer has the {len(self)} items that it had when it was opened",
                hint="Open it again with DiskDataset.",
            )
        return [_decode(json.loads(structure), arrays) for structure, arrays in rows]

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return as_tensors(self._read([index])[0])

    def gather(self, indices: Indices) -> Any:
        return stack_items(self._read(indices))
