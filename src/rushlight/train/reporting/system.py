"""What a run asks of the operating system, which Windows spells otherwise."""

from __future__ import annotations

import sys

if sys.platform == "win32":

    def peak_memory_bytes() -> int | None:
        return None

else:
    import resource

    def peak_memory_bytes() -> int | None:
        """The most memory that this process has held, where that is known."""
        unit = 1 if sys.platform == "darwin" else 1024
        return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
