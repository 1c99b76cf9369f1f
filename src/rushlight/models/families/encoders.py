"""What BERT and DistilBERT share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import cast

from rushlight import nn
from rushlight.array import api as rl
from rushlight.models.config import Config
from rushlight.models.layers import join_heads, real_tokens, require_tokens, split_heads
from rushlight.models.pretrained import Pretrained
from rushlight.nn import functional as F
from rushlight.tensors.tensor import Tensor


class Encoder(Pretrained):
    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.context = config.count("max_position_embeddings", 512)
        self.vocabulary = config.count("vocab_size")
        self.is_tied = config.flag("tie_word_embeddings", True)


class Embeddings(nn.Module):
    """The normalised sum of the vectors of a token, its position and perhaps its segment."""

    def __init__(
        self, config: Config, width: int, eps: float, dropout: float, segments: int = 0
    ) -> None:
        super().__init__()
        vocabulary = config.count("vocab_size")
        padding = config.token("pad_token_id", vocabulary, 0)
        self.word_embeddings = nn.Embedding(vocabulary, width, padding)
        self.position_embeddings = nn.Embedding(config.count("max_position_embeddings", 512), width)
        self.token_type_embeddings = nn.Embedding(segments, width) if segments else None
        self.LayerNorm, self.dropout = nn.LayerNorm(width, eps), nn.Dropout(dropout)

    def forward(self, input_ids: Tensor, token_type_ids: Tensor | None = None) -> Tensor:
        require_tokens(input_ids, self.position_embeddings.num_embeddings)
        x = self.word_embeddings(input_ids).astype(cast(Tensor, self.LayerNorm.weight).dtype)
        if (segments := self.token_type_embeddings) is not None:
            x = x + (segments.weight[0] if token_type_ids is None else segments(token_type_ids))
        x = x + self.position_embeddings.weight[: input_ids.shape[1]]
        output: Tensor = self.dropout(self.LayerNorm(x))
        return output


class Layers(nn.Module):
    def __init__(self, layers: Iterable[nn.Module]) -> None:
        super().__init__()
        self.layer = nn.ModuleList(layers)

    def forward(self, x: Tensor, mask: Tensor | None) -> Tensor:
        for layer in self.layer:
            x = layer(x, mask)
        return x


def key_mask(attention_mask: Tensor | None, input_ids: Tensor) -> Tensor | None:
    """What keeps every query from the padding."""
    if attention_mask is None:
        return None
    batch, length = input_ids.shape
    return real_tokens(attention_mask, batch, length, length)[:, None, None, :]


def self_attention(
    x: Tensor, projections: tuple[nn.Module, ...], heads: int, mask: Tensor | None, dropout: float
) -> Tensor:
    query, key, value = (split_heads(project(x), x.shape[-1] // heads) for project in projections)
    return join_heads(F.scaled_dot_product_attention(query, key, value, mask, dropout))


def label_count(config: Config) -> int:
    names = config.section("id2label").values
    return config.count("num_labels", len(names) or 2)


def start_and_end(logits: Tensor) -> tuple[Tensor, Tensor]:
    """The logits of an answer's first token and of its last, each `(batch, length)`."""
    start, end = rl.unstack(logits, axis=-1)
    return start, end
