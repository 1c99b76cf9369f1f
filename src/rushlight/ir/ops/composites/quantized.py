"""The product of floats with a matrix of small integers that have a scale for each group.

The matrix is kept as kernels read it, on every machine, so it is in memory just once. Its rows
come in *panels* of `PANEL`, and `WORD` bytes of each row of a panel lie side by side:

| Array | Shape |
|---|---|
| levels, int8 | `(panels, groups, steps, PANEL, WORD)` |
| scales, and int8 zero points | `(panels, groups, PANEL)` |

With 4 bits a byte holds two signed levels: the low halves of a word come before its high halves.
"""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.ir.dtypes import float32, int32, widened
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.movement import narrow, permute, positions, reshape, transpose
from rushlight.ir.ops.reductions import Max
from rushlight.ir.passes.batching import PartlyBatched, batch_function
from rushlight.ir.primitive import (
    Composite,
    Fusion,
    Gradients,
    ResultType,
    Saves,
    primitive,
)

# A step of a panel is one cache line, and one vector of the widest kind.
PANEL, WORD = 16, 4
# A rounded input has levels up to this, and a scale of at least the least normal float32.
HIGHEST_LEVEL, LEAST_SCALE = 127.0, 2.0**-126
# The products of a group of this size add up within an int32.
_LARGEST_EXACT_GROUP = 1 << 16


@primitive
class QuantizedLinear(Composite, PartlyBatched):
    """`(rows, groups, size), levels, scales[, zero points] -> (rows, outputs)`: `x @ weight.T`.

    If it `rounds_input`, each group of `x` is first rounded to 8 bits with a scale of its own. The
    gradient passes through that as if it were exact.
    """

    bits: int
    outputs: int
    rounds_input: bool
    fusion = Fusion.OPAQUE
    saves = Saves.OTHER_INPUTS

    def result_type(self, x: Node, *weight: Node) -> ResultType:
        return (x.shape[0], self.outputs), x.dtype

    def suits_a_kernel(self, x: Node, levels: Node, scales: Node, *zero_points: Node) -> bool:
        is_narrow = widened(x.dtype) is widened(scales.dtype) is float32
        return is_narrow and levels.size > 0 and x.shape[2] <= _LARGEST_EXACT_GROUP

    def _matrix(self, weight: Sequence[Node], like: Node) -> Node:
        """The weight as `(groups * size, outputs)`."""
        floats = pw.cast(dequantized(self.bits, *weight), like.dtype)
        panels, groups, size, _ = floats.shape
        matrix = reshape(permute(floats, (1, 2, 0, 3)), (groups * size, panels * PANEL))
        return narrow(matrix, 1, 0, self.outputs)

    def expand(self, x: Node, *weight: Node) -> Node:
        wide = pw.cast(x, widened(x.dtype))
        if self.rounds_input and x.size:
            wide = pw.cast(_rounded(pw.cast(x, float32)), wide.dtype)
        rows = reshape(wide, (x.shape[0], x.shape[1] * x.shape[2]))
        return pw.cast(matmul(rows, self._matrix(weight, rows)), x.dtype)

    def pullback(self, grad: Node, result: Node, x: Node, *weight: Node) -> Gradients:
        grad = pw.cast(grad, widened(grad.dtype))
        of_x = matmul(grad, transpose(self._matrix(weight, grad)))
        return reshape(of_x, x.shape), *[None] * len(weight)

    def partly_batched(self, inputs: Sequence[Node], varies: Sequence[bool]) -> Sequence[Node]:
        if any(varies[1:]):
            return batch_function(self.definition, *inputs, varies=varies)
        (size, rows, *groups), weight = inputs[0].shape, inputs[1:]
        together = self(reshape(inputs[0], (size * rows, *groups)), *weight)
        return (reshape(together, (size, rows, self.outputs)),)


def dequantized(bits: int, levels: Node, scales: Node, *zero_points: Node) -> Node:
    """`(..., steps, n, WORD), (..., n)[, (..., n)] -> (..., size, n)`, in float32 or float64."""
    *lead, steps, count, _ = levels.shape
    halves, rank = 8 // bits, levels.ndim
    whole = reshape(transpose(pw.cast(levels, int32)), (*lead, steps, 1, WORD, count))
    if halves > 1:
        half = pw.cast(positions((1,) * (rank - 2) + (2, 1, 1), rank - 2, levels.device), int32)
        whole = pw.shift_right(pw.shift_left(whole, 28 - 4 * half), 28)
    spread = (*lead, 1, 1, 1, count)
    for zero in zero_points:
        whole = whole - reshape(pw.cast(zero, int32), spread)
    wide = widened(scales.dtype)
    floats = pw.cast(whole, wide) * reshape(pw.cast(scales, wide), spread)
    return reshape(floats, (*lead, steps * halves * WORD, count))


def _rounded(x: Node) -> Node:
    """The nearest multiple of each group's scale. A NaN or an infinity makes its group NaN."""
    peak = Max((2,))(pw.absolute(x))
    scale = pw.maximum(peak / HIGHEST_LEVEL, LEAST_SCALE) + (peak - peak)
    return pw.rint(x * (1 / scale)) * scale
