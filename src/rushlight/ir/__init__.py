"""What a program means: dtypes, immutable nodes, the primitives and the passes over them."""

# `node` must load first: it and the pointwise table refer to each other.
from rushlight.ir import node as node
