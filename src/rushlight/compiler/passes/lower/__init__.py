"""From nodes to stages. Each module but `lowering` registers the rules for a kind of primitive."""

from rushlight.compiler.passes.lower import contraction, elements, opaque, pieces, reduction
from rushlight.compiler.passes.lower.lowering import Lowering, blocks_needed

__all__ = ["Lowering", "blocks_needed", "contraction", "elements", "opaque", "pieces", "reduction"]
