"""Fine-tuning under `autocast` stays as near to float32 as it does under PyTorch's."""

import numpy as np
import torch
import transformers

import rushlight as rl

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
STEPS, RATE = 8, 2e-5


def batches():
    rng = np.random.default_rng(0)
    return [(rng.integers(2000, 8000, (4, 16)), rng.integers(2, size=4)) for _ in range(STEPS)]


def losses(lib, model, logits, autocast):
    """In evaluation mode, so that no dropout parts the runs."""
    optimizer, found = lib.optim.AdamW(model.eval().parameters(), lr=RATE), []
    for tokens, labels in batches():
        optimizer.zero_grad()
        with autocast:
            loss = lib.nn.functional.cross_entropy(
                logits(model(lib.tensor(tokens))), lib.tensor(labels)
            )
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return np.array(found)


def test_distilbert_follows_its_float32_loss():
    ours = [
        losses(rl, rl.models.load(NAME), lambda y: y, rl.autocast(enabled=on))
        for on in (False, True)
    ]
    load = transformers.AutoModelForSequenceClassification.from_pretrained
    theirs = losses(torch, load(NAME), lambda y: y.logits, torch.autocast("cpu"))
    exact, rounded = ours
    gaps = [np.sqrt(np.mean((x - exact) ** 2)) for x in (rounded, theirs)]
    print(f"root mean square distance from float32: ours {gaps[0]:.2g}, PyTorch's {gaps[1]:.2g}")
    assert 0 < gaps[0] <= 1.5 * gaps[1] < 0.1
