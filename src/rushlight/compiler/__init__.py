"""From a graph to a plan: kernels in order, and the memory that they use.

`simplify` removes repeats, `lowering` turns nodes into stages over strided memory, `fusion` groups
stages, `scheduling` orders the groups, `assembling` describes each as a kernel, and `memory` finds
every block a place.
"""

from rushlight.compiler.pipeline import Plan, plan
from rushlight.compiler.signature import Job
from rushlight.compiler.target import Target

__all__ = ["Job", "Plan", "Target", "plan"]
