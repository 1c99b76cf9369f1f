"""Each schedule against its closed form, for a base rate of 2."""

from math import cos, pi

import pytest

import rushlight as rl
from rushlight.optim import SGD, Adagrad, Adam
from rushlight.optim import lr_scheduler as schedules

STEPS = 12


def wave(share):
    return (1 + cos(pi * share)) / 2


CURVES = {
    "constant": (lambda o: schedules.ConstantLR(o, 0.25, 3), lambda t: 0.5 if t < 3 else 2),
    "linear": (lambda o: schedules.LinearLR(o, 1, 0, 4), lambda t: max(2 - t / 2, 0)),
    "exponential": (lambda o: schedules.ExponentialLR(o, 0.5), lambda t: 2 * 0.5**t),
    "step": (lambda o: schedules.StepLR(o, 3, 0.5), lambda t: 2 * 0.5 ** (t // 3)),
    "multistep": (
        lambda o: schedules.MultiStepLR(o, [7, 2, 7], 0.5),
        lambda t: 2 * 0.5 ** ((t >= 2) + 2 * (t >= 7)),
    ),
    "cosine": (lambda o: schedules.CosineAnnealingLR(o, 5, 0.5), lambda t: 0.5 + 1.5 * wave(t / 5)),
    "restarts": (
        lambda o: schedules.CosineAnnealingWarmRestarts(o, 4, 2),
        lambda t: 2 * wave(t / 4 if t < 4 else (t - 4) / 8),
    ),
    "one-cycle": (
        lambda o: schedules.OneCycleLR(
            o, 8, STEPS, pct_start=0.25, anneal_strategy="linear", div_factor=4, final_div_factor=2
        ),
        lambda t: 2 + 3 * t if t <= 2 else 8 - 7 * (t - 2) / 9,
    ),
    "noam": (
        lambda o: schedules.NoamLR(o, 16, 4),
        lambda t: (t + 1) / 16 if t < 4 else 0.5 / (t + 1) ** 0.5,
    ),
    "lambda": (lambda o: schedules.LambdaLR(o, lambda t: 1 / (1 + t)), lambda t: 2 / (1 + t)),
    "sequential": (
        lambda o: schedules.SequentialLR(
            o, [schedules.LinearLR(o, 0.25, 1, 3), schedules.CosineAnnealingLR(o, 9)], [3]
        ),
        lambda t: 0.5 + t / 2 if t < 3 else 2 * wave((t - 3) / 9),
    ),
}


def new_optimizer(kind=SGD):
    return kind([rl.zeros(1, requires_grad=True)], lr=2.0)


def rates(schedule, count):
    found = []
    for _ in range(count):
        found.append(schedule.optimizer.param_groups[0]["lr"])
        assert schedule.get_last_lr() == found[-1:]
        schedule.step()
    return found


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("pause", [0, 2, 5])
def test_follows_its_curve_across_a_save(name, pause, tmp_path):
    make, curve = CURVES[name]
    first, second = make(new_optimizer()), make(new_optimizer())
    found = rates(first, pause)
    rl.save([first.optimizer.state_dict(), first.state_dict()], tmp_path / "run")
    for part, state in zip((second.optimizer, second), rl.load(tmp_path / "run"), strict=True):
        part.load_state_dict(state)
    found += rates(second, STEPS - pause)
    assert found == pytest.approx([curve(t) for t in range(STEPS)])


def test_relative_schedules_combine():
    optimizer = new_optimizer()
    both = schedules.ExponentialLR(optimizer, 0.5), schedules.StepLR(optimizer, 2, 0.25)
    for schedule in both * 2:
        schedule.step()
    assert optimizer.param_groups[0]["lr"] == 2 * 0.5**2 * 0.25


def test_one_cycle_moves_the_first_beta_the_other_way_and_ends():
    optimizer = new_optimizer(Adam)
    schedule = schedules.OneCycleLR(optimizer, 1, epochs=2, steps_per_epoch=2, pct_start=0.5)
    seen = []
    for _ in range(4):
        seen.append(optimizer.param_groups[0]["betas"][0])
        schedule.step()
    assert seen == pytest.approx([0.95, 0.85, 0.9, 0.95])
    with pytest.raises(ValueError, match="4 total_steps"):
        schedule.step()


def test_plateau_cuts_after_its_patience_and_respects_its_floor():
    schedule = schedules.ReduceLROnPlateau(new_optimizer(), factor=0.5, patience=1, min_lr=0.75)
    found = []
    for loss in [3, 2, 2, rl.tensor(2.5), 1, float("nan"), 1, 1, 1]:
        schedule.step(loss)
        found += schedule.get_last_lr()
    assert found == [2, 2, 2, 1, 1, 1, 0.75, 0.75, 0.75]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda o: schedules.StepLR(o, 0), "step_size"),
        (lambda o: schedules.StepLR(o, 2, last_epoch=3), "initial_lr"),
        (lambda o: schedules.LambdaLR(o, [abs, abs]), "each of 1 groups"),
        (lambda o: schedules.OneCycleLR(o, 1), "total_steps"),
        (lambda o: schedules.OneCycleLR(new_optimizer(Adagrad), 1, 5), "no momentum"),
        (lambda o: schedules.SequentialLR(o, [schedules.LinearLR(o)], [2]), "milestones"),
        (
            lambda o: schedules.StepLR(o, 2).load_state_dict(schedules.LinearLR(o).state_dict()),
            "not from StepLR",
        ),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make(new_optimizer())


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("order", ["optimizer first", "schedule first", "schedule alone"])
def test_resumes_in_any_order_of_making_and_loading(name, order):
    make, curve = CURVES[name]
    first, optimizer = make(new_optimizer()), new_optimizer()
    rates(first, 5)
    if order == "optimizer first":
        optimizer.load_state_dict(first.optimizer.state_dict())
    second = make(optimizer)
    second.load_state_dict(first.state_dict())
    if order == "schedule first":
        optimizer.load_state_dict(first.optimizer.state_dict())
    assert optimizer.param_groups[0]["momentum"] == first.optimizer.param_groups[0]["momentum"]
    assert rates(second, STEPS - 5) == pytest.approx([curve(t) for t in range(5, STEPS)])


@pytest.mark.parametrize("loaded_first", [False, True])
@pytest.mark.parametrize("rate", [0.125, 0.5])  # The second is also where the schedules start.
def test_a_loaded_schedule_keeps_a_rate_that_something_else_changed(loaded_first, rate):
    def make(optimizer):
        return schedules.LinearLR(optimizer, 0.5), schedules.ConstantLR(optimizer, 0.5)

    old, new = new_optimizer(), new_optimizer()
    saved = make(old)
    for schedule in saved * 2:
        schedule.step()
    old.param_groups[0]["lr"] = rate
    if loaded_first:
        new.load_state_dict(old.state_dict())
    again = make(new)
    if not loaded_first:
        new.load_state_dict(old.state_dict())
    for schedule, source in zip(again, saved, strict=True):
        schedule.load_state_dict(source.state_dict())
    assert new.param_groups[0]["lr"] == rate


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize("start", [-5.0, 5.0])
@pytest.mark.parametrize(("gain", "rate"), [(0, 1), (0.01, 1), (1, 2)])
def test_plateau_asks_the_same_share_of_either_sign(mode, start, gain, rate):
    schedule = schedules.ReduceLROnPlateau(new_optimizer(), mode, 0.5, patience=1, threshold=0.1)
    for step in range(3):
        schedule.step(start + step * gain * (1 if mode == "max" else -1))
    assert schedule.get_last_lr() == [rate]
