"""Computed weights, padded batches and parameter containers."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn
from rushlight.nn import utils
from rushlight.nn.utils import parametrizations, parametrize, rnn

NORMS = {
    "weight": (utils.weight_norm, utils.remove_weight_norm),
    "spectral": (utils.spectral_norm, utils.remove_spectral_norm),
    "new weight": (parametrizations.weight_norm, parametrize.remove_parametrizations),
    "new spectral": (parametrizations.spectral_norm, parametrize.remove_parametrizations),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_normalised_layer_can_be_copied_and_made_plain_again(name):
    apply, remove = NORMS[name]
    layer, x = apply(nn.Linear(3, 4)).eval(), rl.random.normal(size=(2, 3))
    expected = layer(x).numpy()
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_allclose(twin(x).numpy(), expected, rtol=1e-5)
        remove(twin, "weight")
        assert type(twin) is nn.Linear and sorted(twin.state_dict()) == ["bias", "weight"]
        assert_allclose(twin.train()(x).numpy(), expected, rtol=1e-4, atol=1e-6)
    with pytest.raises(ValueError, match="nothing to remove"):
        remove(twin, "weight")
    assert_allclose(layer(x).numpy(), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NORMS)
def test_a_compiled_step_trains_a_normalised_layer_as_a_plain_one_does(name):
    x, states = rl.random.normal(size=(2, 3)), []
    first = NORMS[name][0](nn.Linear(3, 4))
    for wrap in (lambda step: step, rl.compile):
        layer = copy.deepcopy(first)
        optimizer = rl.optim.SGD(layer.parameters(), lr=0.1)

        def step(x, layer=layer, optimizer=optimizer):
            optimizer.zero_grad()
            layer(x).sum().backward()
            optimizer.step()

        step = wrap(step)
        for _ in range(4):
            step(x)
        states.append(utils.parameters_to_vector(layer.state_dict().values()).numpy())
    assert_allclose(*states, rtol=1e-4, atol=1e-6)


def test_spectral_norm_finds_the_largest_singular_value():
    layer = utils.spectral_norm(nn.Linear(2, 3), n_power_iterations=3)
    layer.load_state_dict({"weight_orig": np.array([[5, 1], [1, 1], [0, 1]])}, strict=False)
    for _ in range(3):
        layer(rl.ones(2))
    assert np.linalg.norm(layer.weight.detach().numpy(), 2) == pytest.approx(1)


class Doubled(nn.Module):
    def forward(self, x):
        return 2 * x

    def right_inverse(self, x):
        return x / 2


def test_a_parametrized_tensor_keeps_its_value_and_its_parameter_and_can_be_assigned():
    layer = nn.Linear(2, 2)
    weight, before = layer.weight, layer.weight.tolist()
    parametrize.register_parametrization(layer, "weight", Doubled())
    assert layer.weight.tolist() == before and layer.parametrizations.weight.original is weight
    parametrize.register_parametrization(layer, "weight", Doubled())
    layer.weight = rl.ones((2, 2))
    assert weight.tolist() == [[0.25] * 2] * 2
    with pytest.raises(rl.ShapeError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "bias", nn.Unflatten(0, (1, 2)))
    assert not parametrize.is_parametrized(layer, "bias")
    assert parametrize.remove_parametrizations(layer, "weight").weight is weight
    assert weight.tolist() == [[1] * 2] * 2


@pytest.mark.parametrize("requires_grad", [False, True])
def test_sequences_are_padded_on_either_side(requires_grad):
    items = [rl.tensor(x, requires_grad=requires_grad) for x in ([1.0], [2.0, 3.0], [])]
    assert rnn.pad_sequence(items).tolist() == [[1, 2, 0], [0, 3, 0]]
    assert rnn.pad_sequence(items, True, 9, "left").tolist() == [[9, 1], [2, 3], [9, 9]]


def test_packing_round_trips():
    items = [rl.tensor([1]), rl.tensor([2, 3, 4]), rl.tensor([5, 6])]
    with pytest.raises(ValueError, match="enforce_sorted=False"):
        rnn.pack_sequence(items)
    packed = rnn.pack_sequence(items, enforce_sorted=False)
    assert (packed.data.tolist(), packed.batch_sizes.tolist()) == ([2, 5, 1, 3, 6, 4], [3, 2, 1])
    assert [x.tolist() for x in rnn.unpack_sequence(packed)] == [x.tolist() for x in items]


def test_a_vector_goes_back_into_parameters():
    layer = nn.Linear(2, 1)
    utils.vector_to_parameters(rl.arange(3.0), layer.parameters())
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[0, 1]], [2])
    with pytest.raises(rl.ShapeError):
        utils.vector_to_parameters(rl.ones(4), layer.parameters())


def test_shortening_rows_between_two_lookups_loses_no_gradient():
    table = nn.Embedding.from_pretrained(rl.tensor([[3.0, 4.0], [0.0, 0.5]]), False, max_norm=1)
    (table(rl.tensor([0])).sum() + 2 * table(rl.tensor([0, 1])).sum()).backward()
    assert_allclose(table.weight.detach().numpy(), [[0.6, 0.8], [0, 0.5]], rtol=1e-6)
    assert table.weight.grad.tolist() == [[3, 3], [2, 2]]


@pytest.mark.parametrize("offsets", [[1, 2], [0, 2, 1], [0, 4]])
def test_bags_refuse_offsets_that_are_out_of_order_or_range(offsets):
    with pytest.raises((ValueError, IndexError), match="offsets"):
        nn.EmbeddingBag(3, 2)(rl.arange(3), rl.tensor(offsets))


def test_containers_and_paths_reach_every_kind_of_part():
    model = nn.Module()
    model.steps = nn.ParameterList([rl.ones(1)]).append(nn.Parameter(rl.ones(2)))
    model.named = nn.ParameterDict({"b": rl.ones(3), "a": rl.ones(4)})
    model.kept, model.spare = nn.Buffer(rl.ones(5)), nn.Buffer(rl.ones(6), persistent=False)
    model.set_submodule("named.inner", nn.PReLU())
    sizes = {name: x.size for name, x in model.state_dict().items()}
    expected = {"kept": 5, "steps.0": 1, "steps.1": 2, "named.a": 4, "named.b": 3}
    assert list(sizes.items()) == [*expected.items(), ("named.inner.weight", 1)]
    assert model.get_parameter("steps.1") is model.steps[-1] and list(model.named) == ["a", "b"]
    assert model.double().get_buffer("spare").dtype is rl.float64
    with pytest.raises(AttributeError, match="no child 'kept'"):
        model.set_submodule("kept", nn.ReLU())
