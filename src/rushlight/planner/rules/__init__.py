"""How each kind of primitive becomes recipes and stages. Importing a module registers its rules."""

from rushlight.planner.rules import assembly, contraction, elements, opaque, reduction

__all__ = ["assembly", "contraction", "elements", "opaque", "reduction"]
