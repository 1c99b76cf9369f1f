"""`scan` and `vmap` run their function once, so a draw that is not `rl.random`'s must raise."""

import random
import threading

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn
from rushlight.transforms import foreign_draws

NUMPY, PYTHON = np.random.default_rng(0), random.Random(0)
X = rl.zeros((3, 2), device="reference")


def mapped(function):
    return rl.vmap(function)(X)


def scanned(function):
    return rl.scan(lambda carries, xs, _: ([], [function(xs[0])]), [], [X])[1][0]


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.source = np.random.RandomState(0)

    def forward(self, x):
        return x + self.source.rand() if self.training else x


@pytest.mark.parametrize("run", [mapped, scanned])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + random.random(),
        lambda x: x * (random.randrange(2) > 5),
        lambda x: x + np.random.randn(),
        lambda x: x + NUMPY.normal(),
        lambda x: x + PYTHON.gauss(),
        lambda x: x + np.random.default_rng().normal(),
        rl.grad(lambda x: (x * np.random.rand()).sum()),
        Noisy(),
    ],
)
def test_a_draw_raises_at_every_call(function, run):
    for _ in range(2):
        with pytest.raises(rl.TraceError, match="would be the same every time"):
            run(function)


@pytest.mark.parametrize("run", [mapped, scanned])
def test_a_draw_that_begins_later_raises_too(run):
    layer, extras = Noisy().eval(), []

    def function(x):
        return x + sum(extra() for extra in extras)

    for _ in range(2):
        run(layer), run(function)
    layer.train(), extras.append(lambda: np.random.rand())
    for changed in (layer, function):
        with pytest.raises(rl.TraceError, match="would be the same"):
            run(changed)


def test_a_generator_that_is_passed_or_compiled_around_is_seen():
    with pytest.raises(rl.TraceError, match="would be the same"):
        rl.vmap(lambda x, source: x + source.normal(), in_axes=(0, None))(X, NUMPY)
    with pytest.raises(rl.TraceError, match="would be the same"):
        rl.compile(rl.vmap(lambda x: x + random.random()))(X)


@pytest.mark.parametrize("run", [mapped, scanned])
def test_other_threads_may_draw_and_a_seeded_generator_may_be_made(run):
    asked, done = threading.Semaphore(0), threading.Semaphore(0)

    def load():
        for _ in range(4):
            asked.acquire(), np.random.rand(), random.random(), done.release()
        asked.acquire()

    def function(x):
        asked.release(), done.acquire()
        return x + float(np.random.default_rng(1).integers(1, 2))

    (loader := threading.Thread(target=load, daemon=True)).start()
    assert [run(function).sum().item() for _ in range(4)] == [6] * 4
    asked.release(), loader.join()


def test_a_function_without_generators_is_observed_once_and_a_recurrent_layer_never(monkeypatch):
    seen, run = [], foreign_draws.Observer.run
    monkeypatch.setattr(foreign_draws.Observer, "run", lambda *a: seen.append(0) or run(*a))
    nn.GRU(2, 2, device="reference")(X)
    assert not seen
    for _ in range(3):
        mapped(lambda x: x + rl.random.normal(device="reference"))
    assert len(seen) == 1
