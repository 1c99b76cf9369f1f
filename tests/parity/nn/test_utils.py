"""`nn.utils`, the containers and the names that are left, against PyTorch's."""

import inspect
import re
from operator import attrgetter

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight as rl

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def assert_same(ours, theirs):
    assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-4, 1e-5, strict=True)


def first(output):
    return output[0] if isinstance(output, tuple) else output


@pytest.mark.parametrize("home", ["utils", "utils.parametrizations"])
@pytest.mark.parametrize(
    ("norm", "options", "kind", "sizes"),
    [
        ("weight_norm", ("weight",), "Conv1d", (3, 4, 2)),
        ("weight_norm", ("weight", None), "Linear", (5, 2)),
        ("weight_norm", ("weight_hh_l0", 1), "GRU", (5, 2)),
        ("spectral_norm", ("weight", 2), "Linear", (5, 4)),
        ("spectral_norm", (), "ConvTranspose1d", (3, 4, 2)),
    ],
)
def test_a_normalised_layer_matches_from_the_same_state(home, norm, options, kind, sizes, rng):
    ours, theirs = (
        attrgetter(f"{home}.{norm}")(x.nn)(getattr(x.nn, kind)(*sizes), *options)
        for x in (rl, torch)
    )
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for x in theirs.parameters():
        torch.nn.init.uniform_(x, 0.2, 1)
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    for training in (True, True, False):
        x = rng.normal(size=(2, 3, 5)).astype(np.float32)
        outputs = (
            first(ours.train(training)(rl.tensor(x))),
            first(theirs.train(training)(torch.tensor(x))),
        )
        assert_same(*outputs)
        for y in outputs:
            (y * y).mean().backward()
        for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
            assert_same(a.grad, b.grad)


def test_a_packed_batch_goes_through_an_lstm_as_in_pytorch(rng):
    x, state = (rng.normal(size=size).astype(np.float32) for size in [(4, 6, 3), (2, 2, 4, 5)])
    layers = [
        library.nn.LSTM(3, 5, batch_first=True, bidirectional=True) for library in (rl, torch)
    ]
    layers[0].load_state_dict({name: x.numpy() for name, x in layers[1].state_dict().items()})
    results = []
    for library, layer in zip((rl, torch), layers, strict=True):
        rnn, given = library.nn.utils.rnn, library.tensor(x, requires_grad=True)
        packed = rnn.pack_padded_sequence(given, [2, 5, 1, 4], True, False)
        output, last = layer(packed, tuple(library.tensor(state)))
        padded, lengths = rnn.pad_packed_sequence(output, True, -1.0, 6)
        (padded * padded).sum().backward()
        results.append([*packed, *output, *last, padded, lengths, given.grad])
    for pair in zip(*results, strict=True):
        assert_same(*pair)


def test_the_adaptive_softmax_gives_every_class(rng):
    ours, theirs = (x.nn.AdaptiveLogSoftmaxWithLoss(16, 9, [2, 5]) for x in (rl, torch))
    ours.load_state_dict({name: x.numpy() for name, x in theirs.state_dict().items()})
    x = rng.normal(size=(6, 16)).astype(np.float32)
    assert_same(ours.log_prob(rl.tensor(x)), theirs.log_prob(torch.tensor(x)))
    assert_same(ours.predict(rl.tensor(x)), theirs.predict(torch.tensor(x)))


def test_a_parameter_dict_has_pytorchs_order():
    ours, theirs = (x.nn.ParameterDict({"b": x.ones(1), "a": x.ones(2)}) for x in (rl, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())


@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [("eye_", (2, 3), ()), ("dirac_", (6, 2, 3, 4), (2,)), ("sparse_", (10, 4), (0.25,))],
)
def test_an_initialiser_has_pytorchs_zeros(name, shape, options):
    ours, theirs = (getattr(x.nn.init, name)(x.empty(shape), *options) for x in (rl, torch))
    if name == "sparse_":
        ours, theirs = (ours == 0).sum(0), (theirs == 0).sum(0)
    assert_same(ours, theirs)


@pytest.mark.parametrize(
    "path",
    ["nn", "nn.functional", "nn.init", "nn.utils"]
    + [f"nn.utils.{x}" for x in ("rnn", "parametrize", "parametrizations")],
)
def test_each_of_pytorchs_names_exists_or_has_advice(path):
    ours, theirs = attrgetter(path)(rl), attrgetter(path)(torch)
    names = getattr(theirs, "__all__", None) or [
        name
        for name, x in vars(theirs).items()
        if inspect.isroutine(x) and not re.match("_|assert_|boolean_|.*torch_function", name)
    ]
    bare = []
    for name in names:
        try:
            getattr(ours, name)
        except AttributeError as error:
            bare += [name] * str(error).endswith(repr(name))
    assert not bare
