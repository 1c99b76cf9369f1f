"""Replacing a file so that a reader, or a crash, finds either all of the old or all of the new."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rushlight.io.scratch import scratch_beside


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block succeeds.

    A symbolic link is followed, and a file that is replaced hands on its permissions.
    """
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        kind = IsADirectoryError if target.is_dir() else OSError
        raise kind(f"cannot write {os.fspath(path)}: it exists and is not a regular file")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(path)}: its folder does not exist")
    with scratch_beside(target) as folder:
        draft, ordinary = Path(folder, "draft"), Path(folder, "ordinary")
        yield draft
        _flush(draft)
        ordinary.touch()  # It shows the permissions that a new file gets.
        shutil.copymode(target if target.exists() else ordinary, draft)
        os.replace(draft, target)
    if os.name == "posix":
        _flush(target.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
