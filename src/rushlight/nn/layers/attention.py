"""Multi-head attention."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType, bool_
from rushlight.ir.errors import ShapeError
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.functional.arguments import require_floats
from rushlight.nn.functional.attention import attention_weights, causal_mask, masked, require_mask
from rushlight.nn.layers.basic import Linear
from rushlight.nn.layers.cache import KeyValueCache
from rushlight.nn.module import Module
from rushlight.nn.parameter import blank
from rushlight.tensors.tensor import Tensor

_NAME = "MultiheadAttention"


class MultiheadAttention(Module):
    """Attention in `num_heads` heads, between projections of the inputs.

    Sequences are `(length, batch, width)`, `(batch, length, width)` with `batch_first`, or
    `(length, width)`. As in PyTorch, a bool mask here is true where attention is *forbidden*.
    """

    @checked
    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ShapeError(
                f"{_NAME} needs an embed_dim that divides among its heads",
                got={"embed_dim": embed_dim, "num_heads": num_heads},
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        self.kdim = embed_dim if kdim is None else kdim
        self.vdim = embed_dim if vdim is None else vdim

        packed = self.kdim == self.vdim == embed_dim
        self.in_proj_weight = blank((3 * embed_dim, embed_dim), device, dtype) if packed else None
        self.q_proj_weight, self.k_proj_weight, self.v_proj_weight = (
            None if packed else blank((embed_dim, width), device, dtype)
            for width in (embed_dim, self.kdim, self.vdim)
        )
        self.in_proj_bias = blank((3 * embed_dim,), device, dtype) if bias else None
        self.bias_k, self.bias_v = (
            blank((1, 1, embed_dim), device, dtype) if add_bias_kv else None for _ in "kv"
        )
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        for fill, parameters in (
            (init.xavier_uniform_, (self.in_proj_weight, *separate)),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def make_cache(self, batch_size: int, capacity: int) -> KeyValueCache:
        """An empty cache that suits this layer."""
        like = next(self.parameters())
        return KeyValueCache(
            batch_size, self.num_heads, capacity, self.head_dim, like.device, like.dtype
        )

    @checked
    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
        *,
        cache: KeyValueCache | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights `(batch, [heads,] L, S)` if they are needed.

        `key_padding_mask` is `(batch, S)`, and `attn_mask` is `(L, S)` or `(batch * heads, L, S)`.
        `is_causal` needs no mask. With a `cache`, which implies it, the keys and values follow the
        cached ones, and `S` is the capacity.
        """
        self._check(query, key, value)
        q, k, v = self._project(query, key, value)
        offset: int | Tensor = 0
        if cache is not None:
            (k, v, offset), is_causal = cache(k, v), True
        mask = self._mask(key_padding_mask, attn_mask, q, k, batched=query.ndim == 3)

        dropout = self.dropout if self.training else 0.0
        extended = self.bias_k is not None or self.add_zero_attn
        whole_mask = mask
        if is_causal and (need_weights or extended):
            whole_mask = _both(mask, causal_mask(q.shape[2], k.shape[2], offset, q.device))
        if extended:
            k, v, whole_mask = self._extend(k, v, whole_mask)
            mask, is_causal, offset = whole_mask, False, 0

        # Unless dropout ties the output to them, the weights cost nothing until they are read.
        weights = F.dropout(attention_weights(q, k, whole_mask), dropout) if need_weights else None
        if weights is not None and dropout:
            heads = weights @ v
        else:
            heads = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal, offset=offset)
        if weights is not None:
            weights = weights.mean(axis=1) if average_attn_weights else weights
            weights = weights if query.ndim == 3 else weights[0]
        order = (0, 2, 1, 3) if self.batch_first else (2, 0, 1, 3)
        return self.out_proj(rl.permute_dims(heads, order).reshape(query.shape)), weights

    def _check(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        require_floats(_NAME, query, key=key, value=value)
        batch = 0 if self.batch_first else 1
        if not (
            query.ndim == key.ndim == value.ndim in (2, 3)
            and (query.shape[-1], key.shape[-1], value.shape[-1])
            == (self.embed_dim, self.kdim, self.vdim)
            and key.shape[:-1] == value.shape[:-1]
            and (query.ndim == 2 or query.shape[batch] == key.shape[batch])
        ):
            layout = "batch, length" if self.batch_first else "length, batch"
            raise ShapeError(
                f"{_NAME} needs sequences ({layout}, width) of one batch size, with widths "
                f"{self.embed_dim}, {self.kdim} and {self.vdim}, and a value for each key",
                got={"query": query.shape, "key": key.shape, "value": value.shape},
            )

    def _project(self, *inputs: Tensor) -> list[Tensor]:
        """The queries, keys and values, each as `(batch, heads, length, head_dim)`."""
        # Three matmuls, since cutting up the weights moves less than joining the gradients would.
        weights: Sequence[Any] = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        if self.in_proj_weight is not None:
            weights = neural.pieces(self.in_proj_weight, 3, axis=0)
        packed_bias = self.in_proj_bias
        biases = [None] * 3 if packed_bias is None else neural.pieces(packed_bias, 3, axis=0)
        results = []
        for x, weight, bias in zip(inputs, weights, biases, strict=True):
            if x.ndim == 2:
                x = x[None] if self.batch_first else x[:, None]
            y = F.linear(x, weight, bias).reshape((*x.shape[:2], self.num_heads, self.head_dim))
            results.append(rl.permute_dims(y, (0, 2, 1, 3) if self.batch_first else (1, 2, 0, 3)))
        return results

    def _mask(
        self, padding: Tensor | None, pairs: Tensor | None, q: Tensor, k: Tensor, *, batched: bool
    ) -> Tensor | None:
        """Both masks as one, in the form that `scaled_dot_product_attention` takes."""
        (batch, heads, queries, _), keys = q.shape, k.shape[2]
        if padding is not None:
            shape = (batch, keys) if batched else (keys,)
            padding = _allowing("key_padding_mask", padding, q, shape).reshape((batch, 1, 1, keys))
        if pairs is None:
            return padding
        pairs = _allowing("attn_mask", pairs, q, (queries, keys), (batch * heads, queries, keys))
        return _both(padding, pairs.reshape((*q.shape[:3], keys)) if pairs.ndim == 3 else pairs)

    def _extend(
        self, k: Tensor, v: Tensor, mask: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """With the learned and the zero key and value after the rest, open to every query."""
        keys, token = k.shape[2], (k.shape[0], self.num_heads, 1, self.head_dim)
        if self.bias_k is not None and self.bias_v is not None:
            k, v = (
                rl.concat([x, rl.broadcast_to(bias.reshape(token[1:]), token)], axis=2)
                for x, bias in ((k, self.bias_k), (v, self.bias_v))
            )
        if self.add_zero_attn:
            k, v = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))
        if mask is not None:
            mask = F.pad(mask, (0, k.shape[2] - keys), value=mask.dtype is bool_)
        return k, v, mask


def _allowing(name: str, mask: Tensor, q: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    require_mask(_NAME, name, mask)
    if mask.shape not in shapes:
        raise ShapeError(
            f"{_NAME} needs a {name} of shape {' or '.join(map(str, shapes))}",
            got={"shape": mask.shape},
        )
    return ~mask if mask.dtype is bool_ else mask.astype(q.dtype, copy=False)


def _both(first: Tensor | None, second: Tensor) -> Tensor:
    if first is None:
        return second
    if first.dtype is not bool_:
        return masked(first, second)
    return first & second if second.dtype is bool_ else masked(second, first)
