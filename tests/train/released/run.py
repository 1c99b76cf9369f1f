"""The program whose interrupted run is kept in `version_1/`, as commit c301ffa wrote it.

There, `python -m tests.train.released.run FOLDER` stopped inside the second epoch. The files stand
for those that users hold, so they are never written again.
"""

import sys

import numpy as np

import rushlight as rl
from rushlight import data, nn, optim, train

STOPPED_AT = 4


class Stop(train.Callback):
    def on_step_end(self, learner, loss):
        if learner.position.step == STOPPED_AT:
            learner.stop()


def margin(output, _):
    return output.max(axis=1) - output.min(axis=1)


def fit(folder, *callbacks, seed=0):
    x = np.sin(np.arange(120, dtype=np.float32) ** 2).reshape(30, 4)
    y = x[:, :3].argmax(axis=1)
    rl.random.seed(seed)
    model = nn.Sequential(
        nn.Linear(4, 5, bias=False), nn.BatchNorm1d(5), nn.Tanh(), nn.Dropout(0.2), nn.Linear(5, 3)
    )
    optimizer = optim.AdamW(model.parameters(), lr=0.05)
    learner = train.Learner(
        model,
        nn.CrossEntropyLoss(),
        optimizer,
        metrics=[train.Accuracy(), train.FBeta(average="macro"), train.AUROC(), margin],
        callbacks=[train.EarlyStopping(5), *callbacks],
        step_scheduler=optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=9),
        accumulate=2,
        folder=folder,
        log_every=1,
        progress=False,
    )
    batches = data.DataLoader(data.TensorDataset(x[:22], y[:22]), 4, shuffle=True)
    learner.fit(batches, [(x[22:], y[22:])], epochs=3, resume=True)
    return learner


if __name__ == "__main__":
    fit(sys.argv[1], Stop())
