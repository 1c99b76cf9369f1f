"""A Llama-style language model in Rushlight. Its parts are named as in the published weights."""

import json
from pathlib import Path
from types import SimpleNamespace

from huggingface_hub import hf_hub_download

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config.hidden_size
        self.head_width = width // config.num_attention_heads
        shared = config.num_key_value_heads * self.head_width
        self.q_proj, self.o_proj = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.k_proj, self.v_proj = (nn.Linear(width, shared, bias=False) for _ in range(2))
        self.rotate = nn.RotaryPositions(float(config.rope_theta))

    def forward(self, x):
        query, key, value = (
            project(x).reshape(*x.shape[:2], -1, self.head_width).swapaxes(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        query, key = self.rotate(query), self.rotate(key)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        return self.o_proj(mixed.swapaxes(1, 2).reshape(x.shape)), (key, value)


class FeedForward(nn.Module):
    def __init__(self, width, hidden):
        super().__init__()
        self.gate_proj, self.up_proj = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down_proj = nn.Linear(hidden, width, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)
        self.mlp = FeedForward(config.hidden_size, config.intermediate_size)

    def forward(self, x):
        attended, cache = self.self_attn(self.input_layernorm(x))
        x = x + attended
        return x + self.mlp(self.post_attention_layernorm(x)), cache


class Llama(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(Block(config) for _ in range(config.num_hidden_layers))
        self.norm = nn.RMSNorm(config.hidden_size, config.rms_norm_eps)

    def forward(self, tokens):
        """The next token's logits, and each layer's keys and values for decoding to go on from."""
        x, caches = self.embed_tokens(tokens), []
        for layer in self.layers:
            x, cache = layer(x)
            caches += cache
        return F.linear(self.norm(x[:, -1]), self.embed_tokens.weight), caches


def load_pretrained(name):
    config = json.loads(Path(hf_hub_download(name, "config.json")).read_bytes())
    with nn.deferred_init():
        model = Llama(SimpleNamespace(**config))
    state = rl.load(hf_hub_download(name, "model.safetensors"))
    model.load_state_dict({key.removeprefix("model."): value for key, value in state.items()})
    rl.materialize(*model.parameters())
    return model.eval()
