"""Forecast a chaotic series with an LSTM, and compare it with repeating the last value."""

import argparse

import numpy as np
from matplotlib.figure import Figure

import rushlight as rl
from rushlight import data, nn, optim, train

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--length", type=int, default=6000, help="of the series")
options = parser.parse_args()

PAST, FUTURE = 64, 32


def mackey_glass(length, delay=17):
    """A model of blood cell counts, which never repeats. The readings are noisy."""
    x = [1.2] * (delay + 1)
    while len(x) < length:
        x.append(0.9 * x[-1] + 0.2 * x[-1 - delay] / (1 + x[-1 - delay] ** 10))
    return np.float32(x + np.random.default_rng(0).normal(0, 0.02, length))


def examples(series):
    windows = np.lib.stride_tricks.sliding_window_view(series, PAST + FUTURE)
    return data.TensorDataset(windows[:, :PAST], windows[:, PAST:])


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 64, batch_first=True)
        self.head = nn.Linear(64, FUTURE)

    def forward(self, past):
        states, _ = self.lstm(past[..., None])
        return self.head(states[:, -1])


# The split is by time, and the scale comes from the earlier part, so no future leaks in.
earlier, later = np.split(mackey_glass(options.length), [options.length * 4 // 5])
seen, unseen = (examples((part - earlier.mean()) / earlier.std()) for part in (earlier, later))
batches, valid = data.DataLoader(seen, 32, shuffle=True), data.DataLoader(unseen, 128)

rl.random.seed(0)
model = Forecaster()
optimizer = optim.Adam(model.parameters(), lr=5e-3)
schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs)
learner = train.Learner(model, nn.MSELoss(), optimizer, epoch_scheduler=schedule, clip_norm=1.0)
learner.fit(batches, valid, epochs=options.epochs)

past, future = unseen[:]
forecast = learner.predict(valid)
figure = Figure(figsize=(8, 6), layout="constrained")
for panel, row in zip(figure.subplots(3), (0, len(past) // 2, -1), strict=True):
    panel.plot(range(-PAST, FUTURE), rl.concat([past[row], future[row]]), label="series")
    panel.plot(range(FUTURE), forecast[row], label="forecast")
panel.legend()
figure.savefig(learner.folder / "forecast.png")
print(f"forecasts in {learner.folder / 'forecast.png'}")
print(f"mean squared error {((forecast - future) ** 2).mean():.4f}", end=", ")
print(f"against {((past[:, -1:] - future) ** 2).mean():.4f} for the last value")
