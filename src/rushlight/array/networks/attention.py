"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import SupportsIndex

from rushlight.array.chance import random
from rushlight.array.networks.autocast import precision_for
from rushlight.compat.options import checked
from rushlight.ir.dtypes import bfloat16, bool_, int64, widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops.composites.attention import Attention, Settings
from rushlight.ir.ops.contractions import matmul
from rushlight.ir.ops.movement import broadcast, reshape, transpose
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import scalar
from rushlight.ir.shapes import Shape, as_integer, broadcast_shapes
from rushlight.tensors.operands import common_device, node_of, promoted, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["attention"]


@checked
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    offset: SupportsIndex | Tensor = 0,
    dropout: float = 0.0,
) -> Tensor:
    """`softmax(q @ k.mT * scale) @ v`: `(..., m, d), (..., n, d), (..., n, e) -> (..., m, e)`.

    Memory is linear in the lengths, forward and backward. `scale` defaults to `1 / sqrt(d)`.
    `mask` broadcasts to `(..., m, n)`; it is added to the scores, or if boolean says which count.
    With `causal`, query `i` sees the keys up to `i + offset`, and later ones cost nothing. A query
    that sees no key gives zeros. Each weight is dropped with probability `dropout`.

    >>> ones, values = rl.ones((2, 1)), rl.tensor([[2.0], [4.0]])
    >>> attention(ones, ones, values, causal=True).tolist()
    [[2.0], [3.0]]
    """
    device = common_device("attention", q, k, v, mask, offset)
    arrays = promoted("attention", q, k, v)
    dtype = arrays[0].dtype
    if not dtype.is_float:
        raise DTypeError("attention needs real floats", got={"dtype": dtype})
    if not 0 <= dropout <= 1:
        raise ValueError(f"attention needs a dropout probability between 0 and 1; got {dropout}")
    lead = _leading_shape(*arrays)
    # A lone query, as in decoding, would spend longer rounding the keys than it could save.
    precision = (arrays[0].shape[-2] > 1 and precision_for(arrays[0])) or dtype
    queries, keys, values = (
        broadcast(cast(cast(x, precision), widened(dtype)), (*lead, *x.shape[-2:])) for x in arrays
    )
    scores = (*lead, queries.shape[-2], keys.shape[-2])

    extras = [] if mask is None else [_as_mask(node_of("attention", mask), scores, queries)]
    if causal:
        extras.append(_as_offset(offset, device))
    if 0 in scores or values.size == 0:
        return wrap(cast(matmul(matmul(queries, transpose(keys)), values), dtype))
    if dropout:
        extras += random.default_generator._reserve(math.prod(scores), device)
    scale = 1 / math.sqrt(queries.shape[-1]) if scale is None else float(scale)
    op = Attention(
        Settings(scale, mask is not None, bool(causal), float(dropout), precision is bfloat16)
    )
    return wrap(cast(op.results(queries, keys, values, *extras)[0], dtype))


def _leading_shape(q: Node, k: Node, v: Node) -> Shape:
    is_fit = (
        min(q.ndim, k.ndim, v.ndim) >= 2
        and 0 < q.shape[-1] == k.shape[-1]
        and k.shape[-2] == v.shape[-2]
    )
    if not is_fit:
        raise ShapeError(
            "attention needs shapes (..., m, d), (..., n, d) and (..., n, e), with d above 0",
            got={"q": q.shape, "k": k.shape, "v": v.shape},
        )
    return broadcast_shapes("attention", q.shape[:-2], k.shape[:-2], v.shape[:-2])


def _as_mask(mask: Node, scores: Shape, like: Node) -> Node:
    if mask.dtype is not bool_ and not mask.dtype.is_float:
        raise DTypeError(
            "attention needs a boolean or a float mask",
            got={"dtype": mask.dtype},
            hint="For a mask of ones and zeros, pass mask.astype(rl.bool).",
        )
    if broadcast_shapes("attention's mask", mask.shape, scores) != scores:
        raise ShapeError(
            "attention's mask must broadcast to the scores",
            got={"mask": mask.shape, "scores": scores},
        )
    mask = reshape(mask, (*(1,) * (len(scores) - mask.ndim), *mask.shape))
    return mask if mask.dtype is bool_ else cast(mask, like.dtype)


def _as_offset(offset: SupportsIndex | Tensor, device: str) -> Node:
    if not isinstance(offset, Tensor):
        return scalar(as_integer("attention", "offset", offset), int64, device)
    if offset.shape or not offset.dtype.is_integer:
        raise ShapeError(
            "attention needs one integer as its offset",
            got={"shape": offset.shape, "dtype": offset.dtype},
        )
    return cast(offset._node, int64)
