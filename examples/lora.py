"""Fine-tune a chat model with LoRA, and save it with the update merged. Needs rushlight[hub].

The examples are lines of JSON, {"prompt": ..., "reply": ...}. With none, it learns to turn made-up
requests for a table into records.
"""

import argparse
import json
import random
from pathlib import Path

import rushlight as rl
from rushlight import nn, optim
from rushlight.nn import functional as F

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# The label of the tokens that are not learned: the prompt's, and the padding.
IGNORED = -100


def bookings(count):
    draw = random.Random(0)
    for _ in range(count):
        day = draw.choice(["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday"])
        guests, hour = draw.randint(2, 12), draw.randint(5, 9)
        opening = draw.choice(["", "Hello. ", "Good evening, and sorry to trouble you so late. "])
        request = draw.choice(
            [
                f"Table for {guests}, {day} at {hour}.",
                f"Could {guests} of us come at {hour} on {day}?",
                f"We would love to come on {day}, at about {hour}. There are {guests} of us.",
            ]
        )
        yield {"prompt": opening + request, "reply": f"day={day} hour={hour} guests={guests}"}


def encode(chat, example):
    """The tokens of a whole exchange, and the label that each of them should predict."""
    prompt = chat.prompt(example["prompt"])
    reply = chat.tokenizer.encode(example["reply"], add_special_tokens=False).ids
    return prompt + reply, [IGNORED] * (len(prompt) - 1) + reply + [chat.model.stop_tokens[0]]


def collate(exchanges):
    """Padded to the batch's own longest. That comes last, so no real token sees it."""
    length = max(len(tokens) for tokens, _ in exchanges)
    tokens = [tokens + [0] * (length - len(tokens)) for tokens, _ in exchanges]
    labels = [labels + [IGNORED] * (length - len(labels)) for _, labels in exchanges]
    return rl.tensor(tokens), rl.tensor(labels)


def train(model, exchanges, options):
    learning = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = optim.AdamW(learning, lr=options.lr)
    print(f"training {sum(parameter.size for parameter in learning):,} parameters")
    draw = random.Random(0)
    for step in range(1, options.steps + 1):
        tokens, labels = collate(draw.choices(exchanges, k=options.batch_size))
        optimizer.zero_grad()
        # Only the replies need logits, which over a whole vocabulary are large.
        counted = labels != IGNORED
        loss = F.cross_entropy(model.lm_head(model.body(tokens)[counted]), labels[counted])
        loss.backward()
        optimizer.step()
        print(f"step {step}  length {tokens.shape[1]}  loss {loss.item():.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the folder for the merged model")
    parser.add_argument("--data", type=Path, help="a file of examples; the first is held out")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--bits", type=int, choices=(4, 8), help="quantise the frozen weights")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--lr", type=float, default=1e-3)
    options = parser.parse_args()
    if options.data is None:
        examples = list(bookings(200))
    else:
        lines = options.data.read_bytes().splitlines()
        examples = [json.loads(line) for line in lines if line.strip()]
    if len(examples) < 2:
        parser.error("--data needs at least two examples")
    held_out, *examples = examples

    rl.random.seed(0)
    model = rl.models.load(options.model, bits=options.bits)
    chat = rl.models.Chat(model)
    exchanges = [encode(chat, example) for example in examples]
    nn.add_lora(model, rank=8, alpha=16, targets=["q_proj", "v_proj", "down_proj"])
    train(model.train(), exchanges, options)
    rl.models.save(nn.merge_lora(model).eval(), options.output)

    print(f"prompt  {held_out['prompt']}\nwanted  {held_out['reply']}")
    print(f"reply   {''.join(chat.reply(held_out['prompt'], 100))}")


if __name__ == "__main__":
    main()
