"""Causal attention with padding, sliding windows, grouped queries and a cache."""

from __future__ import annotations

from functools import reduce

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.ir.errors import ShapeError
from rushlight.models.decoding.cache import DecoderCache
from rushlight.models.layers import join_heads, real_tokens, require_tokens
from rushlight.nn import functional as F
from rushlight.nn.functional.arguments import require_integers
from rushlight.tensors.tensor import Tensor


class Span:
    """The tokens of one call: their `positions`, and the keys that each of them may see.

    Every layer `attend`s through it, and then `finish` counts the tokens into the cache.
    """

    def __init__(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None,
        position_ids: Tensor | None,
        cache: DecoderCache | None,
        context: int,
    ) -> None:
        require_tokens(input_ids, context)
        if not isinstance(cache, DecoderCache | None):
            raise TypeError(f"cache must come from make_cache, and not be a {type(cache).__name__}")
        (batch, length), device = input_ids.shape, input_ids.device
        self._length, self._caches = length, cache.each() if cache else []
        self._offset = self._caches[0].next_offset(length) if cache else 0
        # Places in the cache, where padding counts too.
        self._keys = rl.arange(cache.capacity if cache else length, device=device)
        self._queries = rl.arange(length, device=device) + self._offset
        self._masks: dict[int | None, Tensor | None] = {}

        self._real, self.positions = None, self._queries[None]
        if attention_mask is not None:
            real = real_tokens(attention_mask, batch, length, self._keys.shape[0])
            if cache:
                subject = "the cached tokens that an attention_mask covers, which is", real.shape[1]
                before = real.shape[1] - length
                check_indices(cache.position, before, before + 1, subject)
            self._real = rl.pad(real, [(0, 0), (0, self._keys.shape[0] - real.shape[1])])
            self.positions = rl.maximum(rl.cumulative_sum(real, axis=1)[:, -length:] - 1, 0)
        if position_ids is not None:
            require_integers("the model", "position_ids", position_ids)
            if position_ids.shape not in ((batch, length), (1, length)):
                raise ShapeError(
                    "position_ids needs the shape of the tokens",
                    got={"position_ids": position_ids.shape, "input_ids": input_ids.shape},
                )
            self.positions = position_ids

    def attend(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        window: int | None = None,
        scale: float | None = None,
        dropout: float = 0.0,
    ) -> Tensor:
        """`(batch, heads, length, width)` of each `-> (batch, length, heads * width)`.

        Keys and values may have fewer heads. A query sees the last `window` tokens up to itself.
        """
        if self._caches:
            key, value = self._caches[layer].store(key, value, self._offset)
        if window not in self._masks:
            self._masks[window] = self._mask(window)
        shape = query.shape
        if self._length == 1:
            # The heads that share keys become the rows of one head, which reads those keys once.
            query = query.reshape((*key.shape[:2], shape[1] // key.shape[1], shape[3]))
        heads = F.scaled_dot_product_attention(
            *(query, key, value, self._masks[window], dropout),
            is_causal=True,
            scale=scale,
            enable_gqa=query.shape[1] != key.shape[1],
            offset=self._offset,
        )
        return join_heads(heads.reshape(shape))

    def _mask(self, window: int | None) -> Tensor | None:
        """What hides keys that `is_causal` does not."""
        rules = [] if self._real is None else [self._real[:, None, None, :]]
        (keys,) = self._keys.shape  # In an export it is no `int`, and stands for any length.
        if window is not None and not (isinstance(keys, int) and keys <= window):
            rules.append(self._keys > self._queries[:, None] - window)
        if self._length == 1:  # Its rows are one token, but `is_causal` takes them for several.
            rules.append(self._keys <= self._queries[:, None])
        return reduce(rl.logical_and, rules) if rules else None

    def finish(self) -> None:
        if self._caches:
            self._caches[0].position[...] = self._offset + self._length
