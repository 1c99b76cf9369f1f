import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn
from rushlight.ir.errors import TraceError
from rushlight.nn import functional as F


def written(x, y):
    out = rl.zeros((3, 4), dtype=x.dtype)
    out[1] = x[0] * y[:, 2]
    out[:, 1:3] += 1
    return out


# Each takes a (3, 4) and a (4, 3).
FUNCTIONS = {
    "pointwise": lambda x, y: rl.tanh(x) * y.T + y[0, 0],
    "matmul": lambda x, y: x @ y,
    "stacked_matmul": lambda x, y: rl.stack([x, x * 2]) @ y,
    "linear": lambda x, y: F.linear(x, y.T, y[0]),
    "reduce": lambda x, y: F.softmax(x, axis=1).max(axis=0) + rl.cumulative_sum(y, axis=0)[:, 1],
    "gather": lambda x, y: x[rl.argmax(y, axis=1)],
    "join": lambda x, y: rl.concat([x, y.T]).reshape(-1)[::-2],
    "write": written,
    "convolution": lambda x, y: F.conv1d(x[None], y.reshape(2, 3, 2)),
    "library": lambda x, y: rl.sort(x, axis=1) + rl.linalg.qr(y)[0].T,
}


@pytest.mark.parametrize("in_axes", [(0, 0), (0, None), (None, 0)], ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_equals_a_loop_in_value_and_gradient(rng, name, in_axes):
    f = FUNCTIONS[name]
    args = [
        rl.asarray(rng.standard_normal(shape if axis is None else (2, *shape)), device="reference")
        for shape, axis in zip([(3, 4), (4, 3)], in_axes, strict=True)
    ]

    def loop(*args):
        pairs = list(zip(args, in_axes, strict=True))
        return rl.stack([f(*(x if at is None else x[i] for x, at in pairs)) for i in range(2)])

    before = rl.get_default_device()
    rl.set_default_device("reference")
    try:
        expected, pull_expected = rl.vjp(loop, *args)
        found, pull_found = rl.vjp(rl.vmap(f, in_axes), *args)
    finally:
        rl.set_default_device(before)
    weights = rng.standard_normal(expected.shape)
    for a, b in zip(
        (found, *pull_found(weights)), (expected, *pull_expected(weights)), strict=True
    ):
        assert_allclose(a.numpy(), b.numpy(), atol=1e-12, strict=True)


def test_axes_trees_keywords_and_nesting(device, rng):
    a, b = rng.standard_normal((3, 5)), rng.standard_normal(5)

    def f(tree, label, *, shift):
        assert label == "text"
        return {"y": tree["a"] * tree["b"] + shift, "same": tree["b"] * 2, "one": 1.0}

    mapped = rl.vmap(f, ({"b": None, "a": -1}, None), {"y": 1, "same": None, "one": 0})
    found = mapped({"a": a, "b": rl.asarray(3.0, dtype=rl.float64)}, "text", shift=b)
    assert_allclose(found["y"].numpy(), a * 3 + b)
    assert (found["same"].item(), found["one"].tolist()) == (6, [1] * 5)
    outer = rl.vmap(lambda u: rl.vmap(lambda v: u * v)(b))(a[:, 0])
    assert_allclose(outer.numpy(), np.outer(a[:, 0], b))
    assert rl.vmap(rl.sum)(rl.zeros((0, 3))).shape == (0,)


def test_it_batches_kernels_and_shares_weights():
    model = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))
    x = rl.random.normal(size=(64, 16))
    rl.materialize(x, *model.parameters())

    def plan(f):
        return rl.explain(*rl.autograd.grad(f(x).sum(), list(model.parameters())))

    batched, mapped = plan(model), plan(rl.vmap(model))
    assert len(mapped.kernels) <= len(batched.kernels) + 1
    assert mapped.peak_bytes <= 1.5 * batched.peak_bytes


def test_per_example_gradients_of_a_module(device, rng):
    model = nn.Sequential(nn.Conv1d(2, 3, 2), nn.ReLU(), nn.Flatten(), nn.LayerNorm(9))
    params = {name: p.detach() for name, p in model.named_parameters()}
    xs, labels = (
        rl.tensor(rng.standard_normal((4, 2, 4)), dtype=rl.float32),
        rl.tensor([0, 3, 8, 1]),
    )

    def loss(params, x, label):
        return F.cross_entropy(nn.functional_call(model, params, x[None]), label[None])

    found = rl.vmap(rl.grad(loss), (None, 0, 0))(params, xs, labels)
    for i in range(4):
        model.zero_grad()
        F.cross_entropy(model(xs[i : i + 1]), labels[i : i + 1]).backward()
        for name, p in model.named_parameters():
            assert_allclose(found[name][i].numpy(), p.grad.numpy(), rtol=1e-3, atol=1e-5)


def test_each_example_draws_what_it_would_in_a_loop(device):
    def f(x):
        return x + rl.random.uniform(size=3)

    rl.random.seed(5)
    looped = rl.stack([f(rl.zeros(3)) for _ in range(4)]).tolist()
    after = rl.random.uniform().item()
    rl.random.seed(5)
    assert rl.vmap(f)(rl.zeros((4, 3))).tolist() == looped
    assert rl.random.uniform().item() == after
    nested = rl.vmap(rl.vmap(f))(rl.zeros((2, 2, 3)))
    assert len(set(nested.flatten().tolist())) == 12


def test_writes_to_outer_tensors_raise_and_change_nothing():
    total, w = rl.zeros(2), rl.ones(2).requires_grad_()

    def add(x):
        total[...] += x

    def through_alias(x):
        total.detach()[0] = x[0]

    def to_argument(x):
        x += 1

    for f in (add, through_alias, to_argument, nn.BatchNorm1d(1)):
        with pytest.raises(TraceError, match=r"test_vmap.py:\d+ writes to a tensor from outside"):
            rl.vmap(f)(rl.ones((3, 2, 1) if isinstance(f, nn.Module) else (3, 2)))
    with pytest.raises(TraceError, match=r"\.grad"):
        rl.vmap(lambda x: (x * w).backward())(rl.ones((3, 2)))
    total += 1
    assert total.tolist() == [1, 1] and total.detach().tolist() == [1, 1] and w.grad is None


def test_reading_a_value_raises_also_once_it_has_leaked():
    leaked = []
    with pytest.raises(
        TraceError, match=r"test_vmap.py:\d+ needs a tensor's value.*vmap.*rl.where"
    ):
        rl.vmap(lambda x: leaked.append(x * 2) or (x if x > 0 else -x))(rl.ones(3))
    with pytest.raises(TraceError, match="inside a transformed function"):
        leaked[0].item()


def test_a_bad_index_raises_at_the_call(device):
    table = rl.arange(3.0)
    assert rl.vmap(lambda i: table[i])(rl.tensor([2, -3])).tolist() == [2, 0]
    for f in (lambda i: table[i], lambda i: (table[i], i)[1]):
        with pytest.raises(IndexError, match="index 3"):
            rl.vmap(f)(rl.tensor([0, 3]))


def test_a_hook_sees_one_example(device):
    def f(x):
        y = x * 1
        y.register_hook(lambda g: g / g.sum())
        return y

    x = rl.ones((2, 2)).requires_grad_()
    rl.vmap(f)(x).backward(rl.tensor([[1.0, 3.0], [10.0, 10.0]]))
    assert x.grad.tolist() == [[0.25, 0.75], [0.5, 0.5]]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rl.vmap(rl.add)(rl.ones(2), rl.ones(3)), ValueError, r"lengths \[2, 3\]"),
        (lambda: rl.vmap(rl.add)(rl.ones(2), 3), ValueError, "of type int. Give None"),
        (lambda: rl.vmap(rl.exp, None)(rl.ones(2)), ValueError, "at least one"),
        (lambda: rl.vmap(rl.exp, 1)(rl.ones(2)), ValueError, "in_axes: axis 1"),
        (lambda: rl.vmap(rl.exp, (0, 0))(rl.ones(2)), ValueError, "nested like"),
        (lambda: rl.vmap(rl.exp, ([0],))(rl.ones(2)), TypeError, "integer or None"),
        (lambda: rl.vmap(rl.exp, 0, None)(rl.ones(2)), ValueError, "differs between examples"),
    ],
)
def test_misuse_says_what_is_wrong(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_mapped_filters_may_be_a_stored_fill():
    filters = rl.full((2, 3, 1, 3), 2.0).materialize()
    assert_allclose(rl.vmap(F.conv1d)(rl.ones((2, 1, 1, 5)), filters).numpy(), 6)


def test_a_reversed_slice_at_a_start_for_each_example(device):
    def read_and_clear(x, start):
        x = x.copy()
        window = rl.dynamic_slice(x, start, 3)[::-2]
        seen = window * 1
        window[...] = 0
        return seen, x

    seen, rest = rl.vmap(read_and_clear)(rl.arange(1, 11).reshape(2, 5), rl.tensor([0, 2]))
    assert seen.tolist() == [[3, 1], [10, 8]]
    assert rest.tolist() == [[0, 2, 0, 4, 5], [6, 7, 0, 9, 0]]
