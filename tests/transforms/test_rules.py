"""`checkpoint` and `custom_gradient`, and how all the transforms compose."""

import copy
import pickle
from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn
from rushlight.ir.errors import GradientError, TraceError
from rushlight.runtime.execution import counters


def deep_network_gradients(wrapper, read_loss=False):
    rl.random.seed(0)
    blocks = [nn.Sequential(nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16)) for _ in range(32)]
    params = [p for block in blocks for p in block.parameters()]
    x = rl.random.normal(size=(512, 16))
    rl.materialize(x, *params)
    for block in blocks:
        x = x + wrapper(block)(x)
    loss = (x * x).mean()
    if read_loss:
        return rl.explain(loss)
    return rl.autograd.grad(loss, params)


def test_checkpoint_at_least_halves_the_peak_of_a_deep_network():
    plain, saved = deep_network_gradients(lambda f: f), deep_network_gradients(rl.checkpoint)
    assert rl.explain(*saved).peak_bytes <= rl.explain(*plain).peak_bytes / 2
    rl.materialize(*saved)
    rl.materialize(*plain)
    for a, b in zip(saved, plain, strict=True):
        assert_allclose(a.numpy(), b.numpy(), rtol=1e-3, atol=1e-5)


def test_checkpoint_stores_no_intermediates_when_the_loss_is_read_first():
    plain, saved = (deep_network_gradients(f, read_loss=True) for f in (lambda f: f, rl.checkpoint))
    assert saved.peak_bytes <= plain.peak_bytes / 2


def test_checkpoint_draws_once_and_updates_statistics_once(device):
    def run(wrapper):
        rl.random.seed(1)
        block = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Tanh())
        x = rl.random.normal(size=(8, 4)).requires_grad_()
        y = wrapper(block)(x)
        y.materialize()
        (y * y).backward()
        return [y, x.grad, *block.buffers(), *(p.grad for p in block.parameters())]

    for a, b in zip(run(rl.checkpoint), run(lambda f: f), strict=True):
        assert_allclose(a.numpy(), b.numpy(), atol=1e-5)


def test_a_checkpointed_module_keeps_its_place_in_a_model():
    block = nn.Sequential(nn.Linear(2, 2), nn.Dropout())
    model = nn.Sequential(rl.checkpoint(block)).eval()
    assert list(model.state_dict()) == ["0.0.weight", "0.0.bias"] and not block[1].training
    twins = model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), rl.compile(model)
    for twin in twins:
        assert type(twin[0]) is type(model[0])
        for _ in range(2):
            twin.zero_grad()
            twin(rl.tensor([1.0, 2.0])).backward()
            assert twin[0][0].weight.grad.tolist() == [[1, 2], [1, 2]]


def test_checkpoint_keeps_hooks_reads_and_other_results(device):
    seen = []

    def f(x):
        h = rl.exp(x)
        h.register_hook(lambda g: seen.append(g.tolist()))
        return {"y": h * x[1] if h[0].item() > 0 else h, "x": x, "n": 3, "flag": x > 1}

    x = rl.tensor([0.0, 2.0], requires_grad=True)
    found = rl.checkpoint(f)(x)
    found["y"].backward()
    assert seen == [[2, 2]]
    assert (found["x"] is x, found["n"], found["flag"].tolist()) == (True, 3, [False, True])
    assert_allclose(x.grad.numpy(), [2, 1 + 3 * np.exp(2)], rtol=1e-6)


@rl.custom_gradient
def softplus(x):
    return rl.log(1 + rl.exp(x)), lambda g: g * rl.special.expit(x)


@pytest.mark.parametrize("wrapper", [rl.checkpoint, lambda f: lambda x: softplus(f(x))])
def test_repeated_calls_use_one_plan_whatever_their_numbers(device, wrapper):
    def slope(scale):
        return rl.grad(lambda x: wrapper(lambda x: rl.sin(x * scale))(x).sum())(rl.zeros(3))

    first = slope(1.0).tolist()
    made = counters.plans_made
    assert_allclose(slope(3.0).numpy(), np.multiply(first, 3), rtol=1e-6)
    assert counters.plans_made == made


def test_a_custom_gradient_replaces_the_real_one(device):
    assert rl.grad(lambda x: rl.log(1 + rl.exp(x)))(100.0).item() != 1
    assert rl.grad(softplus)(100.0).item() == 1
    assert rl.grad(rl.grad(softplus))(0.0).item() == 0.25
    assert rl.jvp(softplus, (0.0,), (4.0,))[1].item() == 2


def test_a_custom_gradient_with_several_arguments_and_results(device):
    @rl.custom_gradient
    def f(pair, n, c, *, factor):
        a, b = pair
        return (a + b, a * c), lambda g: ((g[0] * factor + g[1], None), None, g[1] * n)

    a, b, c = (rl.tensor(x, requires_grad=True) for x in (1.0, 2.0, 3.0))
    first, second = f((a, b), 7, c, factor=100)
    first.backward()
    assert (first.item(), a.grad.item(), b.grad, c.grad.item()) == (3, 100, None, 0)
    second.backward()
    assert (second.item(), a.grad.item(), c.grad.item()) == (3, 101, 7)


def test_a_custom_gradient_holds_for_each_example_under_vmap(device):
    @rl.custom_gradient
    def scaled(x, w):
        return x * w, lambda g: (g / g.sum(), g.sum() * 10)

    x, w = rl.ones((2, 2)).requires_grad_(), rl.tensor(2.0, requires_grad=True)
    rl.vmap(scaled, (0, None))(x, w).backward(rl.tensor([[1.0, 3.0], [5.0, 5.0]]))
    assert (x.grad.tolist(), w.grad.item()) == ([[0.25, 0.75], [0.5, 0.5]], 140)


W = rl.tensor(1.0, requires_grad=True)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x, TypeError, r"\(value, backward\)"),
        (lambda x: (x, lambda g: g.sum()), ValueError, r"argument \(2,\), gradient \(\)"),
        (lambda x: (x, lambda g: 1.5), TypeError, "tensors, not float"),
        (lambda x: (x, lambda g: g * g[0].item()), TraceError, "the backward of"),
        (lambda x: (x * W, lambda g: g), GradientError, "Pass that tensor as an argument"),
    ],
)
def test_a_faulty_custom_gradient_raises_at_the_call(function, error, message):
    with pytest.raises(error, match=message):
        rl.custom_gradient(function)(rl.ones(2).requires_grad_())


# Each takes a function of an array that acts on every element alone, and gives another such.
TRANSFORMS = {
    "grad": lambda f: rl.grad(lambda x: f(x).sum()),
    "jvp": lambda f: lambda x: rl.jvp(f, (x,), (rl.ones_like(x),))[1],
    "vmap": rl.vmap,
    "compile": rl.compile,
    "checkpoint": rl.checkpoint,
}


@pytest.mark.parametrize("inner", TRANSFORMS)
def test_transforms_compose_in_any_order(inner):
    @rl.custom_gradient
    def f(x):
        return rl.exp(2 * x).detach(), lambda g: g * 2 * rl.exp(2 * x)

    x = rl.asarray(np.linspace(0, 1, 3), device="reference")
    for order in permutations(TRANSFORMS.keys() - {inner}):
        composed = f
        for name in (inner, *order):
            composed = TRANSFORMS[name](composed)
        for point in (x, x + 1):
            assert_allclose(composed(point).numpy(), 4 * np.exp(2 * point.numpy()), err_msg=order)
