import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(4, 3)
        self.norm = nn.BatchNorm1d(3)
        self.head = nn.Linear(3, 4)
        self.head.weight = self.embed.weight
        self.gain = nn.Parameter(rl.ones(()))
        self.register_buffer("scratch", rl.zeros(2), persistent=False)

    def forward(self, tokens):
        return self.head(self.norm(self.embed(tokens))) * self.gain


def arrays(module):
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def assert_state(module, expected):
    assert list(arrays(module)) == list(expected)
    for name, array in arrays(module).items():
        assert_array_equal(array, expected[name], err_msg=name)


def test_a_parameter_is_a_stored_leaf_with_the_values_of_its_source(device):
    source = rl.ones(3, dtype=rl.float32).requires_grad_() * 2
    parameter = nn.Parameter(source)

    assert parameter.is_materialized and parameter.is_leaf and parameter.requires_grad
    source[0] = 7
    assert parameter.tolist() == [7, 2, 2]
    assert type(parameter * 2) is type(parameter[0]) is type(parameter.detach()) is rl.Tensor
    assert not nn.Parameter(source, requires_grad=False).requires_grad


def test_parts_are_listed_parents_first_and_tied_ones_once():
    model = Tied()

    parameters = ["gain", "embed.weight", "norm.weight", "norm.bias", "head.bias"]
    statistics = ["norm.running_mean", "norm.running_var", "norm.num_batches_tracked"]
    assert [name for name, _ in model.named_parameters()] == parameters
    assert [name for name, _ in model.named_buffers()] == ["scratch", *statistics]
    assert list(model.state_dict()) == [*parameters[:4], *statistics, "head.weight", "head.bias"]
    assert [name for name, _ in model.named_modules()] == ["", "embed", "norm", "head"]
    assert list(model.named_parameters("top", recurse=False)) == [("top.gain", model.gain)]


def test_a_part_can_be_replaced_emptied_or_deleted_but_not_demoted():
    model = Tied()
    model.scratch = rl.ones(5)
    model.head.bias = None
    del model.norm
    assert [x.shape for x in model.buffers()] == [(5,)]
    assert list(model.state_dict()) == ["gain", "embed.weight", "head.weight"]

    with pytest.raises(TypeError, match="Tied.gain takes a Parameter"):
        model.gain = model.gain * 2
    with pytest.raises(TypeError, match="takes a Module"):
        model.head = nn.functional.relu
    with pytest.raises(KeyError, match="already has"):
        model.register_buffer("train", rl.zeros(1))
    with pytest.raises(KeyError, match="without dots"):
        model.add_module("a.b", nn.ReLU())


def test_forgetting_the_base_constructor_is_named():
    class Forgetful(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(AttributeError, match=r"super\(\).__init__\(\)"):
        Forgetful()


def test_a_state_dict_shares_writes_both_ways(device):
    layer = nn.Linear(2, 1)
    state, snapshot = layer.state_dict(), copy.deepcopy(layer.state_dict())
    state["weight"][...] = 0
    nn.init.ones_(layer.bias)

    assert layer.weight.tolist() == [[0, 0]] and layer.weight.requires_grad
    assert state["bias"].tolist() == [1] and not state["bias"].requires_grad
    assert snapshot["weight"].tolist() != [[0, 0]]


def test_loading_borrows_memory_but_shares_no_write(device):
    source, model = Tied(), Tied()
    weight, expected = model.embed.weight, {k: v.copy() for k, v in arrays(source).items()}
    assert model.load_state_dict(source.state_dict()) == ([], [])

    assert model.embed.weight is model.head.weight is weight
    assert device in ("cuda", "webgpu") or np.shares_memory(
        weight.numpy(), source.embed.weight.numpy()
    )
    assert_state(model, expected)
    with rl.no_grad():
        weight += 1
    weight.materialize()
    assert_state(source, expected)


def test_loading_converts_and_reads_every_value_before_it_writes(device):
    layer = nn.LayerNorm(2)
    state = layer.state_dict()
    layer.load_state_dict({"weight": state["bias"], "bias": state["weight"]})
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([0, 0], [1, 1])

    layer.load_state_dict({"weight": np.array([3.0, 4.0]), "bias": rl.tensor([5, 6])})
    assert (layer.weight.dtype, layer.bias.tolist()) == (rl.float32, [5, 6])


def test_a_failed_load_lists_every_fault_and_changes_nothing():
    model = Tied()
    before = arrays(model)
    state = arrays(Tied()) | {"extra": np.zeros(1), "head.bias": np.zeros(9), "gain": "one"}
    del state["norm.bias"]

    with pytest.raises(nn.StateError) as caught:
        model.load_state_dict(state)
    for fault in ("missing: norm.bias", "unexpected: extra", "head.bias ((9,), not (4,))", "a str"):
        assert fault in str(caught.value)
    with pytest.raises(RuntimeError, match="misshapen"):
        model.load_state_dict(state, strict=False)
    assert_state(model, before)


def test_a_lenient_load_reports_what_it_left_out():
    layer = nn.Linear(1, 1)
    keys = layer.load_state_dict({"weight": rl.ones((1, 1)), "other": rl.ones(1)}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["bias"], ["other"])
    assert layer.weight.item() == 1


def test_a_tied_weight_needs_one_name_and_refuses_two_values():
    model, state = Tied(), arrays(Tied())
    model.load_state_dict({name: x for name, x in state.items() if name != "embed.weight"})
    assert_state(model, state)

    with pytest.raises(nn.StateError, match="tied but different: embed.weight and head.weight"):
        model.load_state_dict(state | {"head.weight": np.zeros((4, 3))})
    assert_state(model, state)


def test_deferred_initial_values_are_the_same_or_never_computed(device):
    rl.random.seed(3)
    expected = arrays(Tied())
    rl.random.seed(3)
    with rl.profile() as profile:
        with nn.deferred_init():
            late, loaded = Tied(), Tied()
        loaded.load_state_dict({k: x for k, x in expected.items() if k != "head.weight"})

    assert not profile.kernels
    late(rl.tensor([0, 1])).sum().backward()
    assert late.gain.grad is not None
    assert_array_equal(late.embed.weight.numpy(), expected["embed.weight"])
    assert_state(loaded, expected)


@pytest.mark.parametrize("target", [{"dtype": rl.float64}, {"device": "reference"}], ids=str)
def test_conversion_keeps_parameters_ties_and_gradients(target):
    model = Tied().eval()
    expected = model(rl.tensor([0, 3]))
    expected.sum().backward()
    weight, grad, old_state = (
        model.embed.weight,
        model.embed.weight.grad.numpy(),
        model.state_dict(),
    )

    assert model.to(*target.values()) is model

    dtype, device = target.get("dtype", rl.float32), target.get("device", "cpu")
    assert model.embed.weight is model.head.weight is weight and weight.is_leaf
    for x in (weight, weight.grad, model.scratch, model.norm.running_var):
        assert (x.dtype, x.device) == (dtype, device)
    assert model.norm.num_batches_tracked.dtype is rl.int64
    output = model(rl.tensor([0, 3], device=device))
    output.sum().backward()
    assert_allclose(output.numpy(), expected.numpy(), atol=1e-5)
    assert_allclose(weight.grad.numpy(), 2 * grad, atol=1e-5)
    old_state["gain"][...] = 9
    assert (model.gain.item(), model.gain.dtype) == (1, dtype)


def test_a_refused_conversion_changes_nothing():
    layer = nn.Linear(1, 1)
    with pytest.raises(TypeError, match="floating"):
        layer.to(rl.int32)
    with pytest.raises(RuntimeError, match="no device"):
        layer.to("abacus", rl.float64)
    assert layer.weight.dtype is rl.float32


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_independent_and_keeps_ties_and_flags(clone):
    model = Tied()
    model.gain.requires_grad_(False)
    twin = clone(model)

    assert_state(twin, arrays(model))
    assert twin.head.weight is twin.embed.weight and isinstance(twin.gain, nn.Parameter)
    assert twin.head.weight.requires_grad and not twin.gain.requires_grad
    nn.init.zeros_(twin.gain)
    assert model.gain.item() == 1


def test_frozen_parameters_get_no_gradient_and_zero_grad_forgets(device):
    model = nn.Sequential(nn.Linear(2, 2).requires_grad_(False), nn.Linear(2, 1))
    model(rl.ones((3, 2))).sum().backward()
    assert [p.grad is None for p in model.parameters()] == [True, True, False, False]

    model.zero_grad(set_to_none=False)
    assert model[1].bias.grad.tolist() == [0]
    model.zero_grad()
    assert model[1].bias.grad is None


def test_modes_and_apply_reach_every_module():
    model, seen = nn.Sequential(nn.Sequential(nn.ReLU()), nn.Tanh()), []
    assert not any(module.training for module in model.eval().modules())
    assert all(module.training for module in model.train().modules())
    model.apply(lambda module: seen.append(type(module).__name__))
    assert seen == ["ReLU", "Sequential", "Tanh", "Sequential"]


def test_hooks_can_replace_inputs_and_outputs_until_removed():
    layer = nn.Identity()
    first = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    second = layer.register_forward_hook(lambda module, args, output: output * 10 + args[0])
    layer.register_forward_hook(lambda module, args, output: None)
    assert layer(1) == 22
    first.remove()
    assert layer(1) == 11
    second.remove()
    assert layer(1) == 1


def test_repr_shows_the_tree_and_settings_that_are_not_defaults():
    model = nn.Sequential(nn.Conv1d(1, 2, 3, stride=2, bias=False), nn.Sequential(nn.Softmax(1)))
    assert repr(model).splitlines() == [
        "Sequential(",
        "  (0): Conv1d(in_channels=1, out_channels=2, kernel_size=(3,), stride=(2,), bias=False)",
        "  (1): Sequential(",
        "    (0): Softmax(axis=1)",
        "  )",
        ")",
    ]


@pytest.mark.parametrize("make", [nn.ModuleList, lambda modules: nn.Sequential(*modules)])
def test_a_sequence_of_modules_acts_as_a_list(make):
    a, b, c, d = (nn.PReLU() for _ in range(4))
    modules = make([a, b])
    modules.append(c).insert(1, d)
    assert (list(modules), modules[-1], list(modules[1:3])) == ([a, d, b, c], c, [d, b])
    assert modules.pop(0) is a
    modules[1] = a
    modules += [b]
    assert list(modules.named_children()) == [("0", d), ("1", a), ("2", c), ("3", b)]
    assert list(modules[2:].append(d)) == [c, b, d]
    with pytest.raises(IndexError, match="index 4 is out of range for 4 modules"):
        modules[4]
    with pytest.raises(TypeError, match="takes a Module"):
        modules.insert(0, nn.ReLU)
    assert len(modules) == 4


def test_a_dict_of_modules_acts_as_a_dict():
    first, second = nn.PReLU(), nn.ReLU()
    modules = nn.ModuleDict({"a": first})
    modules["b"] = second
    assert dict(modules) == {"a": first, "b": second} and "training" not in modules
    assert list(modules.state_dict()) == ["a.weight"] and modules.a is first
    assert modules.pop("a") is first and list(modules) == ["b"]
    assert list(nn.Sequential({"act": first}).state_dict()) == ["act.weight"]


def test_functional_call_replaces_tied_tensors_and_puts_them_back(device):
    model, tokens = Tied().eval(), rl.tensor([0, 2])
    own = model.embed.weight
    model(tokens).sum().backward()

    def total(weights):
        return nn.functional_call(model, weights, tokens).sum()

    grads = rl.grad(total)({"head.weight": own.detach()})
    assert_allclose(grads["head.weight"].numpy(), own.grad.numpy(), atol=1e-6)
    with pytest.raises(ValueError):
        total({"embed.weight": rl.zeros((4, 9))})
    assert model.embed.weight is model.head.weight is own
    with pytest.raises(nn.StateError, match="no tensor named typo"):
        total({"typo": own})
    with pytest.raises(nn.StateError, match="is tied"):
        total({"embed.weight": own, "head.weight": own * 2})
    with pytest.raises(nn.StateError, match="was not given gain"):
        nn.functional_call(model, {}, tokens, strict=True)


def test_a_summary_counts_ties_once_and_leaves_no_trace():
    model = nn.Sequential(Tied(), nn.Dropout())
    model[0].gain.requires_grad_(False)
    before, random_state = arrays(model), rl.random.default_generator.get_state()

    table = nn.summary(model, rl.tensor([0, 1, 2, 3, 0]))

    assert (table.parameters, table.trainable) == (23, 22)
    assert {row.path: row.output_shapes for row in table.rows}["0.norm"] == ((5, 3),)
    assert rl.random.default_generator.get_state() == random_state
    assert_state(model, before)


@pytest.mark.parametrize(
    ("slip", "repair"),
    [
        (lambda: nn.utils.skip_init, "nn.deferred_init"),
        (lambda: nn.LazyLinear, "its input size"),
        (lambda: nn.ReLU().compile(), "ReLU has no attribute .compile.. Use rl.compile"),
        (lambda: rl.data.transforms.ToTensor(), "Leave it out"),
        (lambda: nn.Sequential([nn.ReLU()]), r"Sequential\(\*modules\)"),
        (lambda: nn.CrossEntropyLoss([1.0, 2.0]), "rl.tensor"),
    ],
)
def test_a_slip_in_a_ported_script_names_its_repair(slip, repair):
    with pytest.raises((AttributeError, TypeError), match=repair):
        slip()


def test_a_part_may_have_the_name_of_a_pytorch_method():
    layer = nn.ReLU()
    assert nn.ModuleDict({"half": layer}).half is layer


@pytest.mark.parametrize("width", [4, np.int64(4), [4], np.array([4])])
def test_a_normalized_shape_may_be_any_integers(width):
    assert nn.LayerNorm(width)(rl.ones((2, 4))).tolist() == [[0] * 4] * 2


def test_a_class_or_a_path_in_the_wrong_place_names_the_repair():
    with pytest.raises(TypeError, match=r"Make an instance: ReLU\("):
        nn.Sequential(nn.ReLU)
    with pytest.raises(TypeError, match=r"rl.load\(path\)"):
        nn.ReLU().load_state_dict("model.safetensors")
