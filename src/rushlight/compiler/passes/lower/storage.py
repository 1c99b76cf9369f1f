"""Which values must be in memory, and which are better computed by each of their readers."""

from __future__ import annotations

from collections import Counter
from math import prod

from rushlight.compiler.ir.blocks import POSITIONS
from rushlight.compiler.ir.expressions import (
    Apply,
    Expression,
    plain_access,
    unwidened,
)
from rushlight.compiler.target import Target
from rushlight.ir import dtypes
from rushlight.ir.graph import Subgraph
from rushlight.ir.node import Node
from rushlight.ir.ops.contractions import Contract
from rushlight.ir.ops.movement import View
from rushlight.ir.ops.pointwise import Cast
from rushlight.ir.ops.windows import Trim
from rushlight.ir.primitive import Fusion
from rushlight.ir.shapes import Shape

# A recipe of no more instructions than this is repeated by each of its readers rather than stored.
CHEAP = 3
# A recipe that reads at most this fraction of its own size is worth repeating at a higher cost.
_EXPANSION, _CHEAP_IF_EXPANDING = 4, 12
# A kernel that ends in the middle of a series then leaves no more than this many terms in memory.
_MANY_BLOCKS = 8
# A matrix of no more rows and columns than these is not worth a tile.
_SHALLOW, NARROW = 9, 4


def is_worth_repeating(x: Expression, shape: Shape) -> bool:
    """Whether computing `x` for each reader moves no more memory than storing it would."""
    if x.is_uniform or x.cost > _CHEAP_IF_EXPANDING:
        return x.is_uniform
    size = prod(shape)
    loads = {a: a.footprint(shape) for a in x.accesses if a.block is not POSITIONS}
    read, streams = [*loads.values()], [a.block for a, count in loads.items() if count == size]
    # A stencil's shifted reads of one block find each other's elements in the cache.
    is_stencil = len(streams) > len(set(streams)) == 1 and streams[0].size < 2 * size
    if is_stencil or (x.cost <= CHEAP and len(streams) <= 1):
        return True
    return size not in read and sum(read) * _EXPANSION <= size


def holds_many_blocks(x: Expression) -> bool:
    """Whether `x` keeps many temporaries alive, as the running total of a long series does."""
    if len(x.accesses) <= _MANY_BLOCKS:
        return False
    return len({a.block for a in x.accesses if a.block.kind == "computed"}) > _MANY_BLOCKS


def wanted_in_memory(graph: Subgraph, uses: Counter[Node], target: Target) -> dict[Node, bool]:
    """The values that will have to be stored, so that their other readers need not compute them.

    Each comes with whether only contractions want it, which can take it in a narrower dtype.
    """
    wanted = dict.fromkeys(graph.outputs, False)

    def want(source: Node, may_be_narrow: bool) -> None:
        wanted[source] = may_be_narrow and wanted.get(source, True)

    for node in reversed(graph.nodes):
        if isinstance(node.op, Contract):
            for source in node.inputs if is_tiled(node, target) else ():
                want(source, True)
        elif node.op.fusion in (Fusion.OPAQUE, Fusion.HOST):
            wanted.update(dict.fromkeys(node.inputs, False))
        elif isinstance(node.op, View) and node in wanted:
            source = node.inputs[0]
            # Storing the source serves its view too, unless the view is all that is needed of it.
            if isinstance(node.op, Trim) or node.size * uses[source] >= source.size > 0:
                want(source, wanted.pop(node))
        elif wanted.get(node) and _widens(node):
            want(node.inputs[0], wanted.pop(node))
    return {node: flag for node, flag in wanted.items() if node.op.fusion is not Fusion.SOURCE}


def _widens(node: Node) -> bool:
    return isinstance(node.op, Cast) and dtypes.holds(node.dtype, node.inputs[0].dtype)


def is_cast_of_memory(x: Expression) -> bool:
    """Whether a contraction does better to read the memory that `x` converts."""
    if not (isinstance(x, Apply) and isinstance(x.op, Cast)):
        return False
    access = plain_access(x.args[0])
    return access is not None and (
        unwidened(x) is not x or (x.dtype.is_half and access.block.kind == "argument")
    )


def is_tiled(node: Node, target: Target) -> bool:
    """Whether a contraction reuses both operands enough for a register tile, and there is one."""
    assert isinstance(node.op, Contract)
    a, b = node.inputs
    pairs = enumerate(zip(a.shape, b.shape, strict=True))
    kept = [(m, n) for axis, (m, n) in pairs if axis not in node.op.axes]
    has_tile = node.dtype.is_float or (node.dtype.is_integer and bool(target.micro_kernels))
    if not (has_tile and any(m > 1 for m, _ in kept) and any(n > 1 for _, n in kept)):
        return False
    # As in a depthwise convolution's gradient, vectors may do better along many small products.
    depth = prod(a.shape[axis] for axis in node.op.axes)
    batch = (m for m, n in kept if n > 1)
    return not (
        any(m > 1 and m >= target.lanes for m in batch)
        and depth <= _SHALLOW
        and prod(n for m, n in kept if m == 1) <= NARROW
    )
