"""Wrote objects.pickle, with version 0.1.0. Its tests call `objects` for what to expect."""

import pickle
from pathlib import Path

import rushlight as rl


def step(model, optimizer):
    optimizer.zero_grad()
    model(rl.linspace(-1, 2, 12).reshape(4, 3)).square().sum().backward()
    optimizer.step()


def objects():
    rl.random.seed(0)
    model = rl.nn.Sequential(rl.nn.Linear(3, 2, bias=False), rl.nn.BatchNorm1d(2), rl.nn.Tanh())
    optimizer = rl.optim.Adam(model.parameters(), lr=0.1)
    step(model, optimizer)
    generator = rl.random.Generator(7)
    generator.normal(size=3)
    return {
        "tensors": [
            rl.tensor([1.5, -2.0], requires_grad=True),
            rl.tensor([[1, 2], [3, 4]], dtype=rl.int8).T,
            rl.tensor(0.5, dtype=rl.bfloat16),
        ],
        "model": model,
        "optimizer": optimizer,
        "generator": generator,
        "dtypes": [rl.float16, rl.bool],
        "functions": [rl.tanh, rl.sum, rl.special.erf, rl.linalg.inv],
        "error": rl.ShapeError("too long"),
        "distribution": rl.distributions.Normal(rl.tensor(1.0), rl.tensor(2.0)),
        "quantized": rl.quantize(rl.tensor([[1.0, -2.0]])),
    }


if __name__ == "__main__":
    Path(__file__).with_name("objects.pickle").write_bytes(pickle.dumps(objects()))
