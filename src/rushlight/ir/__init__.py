"""What a program means: dtypes, nodes, frozen graphs, the primitives and the passes over them."""

# The table fills in the operators of `Node`.
from rushlight.ir.ops import pointwise as pointwise
