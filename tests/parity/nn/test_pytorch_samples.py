"""On the samples that PyTorch tests itself with, we agree with it or raise.

They come from its wheel: `module_db` for the layers, and `op_db` for `nn.functional`. The reference
device runs them in float64, so no kernel is compiled; `test_against_pytorch.py` runs the CPU's.
"""

import inspect
import re
from functools import partial

import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import ModuleErrorEnum, module_db

import rushlight as rl
from rushlight import nn
from tests.programs.program import default_device

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

# Some have thousands of samples, which differ in little. An even spread of this many is taken.
MOST_SAMPLES = 40
# What we raise for samples that PyTorch takes. Nearly all are options that make no sense.
REFUSALS = {
    **dict.fromkeys(("group_norm", "layer_norm", "rms_norm"), "eps of at least 0"),
    "batch_norm": r"momentum between 0 and 1|got input \(0,\)",
    "cosine_similarity": "for 0 dimensions",
    "instance_norm": "momentum between 0 and 1",
    "normalize": "positive p|for 0 dimensions",
    "pad": "cannot crop in mode 'circular'",
}
# What PyTorch raises for samples that we take: a flag may be 0 or 1.
ALLOWED = re.compile("should be of type bool, got: int")
# Their draws cannot be PyTorch's. Their layers are compared where they draw nothing.
RANDOM = re.compile("dropout|rrelu|gumbel|fractional")

MODULES = [
    x
    for x in module_db
    if getattr(torch.nn, x.module_cls.__name__, None) is x.module_cls
    and x.module_cls.__name__ in nn.__all__
]
FUNCTIONS = [
    x
    for x in op_db
    if x.name.startswith("nn.functional.") and x.name.split(".")[2] in nn.functional.__all__
]


@pytest.fixture(autouse=True)
def on_the_reference():
    torch.manual_seed(0)
    with default_device("reference"):
        yield


class Translation:
    """Turns PyTorch's arguments into ours, and pairs the leaves among them."""

    def __init__(self):
        self.tensors = {}

    def __call__(self, x):
        if isinstance(x, torch.Tensor):
            if x not in self.tensors:
                ours = rl.tensor(x.detach().numpy())
                self.tensors[x] = ours.requires_grad_(x.requires_grad)
            return self.tensors[x]
        if isinstance(x, torch.nn.utils.rnn.PackedSequence):
            return nn.utils.rnn.PackedSequence(*map(self, x))
        if isinstance(x, torch.nn.Module):
            return self.module(x)
        if isinstance(x, torch.dtype):
            return getattr(rl, str(x).removeprefix("torch."))
        if isinstance(x, dict):
            return {k: self(v) for k, v in x.items() if k != "device"}
        if isinstance(x, list | tuple):
            return (list if isinstance(x, list) else tuple)(map(self, x))
        return getattr(nn.functional, x.__name__) if inspect.isroutine(x) else x

    def module(self, theirs):
        """One that is an argument of another, from the settings that it keeps."""
        kind = getattr(nn, type(theirs).__name__)
        if kind is nn.TransformerEncoderLayer:
            attention = theirs.self_attn
            sizes = attention.embed_dim, attention.num_heads, theirs.linear1.out_features
            options = theirs.dropout.p, self(theirs.activation), theirs.norm1.eps
            flags = attention.batch_first, theirs.norm_first, theirs.linear1.bias is not None
            return kind(*sizes, *options, *flags)
        names = inspect.signature(kind).parameters.keys() & vars(theirs).keys()
        return kind(**{name: getattr(theirs, name) for name in names})


def flattened(x):
    if isinstance(x, tuple | list):
        return [y for part in x for y in flattened(part)]
    return [] if x is None else [x]


def assert_same(ours, theirs, what):
    expected = theirs.detach().numpy()
    assert_allclose(ours.numpy(), expected, 1e-6, 1e-7, err_msg=what, strict=True)


def compare(outputs, expected, leaves):
    pairs = list(zip(flattened(outputs), flattened(expected), strict=True))
    for ours, theirs in pairs:
        assert_same(ours, theirs, "output")
    tracked = [(a, b, torch.randn_like(b)) for a, b in pairs if b.requires_grad]
    leaves = {theirs: ours for theirs, ours in leaves.items() if theirs.requires_grad}
    if not (tracked and leaves):
        return
    total = sum((b * seed).sum() for _, b, seed in tracked)
    wanted = torch.autograd.grad(total, list(leaves), materialize_grads=True)
    total = sum((a * rl.tensor(seed.numpy())).sum() for a, _, seed in tracked)
    if total.requires_grad:
        total.backward()
    for ours, theirs in zip(leaves.values(), wanted, strict=True):
        found = rl.zeros_like(ours) if ours.grad is None else ours.grad
        # An element that no result uses gets 0 here, where PyTorch may have `0 * nan`.
        theirs = theirs.to_dense()
        is_unused = torch.tensor((found == 0).numpy()) & theirs.isnan()
        assert_same(found, theirs.masked_fill(is_unused, 0), "gradient")


def check(name, samples, run):
    """`run` gives a function that calls us, and then gives what `compare` takes."""
    samples, agreed, faults = list(samples), 0, []
    for sample in samples[:: -(-len(samples) // MOST_SAMPLES)]:
        ours = run(sample)
        try:
            compare(*ours())
            agreed += 1
        except (AssertionError, TypeError, ValueError, IndexError) as error:
            is_refusal = name in REFUSALS and not isinstance(error, AssertionError)
            if not (is_refusal and re.search(REFUSALS[name], str(error))):
                faults.append(f"{getattr(sample, 'desc', None) or sample}: {error!r}")
    assert not faults, f"{len(faults)} faults, such as:\n" + "\n".join(faults[:5])
    assert agreed


def run_module(info, training, sample):
    built, called = sample.constructor_input, sample.forward_input
    theirs = info.module_cls(*built.args, **built.kwargs).double().train(training)
    state = {name: x.numpy().copy() for name, x in theirs.state_dict().items()}
    expected = theirs(*called.args, **called.kwargs)

    def ours():
        translated = Translation()
        kind = getattr(nn, info.module_cls.__name__)
        layer = kind(*translated(built.args), **translated(built.kwargs)).to(rl.float64)
        assert list(layer.state_dict()) == list(state)
        layer.train(training).load_state_dict(state)
        translated = Translation()
        outputs = layer(*translated(called.args), **translated(called.kwargs))
        for name, x in theirs.state_dict().items():
            assert_same(layer.state_dict()[name], x, name)
        parameters = dict(zip(theirs.parameters(), layer.parameters(), strict=True))
        return outputs, expected, translated.tensors | parameters

    return ours


@pytest.mark.parametrize("info", MODULES, ids=lambda x: x.module_cls.__name__)
def test_layer_agrees(info):
    name = info.module_cls.__name__
    for training in (True, False) if info.train_and_eval_differ else (False,):
        samples = info.module_inputs_func(
            info, device="cpu", dtype=torch.float64, requires_grad=True, training=training
        )
        check(name, samples, partial(run_module, info, training))


def run_function(info, sample):
    arguments = (sample.input, *sample.args)
    translated = Translation()
    args, options = translated(arguments), translated(sample.kwargs)
    if info.name.startswith("nn.functional.embedding"):  # Its samples have the weight first.
        args = (args[1], args[0], *args[2:])
    expected = info(*arguments, **sample.kwargs)
    function = getattr(nn.functional, info.name.split(".")[2])
    return lambda: (function(*args, **options), expected, translated.tensors)


@pytest.mark.parametrize(
    "info", [x for x in FUNCTIONS if not RANDOM.search(x.name)], ids=lambda x: x.full_name[14:]
)
def test_function_agrees(info):
    dtype = torch.int64 if info.name.endswith("one_hot") else torch.float64
    samples = info.sample_inputs("cpu", dtype, requires_grad=dtype.is_floating_point)
    samples = [x for x in samples if not x.kwargs.get("dropout_p")]
    check(info.name.split(".")[2], samples, partial(run_function, info))


def accepted(calls):
    """The messages that PyTorch has for those of the calls which raise nothing here."""
    for message, call in calls:
        try:
            rl.materialize(*flattened(call()))
        except (TypeError, ValueError, IndexError):
            continue
        if not ALLOWED.search(message):
            yield message


@pytest.mark.parametrize(
    "info", [x for x in MODULES if x.module_error_inputs_func], ids=lambda x: x.module_cls.__name__
)
def test_layer_refuses_what_pytorch_does(info):
    def call(error):
        sample, translated = error.module_error_input, Translation()
        built, called = sample.constructor_input, sample.forward_input
        kind = getattr(nn, info.module_cls.__name__)
        layer = kind(*translated(built.args), **translated(built.kwargs))
        if error.error_on is ModuleErrorEnum.FORWARD_ERROR:
            return layer(*translated(called.args), **translated(called.kwargs))

    errors = info.module_error_inputs_func(
        info, device="cpu", dtype=torch.float32, requires_grad=False, training=True
    )
    assert not list(accepted((x.error_regex, partial(call, x)) for x in errors))


@pytest.mark.parametrize(
    "info", [x for x in FUNCTIONS if x.error_inputs_func], ids=lambda x: x.full_name[14:]
)
def test_function_refuses_what_pytorch_does(info):
    def call(sample):
        translated, function = Translation(), getattr(nn.functional, info.name.split(".")[2])
        return function(*translated((sample.input, *sample.args)), **translated(sample.kwargs))

    errors = info.error_inputs("cpu")
    assert not list(accepted((x.error_regex, partial(call, x.sample_input)) for x in errors))
