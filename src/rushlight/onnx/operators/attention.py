"""Attention, and rotary positions."""

from __future__ import annotations

from math import inf
from typing import Literal

from rushlight.array import api as rl
from rushlight.nn import functional as F
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor


def _split_heads(x: Tensor, heads: int) -> Tensor:
    """`(batch, length, heads * width) -> (batch, heads, length, width)`, if it is not yet."""
    if x.ndim == 4:
        return x
    batch, length, features = x.shape
    return rl.swapaxes(x.reshape((batch, length, heads, features // heads)), 1, 2)


def _joined_like(y: Tensor, x: Tensor) -> Tensor:
    return y if x.ndim == 4 else rl.flatten(rl.swapaxes(y, 1, 2), 2)


@operator("Attention", frozen=(3,), most_outputs=3)
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    key_counts: Tensor | None = None,
    *,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    scale: float | None = None,
    softcap: Literal[0] = 0,
    softmax_precision: Literal[1] = 1,  # float32, which is the least that it is computed in.
    qk_matmul_output_mode: int = 0,  # It concerns the fourth output.
    left_window_size: int = -1,
    right_window_size: int = -1,
) -> tuple[Tensor, Tensor, Tensor]:
    q = _split_heads(query, q_num_heads)
    k, v = _split_heads(key, kv_num_heads), _split_heads(value, kv_num_heads)
    offset: int | Tensor = 0  # How many keys come before the first query.
    if past_key is not None and past_value is not None:
        offset = past_key.shape[2]
        k, v = rl.concat([past_key, k], axis=2), rl.concat([past_value, v], axis=2)
    keys, limits = rl.arange(k.shape[2], device=q.device), []
    if key_counts is not None:
        key_counts = key_counts.reshape((key_counts.size, 1, 1, 1))
        limits.append(keys < key_counts)
        offset = key_counts - q.shape[2] if past_key is None else offset
    ahead = keys - (rl.arange(q.shape[2], device=q.device)[:, None] + offset)
    if is_causal and isinstance(offset, Tensor):
        limits.append(ahead <= 0)
    if left_window_size >= 0:
        limits.append(ahead >= -left_window_size)
    if right_window_size >= 0:
        limits.append(ahead <= right_window_size)

    if mask is not None and mask.dtype.is_integer:
        mask = mask.astype(q.dtype)  # It is added to the scores, like a floating one.
    hidden = -inf if mask is not None and mask.dtype.is_float else False
    if mask is not None and mask.shape[-1] < keys.size:
        widths = [*[(0, 0)] * (mask.ndim - 1), (0, keys.size - mask.shape[-1])]
        mask = rl.pad(mask, widths, constant_values=hidden)
    for limit in limits:
        mask = limit if mask is None else rl.where(limit, mask, hidden)
    causal = bool(is_causal) and isinstance(offset, int)
    y = F.scaled_dot_product_attention(
        q,
        k,
        rl.astype(v, q.dtype, copy=False),
        mask,
        is_causal=causal,
        scale=scale,
        enable_gqa=q.shape[1] != k.shape[1],
        offset=offset if causal else 0,
    )
    return _joined_like(y, query), k, v


@operator("RotaryEmbedding", frozen=(1, 2))
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = _split_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    if positions is not None:
        cos, sin = rl.take(cos, positions, axis=0), rl.take(sin, positions, axis=0)
    cos, sin = cos[:, None, :, : width // 2], sin[:, None, :, : width // 2]
    if interleaved:
        a, b = heads[..., 0:width:2], heads[..., 1:width:2]
    else:
        a, b = heads[..., : width // 2], heads[..., width // 2 : width]
    turned = rl.stack([a * cos - b * sin, a * sin + b * cos], axis=-1 if interleaved else -2)
    return _joined_like(rl.concat([rl.flatten(turned, 3), heads[..., width:]], axis=-1), x)
