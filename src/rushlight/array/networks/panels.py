"""Quantised matrices in the panels that kernels read, which `ir/ops/composites/quantized.py` shows.

A *part* is the levels, the scales or the zero points. In rows, it is `(rows, groups, n)`.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from rushlight.array import api as rl
from rushlight.array.networks.primitives import take_clipped
from rushlight.ir.ops.composites.quantized import PANEL, WORD, QuantizedLinear, dequantized
from rushlight.ir.ops.movement import pad, reshape
from rushlight.tensors.operands import viewed, wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import Regrouping


def levels_in_panels(levels: Tensor, bits: int) -> Tensor:
    """int8 `levels` of `(rows, groups, size)`, each of which fits in `bits`."""
    halves = 8 // bits
    filled = rl.pad(levels, [(0, 0), (0, 0), (0, -levels.shape[2] % (halves * WORD))])
    words = filled.reshape(*filled.shape[:2], filled.shape[2] // (halves * WORD), halves, WORD)
    packed = words[..., 0, :] if halves == 1 else words[..., 0, :] & 15 | words[..., 1, :] << 4
    return rl.permute_dims(_cut(packed), (0, 2, 3, 1, 4))


def numbers_in_panels(numbers: Tensor) -> Tensor:
    """Scales or zero points of `(rows, groups, 1)`."""
    return _cut(numbers[..., 0]).mT


def _cut(x: Tensor) -> Tensor:
    filled = rl.pad(x, [(0, -len(x) % PANEL), *[(0, 0)] * (x.ndim - 1)])
    return filled.reshape(len(filled) // PANEL, PANEL, *x.shape[1:])


def in_rows(part: Tensor, rows: int) -> Tensor:
    """A view of `part`. Its last axis has a group's bytes, or its one number."""
    spread = part.mT if part.ndim == 3 else rl.permute_dims(part, (0, 3, 1, 2, 4))
    shape = len(part) * PANEL, part.shape[1], prod(spread.shape[3:])
    view = viewed(spread, Regrouping(spread.shape, shape))
    assert view is not None
    return view[:rows]


def floats(parts: Sequence[Tensor], bits: int, rows: Tensor | None = None) -> Tensor:
    """The whole matrix, or those of its `rows`, as `(..., groups, size)`. Filling is kept."""
    if rows is None:
        whole = wrap(dequantized(bits, *(x._node for x in parts)))
        return rl.permute_dims(whole, (0, 3, 1, 2)).flatten(0, 1)
    chosen = [_lanes_of(x, rows.astype(rl.int64), 1 if x.ndim == 3 else WORD)._node for x in parts]
    return wrap(dequantized(bits, *chosen))[..., 0]


def _lanes_of(part: Tensor, rows: Tensor, width: int) -> Tensor:
    """For each of `rows`, a panel of that one row, which has `width` elements side by side."""
    lines = prod(part.shape[1:]) // (PANEL * width)
    first = (rows // PANEL * lines * PANEL + rows % PANEL)[..., None]
    places = (first + rl.arange(lines, device=part.device) * PANEL).flatten()[:, None]
    found = take_clipped(part.reshape(part.size // width, width), places, 0)
    inner = (1,) if part.ndim == 3 else (part.shape[2], 1, WORD)
    return found.reshape(*rows.shape, part.shape[1], *inner)


def linear(
    x: Tensor, parts: Sequence[Tensor], bits: int, outputs: int, group_size: int, rounds_input: bool
) -> Tensor:
    """`x @ matrix.T`: `(..., width) -> (..., outputs)`."""
    (*lead, width), (_, groups, steps, _, _) = x.shape, parts[0].shape
    filled = pad(x._node, [(0, groups * group_size - width)])
    cut = reshape(filled, (prod(lead), groups, group_size))
    cut = pad(cut, [(0, steps * WORD * 8 // bits - group_size)])
    product = QuantizedLinear(bits, outputs, rounds_input)(cut, *[y._node for y in parts])
    return wrap(reshape(product, (*lead, outputs)))
