"""`nn.quantize`: what the layers compute, what they read, and what stays as it was."""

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
        self.words, self.mix, self.head = nn.Embedding(11, 40), nn.Linear(40, 40), nn.Linear(40, 11)
        self.head.weight = self.words.weight

    def forward(self, tokens):
        return self.head(self.mix(self.words(tokens)))


@pytest.fixture(autouse=True)
def _seeded():
    rl.random.seed(0)


@pytest.mark.parametrize("lead", [(), (1, 3), (2, 5), (0,)], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"group_size": None, "symmetric": False}], ids=["default", "affine rows"]
)
def test_a_linear_layer_multiplies_by_its_rounded_weights(lead, options, device, rng):
    layer = nn.Linear(70, 9)
    original, bias = layer.weight.numpy(), layer.bias.numpy()
    assert nn.quantize(layer, **options) is layer
    weight = layer.weight.numpy().astype(float)
    assert 0 < abs(weight - original).max() <= abs(original).max() / 253

    x = rl.tensor(rng.normal(size=(*lead, 70)), dtype=rl.float32, requires_grad=True)
    y = layer(x)
    y.sum().backward()
    assert_allclose(y.detach().numpy(), x.detach().numpy() @ weight.T + bias, atol=1e-5)
    assert_allclose(x.grad.numpy(), np.broadcast_to(weight.sum(axis=0), x.shape), atol=1e-5)
    assert layer.bias.grad.tolist() == [np.prod(lead)] * 9


@pytest.mark.parametrize("indices", [4, [[10, 0], [0, 3]], []], ids=str)
def test_an_embedding_looks_up_its_rounded_rows(indices, device):
    layer = nn.quantize(nn.Embedding(11, 40, padding_idx=3), symmetric=False)
    indices, weight = np.array(indices, int), layer.weight.numpy()
    assert_array_equal(layer(rl.tensor(indices)).numpy(), weight[indices], strict=True)
    assert not weight[3].any()


def rounded(x, size):
    """`x` at the nearest of 255 levels for each group, in NumPy."""
    groups = np.pad(x, [(0, 0), (0, -x.shape[1] % size)]).reshape(len(x), -1, size)
    scale = np.maximum(abs(groups).max(axis=2, keepdims=True) / np.float32(127), 2.0**-126)
    return (np.rint(groups * (1 / scale)) * scale.astype(float)).reshape(len(x), -1)[
        :, : x.shape[1]
    ]


@pytest.mark.parametrize("activations", [False, True], ids=["floats", "integers"])
@pytest.mark.parametrize(
    ("bits", "size", "symmetric", "shape"),
    [
        (8, 32, True, (1, 96, 80)),
        (8, 32, True, (115, 70, 35)),
        (4, 32, True, (27, 128, 200)),
        (4, 20, False, (3, 50, 17)),
        (8, 7, False, (13, 30, 48)),
    ],
    ids=str,
)
def test_products_at_each_width(bits, size, symmetric, shape, activations, device, rng):
    (rows, width, outputs), options = shape, {"group_size": size, "symmetric": symmetric}
    layer = nn.Linear(width, outputs, bias=False)
    original = layer.weight.numpy()
    weight = nn.quantize(layer, bits, activations, **options).weight.numpy().astype(float)
    assert np.sqrt(((weight - original) ** 2).mean()) < abs(original).max() / 2**bits
    x = (rng.normal(size=(rows, width)) * 10.0 ** rng.integers(-3, 4, (rows, 1))).astype("float32")
    x[0, :size] = 0
    expected = (rounded(x, size) if activations else x) @ weight.T
    unit = abs(x).max(axis=1, keepdims=True)
    assert_allclose(layer(rl.tensor(x)).numpy() / unit, expected / unit, atol=3e-6)


def test_integer_products_are_exact_at_the_extremes(device):
    layer = nn.quantize(nn.Linear(64, 4, bias=False), activations=True)
    levels = np.array([[-128] * 64, [127] * 64, [-128, 127] * 32, [127, 127, -128, -128] * 16])
    values = levels.astype(np.int8).reshape(4, 2, 32)
    layer.load_state_dict({"int8.values": values, "int8.scale": np.ones((4, 2, 1))})
    x = np.clip(levels, -127, 127)
    assert_array_equal(layer(rl.tensor(x, dtype=rl.float32)).numpy(), x @ levels.T)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_rounded_input_that_is_not_finite_spoils_only_its_row(value, device):
    x = np.ones((3, 64), np.float32)
    x[1, 40] = value
    y = nn.quantize(nn.Linear(64, 5), activations=True)(rl.tensor(x)).detach().numpy()
    assert_array_equal(np.isnan(y), [[False] * 5, [True] * 5, [False] * 5])


def test_four_bits_take_a_seventh_of_the_bytes_and_survive_a_file(device, tmp_path):
    model, tokens = nn.quantize(Tied(), bits=4), rl.tensor([1, 7, 10])
    rl.save(model.state_dict(), tmp_path / "int4")
    fresh = nn.quantize(Tied(), bits=4)
    fresh.load_state_dict(rl.load(tmp_path / "int4"))
    assert fresh(tokens).tolist() == model(tokens).tolist()
    assert_array_equal(model.words(tokens).numpy(), model.words.weight.numpy()[[1, 7, 10]])
    state = nn.quantize(nn.Linear(64, 64, bias=False), bits=4).state_dict()
    assert sum(x.nbytes for x in state.values()) == 64 * 64 * 18 / 32


@pytest.mark.parametrize(("bits", "width", "group_size"), [(4, 60, 30), (4, 64, 32), (8, 64, 32)])
def test_a_state_of_other_sizes_is_refused_though_its_bytes_fit(bits, width, group_size, tmp_path):
    saved = nn.quantize(nn.Linear(width, 3), bits, group_size=group_size)
    rl.save(saved.state_dict(), tmp_path / "state")
    layer = nn.quantize(nn.Linear(60, 3), bits)
    before, words = layer.weight.tolist(), rf"width_and_group_size \(\({width}, {group_size}, 0\)"
    with pytest.raises(RuntimeError, match=words):
        layer.load_state_dict(rl.load(tmp_path / "state"), strict=False)
    assert layer.weight.tolist() == before


def test_the_thread_count_changes_no_bit(rng):
    layer, before = nn.quantize(nn.Linear(200, 300), activations=True), rl.get_num_threads()
    x, runs = rl.tensor(rng.normal(size=(101, 200)), dtype=rl.float32), set()
    for count in (1, 5, before):
        rl.set_num_threads(count)
        runs.add(layer(x).detach().numpy().tobytes())
    assert len(runs) == 1


def test_vmap_shares_the_weight(device, rng):
    layer = nn.quantize(nn.Linear(40, 5), activations=True)
    x = rl.tensor(rng.normal(size=(3, 2, 40)), dtype=rl.float32)
    assert_allclose(rl.vmap(layer)(x).detach().numpy(), layer(x).detach().numpy(), atol=1e-6)


@pytest.mark.parametrize("rows", [1, 100])
def test_any_number_of_rows_takes_one_kernel_that_streams_through_int8(rows):
    layer = nn.Linear(256, 512, bias=False)
    layer.load_state_dict({"weight": rl.random.normal(size=(256, 512)).T})
    nn.quantize(layer)
    with rl.no_grad():
        plan = rl.explain(layer(rl.random.normal(size=(rows, 256)).materialize()))
    assert len(plan.kernels) == 1
    assert plan.peak_bytes == rows * 512 * 4


def test_tied_weights_stay_tied_and_survive_a_file(device, tmp_path):
    model, tokens = nn.quantize(Tied()), rl.tensor([1, 7])
    assert model.head.int8 is model.words.int8
    assert [name for name, _ in model.named_parameters()] == ["mix.bias", "head.bias"]
    rl.save(model.state_dict(), tmp_path / "int8")
    with nn.deferred_init():
        fresh = nn.quantize(Tied())
    assert not fresh.mix.int8.level_panels.is_materialized
    fresh.load_state_dict(rl.load(tmp_path / "int8"))

    for other in (fresh, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert other.head.int8 is other.words.int8
        assert other(tokens).tolist() == model(tokens).tolist()


def test_a_weight_tied_to_an_excluded_one_keeps_its_floats():
    model = nn.quantize(Tied(), exclude=["head"])
    assert model.words.weight is model.head.weight
    assert "mix.int8.values" in model.state_dict()


def test_hooks_and_compiled_calls_follow_the_change(device):
    model, tokens = Tied().eval(), rl.tensor([5])
    model.head.register_forward_hook(lambda module, args, output: -output)
    compiled = rl.compile(model)
    with rl.no_grad():
        before = compiled(tokens).numpy()
        nn.quantize(model)
        after = compiled(tokens).numpy()
        assert_allclose(after, model(tokens).numpy(), atol=1e-5)
    assert 0 < abs(after - before).max() < abs(before).max() / 20
    assert not any(module.training for module in model.modules())


@pytest.mark.parametrize("dtype", [rl.bfloat16, rl.float64], ids=str)
def test_the_dtype_of_the_model_is_kept(dtype, device):
    model, tokens = Tied().to(dtype), rl.tensor([5])
    before = model(tokens).detach().numpy().astype(float)
    after = nn.quantize(model)(tokens).detach()
    assert after.dtype is dtype
    assert_allclose(after.numpy().astype(float), before, atol=abs(before).max() / 20)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model: nn.quantize(model), ValueError, "no Linear or Embedding"),
        (lambda model: nn.quantize(rl.ones(2)), TypeError, "rl.quantize"),
        (lambda model: nn.quantize(nn.Embedding(3, 4, max_norm=1)), ValueError, "no Linear"),
        (lambda model: nn.quantize(Tied(), bits=2), ValueError, "8 or 4"),
        (lambda model: nn.quantize(Tied(), group_size=0), ValueError, "at least 1"),
        (lambda model: nn.quantize(Tied(), exclude=["tail"]), AttributeError, "tail"),
        (lambda model: model.mix(rl.ones(64)), ValueError, "40"),
        (lambda model: model.mix(rl.ones(40, dtype=rl.float64)), TypeError, "one dtype"),
        (lambda model: model.words(rl.tensor([11])), IndexError, "11 embeddings"),
        (lambda model: nn.init.zeros_(model.mix.weight), ValueError, "read-only"),
    ],
)
def test_misuse_raises(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.quantize(Tied()))
