"""How threads share out a kernel's loops. Each template has a `schedule` and an `emit`."""

from rushlight.backends.cuda.loops import Loops
from rushlight.backends.cuda.templates import maps, rows, scatter
from rushlight.backends.cuda.templates.frame import Launch
from rushlight.backends.cuda.templates.point import is_atomic
from rushlight.compiler.ir.kernels import WRITES


def schedule(loops: Loops) -> Launch:
    """The launch that runs `loops`. It depends on nothing else, so runs repeat on any GPU."""
    if not loops.inner or any(map(is_atomic, loops.body)):
        return maps.schedule(loops)
    if any(step.op in WRITES and len(step.args) > 1 for step in loops.body):
        return scatter.schedule(loops)
    return rows.schedule(loops)
