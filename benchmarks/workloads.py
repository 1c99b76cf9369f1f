"""What is timed, on which inputs, and the speed-up that each row aims for."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from benchmarks import networks
from benchmarks.harness import AGREEMENT

# A training step cycles through this many batches.
BATCHES = 8
# The published weights that the model rows run on.
GPT2 = "openai-community/gpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"


@dataclass(frozen=True)
class Workload:
    name: str
    # The function of each library module that runs it.
    kind: str
    arrays: Callable[[np.random.Generator], dict]
    target: float | None = None
    options: dict = field(default_factory=dict)
    # If given, the only peer variants that it is compared with.
    against: tuple[str, ...] = ()
    agreement: float = AGREEMENT


def normal(rng, **shapes):
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def centred(logits):
    """GPT-2's logits share a large offset, which would hide a disagreement."""
    return logits - logits.mean()


def _training_arrays(rng, network, sizes, shape):
    import rushlight as rl

    rl.random.seed(0)
    state = networks.build(rl.nn, network, **sizes).state_dict()
    if network == "transformer":
        x = rng.integers(sizes["vocabulary"], size=(BATCHES, *shape))
        y = rng.integers(sizes["vocabulary"], size=(BATCHES, shape[0] * shape[1]))
    else:
        x = rng.standard_normal((BATCHES, *shape), np.float32)
        y = rng.integers(10, size=(BATCHES, shape[0]))
    return {"x": x, "y": y, **{name: value.numpy() for name, value in state.items()}}


def training(name, target, network, shape, **sizes):
    arrays = partial(_training_arrays, network=network, sizes=sizes, shape=shape)
    return Workload(name, "training", arrays, target, {"network": network, **sizes})


def _mlp(name, target, batch, *widths):
    return training(name, target, "mlp", (batch, widths[0]), widths=widths)


def _cnn(name, target, batch, side, channels, hidden):
    shape = (batch, 1, side, side)
    return training(name, target, "cnn", shape, side=side, channels=channels, hidden=hidden)


def _transformer(name, target, batch, length, width, heads, vocabulary):
    sizes = {
        "width": width,
        "heads": heads,
        "blocks": 4,
        "vocabulary": vocabulary,
        "length": length,
    }
    return training(name, target, "transformer", (batch, length), **sizes)


def _lstm(name, target, batch, steps, inputs, hidden):
    return training(name, target, "lstm", (batch, steps, inputs), inputs=inputs, hidden=hidden)


def matmul(m, k, n, batch=(), transposed=""):
    left, right = (k, m) if "a" in transposed else (m, k), (n, k) if "b" in transposed else (k, n)
    name = (
        "matmul " + "x".join(map(str, (*batch, m, k, n))) + "".join(f" {x}.T" for x in transposed)
    )
    arrays = partial(normal, a=(*batch, *left), b=(*batch, *right))
    return Workload(name, "matmul", arrays, 0.8, {"transposed": transposed})


def _tokens(rng, shape):
    # Both vocabularies have ordinary words in this range.
    return {"tokens": rng.integers(2000, 20000, shape)}


def _minilm(target, batch, length):
    arrays = partial(_tokens, shape=(batch, length))
    return Workload(f"MiniLM-L6, {batch} x {length} tokens", "minilm", arrays, target)


def _gpt2(name, target, int8):
    """The logits after the 64th token, with the others in a key-value cache of 128."""
    arrays, options = partial(_tokens, shape=(1, 64)), {"capacity": 128, "int8": int8}
    return Workload(name, "gpt2", arrays, target, options)


ARRAYS = [
    Workload("chain, 16M", "chain", partial(normal, x=1 << 24), 2.0),
    Workload("chain, 64", "chain", partial(normal, x=64), 1.0, against=("pytorch eager",)),
    Workload(
        "chain, 64, compiled",
        "compiled_chain",
        partial(normal, x=64),
        0.8,
        against=("pytorch eager",),
    ),
    Workload("softmax", "softmax", partial(normal, x=(4096, 1024)), 1.1),
    Workload("layer norm, GELU", "norm_gelu", partial(normal, x=(4096, 1024), w=1024, b=1024), 1.5),
]
MATMULS = [
    *(matmul(n, n, n) for n in (128, 256, 512, 1024, 2048)),
    *(
        matmul(*sizes)
        for sizes in ((16, 1024, 1024), (4096, 64, 64), (64, 4096, 64), (2048, 512, 16))
    ),
    *(matmul(*sizes) for sizes in ((127, 255, 129), (333, 777, 555), (1001, 1001, 1001))),
    matmul(128, 32, 128, batch=(64,)),
    matmul(256, 256, 256, batch=(8,)),
    matmul(512, 512, 512, transposed="a"),
    matmul(128, 768, 3072, transposed="b"),
    matmul(512, 1024, 512, transposed="ab"),
    matmul(2048, 2048, 1),
    matmul(1, 2048, 2048),
    matmul(1, 768, 3072, transposed="b"),
]
TRAINING = [
    _mlp("MLP step", 1.5, 128, 784, 256, 128, 10),
    _cnn("CNN step", 1.8, 64, 28, (32, 64), 128),
    _transformer("transformer step", 1.4, 16, 128, 128, 4, 256),
    _lstm("LSTM step", 1.3, 32, 64, 64, 128),
]
# The same networks at other sizes, which show that nothing is tuned to the ones above.
OTHER_SIZES = [
    _mlp("MLP step, odd", None, 100, 601, 333, 77, 10),
    _mlp("MLP step, wide", None, 256, 1024, 512, 512, 10),
    _cnn("CNN step, odd", None, 50, 30, (24, 56), 100),
    _cnn("CNN step, wide", None, 32, 32, (64, 128), 256),
    _transformer("transformer step, odd", None, 11, 101, 120, 3, 201),
    _transformer("transformer step, wide", None, 4, 256, 256, 4, 512),
    _lstm("LSTM step, odd", None, 25, 51, 41, 100),
    _lstm("LSTM step, wide", None, 64, 32, 128, 256),
]
MODELS = [
    _minilm(1.1, 1, 16),
    _minilm(1.3, 16, 128),
    Workload("ResNet-18, one image", "resnet", partial(normal, x=(1, 3, 224, 224)), 0.9),
    _gpt2("GPT-2, one token", 1.1, int8=False),
    _gpt2("GPT-2, one token, int8", 2.5, int8=True),
]

SUITES = {
    "arrays": ARRAYS,
    "matmul": MATMULS,
    "training": TRAINING,
    "models": MODELS,
    "sizes": OTHER_SIZES,
}
