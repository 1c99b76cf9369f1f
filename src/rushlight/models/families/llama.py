"""Llama, and the decoders that differ from it in a few details: Mistral, Qwen2 and Qwen3."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, cast

from rushlight import nn
from rushlight.models.config import Config
from rushlight.models.decoding.attention import Span
from rushlight.models.decoding.body import DecoderBody
from rushlight.models.decoding.decoder import Decoder
from rushlight.models.families.rotary import RotaryAngles
from rushlight.models.layers import activation, split_heads
from rushlight.nn.functional.positions import rotate_pairs
from rushlight.tensors.tensor import Tensor

Angles = tuple[Tensor, Tensor]


class Variant(NamedTuple):
    """Where the families differ."""

    # For each layer, how many tokens a query sees, or `None` for all. By default all do.
    windows: Sequence[int | None] = ()
    input_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    normalizes_heads: bool = False
    # Defaults for a config that leaves these out, in place of those that follow from the others.
    key_heads: int | None = None
    head_width: int | None = None


def _norm(config: Config, width: int) -> nn.RMSNorm:
    return nn.RMSNorm(width, config.number("rms_norm_eps", 1e-6))


def _heads(config: Config, variant: Variant) -> tuple[int, int, int]:
    """How many heads the queries have, how many the keys have, and their width."""
    heads = config.count("num_attention_heads")
    key_heads = config.divisor("num_key_value_heads", heads, variant.key_heads or heads)
    width = config.count("head_dim", variant.head_width or config.count("hidden_size") // heads)
    if width % 2:
        raise config.error(f"rotary positions need heads of an even width, not {width}")
    return heads, key_heads, width


class Attention(nn.Module):
    def __init__(self, config: Config, variant: Variant, layer: int) -> None:
        super().__init__()
        width, (heads, key_heads, size) = config.count("hidden_size"), _heads(config, variant)
        self.layer, self.head_width = layer, size
        self.window = variant.windows[layer] if variant.windows else None
        self.dropout = config.probability("attention_dropout", 0.0)
        self.q_proj = nn.Linear(width, heads * size, variant.input_bias)
        self.k_proj = nn.Linear(width, key_heads * size, variant.input_bias)
        self.v_proj = nn.Linear(width, key_heads * size, variant.input_bias)
        self.o_proj = nn.Linear(heads * size, width, variant.output_bias)
        self.q_norm = _norm(config, size) if variant.normalizes_heads else None
        self.k_norm = _norm(config, size) if variant.normalizes_heads else None

    def forward(self, x: Tensor, span: Span, angles: Angles) -> Tensor:
        query, key, value = (
            split_heads(project(x), self.head_width)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        if self.q_norm and self.k_norm:
            query, key = self.q_norm(query), self.k_norm(key)
        query, key = rotate_pairs(query, *angles), rotate_pairs(key, *angles)
        dropout = self.dropout * self.training
        mixed = span.attend(self.layer, query, key, value, window=self.window, dropout=dropout)
        output: Tensor = self.o_proj(mixed)
        return output


class FeedForward(nn.Module):
    def __init__(self, config: Config, bias: bool) -> None:
        super().__init__()
        width, hidden = config.count("hidden_size"), config.count("intermediate_size")
        self.gate_proj = nn.Linear(width, hidden, bias)
        self.up_proj = nn.Linear(width, hidden, bias)
        self.down_proj = nn.Linear(hidden, width, bias)
        self.act_fn = activation(config, "hidden_act", "silu")

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
        return output


class Block(nn.Module):
    def __init__(self, config: Config, variant: Variant, layer: int) -> None:
        super().__init__()
        self.self_attn = Attention(config, variant, layer)
        self.mlp = FeedForward(config, variant.mlp_bias)
        self.input_layernorm = _norm(config, config.count("hidden_size"))
        self.post_attention_layernorm = _norm(config, config.count("hidden_size"))

    def forward(self, x: Tensor, span: Span, angles: Angles) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), span, angles)
        output: Tensor = x + self.mlp(self.post_attention_layernorm(x))
        return output


class LlamaModel(DecoderBody):
    def __init__(self, config: Config, variant: Variant) -> None:
        _, key_heads, head_width = _heads(config, variant)
        angles = RotaryAngles(config, head_width)
        super().__init__(angles.context, config.count("num_hidden_layers"), key_heads, head_width)
        vocabulary, width = config.count("vocab_size"), config.count("hidden_size")
        self.embed_tokens = nn.Embedding(
            vocabulary, width, config.token("pad_token_id", vocabulary)
        )
        self.layers = nn.ModuleList(Block(config, variant, layer) for layer in range(self.depth))
        self.norm, self.rotary_emb = _norm(config, width), angles

    @property
    def gain(self) -> Tensor:
        return cast(Tensor, self.norm.weight)

    def features(self, input_ids: Tensor, span: Span) -> Tensor:
        x: Tensor = self.embed_tokens(input_ids).astype(self.gain.dtype)
        angles = self.rotary_emb(span.positions, x.dtype)
        for layer in self.layers:
            x = layer(x, span, angles)
        output: Tensor = self.norm(x)
        return output


class _LlamaStyle(Decoder):
    body_name = "model"
    unused = r".*\.rotary_emb\.inv_freq"

    def __init__(self, config: Config, variant: Variant) -> None:
        body = LlamaModel(config, variant)
        super().__init__(config, body, body.embed_tokens, tied=False)


class LlamaForCausalLM(_LlamaStyle):
    def __init__(self, config: Config) -> None:
        bias, mlp_bias = config.flag("attention_bias", False), config.flag("mlp_bias", False)
        super().__init__(config, Variant(input_bias=bias, output_bias=bias, mlp_bias=mlp_bias))


class MistralForCausalLM(_LlamaStyle):
    def __init__(self, config: Config) -> None:
        config.fixed(attention_bias=False, mlp_bias=False)
        windows = [_window(config)] * config.count("num_hidden_layers")
        super().__init__(config, Variant(windows, key_heads=8))


class Qwen2ForCausalLM(_LlamaStyle):
    def __init__(self, config: Config) -> None:
        super().__init__(config, Variant(_qwen_windows(config), input_bias=True))


class Qwen3ForCausalLM(_LlamaStyle):
    def __init__(self, config: Config) -> None:
        bias = config.flag("attention_bias", False)
        variant = Variant(_qwen_windows(config), bias, bias, normalizes_heads=True, head_width=128)
        super().__init__(config, variant)


def _window(config: Config) -> int | None:
    """Here null is not the same as absent: it turns the window off."""
    size = config.count("sliding_window", 4096)
    return None if config.values.get("sliding_window", size) is None else size


def _qwen_windows(config: Config) -> list[int | None]:
    depth, size = config.count("num_hidden_layers"), _window(config)
    size = size if config.flag("use_sliding_window", False) else None
    sizes = {"full_attention": None, "sliding_attention": size}
    full = config.count("max_window_layers", 28, least=0)
    kinds = config.get("layer_types", [[*sizes][layer >= full] for layer in range(depth)])
    if not isinstance(kinds, list) or len(kinds) != depth or any(x not in [*sizes] for x in kinds):
        raise config.invalid("layer_types", f"must be one of {[*sizes]} for each layer")
    return [sizes[kind] for kind in kinds]
