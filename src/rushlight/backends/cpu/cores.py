"""How many cores this process should use."""

from __future__ import annotations

import math
import os
import sys
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The physical cores that it may run on, or fewer if a control group limits its time.

    A core's second hardware thread shares its vector units and its caches, and so adds nothing.
    """
    if sys.platform != "linux":
        import psutil

        return psutil.cpu_count(logical=False) or 1
    cores = len({_core_of(cpu, root) for cpu in os.sched_getaffinity(0)})
    top, groups = root / "sys/fs/cgroup", {Path()}
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[-1].lstrip("/"))
            groups.update((own, *own.parents))
    for group in groups:
        version_1 = [top / "cpu" / group / f"cpu.cfs_{name}_us" for name in ("quota", "period")]
        for files in (version_1, [top / group / "cpu.max"]):
            # No limit is spelled "max" or -1.
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores


def _core_of(cpu: int, root: Path) -> str:
    """A name that the hardware threads of one core share. Some containers do not say."""
    with suppress(OSError):
        return (root / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    return str(cpu)
