"""Scaled dot-product attention. PyTorch itself spells it out when there is dropout."""

from __future__ import annotations

import math
from typing import Any

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import int64
from rushlight.ir.node import Node
from rushlight.ir.ops.composites.attention import Attention, AttentionGradient, Settings
from rushlight.ir.ops.pointwise import Cast
from rushlight.nn import functional as F
from rushlight.pytorch.operators.registry import Operands, filled, rule
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor

# The kind of an encoder layer's mask that is `(batch, keys)`. The others broadcast as they are.
_PADDING_MASK = 1


def _grouped(x: Tensor, groups: int) -> Tensor:
    """`(batch, groups, members, ...)`, where a group of query heads shares its keys and values."""
    batch, heads, *rest = x.shape
    groups = 1 if heads == 1 else groups
    return x.reshape((batch, groups, heads // groups, *rest))


def _was_bfloat16(x: Tensor) -> bool:
    return isinstance(x._node.op, Cast) and x._node.inputs[0].dtype is rl.bfloat16


def _operands(
    q: Tensor, k: Tensor, v: Tensor, dropout: float, causal: bool, mask: Any, scale: float | None
) -> tuple[Settings, list[Node], list[Node]]:
    """The settings of the primitive, and its first and last inputs."""
    if dropout or not (q.size and k.size):
        raise NotImplementedError("dropout, or nothing to attend to")
    groups = k.shape[1]
    lead = _grouped(q, groups).shape[:3]
    arrays = [rl.broadcast_to(_grouped(x, groups), (*lead, *x.shape[2:])) for x in (q, k, v)]
    extras = [] if mask is None else [_grouped(mask[(None,) * (4 - mask.ndim)], groups)]
    extras += [filled((), 0, int64)] if causal else []
    scale = 1 / math.sqrt(q.shape[-1]) if scale is None else float(scale)
    settings = Settings(scale, mask is not None, causal, 0.0, all(map(_was_bfloat16, (q, k, v))))
    return settings, [x._node for x in arrays], [x._node for x in extras]


@rule("_scaled_dot_product_flash_attention_for_cpu", Operands.WIDENED)
def _attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm of each row's sum of exponentials."""
    settings, arrays, extras = _operands(q, k, v, *options)
    y, peak, reciprocal = map(wrap, Attention(settings).results(*arrays, *extras))
    total = rl.where(reciprocal == 0, 0, peak - rl.log(reciprocal))
    return y.reshape((*q.shape[:3], v.shape[-1])), total.reshape(q.shape[:3])


@rule("_scaled_dot_product_flash_attention_for_cpu_backward", Operands.WIDENED)
def _attention_backward(
    grad: Tensor, q: Tensor, k: Tensor, v: Tensor, y: Tensor, total: Tensor, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    settings, arrays, extras = _operands(q, k, v, *options)
    expected, peak = rl.sum(grad * y, axis=-1, keepdims=True), total[..., None]
    rows = [_grouped(x, k.shape[1])._node for x in (grad, expected, peak, rl.ones_like(peak))]
    of_q, of_k, of_v = map(wrap, AttentionGradient(settings).results(*arrays, *rows, *extras))
    return of_q.reshape(q.shape), rl.sum(of_k, axis=2), rl.sum(of_v, axis=2)


@rule("_transformer_encoder_layer_fwd", Operands.WIDENED)
def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """What `nn.TransformerEncoderLayer` calls when it needs no gradients."""
    joint, output, (has_gelu, norms_first, eps) = rest[:2], rest[2:4], rest[4:7]
    norms, up, down, (mask, mask_kind) = (
        (rest[7:9], rest[9:11]),
        rest[11:13],
        rest[13:15],
        rest[15:],
    )
    if mask is not None:
        mask = (mask[:, None, None] if mask_kind == _PADDING_MASK else mask) == 0

    def attend(x: Tensor) -> Tensor:
        parts = neural.linear(x, *joint).reshape((*x.shape[:2], 3, heads, width // heads))
        q, k, v = rl.unstack(rl.permute_dims(parts, (2, 0, 3, 1, 4)))
        y = rl.attention(q, k, v, mask)
        if mask is not None:  # A row that sees nothing gives NaN here.
            y = rl.where(rl.any(mask, axis=-1, keepdims=True), y, math.nan)
        return neural.linear(rl.swapaxes(y, 1, 2).reshape(x.shape), *output)

    def feed_forward(x: Tensor) -> Tensor:
        hidden = neural.linear(x, *up)
        return neural.linear(F.gelu(hidden) if has_gelu else rl.relu(hidden), *down)

    for block, (weight, bias) in zip((attend, feed_forward), norms, strict=True):
        if norms_first:
            x = x + block(F.layer_norm(x, width, weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), width, weight, bias, eps)
    return x
