"""Train a small transformer to predict the next character of a text, and sample from it."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import rushlight as rl
from rushlight import data, nn, optim
from rushlight.nn import functional as F

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "text", nargs="?", type=Path, help="a UTF-8 file (default: Python's help pages)"
)
parser.add_argument("--steps", type=int, default=1200)
parser.add_argument("--sample", type=int, default=600, help="how many characters to write")
options = parser.parse_args()

CONTEXT, WIDTH, BATCH_SIZE, TEMPERATURE = 64, 96, 16, 0.7

text = options.text.read_text("utf-8-sig") if options.text else "\n".join(topics.values())
if len(text) <= CONTEXT:
    parser.error(f"the text needs more than {CONTEXT} characters")
alphabet = sorted(set(text))
codes = {character: code for code, character in enumerate(alphabet)}
tokens = np.array([codes[character] for character in text])


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.characters = nn.Embedding(len(alphabet), WIDTH)
        self.positions = nn.Embedding(CONTEXT, WIDTH)
        options = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, **options) for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, len(alphabet)))

    def forward(self, tokens):
        x = self.characters(tokens) + self.positions.weight
        for block in self.blocks:
            x = block(x, is_causal=True)
        return self.head(x)


rl.random.seed(0)
model = Transformer()
optimizer = optim.AdamW(model.parameters())
schedule = optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, options.steps)
windows = data.WindowDataset(tokens, CONTEXT + 1)
sampler = data.RandomSampler(windows, replacement=True, num_samples=options.steps * BATCH_SIZE)

for step, batch in enumerate(data.DataLoader(windows, BATCH_SIZE, sampler=sampler), 1):
    optimizer.zero_grad()
    logits = model(batch[:, :-1])
    loss = F.cross_entropy(logits.reshape(-1, len(alphabet)), batch[:, 1:].reshape(-1))
    loss.backward()
    optim.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    schedule.step()
    if step % 200 == 0 or step in (1, options.steps):
        print(f"step {step}  loss {loss.item():.3f}", flush=True)

written = tokens[:CONTEXT].tolist()
with rl.no_grad():
    for _ in range(options.sample):
        logits = model(rl.tensor([written[-CONTEXT:]]))[0, -1]
        written.append(rl.random.categorical(logits=logits / TEMPERATURE).item())
print("\n" + "".join(alphabet[code] for code in written[CONTEXT:]))
