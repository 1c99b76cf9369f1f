"""Hidden folders to write in. One whose writer was killed is removed by the next writer.

A writer holds a lock in its folder, so whoever can take that lock knows that the writer is dead.
"""

from __future__ import annotations

import os
import re
import shutil
import socket
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkdtemp
from typing import IO

from rushlight.io.locking import lock

# The part of a file's name that its scratch folder repeats, well within any limit on names.
_NAME_LENGTH = 40
_SCRATCH = re.compile(r"\..*\.rushlight-([0-9a-f]{8})\.partial", re.DOTALL)
_LOCK = "lock"
# Some network file systems do not show one machine's locks to another. No save stalls this long.
_FOREIGN_SECONDS = 24 * 3600
# A folder with more entries is not listed at every save, or filling it would take quadratic time.
_ENTRIES_PER_SAVE = 1000
_saves_until_sweep: dict[Path, int] = {}


@contextmanager
def scratch_beside(target: Path) -> Iterator[Path]:
    """A new folder beside `target`, which lasts for the block."""
    host = f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"
    _sweep(target.parent, host)
    while True:
        prefix = f".{target.name[:_NAME_LENGTH]}."
        folder = Path(mkdtemp(f".rushlight-{host}.partial", prefix, target.parent))
        try:
            # Until it is locked, and while it is still empty, a sweep can take it: try another.
            if (file := _claim(folder, without_locks=True)) is not None:
                with file:
                    yield folder
                return
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def _claim(folder: Path, *, without_locks: bool) -> IO[bytes] | None:
    """The folder's lock, unless someone has it or had it and removed the folder.

    `without_locks` says whether the claim stands on a file system that has no locks.
    """
    try:
        file = (folder / _LOCK).open("ab")
    except FileNotFoundError:
        return None
    try:
        lock(file)
        claimed = os.path.samestat(os.fstat(file.fileno()), (folder / _LOCK).stat())
    except (BlockingIOError, FileNotFoundError):
        claimed = False
    except OSError:
        claimed = without_locks
    if claimed:
        return file
    file.close()
    return None


def _sweep(parent: Path, host: str) -> None:
    if wait := _saves_until_sweep.pop(parent, 0):
        _saves_until_sweep[parent] = wait - 1
        return
    try:
        names = os.listdir(parent)
    except OSError:  # A folder can be writable without being readable.
        return
    if wait := len(names) // _ENTRIES_PER_SAVE:
        _saves_until_sweep[parent] = wait
    for name in names:
        if found := _SCRATCH.fullmatch(name):
            with suppress(OSError):  # It may be another user's, or just gone.
                _remove_if_dead(parent / name, is_local=found[1] == host)


def _remove_if_dead(folder: Path, *, is_local: bool) -> None:
    if folder.is_symlink():
        return
    if not is_local:
        written = max(path.stat().st_mtime for path in (folder, *folder.iterdir()))
        if time.time() - written < _FOREIGN_SECONDS:
            return
    if (file := _claim(folder, without_locks=False)) is None:
        return
    with file:
        shutil.rmtree(folder, ignore_errors=True)
    # Windows and NFS keep a file while it is open, and so its folder.
    if os.name == "nt":
        (folder / _LOCK).unlink()
    folder.rmdir()
