"""Jobs whose time should grow no faster than `count`, written once as in `loops`.

Each gives a function that does the job, and gives a number on which the libraries agree.
"""

import numpy as np

from benchmarks.shapes import loops


def layers(lib, count):
    model = loops.text_classifier(lib.nn, vocabulary=10, width=16, heads=2, layers=count)
    step = loops.classifier_step(lib, loops.plain, model, rate=1e-5)
    return lambda: step(np.arange(2), np.arange(1, 9).reshape(2, 4))


def parameters(lib, count):
    weights = [
        lib.nn.Parameter(lib.tensor(np.full(8, n / count, np.float32))) for n in range(count)
    ]
    optimizer = lib.adam(weights, lr=0.1)

    def step():
        optimizer.zero_grad()
        loss = sum((weight**2).sum() for weight in weights)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def stacked_results(lib, count):
    return lambda: lib.stack([lib.tensor(float(n)) * 2 for n in range(count)]).sum().item()


def shapes(lib, count):
    nn, rng = lib.nn, np.random.default_rng(0)
    model = nn.Sequential(nn.Linear(16, 32), nn.ReLU(), nn.Linear(32, loops.CLASSES))
    step = loops.classifier_step(lib, loops.plain, model, rate=1e-5)
    labels, x = rng.integers(loops.CLASSES, size=1000), rng.standard_normal((1000, 16), np.float32)
    # The sizes start at `count`, so no job has a shape of one a tenth its size.
    return lambda: sum(step(labels[:size], x[:size]) for size in range(count, 2 * count))


# Each job, with the smaller of its two counts.
JOBS = {
    "layers": (layers, 4),
    "parameters": (parameters, 100),
    "stacked results": (stacked_results, 400),
    "shapes": (shapes, 20),
}
