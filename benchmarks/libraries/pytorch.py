import importlib
import sys
from collections import OrderedDict
from contextlib import nullcontext
from functools import partial
from itertools import cycle, pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from benchmarks import networks, workloads
from benchmarks.wide.networks import training_step
from benchmarks.wide.programs import namespace

set_threads = torch.set_num_threads
# The names that the loops in `benchmarks.shapes` use.
tensor, zeros_like, stack, minimum = torch.tensor, torch.zeros_like, torch.stack, torch.minimum
adam, no_grad = partial(torch.optim.Adam, fused=True), torch.no_grad
autograd, float64, sparse_adam = torch.autograd, torch.float64, torch.optim.SparseAdam
xp = namespace(
    torch,
    argsort=lambda x: torch.argsort(x, stable=True),
    astype=lambda x, dtype: x.to(dtype),
    normal=lambda seed, shape: torch.randn(shape),
    permute_dims=torch.permute,
    smallest=lambda x, k: torch.topk(x, k, largest=False).indices,
    sort=lambda x: torch.sort(x).values,
)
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


compiled_chain = chain


def softmax(arrays):
    return _variants(lambda x: F.softmax(x, dim=-1), arrays["x"])


def norm_gelu(arrays):
    return _variants(lambda x, w, b: F.gelu(F.layer_norm(x, w.shape, w, b)), *arrays.values())


def matmul(arrays, transposed):
    def product(a, b):
        return (a.mT if "a" in transposed else a) @ (b.mT if "b" in transposed else b)

    # Compiling a lone matmul calls the same library.
    return _variants(product, arrays["a"], arrays["b"], compiles=False)


def trainer(arrays, *, compiled=False, channels_last=False, autocast=False, **network):
    """A function that takes the next training step and gives its loss."""
    model = networks.build(nn, **network)
    model.load_state_dict({name: torch.tensor(arrays[name]) for name in model.state_dict()})
    layout = torch.channels_last if channels_last else torch.preserve_format
    model.to(memory_format=layout)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    pairs = zip(arrays["x"], arrays["y"], strict=True)
    batches = cycle([(torch.tensor(x).to(memory_format=layout), torch.tensor(y)) for x, y in pairs])

    def loss_of(x, y):
        with torch.autocast("cpu") if autocast else nullcontext():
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


def wide_program(arrays, program):
    return _variants(lambda *inputs: program(xp, *inputs), *arrays)


def wide_training(arrays, network, differentiates_twice=False):
    def prepare(compiled=False, channels_last=False):
        lib, batch = sys.modules[__name__], [torch.tensor(x) for x in arrays]
        model, loss_of = network(lib)
        if channels_last:
            model.to(memory_format=torch.channels_last)
            batch = [x.to(memory_format=torch.channels_last) if x.ndim == 4 else x for x in batch]
        step = training_step(lib, model, _compiled(loss_of) if compiled else loss_of)

        def run():
            return step(*batch).item()

        return run, np.array([run() for _ in range(3)])

    has_images = any(x.ndim == 4 for x in arrays)
    yield "eager", prepare
    if has_images:
        yield "eager channels-last", partial(prepare, channels_last=True)
    # `torch.compile` has no second derivatives.
    if not differentiates_twice:
        yield "compiled", partial(prepare, compiled=True, channels_last=has_images)


def _inference(function, *inputs, compiled=False, after=lambda: None, finish=np.asarray):
    function = _compiled(function) if compiled else function

    @torch.inference_mode()
    def run():
        result = function(*inputs)
        after()
        return result

    # Freezing lets the compiler fold and pack the weights.
    with importlib.import_module("torch._inductor.config").patch(freezing=True):
        run()
        return run, finish(run().numpy())


def _transformers():
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def minilm(arrays):
    model = _transformers().BertModel.from_pretrained(workloads.MINILM, add_pooling_layer=False)
    tokens = torch.tensor(arrays["tokens"])

    def features(tokens, mask):
        return model(tokens, mask).last_hidden_state

    prepare = partial(_inference, features, tokens, torch.ones_like(tokens))
    yield "eager", prepare
    yield "compiled", partial(prepare, compiled=True)


class _Residual(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(outputs), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            shrink = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample.extend([shrink, nn.BatchNorm2d(outputs)])

    def forward(self, x):
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


def pretrained_resnet():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    stages = {
        f"layer{n}": nn.Sequential(_Residual(inputs, outputs), _Residual(outputs, outputs))
        for n, (inputs, outputs) in enumerate(pairwise((64, 64, 128, 256, 512)), 1)
    }
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        relu=nn.ReLU(inplace=True),
        pool=nn.MaxPool2d(3, 2, 1),
        **stages,
        mean=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(512, 1000),
    )
    model = nn.Sequential(layers)
    model.load_state_dict(load_file(hf_hub_download(workloads.RESNET, "model.safetensors")))
    return model.eval()


def resnet(arrays):
    def prepare(layout, compiled=False):
        model, x = pretrained_resnet().to(memory_format=layout), torch.tensor(arrays["x"])
        return _inference(model, x.to(memory_format=layout), compiled=compiled)

    yield "eager", partial(prepare, torch.contiguous_format)
    yield "eager channels-last", partial(prepare, torch.channels_last)
    yield "compiled", partial(prepare, torch.channels_last, compiled=True)


@torch.no_grad()
def _round_to_int8_levels(model):
    """Give the float32 weights the values that our int8 ones have, so that the results agree."""
    for name, weight in model.named_parameters():
        if weight.ndim == 2:
            groups = (weight.T if ".c_" in name else weight).unflatten(1, (-1, 32))
            scale = groups.abs().amax(-1, keepdim=True) / 127
            groups.div_(scale).round_().mul_(scale)


def gpt2(arrays, capacity, int8):
    transformers, tokens = _transformers(), torch.tensor(arrays["tokens"])
    model = transformers.GPT2LMHeadModel.from_pretrained(workloads.GPT2)
    if int8:
        _round_to_int8_levels(model)

    def prepare(cache, compiled):
        def logits(tokens):
            return model(tokens, cache=cache).logits

        with torch.inference_mode():
            logits(tokens[:, :-1])
        settings = {"after": partial(cache.crop, -1), "finish": workloads.centred}
        return _inference(logits, tokens[:, -1:], compiled=compiled, **settings)

    yield "eager", lambda: prepare(transformers.DynamicCache(config=model.config), False)
    yield "compiled", lambda: prepare(transformers.StaticCache(model.config, capacity), True)


def first_token(name, wrap):
    model = _transformers().LlamaForCausalLM.from_pretrained(name, dtype=torch.float32)
    prefill = wrap(torch.inference_mode()(partial(model, logits_to_keep=1)))
    return lambda tokens: workloads.centred(prefill(torch.tensor(tokens)).logits[:, -1].numpy())


def categorical(logits):
    return torch.distributions.Categorical(logits=logits)


def pytorch_model(arrays, name, mode):
    from benchmarks.pytorch_models.variants import prepare

    if mode != "first call":
        yield "eager", lambda: prepare(name, mode)
    yield "compiled", lambda: prepare(name, mode, "inductor")
