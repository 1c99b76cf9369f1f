"""Small pieces of real work, whose results are the same bits every time."""

import hashlib

import numpy as np

import rushlight as rl
from rushlight import nn


def threaded_sum():
    """A sum that is long enough to be shared among threads, and whose bits depend on its order."""
    values = np.random.default_rng(0).normal(size=1 << 19).astype(np.float32)
    total = (rl.tensor(values) * 3).sum().item()
    assert abs(total - 3 * values.sum(dtype=np.float64)) < 0.01
    return total


class Training:
    """A small network with its optimizer and one batch. It shares nothing with any other."""

    def __init__(self, seed=0, *, compiled=False, width=64):
        rng = np.random.default_rng(seed)
        self.model = nn.Sequential(nn.Linear(32, width), nn.ReLU(), nn.Linear(width, 8))
        self.model.load_state_dict(
            {
                name: rl.tensor(rng.normal(0, 0.1, x.shape).astype(np.float32))
                for name, x in self.model.state_dict().items()
            }
        )
        self.optimizer = rl.optim.Adam(self.model.parameters(), lr=0.01)
        self.inputs = rl.tensor(rng.normal(size=(96, 32)).astype(np.float32))
        self.labels = rl.tensor(rng.integers(0, 8, 96))
        self.step = rl.compile(self.step) if compiled else self.step

    def step(self):
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(self.inputs), self.labels)
        loss.backward()
        self.optimizer.step()
        return loss

    def digest(self):
        """A name for the exact values of the parameters and of the optimizer's state."""
        state = [x for entries in self.optimizer.state.values() for x in entries.values()]
        values = b"".join(x.numpy().tobytes() for x in (*self.model.parameters(), *state))
        return hashlib.sha256(values).hexdigest()[:16]


def trained(seed=0, steps=5, compiled=False):
    training = Training(seed, compiled=compiled)
    losses = [training.step() for _ in range(steps)]
    assert losses[-1].item() < losses[0].item()
    return training.digest()
