"""A tiny published model with a tokenizer for bytes, and its logits in plain NumPy."""

import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CONTROLS = ["<|start|>", "<|end|>"]
START, END, THINK = 256, 257, 258
TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}"
    "{{ eos_token }}{% endfor %}{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
CONFIG = {
    "model_type": "mistral",
    "architectures": ["MistralForCausalLM"],
    "vocab_size": 259,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 96,
    "sliding_window": 24,
    "tie_word_embeddings": True,
    "eos_token_id": END,
}
SHAPES = {
    "embed_tokens": (259, 32),
    "norm": (32,),
    **{f"layers.0.{name}_layernorm": (32,) for name in ("input", "post_attention")},
    **{f"layers.0.self_attn.{name}_proj": (32, 32) for name in "qo"},
    **{f"layers.0.self_attn.{name}_proj": (16, 32) for name in "kv"},
    **{f"layers.0.mlp.{name}_proj": (64, 32) for name in ("gate", "up")},
    "layers.0.mlp.down_proj": (32, 64),
}
_rng = np.random.default_rng(0)
WEIGHTS = {
    f"model.{name}.weight": _rng.normal(len(shape) == 1, 0.3, shape).astype(np.float32)
    for name, shape in SHAPES.items()
}


def publish(folder, weights=WEIGHTS, template=TEMPLATE, **settings):
    (folder / "config.json").write_text(json.dumps(CONFIG | settings))
    save_file(weights, folder / "model.safetensors")
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: n for n, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.add_tokens(["<think>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    chat = {"chat_template": template, "eos_token": CONTROLS[1]}
    (folder / "tokenizer_config.json").write_text(json.dumps(chat))
    return folder


def logits(ids, weights=WEIGHTS):
    """`(length, vocabulary)`, in float64."""
    w = {name.split(".")[-2]: np.asarray(x, np.float64) for name, x in weights.items()}
    at = np.arange(len(ids))

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6) * w[name]

    def heads(x, name, repeats):
        return (x @ w[name].T).reshape(len(x), -1, 8).repeat(repeats, axis=1)

    def turned(x):
        z = (x[..., :4] + 1j * x[..., 4:]) * np.exp(1j * at[:, None, None] * 0.1 ** np.arange(4))
        return np.concatenate([z.real, z.imag], axis=-1)

    x = w["embed_tokens"][ids]
    h = norm(x, "input_layernorm")
    q, k = turned(heads(h, "q_proj", 1)), turned(heads(h, "k_proj", 2))
    ago = at[:, None] - at
    scores = np.exp(np.einsum("ihd,jhd->hij", q, k) / 8**0.5) * ((ago >= 0) & (ago < 24))
    mixed = np.einsum("hij,jhd->ihd", scores / scores.sum(-1, keepdims=True), heads(h, "v_proj", 2))
    x = x + mixed.reshape(x.shape) @ w["o_proj"].T
    h = norm(x, "post_attention_layernorm")
    gate = h @ w["gate_proj"].T
    x = x + (gate / (1 + np.exp(-gate)) * (h @ w["up_proj"].T)) @ w["down_proj"].T
    return norm(x, "norm") @ w["embed_tokens"].T


def greedy(prompt, count, weights=WEIGHTS):
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(logits(tokens, weights)[-1].argmax()))
    return tokens[len(prompt) :]
