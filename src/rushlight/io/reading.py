"""What every reader of untrusted files needs: one kind of error, safe paths, and memory."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.host import ALIGNMENT
from rushlight.ir.errors import RushlightError
from rushlight.lazy.exchange import upload
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor


class FileFormatError(RushlightError, ValueError):
    """A file that is damaged, of the wrong kind, or holds something that cannot be loaded."""


@contextmanager
def blaming(path: Path, cause: str = "") -> Iterator[None]:
    """Report whatever goes wrong in parsing `path` as that file's fault.

    Parsers raise all kinds of exception on damaged input, so there is no list to catch. `cause`
    introduces their messages. Ours are plain `ValueError`s, which speak for themselves.
    """
    try:
        yield
    except (FileFormatError, MemoryError, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        reason = str(error) or type(error).__name__
        if type(error) is not ValueError and cause:
            reason = f"{cause} ({reason})"
        raise FileFormatError(f"cannot load {path}: {reason}") from error


def first_bytes(path: Path, count: int) -> bytes:
    """The start of a file, once it is clear that the file could hold weights."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise FileFormatError(f"cannot load {path}: it is not a regular file")
    with path.open("rb") as file:
        start = file.read(max(count, len(_LFS_POINTER)))
    if not start:
        raise FileFormatError(f"cannot load {path}: it is empty")
    if start.startswith(_LFS_POINTER):
        raise FileFormatError(
            f"cannot load {path}: it is a Git LFS pointer", hint="Fetch the file: git lfs pull"
        )
    if start.lstrip().lower().startswith((b"<!doctype", b"<html")):
        raise FileFormatError(f"cannot load {path}: it is a web page", hint="Download it again.")
    return start[:count]


_LFS_POINTER = b"version https://git-lfs"


def beside(owner: Path, name: object) -> Path:
    """The file that `owner` refers to as `name`, which must be within its folder.

    Links are followed. Where `owner` is itself a link, as in a model hub's cache, the folder that
    it leads to counts as its own too, and so do that cache's stores of blobs.
    """
    # Windows' rules know both separators, and drives.
    if not isinstance(name, str) or PureWindowsPath(name).anchor:
        raise ValueError(f"it refers to {name!r}, which is not a path within its folder")
    path = owner.parent / name
    real = Path(os.path.realpath(path))
    folder = Path(os.path.realpath(owner.parent))
    homes = [folder, Path(os.path.realpath(owner)).parent]
    for above in folder.parents:
        if above.name == "snapshots":  # CACHE/REPOSITORY/snapshots/REVISION
            homes += [above.parent / "blobs", above.parent.parent / "blobs"]
    if ".." in PureWindowsPath(name).parts or not any(map(real.is_relative_to, homes)):
        raise ValueError(f"it refers to {name!r}, which leads out of its folder")
    if not real.is_file():
        raise ValueError(f"it needs the file {name!r}, which is not in its folder")
    return path


def aligned_bytes(count: int) -> NDArray[np.uint8]:
    """Memory to read into, which kernels can then use where it is."""
    memory = np.empty(count + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count]


def tidy_booleans(array: NDArray[Any]) -> None:
    """Make each byte of a boolean array 0 or 1, as kernels assume."""
    if array.dtype == np.bool_:
        raw = array.view(np.uint8)
        np.minimum(raw, 1, out=raw)


def handed_over(array: NDArray[Any], device: str) -> Tensor:
    """A tensor that takes over the memory of `array`."""
    return wrap(upload(array, device, share=True))
