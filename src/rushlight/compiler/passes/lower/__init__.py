"""How each kind of primitive becomes recipes and stages. Importing a module registers its rules."""

from rushlight.compiler.passes.lower import contraction, elements, opaque, reduction
from rushlight.compiler.passes.lower import pieces as assembly

__all__ = ["assembly", "contraction", "elements", "opaque", "reduction"]
