"""How threads share out a kernel's loops. Each template has a `schedule` and an `emit`."""

from rushlight.backends.gpu import maps, rows, scatter
from rushlight.backends.gpu.dispatch import Dispatch
from rushlight.backends.gpu.loops import Loops
from rushlight.backends.gpu.point import is_atomic
from rushlight.compiler.ir.kernels import WRITES


def schedule(loops: Loops) -> Dispatch:
    """The dispatch that runs `loops`. It depends on nothing else, so runs repeat on any GPU."""
    if not loops.inner or any(map(is_atomic, loops.body)):
        return maps.schedule(loops)
    if any(step.op in WRITES and len(step.args) > 1 for step in loops.body):
        return scatter.schedule(loops)
    return rows.schedule(loops)
