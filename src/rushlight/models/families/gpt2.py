"""GPT-2."""

from __future__ import annotations

from typing import cast

from rushlight import nn
from rushlight.array import api as rl
from rushlight.models.config import Config
from rushlight.models.decoding.attention import Span
from rushlight.models.decoding.body import DecoderBody
from rushlight.models.decoding.decoder import Decoder
from rushlight.models.layers import activation, split_heads
from rushlight.tensors.tensor import Tensor


def _norm(config: Config) -> nn.LayerNorm:
    return nn.LayerNorm(config.count("n_embd"), config.number("layer_norm_epsilon", 1e-5))


class Attention(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        super().__init__()
        width = config.count("n_embd")
        self.layer, self.head_width = layer, width // config.count("n_head")
        self.scale = self.head_width**-0.5 if config.flag("scale_attn_weights", True) else 1.0
        if config.flag("scale_attn_by_inverse_layer_idx", False):
            self.scale /= layer + 1
        config.flag("reorder_and_upcast_attn", False)  # Scores are float32 either way.
        self.dropout = config.probability("attn_pdrop", 0.1)
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, span: Span) -> Tensor:
        query, key, value = rl.split(split_heads(self.c_attn(x), self.head_width), 3, axis=1)
        dropout = self.dropout * self.training
        mixed = span.attend(self.layer, query, key, value, scale=self.scale, dropout=dropout)
        output: Tensor = self.c_proj(mixed)
        return output


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.count("n_embd")
        hidden = config.count("n_inner", 4 * width)
        self.c_fc, self.c_proj = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.act = activation(config, "activation_function", "gelu_new")

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.c_proj(self.act(self.c_fc(x)))
        return output


class Block(nn.Module):
    def __init__(self, config: Config, layer: int) -> None:
        super().__init__()
        self.ln_1, self.attn = _norm(config), Attention(config, layer)
        self.ln_2, self.mlp = _norm(config), FeedForward(config)
        self.dropout = nn.Dropout(config.probability("resid_pdrop", 0.1))

    def forward(self, x: Tensor, span: Span) -> Tensor:
        x = x + self.dropout(self.attn(self.ln_1(x), span))
        output: Tensor = x + self.dropout(self.mlp(self.ln_2(x)))
        return output


class GPT2Model(DecoderBody):
    def __init__(self, config: Config) -> None:
        width = config.count("n_embd")
        heads = config.divisor("n_head", width)
        super().__init__(
            config.count("n_positions"), config.count("n_layer"), heads, width // heads
        )
        self.wte = nn.Embedding(config.count("vocab_size"), width)
        self.wpe = nn.Embedding(self.context, width)
        self.drop = nn.Dropout(config.probability("embd_pdrop", 0.1))
        self.h = nn.ModuleList(Block(config, layer) for layer in range(self.depth))
        self.ln_f = _norm(config)

    @property
    def gain(self) -> Tensor:
        return cast(Tensor, self.ln_f.weight)

    def features(self, input_ids: Tensor, span: Span) -> Tensor:
        x: Tensor = self.drop(
            self.wte(input_ids).astype(self.gain.dtype) + self.wpe(span.positions)
        )
        for block in self.h:
            x = block(x, span)
        output: Tensor = self.ln_f(x)
        return output


class GPT2LMHeadModel(Decoder):
    body_name = "transformer"
    unused = r".*\.attn\.(masked_)?bias"  # Causal masks.
    transposed = r".*\.c_\w+\.weight"
    rounds_features = False  # A few are far larger than the rest. It would cost 4% of perplexity.

    def __init__(self, config: Config) -> None:
        body = GPT2Model(config)
        super().__init__(config, body, body.wte, tied=True)
