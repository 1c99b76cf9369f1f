"""Attention."""

from __future__ import annotations

from math import inf

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.array.networks.attention import attention
from rushlight.compat.options import checked
from rushlight.ir.dtypes import bool_
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.nn.functional.arguments import (
    formula,
    require_floats,
    require_tensor,
)
from rushlight.tensors.tensor import Tensor


def require_mask(operation: str, name: str, mask: Tensor) -> None:
    require_tensor(operation, name, mask)
    if mask.dtype is not bool_ and not mask.dtype.is_float:
        raise DTypeError(
            f"{operation} needs a bool or a floating {name}",
            got={name: mask.dtype},
            hint="Convert it with .astype(rl.bool).",
        )


@checked
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
    offset: int | Tensor = 0,
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v`, where `scale` defaults to `1 / sqrt(E)`.

    `(..., L, E), (..., S, E), (..., S, V) -> (..., L, V)`, with leading axes that broadcast.
    Memory is linear in the lengths. A bool mask is true where a query attends, and a query that
    attends to nothing gives zeros. With `is_causal`, query `i` sees keys up to `i + offset`.
    With `enable_gqa`, each head (axis -3) of the keys and values serves a group of query heads.

    >>> ones, values = rl.ones((2, 1)), rl.tensor([[2.0], [4.0]])
    >>> scaled_dot_product_attention(ones, ones, values, is_causal=True).tolist()
    [[2.0], [3.0]]
    """
    name = "scaled_dot_product_attention"
    require_floats(name, query, key=key, value=value)
    if attn_mask is not None:
        require_mask(name, "attn_mask", attn_mask)
    if not is_causal and (isinstance(offset, Tensor) or offset):
        raise ValueError(f"{name} takes an offset only with is_causal=True")
    if enable_gqa:
        query, key, value, attn_mask = _in_groups(query, key, value, attn_mask)
    output = attention(
        query,
        key,
        value,
        attn_mask,
        causal=is_causal,
        scale=scale,
        offset=offset,
        dropout=dropout_p,
    )
    if enable_gqa:
        *lead, groups, members, length, width = output.shape
        return output.reshape((*lead, groups * members, length, width))
    return output


def _in_groups(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Each with its heads as `(groups, members)`, so that broadcasting shares keys and values."""
    if (
        min(query.ndim, key.ndim, value.ndim) < 3
        or key.shape[-3] != value.shape[-3]
        or query.shape[-3] % key.shape[-3]
    ):
        raise ShapeError(
            "enable_gqa needs query heads (axis -3) that divide among those of keys and values",
            got={"query": query.shape, "key": key.shape, "value": value.shape},
        )

    def grouped(x: Tensor) -> Tensor:
        if x.ndim < 3:
            return x
        groups = 1 if x.shape[-3] % key.shape[-3] else key.shape[-3]
        return x.reshape((*x.shape[:-3], groups, x.shape[-3] // groups, *x.shape[-2:]))

    return grouped(query), grouped(key), grouped(value), None if mask is None else grouped(mask)


def causal_mask(queries: int, keys: int, offset: int | Tensor, device: str | None) -> Tensor:
    """`(queries, keys)`, true where key `j` comes no later than query `i + offset`."""
    return rl.arange(keys, device=device) <= (rl.arange(queries, device=device) + offset)[:, None]


def masked(scores: Tensor, mask: Tensor) -> Tensor:
    return rl.where(mask, scores, -inf) if mask.dtype is bool_ else scores + mask


def attention_weights(query: Tensor, key: Tensor, mask: Tensor | None) -> Tensor:
    """The `(..., L, S)` matrix that `scaled_dot_product_attention` never stores."""
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return _softmax_or_zeros(scores if mask is None else masked(scores, mask).astype(scores.dtype))


@formula
def _softmax_or_zeros(scores: Tensor) -> Tensor:
    blind = rl.all(scores == -inf, axis=-1, keepdims=True)
    return rl.where(blind, 0, neural.softmax(rl.where(blind, 0, scores), -1))
