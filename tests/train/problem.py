"""A small problem that uses everything a checkpoint holds."""

import json

import numpy as np

import rushlight as rl
from rushlight import data, nn, optim, train


def columns(count=44, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(count, 6)).astype(np.float32)
    return x, x[:, :3].argmax(axis=1)


def padded_columns():
    """Nine sequences of unequal length, of which two have no labels."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(9, 2, 5)).astype(np.float32), rng.integers(3, size=(9, 5))
    y[np.arange(5) >= np.array([5, 1, 0, 0, 4, 2, 1, 3, 5])[:, None]] = -100
    return x, y


def mixed_loss(output, target):
    """Two means over different labels, and one over items."""
    weight = rl.tensor([3.0, 1.0, 0.5])
    later = nn.functional.nll_loss(rl.tanh(output[..., 2:]), target[:, 2:], weight)
    return nn.functional.cross_entropy(output, target) + 0.3 * later + 0.1 * (output**2).mean()


def loaders(workers=0):
    noisy = data.MapDataset(
        list(zip(*columns(), strict=True)),
        lambda item: (item[0] + rl.random.normal(0, 0.1, 6), item[1]),
    )
    valid = data.DataLoader(data.TensorDataset(*columns(16, seed=1)), 8)
    return data.DataLoader(noisy, 8, shuffle=True, num_workers=workers), valid


def learner(folder, seed=0, **options):
    rl.random.seed(seed)
    model = nn.Sequential(
        nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.2), nn.Linear(16, 3)
    )
    optimizer = optim.AdamW(model.parameters(), lr=0.03)
    options = {
        "metrics": [train.Accuracy(), train.AUROC()],
        "step_scheduler": optim.lr_scheduler.CosineAnnealingLR(optimizer, 30),
        "log_every": 2,
        "progress": False,
        **options,
    }
    return train.Learner(model, nn.CrossEntropyLoss(), optimizer, folder=folder, **options)


COSTS = ("seconds", "items_per_second", "cpu_percent", "peak_memory_bytes")


def comparable(state):
    """`state` with its tensors as bytes, and without what depends on the clock."""
    if isinstance(state, rl.Tensor):
        return state.dtype, state.shape, state.numpy().tobytes()
    if isinstance(state, dict):
        ignored = (*COSTS, "log_bytes", "python", "numpy")
        return {key: comparable(item) for key, item in state.items() if key not in ignored}
    return list(map(comparable, state)) if isinstance(state, list | tuple) else state


def outcome(folder):
    """All that a run has left in `folder`."""
    log = [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]
    saved = {name: rl.load(folder / f"{name}.safetensors") for name in ("last", "best")}
    return comparable({"log": log, **saved})
