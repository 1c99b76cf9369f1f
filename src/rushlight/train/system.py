"""The two things that a run needs from the operating system, which Windows spells otherwise."""

from __future__ import annotations

import sys
from typing import IO, Any

if sys.platform == "win32":
    import msvcrt

    def lock(file: IO[Any]) -> None:
        try:
            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        except PermissionError as error:
            raise BlockingIOError from error

    def peak_memory_bytes() -> int | None:
        return None

else:
    import fcntl
    import resource

    def lock(file: IO[Any]) -> None:
        """Hold `file` until it is closed or the process dies, or raise `BlockingIOError`."""
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def peak_memory_bytes() -> int | None:
        """The most memory that this process has held, where that is known."""
        unit = 1 if sys.platform == "darwin" else 1024
        return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
