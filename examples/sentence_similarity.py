"""Rank sentences by how close their meaning is to the first one's. Needs rushlight[hub]."""

import argparse

import rushlight as rl
from rushlight.nn import functional as F

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "How do I get a stain out of a shirt?",
    "The night train to Vienna leaves at ten.",
    "Soak the fabric in cold water before you wash it.",
    "She bought a blue shirt for the interview.",
    "Compilers turn loops into vector instructions.",
]
# MiniLM was trained on no longer texts.
MAX_TOKENS = 256


@rl.no_grad()
def embed(model, tokenizer, sentences):
    """A vector of length 1 for each sentence, in the direction of the mean of its tokens'."""
    tokenizer.enable_truncation(min(MAX_TOKENS, model.context))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences)
    tokens = rl.tensor([sentence.ids for sentence in encoded])
    mask = rl.tensor([sentence.attention_mask for sentence in encoded])
    return F.normalize((model(tokens, mask) * mask[..., None]).sum(axis=1), axis=-1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    options = parser.parse_args()
    if len(options.sentences) < 2:
        parser.error("give at least two sentences")

    model, tokenizer = rl.models.load(options.model), rl.models.load_tokenizer(options.model)
    vectors = embed(model, tokenizer, options.sentences)
    first, *others = options.sentences
    cosines = (vectors[1:] @ vectors[0]).tolist()
    print(first)
    for cosine, sentence in sorted(zip(cosines, others, strict=True), reverse=True):
        print(f"{cosine:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
