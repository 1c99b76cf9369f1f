"""Compiled training steps and compiled models, against the same code run plainly."""

import copy
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight import nn
from rushlight.ir.errors import GradientError, TraceError
from rushlight.nn import functional as F
from rushlight.runtime.execution import counters


def plainly(function):
    return function


def network():
    rl.random.seed(0)
    return nn.Sequential(
        nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 3)
    )


def values(state):
    if isinstance(state, dict):
        return {key: values(item) for key, item in state.items()}
    return state.tolist() if isinstance(state, rl.Tensor) else copy.deepcopy(state)


def eventful_run(compile_step, compile_model):
    """Fifty steps with all that a real run does between them."""
    data = np.random.default_rng(0)
    xs = rl.tensor(data.standard_normal((37, 6)), dtype=rl.float32)
    ys = rl.tensor(data.integers(0, 3, 37))
    model = compile_model(network())
    optimizer = rl.optim.AdamW(model.parameters(), lr=0.02)
    schedule = rl.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)

    @compile_step
    def step(x, y, update):
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        if update:
            rl.optim.clip_grad_norm_(model.parameters(), 0.5)
            optimizer.step()
            optimizer.zero_grad()
        return loss

    losses = []
    for i in range(50):
        model.train(i % 10 != 7)
        model[0].weight.requires_grad_(not 30 <= i < 40)
        if i == 12:
            saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
        if i == 25:
            model.load_state_dict(saved[0])
            optimizer.load_state_dict(saved[1])
        start = i % 5 * 8
        losses.append(step(xs[start : start + 8], ys[start : start + 8], update=i % 5 != 1))
        schedule.step()
    moments = [x for state in optimizer.state_dict()["state"].values() for x in state.values()]
    return [rl.stack(losses), *model.state_dict().values(), *moments], step, model


def test_compiled_and_plain_runs_agree_over_fifty_eventful_steps(device):
    expected, _, _ = eventful_run(plainly, plainly)
    by_step, step, _ = eventful_run(rl.compile, plainly)
    by_model, _, model = eventful_run(plainly, rl.compile)
    for found in (by_step, by_model):
        for a, b in zip(found, expected, strict=True):
            assert_allclose(a.numpy(), b.numpy(), rtol=1e-3, atol=1e-5)
    # Five kinds of step (accumulate, continue, fresh, eval, short), with and without the frozen
    # layer; those with an update are traced again for the loaded state.
    assert len(step.traces) <= 15 and len(model.traces) == 6
    assert not any("could not be replayed" in reason for reason in step.traces + model.traces)


def test_replayed_outputs_are_fresh(device):
    f = rl.compile(lambda x: x * 10)
    results = [f(rl.tensor(x)) for x in (1.0, 2.0, 3.0, 4.0)]
    assert [y.item() for y in results] == [10, 20, 30, 40] and len(f.traces) == 1


@pytest.mark.parametrize("requires_grad", [False, True])
def test_replayed_writes(device, requires_grad):
    w = rl.tensor([16.0], requires_grad=requires_grad)

    @rl.compile
    def halve(x):
        with rl.no_grad():
            w[...] = w / 2
        return x + 1, w.copy()

    seen = [(halve(rl.ones(1))[1], w.item()) for _ in range(4)]
    assert [(y.item(), now) for y, now in seen] == [(8, 8), (4, 4), (2, 2), (1, 1)]
    assert len(halve.traces) == 1 and w.requires_grad == requires_grad


def test_replayed_rates(device):
    w = rl.zeros(1).requires_grad_()
    optimizer = rl.optim.Adam([w])

    @rl.compile
    def step():
        optimizer.zero_grad()
        w.sum().backward()
        optimizer.step()

    seen = []
    for rate in (0.1, 0.1, 0.01, 0.0):
        optimizer.param_groups[0]["lr"] = rate
        step()
        seen.append(w.item())
    assert_allclose(seen, [-0.1, -0.2, -0.21, -0.21], rtol=1e-5)
    assert len(step.traces) == 1 and w.grad.tolist() == [1]


def test_replayed_mode(device):
    dropout, x = rl.compile(nn.Dropout()), rl.ones(64)
    first, second = dropout(x).tolist(), dropout(x).tolist()
    assert set(first) == {0, 2} and first != second
    assert dropout.eval()(x).tolist() == [1] * 64
    assert set(dropout.train()(x).tolist()) == {0, 2}
    assert dropout.traces == ["first call", "Dropout.training changed from True to False"]


def test_replayed_draws_are_those_of_the_plain_function(device):
    own = rl.random.Generator(0)

    def draw():
        return rl.random.uniform(size=3) + own.uniform(size=3) * rl.random.uniform()

    def stream(f):
        rl.random.seed(3)
        own.seed(4)
        return [f().tolist() for _ in range(3)]

    compiled = rl.compile(draw)
    assert stream(compiled) == stream(draw) == stream(compiled) and len(compiled.traces) == 1
    with pytest.raises(TraceError, match="seeds a random generator"):
        rl.compile(stream)(draw)


class Training:
    def __init__(self):
        self.model = network()
        self.optimizer = rl.optim.Adam(self.model.parameters(), lr=0.01)
        self.x, self.y = rl.random.normal(size=(4, 6)), rl.tensor([0, 1, 2, 1])
        self.step = rl.compile(self.update)

    def update(self, y, read=False):
        self.optimizer.zero_grad()
        loss = F.cross_entropy(self.model(self.x), y)
        loss.backward()
        self.optimizer.step()
        return loss.item() if read else loss

    def state(self):
        grads = {name: p.grad for name, p in self.model.named_parameters()}
        return [values(x) for x in (self.model.state_dict(), self.optimizer.state_dict(), grads)]


@pytest.mark.parametrize("steps_before", [0, 2])
def test_a_failed_call_leaves_model_and_optimizer_as_they_were(device, steps_before):
    run, twin = Training(), Training()
    for t in (run, twin):
        rl.random.seed(1)
        for _ in range(steps_before):
            t.step(t.y)
    before, line = run.state(), Training.update.__code__.co_firstlineno + 5
    with pytest.raises(TraceError, match=rf"training.py:{line} needs a tensor's value.*compile"):
        run.step(run.y, read=True)
    assert run.state() == before
    with pytest.raises(IndexError, match="3"):
        run.step(rl.tensor([0, 1, 3, 1]))
    assert run.state() == before
    for t in (run, twin):
        rl.random.seed(2)
        t.step(t.y)
    assert run.state() == twin.state() != before


def test_a_steady_step_runs_one_plan_and_updates_in_place():
    run = Training()
    for _ in range(2):
        run.step(run.y)
    weight = run.model[0].weight
    address, made, ran = weight._node.data.address, counters.plans_made, counters.plans_run
    run.step(run.y)
    assert (counters.plans_made - made, counters.plans_run - ran) == (0, 1)
    assert weight._node.data.address == address


def test_a_replay_spares_all_that_can_still_read_the_old_values(device):
    run = Training()
    run.step(run.y)
    weight = run.model[0].weight
    readers = [lambda: weight.numpy(), lambda: weight.detach().copy(), lambda: weight * 1]
    for read in (*readers, lambda: weight.T.copy().T):
        old, held, grad = np.array(weight.numpy()), read(), weight.grad
        old_grad = grad.tolist()
        run.step(run.y)
        assert_array_equal(held if isinstance(held, np.ndarray) else held.numpy(), old)
        assert grad.tolist() == old_grad != weight.grad.tolist()
        del held
    state, view = run.model.state_dict(), weight[0]
    run.step(run.y)
    assert state["0.weight"].tolist() == weight.tolist() != old.tolist()
    assert view.tolist() == weight.tolist()[0] and len(run.step.traces) == 1


def test_a_replay_releases_histories_as_a_plain_step_does(device):
    run = Training()
    run.step(run.y)
    earlier = run.model(run.x).sum()
    loss = run.step(run.y)
    for stale in (earlier, loss):
        with pytest.raises(GradientError, match="released by the write"):
            stale.backward()


def test_a_step_that_trains_one_network_returns_a_history_through_the_other(device):
    g, d = rl.tensor([3.0], requires_grad=True), rl.tensor([2.0], requires_grad=True)
    optimizer = rl.optim.SGD([d], lr=0.125)

    @rl.compile
    def train_critic(z):
        fake = g * z
        optimizer.zero_grad()
        (d * fake.detach()).backward()
        optimizer.step()
        return fake

    for z, critic in ((2.0, 1.25), (1.0, 0.875)):
        g.grad = None
        fake = train_critic(rl.tensor([z]))
        (d * fake).backward()
        assert (d.item(), g.grad.item()) == (critic, critic * z)
    assert len(train_critic.traces) == 1


def test_backward_inside_reaches_a_history_that_began_outside(device):
    a, b = rl.tensor(1.0, requires_grad=True), rl.tensor(1.0, requires_grad=True)
    finish = rl.compile(lambda h: (h * 2).backward())
    finish(a + b)
    finish(a - b)
    assert (a.grad.item(), b.grad.item()) == (4, 0)


def test_a_compiled_model_repeats_no_matmul_when_the_loss_is_read_first():
    model = nn.Sequential(nn.Linear(6, 8), nn.GELU(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 3))

    def matmuls_in_backward(f):
        loss = (f(rl.random.normal(size=(5, 6))) ** 2).sum().materialize()
        plan = rl.explain(*rl.autograd.grad(loss, list(model.parameters())))
        return [kernel.kind for kernel in plan.kernels].count("contraction")

    assert matmuls_in_backward(rl.compile(model)) == matmuls_in_backward(model) == 5


def test_a_compiled_function_has_right_derivatives_of_higher_order(rng):
    x, w = (
        rl.tensor(rng.normal(size=(2, 2)), requires_grad=True, device="reference") for _ in "xw"
    )
    f = rl.compile(lambda x, w: (rl.exp(F.softmax(rl.tanh(x @ w) @ w, axis=1)), x.argmax(), w))
    assert rl.testing.gradcheck(f, [x, w], order=3)


def test_a_compiled_module_is_the_same_module(device):
    model, x = network().eval(), rl.ones((2, 6))
    compiled = rl.compile(model)
    assert isinstance(compiled, nn.Sequential)
    assert next(iter(nn.Sequential(compiled).parameters())) is model[0].weight
    assert list(compiled.state_dict()) == list(model.state_dict())
    expected = compiled(x).tolist()
    twins = [copy.deepcopy(compiled), pickle.loads(pickle.dumps(compiled))]
    with rl.no_grad():
        model[4].bias += 1
    assert_allclose(compiled(x).numpy(), np.add(expected, 1), rtol=1e-6)
    for twin in twins:
        assert twin(x).tolist() == expected and twin.traces == ["first call"]
    assert compiled.to(rl.float64)(x.astype(rl.float64)).dtype == rl.float64


def test_threads_may_share_a_compiled_function(device):
    total = rl.zeros(4)

    @rl.compile
    def add(x):
        total[...] += x

    def work():
        for _ in range(25):
            add(rl.ones(4, device=device))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.tolist() == [100] * 4 and len(add.traces) == 1
