"""Optimizers inside `compile`: numbers change freely, and anything else traces again."""

import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import optim


class Run:
    """A compiled or a plain training step."""

    def __init__(self, make, compiled=True):
        self.w = w = rl.tensor([0.0, 0.0], requires_grad=True)
        self.optimizer = optimizer = make([w])

        def step(grad):
            optimizer.zero_grad()
            (w * grad).sum().backward()
            optim.clip_grad_norm_([w], 4.0)
            optimizer.step()

        self.step = rl.compile(step) if compiled else step


def test_adam_follows_its_rates_in_one_trace(device):
    run, seen = Run(optim.Adam), []
    for rate in (0.1, 0.1, 0.01, 0):
        run.optimizer.param_groups[0]["lr"] = rate
        run.step(rl.ones(2))
        seen.append(run.w[0].item())
    assert_allclose(seen, [-0.1, -0.2, -0.21, -0.21], rtol=1e-6)
    assert len(run.step.traces) == 1


@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW, optim.RMSprop])
def test_one_cycle_needs_one_trace(kind, device):
    compiled, plain = Run(kind), Run(kind, compiled=False)
    for run in (compiled, plain):
        schedule = optim.lr_scheduler.OneCycleLR(run.optimizer, 0.5, 6)
        for t in range(6):
            run.step(rl.tensor([1.0 + t, -2.0]))
            schedule.step()
    assert_allclose(compiled.w.numpy(), plain.w.numpy(), rtol=1e-6)
    assert len(compiled.step.traces) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda optimizer: optimizer.param_groups[0].update(weight_decay=0.5),
        lambda optimizer: optimizer.param_groups[0].update(amsgrad=True),
        lambda optimizer: optimizer.load_state_dict(optimizer.state_dict()),
        lambda optimizer: optimizer.state.clear(),
    ],
    ids=["decay", "flag", "loaded", "cleared"],
)
def test_other_changes_are_noticed(change, device):
    compiled, plain = Run(optim.Adam), Run(optim.Adam, compiled=False)
    for run in (compiled, plain):
        for t in range(6):
            if t == 2:
                change(run.optimizer)
            run.step(rl.tensor([3.0 - t, -2.0]))
    assert_allclose(compiled.w.numpy(), plain.w.numpy(), rtol=1e-6)
    steps = [run.optimizer.state[run.w]["step"].item() for run in (compiled, plain)]
    assert steps[0] == steps[1]


def test_a_schedule_refuses_to_be_traced():
    schedule = optim.lr_scheduler.StepLR(optim.SGD([rl.zeros(1, requires_grad=True)]), 1)
    with pytest.raises(rl.TraceError, match="outside"):
        rl.compile(lambda: schedule.step())()


def test_accumulation_needs_a_trace_for_each_branch_whatever_the_rate(device):
    w = rl.tensor([0.0], requires_grad=True)
    optimizer = optim.SGD([w], momentum=0.5)

    @rl.compile
    def step(is_last):
        w.sum().backward()
        if is_last:
            optimizer.step()
            optimizer.zero_grad()

    for rate in (1.0, 0.5, 0.25):
        optimizer.param_groups[0]["lr"] = rate
        step(False)
        step(True)
    assert w.item() == -(2 * 1.0 + 3 * 0.5 + 3.5 * 0.25)
    assert len(step.traces) == 2
