"""Low-rank adapters."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight import nn


def network():
    layers = {"up": nn.Linear(32, 64), "act": nn.Tanh(), "down": nn.Linear(64, 3)}
    return nn.Sequential(layers).to("reference")


@pytest.mark.parametrize("quantised", [False, True])
def test_only_the_update_learns_and_merging_keeps_the_function(quantised, rng):
    model = nn.quantize(network()) if quantised else network()
    x = rl.tensor(rng.standard_normal((5, 32), np.float32), device="reference")
    before, weight = model(x).detach().numpy(), model.up.weight.detach().numpy()
    nn.add_lora(model, rank=2, alpha=6, targets=["up"])
    assert_array_equal(model(x).detach().numpy(), before)

    optimizer = rl.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        (model(x) ** 2).sum().backward()
        optimizer.step()
    learning = [name for name, x in model.named_parameters() if x.grad is not None]
    assert learning == ["up.lora.A", "up.lora.B"]
    after = copy.deepcopy(model)(x).detach().numpy()
    assert (after**2).sum() < (before**2).sum()

    a, b = (x.detach().numpy() for x in model.up.lora.parameters())
    nn.merge_lora(model)
    assert type(model.up) is nn.Linear and model.up.state_dict().keys() == {"weight", "bias"}
    assert_allclose(model.up.weight.numpy(), weight + 3 * b @ a, atol=1e-6)
    assert_allclose(model(x).numpy(), after, atol=1e-5)


@pytest.mark.parametrize("quantised", [False, True])
def test_a_tied_weight_is_left_alone_unless_it_is_named(quantised):
    model = nn.Sequential(nn.Embedding(5, 32), nn.Linear(32, 32), nn.Linear(32, 5))
    model[2].weight = model[0].weight
    model.to("reference")
    nn.add_lora(nn.quantize(model) if quantised else model)
    assert [hasattr(layer, "lora") for layer in model] == [False, True, False]
    table = model[0].weight.numpy()
    nn.add_lora(model, targets="2")
    assert model[1].lora.A.requires_grad
    nn.init.ones_(model[2].lora.B)
    nn.merge_lora(model)
    assert_array_equal(model[0].weight.numpy(), table)
    assert not np.allclose(model[2].weight.numpy(), table)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"targets": ["up", "own"]}, r"no linear layer is named 'own'; the names are \['down'"),
        ({"targets": []}, "no linear layer to adapt"),
        ({"rank": 0}, "rank"),
        ({"dropout": 2}, "dropout"),
    ],
)
def test_a_refused_call_changes_nothing(options, words):
    model = network()
    with pytest.raises(ValueError, match=words):
        nn.add_lora(model, **options)
    assert [x.requires_grad for x in model.parameters()] == [True] * 4
    with pytest.raises(ValueError, match="no adapter"):
        nn.merge_lora(model)
