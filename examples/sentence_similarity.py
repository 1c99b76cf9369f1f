"""Rank sentences by how close their meaning is to the first one's. Needs rushlight[hub]."""

import argparse
import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I get a stain out of a shirt?",
    "The night train to Vienna leaves at ten.",
    "Soak the fabric in cold water before you wash it.",
    "She bought a blue shirt for the interview.",
    "Compilers turn loops into vector instructions.",
]
EPS = 1e-12

# What the published weights call each part, and what it is called here.
NAMES = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self.": "",
    "attention.output.dense": "merge",
    "attention.output.LayerNorm": "norm1",
    "intermediate.dense": "expand",
    "output.dense": "contract",
    "output.LayerNorm": "norm2",
}


class Layer(nn.Module):
    def __init__(self, width, heads, hidden):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.expand, self.contract = nn.Linear(width, hidden), nn.Linear(hidden, width)
        self.norm1, self.norm2 = nn.LayerNorm(width, EPS), nn.LayerNorm(width, EPS)

    def forward(self, x, mask):
        query, key, value = (
            rl.swapaxes(project(x).reshape(*x.shape[:2], self.heads, -1), 1, 2)
            for project in (self.query, self.key, self.value)
        )
        mixed = F.scaled_dot_product_attention(query, key, value, mask[:, None, None, :])
        x = self.norm1(x + self.merge(rl.swapaxes(mixed, 1, 2).reshape(x.shape)))
        return self.norm2(x + self.contract(F.gelu(self.expand(x))))


class MiniLM(nn.Module):
    """A BERT encoder, which sums up a sentence as the mean of its tokens' vectors."""

    def __init__(self, vocabulary=30522, context=512, width=384, heads=12, hidden=1536, layers=6):
        super().__init__()
        self.words, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(context, width)
        self.segments, self.norm = nn.Embedding(2, width), nn.LayerNorm(width, EPS)
        self.layers = nn.ModuleList(Layer(width, heads, hidden) for _ in range(layers))

    def features(self, tokens, mask):
        """`(batch, length) -> (batch, length, width)`. `mask` is false at the padding."""
        positions = self.positions.weight[: tokens.shape[1]]
        x = self.norm(self.words(tokens) + self.segments.weight[0] + positions)
        for layer in self.layers:
            x = layer(x, mask)
        return x

    def forward(self, tokens, mask):
        """A vector of length 1 for each sentence: `(batch, width)`."""
        total = rl.where(mask[..., None], self.features(tokens, mask), 0).sum(axis=1)
        return F.normalize(total, axis=-1)


def fetch(name, file):
    """A file of the model in the folder `name`, or else of the one by that name on the hub."""
    return Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))


def load_pretrained(name=MODEL):
    """The model, and a tokenizer that pads a batch and cuts what is too long."""
    config = json.loads(fetch(name, "config.json").read_bytes())
    with nn.deferred_init():
        model = MiniLM(
            config["vocab_size"],
            config["max_position_embeddings"],
            config["hidden_size"],
            config["num_attention_heads"],
            config["intermediate_size"],
            config["num_hidden_layers"],
        )
    state = {}
    for key, tensor in rl.load(fetch(name, "model.safetensors")).items():
        if not key.startswith(("pooler.", "embeddings.position_ids")):
            for theirs, ours in NAMES.items():
                key = key.replace(theirs, ours)
            state[key] = tensor
    model.load_state_dict(state)

    tokenizer = Tokenizer.from_file(str(fetch(name, "tokenizer.json")))
    limits = json.loads(fetch(name, "sentence_bert_config.json").read_bytes())
    tokenizer.enable_truncation(limits["max_seq_length"])
    tokenizer.enable_padding()
    return model.eval(), tokenizer


def tokenize(tokenizer, sentences):
    """The `(tokens, mask)` that the model takes."""
    encoded = tokenizer.encode_batch(sentences)
    tokens = rl.tensor([sentence.ids for sentence in encoded])
    return tokens, rl.tensor([sentence.attention_mask for sentence in encoded], dtype=rl.bool)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    options = parser.parse_args()
    if len(options.sentences) < 2:
        parser.error("give at least two sentences")

    model, tokenizer = load_pretrained(options.model)
    with rl.no_grad():
        vectors = model(*tokenize(tokenizer, options.sentences))
    first, *others = options.sentences
    cosines = (vectors[1:] @ vectors[0]).tolist()
    print(first)
    for cosine, sentence in sorted(zip(cosines, others, strict=True), reverse=True):
        print(f"{cosine:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
