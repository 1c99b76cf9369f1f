from functools import partial
from itertools import cycle

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks import networks

VERSION = torch.__version__
set_threads = torch.set_num_threads
# Without this, Adam's decaying moments slow PyTorch's step as training goes on.
torch.set_flush_denormal(True)


def _variants(function, *arrays, compiles=True):
    def prepare(function):
        inputs = [torch.tensor(array) for array in arrays]
        return lambda: function(*inputs), function(*inputs).numpy()

    yield "eager", lambda: prepare(function)
    if compiles:
        yield "compiled", lambda: prepare(_compiled(function))


def _compiled(function):
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def chain(arrays):
    return _variants(lambda x: x * 2 + 1 - 3, arrays["x"])


def softmax(arrays):
    return _variants(lambda x: F.softmax(x, dim=-1), arrays["x"])


def norm_gelu(arrays):
    return _variants(lambda x, w, b: F.gelu(F.layer_norm(x, w.shape, w, b)), *arrays.values())


def matmul(arrays, transposed):
    def product(a, b):
        return (a.mT if "a" in transposed else a) @ (b.mT if "b" in transposed else b)

    # Compiling a lone matmul calls the same library.
    return _variants(product, arrays["a"], arrays["b"], compiles=False)


def trainer(arrays, *, compiled=False, channels_last=False, **network):
    """A function that takes the next training step and gives its loss."""
    model = networks.build(nn, **network)
    model.load_state_dict({name: torch.tensor(arrays[name]) for name in model.state_dict()})
    layout = torch.channels_last if channels_last else torch.preserve_format
    model.to(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    pairs = zip(arrays["x"], arrays["y"], strict=True)
    batches = cycle([(torch.tensor(x).to(memory_format=layout), torch.tensor(y)) for x, y in pairs])

    def loss_of(x, y):
        return F.cross_entropy(model(x), y)

    loss_of = _compiled(loss_of) if compiled else loss_of

    def step():
        optimizer.zero_grad()
        loss = loss_of(*next(batches))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def training(arrays, **network):
    def prepare(**settings):
        run = trainer(arrays, **settings, **network)
        return run, np.array([run() for _ in range(3)])

    has_images = network["network"] == "cnn"
    yield "eager", prepare
    if has_images:
        yield "eager channels-last", partial(prepare, channels_last=True)
    yield "compiled", partial(prepare, compiled=True, channels_last=has_images)
