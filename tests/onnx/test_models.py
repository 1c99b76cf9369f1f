"""What a loaded model does: running, compiling and training."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from tests.onnx.models import build, saved

# Flattens by shape arithmetic, as exporters write it, and ends in a branch on a length.
NETWORK = """
(float[batch, length, 2] x, float[batch] shift) => (float[batch, n] y, int64 count) {
    h = MatMul(x, "layer.weight")
    normal = BatchNormalization(h, gain, gain, "bn.mean", gain)
    shape = Shape(normal)
    zero = Constant <value_int = 0> ()
    three = Constant <value_int = 3> ()
    rows = Gather(shape, zero)
    count = Size(normal)
    columns = Div(count, rows)
    a = Unsqueeze(rows, front)
    b = Unsqueeze(columns, front)
    target = Concat <axis = 0> (a, b)
    flat = Reshape(normal, target)
    few = Less(rows, three)
    column = Unsqueeze(shift, back)
    y = If(few) <
        then_branch = t () => (float[] u) { u = Add(flat, column) },
        else_branch = e () => (float[] v) { v = Mul(flat, half) }
    >
}
"""
WEIGHT = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def load(tmp_path):
    return lambda *args, **weights: rl.onnx.load(saved(build(*args, **weights), tmp_path / "m"))


@pytest.fixture
def network(load, device):
    weights = {"layer.weight": WEIGHT, "gain": np.float32([1, 1]), "bn.mean": np.float32([1, 2])}
    return load(NETWORK, front=[0], back=[-1], half=np.float32(0.5), **weights)


def expected(x, shift):
    flat = ((x @ WEIGHT - [[1], [2]]) / np.sqrt(1 + 1e-5) + 1).reshape(len(x), -1)
    return flat + shift[:, None] if len(x) < 3 else flat / 2


def sample(rng, batch):
    return rng.normal(size=(batch, 2, 2)).astype(np.float32), np.ones(batch, np.float32)


def test_runs_and_compiles_for_any_batch(network, rng):
    compiled = rl.compile(network)
    for batch in (2, 4, 2, 4):
        x, shift = sample(rng, batch)
        for y, count in (compiled(rl.tensor(x), rl.tensor(shift)), network(shift=shift, x=x)):
            assert_allclose(y.numpy(), expected(x, shift), 1e-5, 1e-6)
            assert count.item() == batch * 6
    assert len(compiled.traces) == 2


def test_weights_keep_their_names_and_only_real_ones_train(network):
    assert set(network.state_dict()) == {"layer.weight", "gain", "bn.mean"}
    assert [name for name, _ in network.named_parameters()] == ["layer.weight"]
    assert (network.input_names, network.output_names) == (("x", "shift"), ("y", "count"))


@pytest.mark.parametrize("compiled", [False, True])
def test_fine_tunes(network, compiled, rng):
    x, shift = sample(rng, 2)
    optimizer = rl.optim.SGD(network.parameters(), lr=0.1)

    def step(x, shift):
        optimizer.zero_grad()
        network(x, shift)[0].sum().backward()
        optimizer.step()

    run = rl.compile(step) if compiled else step
    for _ in range(3):
        run(rl.tensor(x), rl.tensor(shift))
    grad = x.sum(axis=(0, 1))[:, None] / np.sqrt(1 + 1e-5)
    assert_allclose(network.layer.weight.numpy(), WEIGHT - 0.3 * grad, 1e-5, 1e-6)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_weights(network, clone, rng):
    x, shift = sample(rng, 2)
    network(x, shift)
    twin = clone(network)
    network.state_dict()["layer.weight"][...] = 0
    assert_allclose(twin(x, shift)[0].numpy(), expected(x, shift), 1e-5, 1e-6)


def test_moves_to_another_device(network, rng):
    x, shift = sample(rng, 2)
    y, _ = network.to("reference")(x, shift)
    assert y.device == "reference"
    assert_allclose(y.numpy(), expected(x, shift), 1e-5, 1e-6)
    with pytest.raises(TypeError, match="dtypes"):
        network.to(rl.float16)


def test_wrong_inputs_are_named(network, rng):
    x, shift = sample(rng, 2)
    with pytest.raises(TypeError, match=r"\['x', 'shift'\]"):
        network(x, offset=shift)
    with pytest.raises(TypeError, match="'x' must be float32, not float64"):
        network(x.astype(np.float64), shift)
    with pytest.raises(ValueError, match=r"'x' must have the shape \('batch', 'length', 2\)"):
        network(x[..., :1], shift)
    with pytest.raises(ValueError) as caught:
        network(x[:, :1], shift)
    assert "'normal' (BatchNormalization)" in caught.value.__notes__[0]


def test_scales_are_settings_and_awkward_names_still_load(load, device):
    text = """(float[2] x) => (float[4] y) {
        doubled = Mul(scales, two)
        wide = Resize(x, , doubled)
        y = Sum(wide, train, "train.x", "a..b")
    }"""
    ones = {name: np.ones(4, np.float32) for name in ("train", "train.x", "a..b")}
    model = load(text, scales=np.float32([1]), two=np.float32([2]), **ones)
    assert len(list(model.train().parameters())) == 3
    assert rl.compile(model)(rl.tensor([1.0, 2.0])).tolist() == [4, 4, 5, 5]


def test_outputs_share_no_writes(load, device):
    text = """(float[2] x) => (float[2] a, float[2] b, int64[1] c) {
        a = Identity(x)
        b = Identity(w)
        c = Constant <value_ints = [7]> ()
    }"""
    model, x = load(text, w=np.float32([1, 2])), rl.ones(2)
    for output in model(x):
        output[...] = 0
    assert [output.tolist() for output in model(x)] == [[1, 1], [1, 2], [7]]


def test_local_functions_and_old_softmax(load, rng):
    text = """(float[2, 2, 3] x) => (float[2, 2, 3] y) { y = local.Shares(x) }
    <domain: "local", opset_import: ["" : 11]> Shares (a) => (b) { b = Softmax(a) }"""
    x = rng.normal(size=(2, 2, 3)).astype(np.float32)
    wanted = np.exp(x) / np.exp(x).sum(axis=(1, 2), keepdims=True)
    assert_allclose(load(text, 11)(x).numpy(), wanted, 1e-5)


def test_log_softmax_has_the_right_gradient_at_a_tie(load, device):
    model = load("(double[3] x) => (double[3] y) { y = LogSoftmax(x) }")
    x = rl.tensor(np.array([1.0, 1.0, -1.0]), requires_grad=True)
    model(x)[0].backward()
    assert_allclose(x.grad.numpy(), [1, 0, 0] - np.exp(x.numpy()) / np.exp(x.numpy()).sum())


@pytest.mark.parametrize(
    ("node", "x", "grad"),
    [("Celu", [200, -1], [1, np.exp(-1)]), ("LpNormalization", [0, 0], [1, 1])],
)
def test_the_branch_not_taken_leaves_the_gradient_finite(node, x, grad, load, device):
    x = rl.tensor(x, dtype=rl.float32, requires_grad=True)
    load(f"(float[2] x) => (float[2] y) {{ y = {node}(x) }}")(x).sum().backward()
    assert_allclose(x.grad.numpy(), grad, 1e-6)


def test_an_index_out_of_range_raises_also_when_compiled(load, device):
    model = load("(int64[n] i) => (float[n, 3] y) { y = Gather(table, i) }", table=WEIGHT)
    compiled = rl.compile(model)
    assert_array_equal(compiled(rl.tensor([-1])).numpy(), WEIGHT[[-1]])
    for run in (model, compiled):
        with pytest.raises(IndexError):
            run(rl.tensor([2]))


def test_nodes_run_in_any_order_in_graphs_branches_and_functions(tmp_path, rng):
    model = build("""(float[2] x, bool go) => (float[2] y) {
        late = Neg(x)
        t = local.Twice(late)
        y = If(go) <
            then_branch = a () => (float[] u) { p = Abs(t) q = Add(p, x) u = Mul(q, late) },
            else_branch = b () => (float[] v) { v = Identity(t) }
        >
    }
    <domain: "local", opset_import: ["" : 18]> Twice (a) => (b) {
        two = Constant <value_float = 2.0> ()
        t = Mul(a, two)
        b = Identity(t)
    }""")
    for _ in range(12):
        branch = next(node for node in model.graph.node if node.op_type == "If").attribute[0].g
        for nodes in (branch.node, model.functions[0].node, model.graph.node):
            shuffled = [copy.copy(nodes[int(i)]) for i in rng.permutation(len(nodes))]
            del nodes[:]
            nodes.extend(shuffled)
        loaded = rl.onnx.load(saved(model, tmp_path / "m"))
        assert [loaded([1, -2], go).tolist() for go in (True, False)] == [[-3, 4], [-2, 4]]


def test_a_long_chain_loads_backwards(load):
    nodes = " ".join(f"v{i + 1} = Identity(v{i})" for i in reversed(range(3000)))
    assert load(f"(float v0) => (float v3000) {{ {nodes} }}")(2.0).item() == 2


def test_functions_keep_their_default_attributes(load):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    text = f"""(float x) => (float a, float b, float c, float d) {{
        a = local.Inner(x)
        b = local.Inner <slope = 2.0> (x)
        c = local.Outer(x)
        d = local.Outer <passed = 4.0> (x)
    }}
    {header} Inner <slope: float = 0.5> (x) => (y) {{
        t = LeakyRelu <alpha: float = @slope> (x)
        y = Identity(t)
    }}
    {header} Outer <passed> (x) => (y) {{
        t = local.Inner <slope: float = @passed> (x)
        y = Add(t, x)
    }}"""
    assert [y.item() for y in load(text)(-1.0)] == [-0.5, -2, -1.5, -5]


@pytest.mark.parametrize(
    "node",
    [
        "Dropout <seed = {}> (x, ratio, training)",
        "RandomNormalLike <seed = {}.0> (x)",
        "RandomUniformLike <seed = -{}.0> (x)",
        "RandomNormal <seed = {}.0, shape = [64]> ()",
        "RandomUniform <seed = {}.0, shape = [64]> ()",
    ],
)
def test_a_seeded_node_repeats_from_load_to_load_but_not_from_call_to_call(node, load):
    def draws(seed, wrap=lambda model: model):
        text = f"(float[64] x) => (float[64] y) {{ y = {node.format(seed)} }}"
        run = wrap(load(text, ratio=np.float32(0.5), training=True))
        return [tuple(run(rl.ones(64)).tolist()) for _ in range(3)]

    assert draws(1) == draws(1) == draws(1, rl.compile)
    assert len({*draws(1), *draws(2)}) == 6


def test_dropout_drops_only_in_training_mode(load):
    text = """(float[n] x, bool training) => (float[n] y, bool[n] kept) {
        y, kept = Dropout <seed = 3> (x, ratio, training)
    }"""
    model, x = load(text, ratio=np.float32(0.75)), np.arange(4000, dtype=np.float32)
    y, kept = (output.numpy() for output in model(x, True))
    assert_array_equal(y, 4 * x * kept)
    assert abs(kept.mean() - 0.25) < 0.03
    y, kept = (output.numpy() for output in model(x, False))
    assert_array_equal(y, x)
    assert kept.all()


@pytest.mark.parametrize(("opset", "dtype"), [(7, rl.float32), (10, rl.bool)])
def test_the_mask_of_dropout_has_the_type_of_its_opset(opset, dtype, load):
    _, kept = load("(float[1] x) => (y, kept) { y, kept = Dropout(x) }", opset)([2])
    assert (kept.dtype, kept.tolist()) == (dtype, [1])


@pytest.mark.parametrize(
    ("opset", "node"), [(7, "Pad <pads = [1, 0], value = 5.0> (x)"), (11, "Pad(x, pads, five)")]
)
def test_padding_with_a_value_compiles(opset, node, load):
    text = f"(float[1] x) => (float[2] y) {{ y = {node} }}"
    model = load(text, opset, pads=[1, 0], five=np.float32(5))
    assert rl.compile(model)(rl.ones(1)).tolist() == [5, 1]


def test_statistics_for_whole_channels_serve_though_spatial_is_0(load):
    text = """(float[1, 2, 2] x) => (float[] y) {
        y = BatchNormalization <spatial = 0, epsilon = 0.0> (x, one, one, mean, one)
    }"""
    model = load(text, 7, one=np.float32([1, 1]), mean=np.float32([1, 3]))
    assert model([[[1, 2], [3, 5]]]).tolist() == [[[1, 2], [1, 3]]]
