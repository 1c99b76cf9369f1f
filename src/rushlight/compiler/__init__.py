"""A frozen `Graph` and a `Signature` go in, and an immutable `Program` comes out."""

from rushlight.compiler.ir.plan import Plan, Signature
from rushlight.compiler.pipeline import compile_graph, plan
from rushlight.compiler.program import Backend, Code, Frame, Program
from rushlight.compiler.target import Target

__all__ = [
    "Backend",
    "Code",
    "Frame",
    "Plan",
    "Program",
    "Signature",
    "Target",
    "compile_graph",
    "plan",
]
