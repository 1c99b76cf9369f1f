"""Continue a text with GPT-2, and print each token as it is chosen. Needs rushlight[hub]."""

import argparse

from tokenizers.decoders import DecodeStream

import rushlight as rl

MODEL = "openai-community/gpt2"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The oldest lighthouse on the coast")
    parser.add_argument("--tokens", type=int, default=100, help="how many to write at most")
    parser.add_argument("--temperature", type=float, default=0.8, help="0 takes the likeliest")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--int8", action="store_true", help="quantise the model")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    options = parser.parse_args()
    if options.tokens < 1 or not options.temperature >= 0:
        parser.error("--tokens must be at least 1, and --temperature at least 0")

    model = rl.models.load(options.model, bits=8 if options.int8 else None)
    tokenizer = rl.models.load_tokenizer(options.model)
    # With no prompt, it starts as if another text had just ended.
    prompt = tokenizer.encode(options.prompt).ids or model.stop_tokens[:1]
    if (total := len(prompt) + options.tokens) > model.context:
        parser.error(f"the prompt and --tokens come to {total} tokens; {model.context} fit")

    print(options.prompt, end="", flush=True)
    # A character can span several tokens. The stream holds it back until it is whole.
    stream = DecodeStream()
    sampling = {"temperature": options.temperature, "seed": options.seed}
    for token in model.generate(prompt, options.tokens, **sampling):
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()


if __name__ == "__main__":
    main()
