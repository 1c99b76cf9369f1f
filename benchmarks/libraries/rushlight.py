import sys
from functools import lru_cache, partial
from itertools import cycle

import numpy as np

import rushlight as rl
from benchmarks import networks, workloads
from benchmarks.language.tasks import PROMPT_TOKENS, tasks
from benchmarks.wide.networks import training_step
from benchmarks.wide.programs import namespace
from rushlight import nn
from rushlight.nn import functional as F

set_threads = rl.set_num_threads
# The names that the loops in `benchmarks.shapes` use.
tensor, zeros_like, stack, minimum = rl.tensor, rl.zeros_like, rl.stack, rl.minimum
adam, no_grad, compile = rl.optim.Adam, rl.no_grad, rl.compile
autograd, float64, sparse_adam = rl.autograd, rl.float64, rl.optim.SparseAdam
xp = namespace(
    rl,
    cumsum=lambda x, axis: rl.cumulative_sum(x, axis=axis),
    erf=rl.special.erf,
    normal=lambda seed, shape: rl.random.normal(size=shape),
    smallest=lambda x, k: rl.topk(x, k, largest=False).indices,
)
# By this many runs, weights have their packed copies, so the plan that is checked is the one timed.
WARM_UP = 6


def _variants(function, *arrays, compiles=False):
    def prepare(function):
        # Borrowed memory may change, so no packed copy of it is kept from one run to the next.
        inputs = [rl.asarray(rl.tensor(array).numpy(), copy=False) for array in arrays]

        def run():
            return function(*inputs).materialize()

        return run, run().numpy()

    yield "plain", lambda: prepare(function)
    if compiles:
        yield "compiled", lambda: prepare(rl.compile(function))


def chain(arrays):
    return _variants(lambda x: x * 2 + 1 - 3, arrays["x"])


def compiled_chain(arrays):
    return _variants(rl.compile(lambda x: x * 2 + 1 - 3), arrays["x"])


def softmax(arrays):
    return _variants(lambda x: F.softmax(x, axis=-1), arrays["x"])


def norm_gelu(arrays):
    return _variants(lambda x, w, b: F.gelu(F.layer_norm(x, w.shape, w, b)), *arrays.values())


def matmul(arrays, transposed):
    def product(a, b):
        return (a.mT if "a" in transposed else a) @ (b.mT if "b" in transposed else b)

    return _variants(product, arrays["a"], arrays["b"])


def narrow_products(arrays):
    def prepare(dtype, quantised=False):
        layer = nn.Linear(*arrays["w"].shape[::-1], bias=False)
        layer.load_state_dict({"weight": arrays["w"]})
        layer = nn.quantize(layer, activations=True) if quantised else layer.to(dtype)
        x = rl.tensor(arrays["x"], dtype=dtype)
        run = rl.no_grad()(lambda: layer(x).materialize())
        return run, run().numpy().astype(np.float32)

    yield "bfloat16", partial(prepare, rl.bfloat16)
    yield "int8 with its scaling", partial(prepare, rl.float32, quantised=True)
    yield "float32", partial(prepare, rl.float32)


def trainer(arrays, *, compiled, autocast=False, **network):
    """A function that takes the next training step and gives its loss."""
    model = networks.build(nn, **network)
    model.load_state_dict({name: rl.tensor(arrays[name]) for name in model.state_dict()})
    optimizer = rl.optim.Adam(model.parameters())
    batches = cycle(
        [(rl.tensor(x), rl.tensor(y)) for x, y in zip(arrays["x"], arrays["y"], strict=True)]
    )

    def step(x, y):
        optimizer.zero_grad()
        with rl.autocast(enabled=autocast):
            loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    step = rl.compile(step) if compiled else step
    return lambda: step(*next(batches)).item()


def training(arrays, **network):
    def prepare(compiled):
        run = trainer(arrays, compiled=compiled, **network)
        return run, np.array([run() for _ in range(3)])

    yield "plain", lambda: prepare(False)
    yield "compiled", lambda: prepare(True)


def wide_program(arrays, program):
    return _variants(lambda *inputs: program(xp, *inputs), *arrays, compiles=True)


def wide_training(arrays, network, differentiates_twice=False):
    def prepare(compiled):
        lib, batch = sys.modules[__name__], [rl.tensor(x) for x in arrays]
        step = training_step(lib, *network(lib))
        step = rl.compile(step) if compiled else step

        def run():
            return step(*batch).item()

        return run, np.array([run() for _ in range(3)])

    yield "plain", partial(prepare, False)
    yield "compiled", partial(prepare, True)


def _inference(function, *arrays, finish=np.asarray):
    def prepare():
        compiled, inputs = rl.compile(rl.no_grad()(function)), [rl.tensor(x) for x in arrays]

        def run():
            return compiled(*inputs).materialize()

        for _ in range(WARM_UP):
            run()
        return run, finish(run().numpy())

    yield "compiled", prepare


def minilm(arrays):
    model = rl.models.load(workloads.MINILM)
    return _inference(model, arrays["tokens"], np.ones_like(arrays["tokens"], bool))


def resnet(arrays):
    from examples.resnet import load_pretrained

    model, _ = load_pretrained()
    return _inference(model, arrays["x"])


def gpt2(arrays, capacity, int8):
    model = rl.models.load(workloads.GPT2)
    if int8:
        nn.quantize(model)  # The weights alone, as the peer's are rounded to the same levels.
    cache = model.make_cache(1, capacity)
    with rl.no_grad():
        model.body(rl.tensor(arrays["tokens"][:, :-1]), cache=cache).materialize()

    def decode(token):
        logits = model(token, cache=cache)
        cache.crop(-1)
        return logits

    return _inference(decode, arrays["tokens"][:, -1:], finish=workloads.centred)


def first_token(name, wrap):
    model = rl.models.load(name)
    cache = model.make_cache(1, 64)

    @wrap
    @rl.no_grad()
    def prefill(tokens):
        cache.crop(0)
        return model.lm_head(model.body(tokens, cache=cache)[:, -1])

    def step(tokens):
        logits = prefill(rl.tensor(tokens))
        rl.materialize(logits, *cache.buffers())
        return workloads.centred(logits.numpy())

    return step


@lru_cache(1)
def _language_model(source, bits):
    model = rl.models.load(source, rl.bfloat16, None if bits == 16 else bits)
    for token, length in enumerate([2] * WARM_UP + [PROMPT_TOKENS]):
        list(model.generate([token] * length, 2, stop_tokens=()))
    return model


def language(arrays, source, bits, files):
    model = _language_model(source, bits)

    def size():
        # A tied matrix counts once, as it does in the peer's file.
        rl.save(dict(model.named_parameters()) | dict(model.named_buffers()), files / "ours")
        return (files / "ours").stat().st_size

    @rl.no_grad()
    def logits(tokens):
        return model(rl.tensor([tokens])).numpy()[0]

    return tasks(arrays, "", partial(model.generate, stop_tokens=()), logits, size)


def categorical(logits):
    return rl.distributions.Categorical(logits=logits)


def onnx_model(path, wrap):
    model = rl.onnx.load(path)
    run = wrap(rl.no_grad()(lambda inputs: model(**inputs)))
    return lambda inputs: run({name: rl.tensor(x) for name, x in inputs.items()}).numpy()


def pytorch_model(arrays, name, mode):
    import torch

    from benchmarks.pytorch_models.variants import prepare

    torch.set_num_threads(rl.get_num_threads())
    yield "back end", lambda: prepare(name, mode, "rushlight")
