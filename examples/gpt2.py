"""Continue a text with GPT-2, and print each token as it is chosen. Needs rushlight[hub]."""

import argparse
import json
import re
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

MODEL = "openai-community/gpt2"


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def forward(self, x, cache):
        batch, length, _ = x.shape
        parts = self.c_attn(x).reshape(batch, length, 3, self.heads, -1)
        query, key, value = rl.permute_dims(parts, (2, 0, 3, 1, 4))
        key, value, offset = (key, value, 0) if cache is None else cache(key, value)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, offset=offset)
        return self.c_proj(rl.swapaxes(mixed, 1, 2).reshape(x.shape))


class FeedForward(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_fc = nn.Linear(width, 4 * width)
        self.c_proj = nn.Linear(4 * width, width)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads)
        self.ln_2, self.mlp = nn.LayerNorm(width), FeedForward(width)

    def forward(self, x, cache):
        x = x + self.attn(self.ln_1(x), cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    """The parts are named as in the published weights."""

    def __init__(self, vocabulary=50257, context=1024, width=768, heads=12, layers=12):
        super().__init__()
        self.context, self.width, self.heads = context, width, heads
        self.wte, self.wpe = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.h = nn.ModuleList(Block(width, heads) for _ in range(layers))
        self.ln_f = nn.LayerNorm(width)
        self.lm_head = nn.Linear(width, vocabulary, bias=False)
        self.lm_head.weight = self.wte.weight

    def features(self, tokens, caches=None):
        """`(batch, length) -> (batch, length, width)`, going on from the tokens in `caches`."""
        start = 0 if caches is None else caches[0].position
        x = self.wte(tokens) + self.wpe(start + rl.arange(tokens.shape[1]))
        for layer, block in enumerate(self.h):
            x = block(x, None if caches is None else caches[layer])
        return self.ln_f(x)

    def forward(self, tokens):
        """The logits of the token after each one: `(batch, length, vocabulary)`."""
        return self.lm_head(self.features(tokens))


class Writer:
    """Continues texts of up to `capacity` tokens. A temperature of 0 takes the likeliest token."""

    def __init__(self, model, capacity, temperature=0.0):
        self.model, self.temperature = model, temperature
        shape = 1, model.heads, capacity, model.width // model.heads
        self.caches = nn.ModuleList(nn.KeyValueCache(*shape) for _ in model.h)
        # The caches keep their shapes and count in a tensor, so one trace serves every position.
        self.decode = rl.compile(self.next_token)

    @rl.no_grad()
    def next_token(self, tokens):
        """Add `(1, length)` tokens to the caches, and choose the `(1, 1)` that follows them."""
        logits = self.model.lm_head(self.model.features(tokens, self.caches)[:, -1:])
        if self.temperature == 0:
            return logits.argmax(axis=-1)
        return rl.random.categorical(logits=logits / self.temperature)

    def generate(self, prompt, count):
        """Yield the `count` tokens that follow the list `prompt`."""
        for cache in self.caches:
            cache.reset()
        tokens = rl.tensor([prompt])
        for step in range(count):
            # The prompt comes only once, so a trace of it would never be replayed.
            tokens = self.decode(tokens) if step else self.next_token(tokens)
            yield tokens.item()


def fetch(name, file):
    """A file of the model in the folder `name`, or else of the one by that name on the hub."""
    return Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))


def load_pretrained(name=MODEL):
    """The model and its tokenizer."""
    config = json.loads(fetch(name, "config.json").read_bytes())
    sizes = (config[key] for key in ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer"))
    with nn.deferred_init():
        model = GPT2(*sizes)
    state = {
        key.removeprefix("transformer."): tensor
        for key, tensor in rl.load(fetch(name, "model.safetensors")).items()
        if not re.search(r"\.attn\.(masked_)?bias$", key)  # Those are causal masks.
    }
    for key in state:
        # Its linear weights are (in, out). Turned one at a time, they are never held twice.
        if re.search(r"\.c_\w+\.weight$", key):
            state[key] = state[key].T.copy().materialize()
    model.load_state_dict(state)
    return model.eval(), Tokenizer.from_file(str(fetch(name, "tokenizer.json")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The oldest lighthouse on the coast")
    parser.add_argument("--tokens", type=int, default=100, help="how many to write at most")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--int8", action="store_true", help="quantise the weights")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens must be at least 1, and --temperature at least 0")

    model, tokenizer = load_pretrained(options.model)
    end = tokenizer.token_to_id("<|endoftext|>")
    prompt = tokenizer.encode(options.prompt).ids or [end]
    capacity = len(prompt) + options.tokens
    if capacity > model.context:
        parser.error(f"the prompt and --tokens come to {capacity} tokens; {model.context} fit")
    if options.int8:
        nn.quantize(model)

    rl.random.seed(options.seed)
    print(options.prompt, end="", flush=True)
    # A character can span several tokens. The stream holds it back until it is whole.
    stream = DecodeStream()
    for token in Writer(model, capacity, options.temperature).generate(prompt, options.tokens):
        if token == end:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
