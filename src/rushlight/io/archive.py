"""Zip archives, as NumPy and PyTorch write them."""

from __future__ import annotations

from pathlib import Path
from typing import IO
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

import numpy as np
from numpy.typing import NDArray

from rushlight.io.reading import aligned_bytes

# How many bytes one byte of an archive can stand for. Deflate cannot do better than this.
_MOST_EXPANSION = {ZIP_STORED: 1, ZIP_DEFLATED: 1032}
_ENTRY_MARK, _MEMBER_MARK = b"PK\x01\x02", b"PK\x03\x04"
# Reading goes through a buffer of this size, which stays in cache for the checksum.
_CHUNK_BYTES = 1 << 18


def check_directory(archive: ZipFile, path: Path) -> None:
    """Refuse an archive whose members claim more than it can hold, or hide each other."""
    members = archive.infolist()
    # A false size of the list makes it seem empty, or begin further on.
    with path.open("rb") as file:
        if file.read(len(_MEMBER_MARK)) == _MEMBER_MARK and all(m.header_offset for m in members):
            raise ValueError("its list of members is corrupt: the first is not on it")
    for member in members:
        # A false length makes the entries that follow look like a comment, and no checksum tells.
        if _ENTRY_MARK in member.comment:
            raise ValueError(f"its list of members is corrupt after {member.filename!r}")
        if member.compress_type not in _MOST_EXPANSION:
            raise ValueError(f"{member.filename!r} has an unsupported kind of compression")
        if member.file_size > member.compress_size * _MOST_EXPANSION[member.compress_type]:
            raise ValueError(
                f"{member.filename!r} claims {member.file_size} bytes, "
                f"but the file has {member.compress_size} for it"
            )
    claimed, held = sum(member.compress_size for member in members), path.stat().st_size
    if claimed > held:
        raise ValueError(f"its members claim {claimed} bytes, but the file has {held}")


def read_exactly(stream: IO[bytes], count: int) -> NDArray[np.uint8]:
    """The next `count` bytes, in aligned memory."""
    memory = aligned_bytes(count)
    for start in range(0, count, _CHUNK_BYTES):
        target = memory[start : start + _CHUNK_BYTES]
        chunk = stream.read(len(target))
        if len(chunk) != len(target):
            raise ValueError(f"it is truncated: {start + len(chunk)} of {count} bytes are there")
        target[:] = np.frombuffer(chunk, np.uint8)
    return memory
