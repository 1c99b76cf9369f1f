"""The update rules against their formulas in NumPy, and what a step may and may not do."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight import optim
from rushlight.runtime.execution import counters
from rushlight.tensors.cell import Cell


def sgd(p, g, s, t):
    g = g + 0.1 * p
    s["b"] = g if t == 1 else 0.9 * s["b"] + 0.75 * g
    return p - 0.1 * s["b"]


def nesterov(p, g, s, t):
    s["b"] = 0.9 * s.get("b", 0) + g
    return p - 0.1 * (g + 0.9 * s["b"])


def adam(p, g, s, t):
    s["m"], s["v"] = 0.9 * s.get("m", 0) + 0.1 * g, 0.999 * s.get("v", 0) + 0.001 * g**2
    return p - 0.1 * s["m"] / (1 - 0.9**t) / (np.sqrt(s["v"] / (1 - 0.999**t)) + 1e-8)


def adamw(p, g, s, t):
    return adam(p * (1 - 0.1 * 0.01), g, s, t)


def rmsprop(p, g, s, t):
    s["v"] = 0.99 * s.get("v", 0) + 0.01 * g**2
    return p - 0.1 * g / (np.sqrt(s["v"]) + 1e-8)


def adagrad(p, g, s, t):
    s["s"] = s.get("s", 2) + g**2
    return p - 0.1 / (1 + (t - 1) * 0.5) * g / (np.sqrt(s["s"]) + 1e-10)


def adadelta(p, g, s, t):
    s["v"] = 0.9 * s.get("v", 0) + 0.1 * g**2
    d = g * np.sqrt(s.get("u", 0) + 1e-6) / np.sqrt(s["v"] + 1e-6)
    s["u"] = 0.9 * s.get("u", 0) + 0.1 * d**2
    return p - 0.1 * d


RULES = {
    sgd: lambda p: optim.SGD(p, 0.1, momentum=0.9, dampening=0.25, weight_decay=0.1),
    nesterov: lambda p: optim.SGD(p, 0.1, momentum=0.9, nesterov=True),
    adam: lambda p: optim.Adam(p, 0.1),
    adamw: lambda p: optim.AdamW(p, 0.1),
    rmsprop: lambda p: optim.RMSprop(p, 0.1),
    adagrad: lambda p: optim.Adagrad(p, 0.1, lr_decay=0.5, initial_accumulator_value=2),
    adadelta: lambda p: optim.Adadelta(p, 0.1),
}
each_rule = pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)


def leaf(values, dtype=rl.float32):
    return rl.tensor(values, dtype=dtype, requires_grad=True)


def descend(optimizer, steps=1):
    params = optimizer.param_groups[0]["params"]
    for _ in range(steps):
        optimizer.zero_grad()
        sum((p * p).sum() for p in params).backward()
        optimizer.step()


@each_rule
def test_follows_its_formula_and_counts_each_parameter_by_itself(rule, device, rng):
    expected = [rng.normal(size=5), rng.normal(size=5)]
    params = [leaf(values) for values in expected]
    optimizer, states, counts = RULES[rule](params), [{}, {}], [0, 0]
    for stepping in [(0,), (0, 1), (0,), (0, 1), (0, 1)]:
        optimizer.zero_grad()
        for i in stepping:
            grad = rng.normal(size=5)
            params[i].grad = rl.tensor(grad, dtype=rl.float32)
            counts[i] += 1
            expected[i] = rule(expected[i], grad, states[i], counts[i])
        optimizer.step()
        assert_allclose([p.numpy() for p in params], expected, rtol=1e-5, atol=1e-6)


@each_rule
def test_resumes_from_a_file_to_the_same_bits(rule, device, tmp_path):
    first = leaf([1.0, -2.0, 3.0])
    unbroken = RULES[rule]([first])
    descend(unbroken, 2)
    rl.save(unbroken.state_dict(), tmp_path / "optimizer")
    second = leaf(first.numpy())
    resumed = RULES[rule]([second])
    resumed.param_groups[0]["lr"] = 5.0
    resumed.load_state_dict(rl.load(tmp_path / "optimizer"))
    descend(unbroken, 2)
    descend(resumed, 2)
    assert_array_equal(second.numpy(), first.numpy())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_continues_by_itself(clone):
    original = optim.Adam([leaf([1.0, -2.0, 3.0])], 0.1)
    descend(original, 2)
    twin = clone(original)
    descend(twin, 2)
    assert original.state_dict()["state"][0]["step"].item() == 2
    descend(original, 2)
    (a,), (b,) = original.param_groups[0]["params"], twin.param_groups[0]["params"]
    assert_array_equal(a.numpy(), b.numpy())


def test_loading_copies_the_state():
    source, target = (optim.Adam([leaf([1.0, -2.0, 3.0])]) for _ in range(2))
    descend(source)
    target.load_state_dict(source.state_dict())
    descend(source)
    state = target.state_dict()["state"][0]
    assert state["step"].item() == 1
    assert_allclose(state["exp_avg"].numpy(), [0.2, -0.4, 0.6], rtol=1e-6)


def test_clearing_the_state_starts_afresh():
    w = leaf([1.0, -2.0, 3.0])
    optimizer = optim.Adam([w], 0.1)
    descend(optimizer, 3)
    optimizer.state.clear()
    before = w.numpy()
    descend(optimizer)
    assert_allclose(w.numpy(), before - 0.1 * np.sign(before), rtol=1e-6)


def test_every_step_has_one_plan_whatever_the_rate(device):
    w = leaf(np.ones(7))
    optimizer = optim.Adam([w])
    descend(optimizer)
    made, run = counters.plans_made, counters.plans_run
    for rate in (0.5, 0.0, 1e-4):
        optimizer.param_groups[0].update(lr=rate, betas=(rate, 0.9))
        descend(optimizer)
    assert (counters.plans_made - made, counters.plans_run - run) == (0, 3)


def test_groups_have_their_own_settings(device):
    a, b, frozen = leaf([1.0]), leaf([1.0]), leaf([1.0])
    optimizer = optim.SGD([{"params": [a, frozen]}], lr=0.5)
    optimizer.add_param_group({"params": b, "lr": 0.25, "maximize": True})
    (a + b).backward()
    optimizer.step()
    assert (a.item(), b.item(), frozen.item()) == (0.5, 1.25, 1.0)


def test_one_group_may_span_devices():
    params = [rl.ones(2, device=name).requires_grad_() for name in ("cpu", "reference")]
    optimizer = optim.Adam(params, 0.25)
    for p in params:
        p.sum().backward()
    optimizer.step()
    assert_allclose([p.numpy() for p in params], 0.75)


@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16], ids=str)
def test_half_precision_keeps_small_moments(dtype, device):
    w = leaf([1.0, 1.0], dtype)
    optimizer = optim.Adam([w], 0.25)
    w.grad = rl.tensor([1e-4, 0.0], dtype=dtype)  # Its square, and eps, are zero in float16.
    optimizer.step()
    assert (w.dtype, w.tolist()) == (dtype, [0.75, 1.0])


def test_moments_skip_the_subnormals(device):
    w = leaf([0.0])
    optimizer = optim.Adam([w], betas=(0.01, 0.01))
    for grad in [1e-17, *[0.0] * 12]:
        w.grad = rl.tensor([grad])
        optimizer.step()
        for name in ("exp_avg", "exp_avg_sq"):
            value = optimizer.state[w][name].item()
            assert value == 0 or value >= np.finfo(np.float32).smallest_normal


def test_a_step_releases_only_the_history_of_its_own_parameters(device):
    g, d = leaf([2.0]), leaf([3.0])
    optimizer = optim.SGD([d], lr=0.5)
    fake = g * 4
    stale = d * fake
    stale.backward()
    optimizer.step()
    g.grad = None
    (d * fake).backward()
    assert g.grad.item() == (3 - 0.5 * 8) * 4
    with pytest.raises(rl.GradientError, match="test_updates.py"):
        stale.backward()


def test_ctrl_c_never_leaves_half_a_step(monkeypatch):
    params = [leaf([1.0]), leaf([1.0])]
    optimizer = optim.Adam(params, 0.25)
    (params[0] + params[1]).backward()
    write, writes = Cell.write, []

    def interrupted(cell, node):
        writes.append(cell)
        if len(writes) == 3:
            raise KeyboardInterrupt
        write(cell, node)

    monkeypatch.setattr(Cell, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        optimizer.step()
    assert_allclose([p.item() for p in params], 0.75)
    assert [optimizer.state[p]["step"].item() for p in params] == [1, 1]


def test_zero_grad_can_keep_zeros():
    w = leaf([1.0, 2.0])
    optimizer = optim.SGD([w])
    descend(optimizer)
    optimizer.zero_grad(set_to_none=False)
    assert w.grad.tolist() == [0, 0]


def test_a_subclass_needs_only_a_step():
    class Sign(optim.Optimizer):
        @rl.no_grad()
        def step(self, closure=None):
            for group in self.param_groups:
                for p in group["params"]:
                    self.state[p]["calls"] = self.state[p].get("calls", 0) + 1
                    p -= group["lr"] * rl.sign(p.grad)

    w = leaf([3.0, -3.0])
    optimizer = Sign([w], {"lr": 1.0})
    descend(optimizer, 2)
    optimizer.load_state_dict(optimizer.state_dict())
    assert (w.tolist(), optimizer.state[w]) == ([1, -1], {"calls": 2})


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda w: optim.SGD(w), TypeError, "list of tensors"),
        (lambda w: optim.SGD({w}), TypeError, "set"),
        (lambda w: optim.SGD(iter([])), ValueError, "no parameters"),
        (lambda w: optim.SGD([w, w]), ValueError, "twice"),
        (lambda w: optim.SGD([w * 2]), RuntimeError, "computed from other"),
        (lambda w: optim.SGD([1.0]), TypeError, "not float"),
        (lambda w: optim.SGD([w], lr=float("nan")), ValueError, "lr"),
        (lambda w: optim.SGD([{"params": [w], "lr": -1}]), ValueError, "lr"),
        (lambda w: optim.SGD([w], nesterov=True), ValueError, "momentum"),
        (lambda w: optim.Adam([w], betas=(0.9, 1.0)), ValueError, "betas"),
        (lambda w: optim.Adam([w], differentiable=True), TypeError, "differentiable"),
        (lambda w: optim.Adam([{"params": w, "differentiable": True}]), TypeError, "no setting"),
        (lambda w: optim.LBFGS([w], line_search_fn="armijo"), ValueError, "armijo"),
    ],
)
def test_bad_arguments_are_named(make, error, message):
    with pytest.raises(error, match=message):
        make(leaf([1.0]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: optim.Adam([leaf([1.0, 2.0])], 9.0), "wrong shape"),
        (lambda: optim.Adam([leaf([1.0]), leaf([1.0])], 9.0), r"\[2\] parameters"),
        (lambda: optim.RMSprop([leaf([1.0])], 9.0), "not from Adam"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(make, message):
    optimizer, other = optim.Adam([leaf([1.0])], 0.1), make()
    descend(optimizer, 2)
    descend(other)
    with pytest.raises(ValueError, match=message):
        optimizer.load_state_dict(other.state_dict())
    saved = optimizer.state_dict()
    assert (saved["param_groups"][0]["lr"], saved["state"][0]["step"].item()) == (0.1, 2)


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_solves_least_squares(search, device, rng):
    a, b = rng.normal(size=(8, 3)), rng.normal(size=8)
    x = leaf(np.zeros(3), rl.float64)
    optimizer = optim.LBFGS([x], line_search_fn=search, tolerance_change=1e-14)

    def closure():
        optimizer.zero_grad()
        loss = (((rl.tensor(a) * x).sum(axis=1) - rl.tensor(b)) ** 2).sum()
        loss.backward()
        return loss

    assert optimizer.step(closure).item() == pytest.approx(b @ b)
    assert_allclose(x.numpy(), np.linalg.lstsq(a, b)[0], atol=1e-5)


def test_lbfgs_backs_away_from_a_nan():
    x = leaf([0.5], rl.float64)
    optimizer = optim.LBFGS([x], line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        loss = (10 * x - rl.log(x)).sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    assert x.item() == pytest.approx(0.1, abs=1e-4)
