"""Tensors that are made longer by repeating or padding them."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from rushlight.array.arguments import ShapeLike, as_shape, require_choice, require_room
from rushlight.array.arrangement.indexing import along, flattened_unless
from rushlight.array.arrangement.manipulation import joined
from rushlight.array.creation import fill_node
from rushlight.compat.spellings import spelled
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import movement
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import broadcast, reshape
from rushlight.ir.ops.sources import iota
from rushlight.ir.shapes import with_extent
from rushlight.lazy.exchange import upload
from rushlight.tensors.operands import Operand, node_of, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["pad", "repeat", "tile"]


@spelled
def tile(x: Operand, repetitions: ShapeLike, /) -> Tensor:
    """The whole of `x`, repeated along each of its last axes.

    >>> rl.tile(rl.tensor([1, 2]), (2, 2)).tolist()
    [[1, 2, 1, 2], [1, 2, 1, 2]]
    """
    node, counts = node_of("tile", x), as_shape("tile", repetitions)
    rank = max(node.ndim, len(counts))
    counts, lengths = ((1,) * (rank - len(shape)) + shape for shape in (counts, node.shape))
    pairs = list(zip(counts, lengths, strict=True))
    shape = tuple(map(prod, pairs))
    require_room("tile", shape, node.dtype, node.device)
    spaced = reshape(node, tuple(n for length in lengths for n in (1, length)))
    return wrap(reshape(broadcast(spaced, tuple(n for pair in pairs for n in pair)), shape))


@spelled
def repeat(x: Operand, repeats: Any, /, axis: int | None = None) -> Tensor:
    """Each element along `axis`, repeated in place. With no axis, `x` is flattened.

    `repeats` is one count, or one for each element, which is then read at once.

    >>> rl.repeat(rl.tensor([1, 2]), 2).tolist()
    [1, 1, 2, 2]
    """
    node, axis = flattened_unless("repeat", node_of("repeat", x), axis)
    counts, length = np.asarray(repeats), node.shape[axis]
    if counts.size and counts.dtype.kind not in "iu":
        raise DTypeError(f"repeat needs integer counts, not {counts.dtype}")
    if counts.shape not in ((), (1,), (length,)) or (counts < 0).any():
        raise ShapeError(
            "repeat needs one count, or one for each element, and none negative",
            got={"elements": length, "repeats": counts},
        )
    total = sum(counts.ravel().tolist()) * (length if counts.size == 1 else 1)
    shape = with_extent(node.shape, axis, total)
    require_room("repeat", shape, node.dtype, node.device)
    if counts.size == 1:
        before, after = node.shape[: axis + 1], node.shape[axis + 1 :]
        spaced = reshape(node, (*before, 1, *after))
        return wrap(reshape(broadcast(spaced, (*before, counts.item(), *after)), shape))
    sources = upload(np.repeat(np.arange(length), counts.astype(np.int64)), node.device, share=True)
    return wrap(Gather(axis)(node, along(sources, axis, node.ndim)))


def _pairs(role: str, given: Any, rank: int) -> list[list[Any]]:
    """One value, one `(before, after)` or one of those for each axis, as the last."""
    try:
        pairs: list[list[Any]] = np.broadcast_to(np.asarray(given, object), (rank, 2)).tolist()
    except ValueError:
        raise ShapeError(
            f"pad needs {role} to be a number, a pair (before, after), or a pair for each axis",
            got={role: given, "axes": rank},
            hint="For PyTorch's flat list, which starts at the last axis, use nn.functional.pad.",
        ) from None
    return pairs


def pad(
    x: Operand, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0
) -> Tensor:
    """`x` with `pad_width[axis] = (before, after)` more elements on each axis.

    They are `constant_values`, or by `mode` come from `x`: `"edge"`, `"reflect"` or `"wrap"`.

    >>> rl.pad(rl.tensor([1, 2, 3]), (2, 1), mode="reflect").tolist()
    [3, 2, 1, 2, 3, 2]
    """
    node = node_of("pad", x)
    require_choice("pad", "mode", mode, ("constant", "edge", "reflect", "wrap"))
    widths = [as_shape("pad", pair) for pair in _pairs("pad_width", pad_width, node.ndim)]
    if isinstance(constant_values, Tensor) and not constant_values.shape:
        fills = [[constant_values] * 2] * node.ndim
    else:
        fills = _pairs("constant_values", constant_values, node.ndim)
    zero_filled = type(constant_values) in (int, float) and str(constant_values) in ("0", "0.0")
    if mode != "constant" and not zero_filled:
        raise ValueError(f"pad takes constant_values only in constant mode, not with {mode!r}")
    shape = tuple(length + sum(pair) for length, pair in zip(node.shape, widths, strict=True))
    require_room("pad", shape, node.dtype, node.device)
    if mode == "constant" and zero_filled:
        return wrap(movement.pad(node, [(before, after) for before, after in widths]))
    for axis, (before, after) in enumerate(widths):
        if mode == "constant":
            first, last = (
                broadcast(
                    fill_node("pad", fill, node.dtype, node.device),
                    with_extent(node.shape, axis, width),
                )
                for fill, width in zip(fills[axis], (before, after), strict=True)
            )
            node = joined([first, node, last], axis)
        elif before or after:
            first, last = (
                _continued(node, axis, start, width, mode)
                for start, width in ((-before, before), (node.shape[axis], after))
            )
            node = joined([first, node, last], axis)
    return wrap(node)


def _continued(x: Node, axis: int, start: int, width: int, mode: str) -> Node:
    """What `x` would hold at `width` positions from `start`, which lie outside it."""
    length = x.shape[axis]
    if length == 0:
        raise ShapeError(f"pad cannot extend an empty axis by {mode!r}", got={"shape": x.shape})
    if mode == "edge" or length == 1 or width == 0:
        edge = movement.narrow(x, axis, 0 if start < 0 else length - 1, 1)
        return broadcast(edge, with_extent(x.shape, axis, width))
    # A divisor that is a plain number is compiled in, so each length would need its own kernel.
    period = iota(1, x.device) + (length if mode == "wrap" else 2 * (length - 1))
    sources = pw.remainder(iota(width, x.device) + start, period)
    if mode == "reflect":
        sources = pw.minimum(sources, period - sources)
    return Gather(axis)(x, along(sources, axis, x.ndim))
