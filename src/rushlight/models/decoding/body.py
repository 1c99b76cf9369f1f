"""The layers of a decoder, up to its head."""

from __future__ import annotations

from rushlight import nn
from rushlight.models.decoding.attention import Span
from rushlight.models.decoding.cache import DecoderCache
from rushlight.models.layers import require_room
from rushlight.tensors.tensor import Tensor


class DecoderBody(nn.Module):
    """`(batch, length) -> (batch, length, width)`. A family supplies `features` and `gain`."""

    def __init__(self, context: int, depth: int, key_heads: int, head_width: int) -> None:
        super().__init__()
        self.context, self.depth = context, depth
        self.key_heads, self.head_width = key_heads, head_width

    @property
    def gain(self) -> Tensor:
        """A norm's weight. Activations have its dtype, whatever that of the matrices."""
        raise NotImplementedError

    def features(self, input_ids: Tensor, span: Span) -> Tensor:
        raise NotImplementedError

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        cache: DecoderCache | None = None,
    ) -> Tensor:
        span = Span(input_ids, attention_mask, position_ids, cache, self.context)
        features = self.features(input_ids, span)
        span.finish()
        return features

    def make_cache(self, batch_size: int, capacity: int) -> DecoderCache:
        require_room(capacity, self.context)
        shape, like = (batch_size, self.key_heads, capacity, self.head_width), self.gain
        return DecoderCache(
            nn.KeyValueCache(*shape, like.device, like.dtype) for _ in range(self.depth)
        )
