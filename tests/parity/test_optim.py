"""Every optimizer and schedule against PyTorch's."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight as rl

OPTIMIZERS = [
    ("SGD", {}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1, "amsgrad": True}),
    ("Adam", {"weight_decay": 0.5, "decoupled_weight_decay": True, "maximize": True}),
    ("AdamW", {}),
    ("AdamW", {"lr": 0.1, "betas": (0.0, 0.6), "weight_decay": 0.3, "amsgrad": True}),
    ("AdamW", {"eps": 0.1, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "eps": 0.1, "weight_decay": 0.1, "momentum": 0.5, "centered": True}),
    ("RMSprop", {"maximize": True, "weight_decay": 0.1}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.3, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("Adagrad", {"lr": 0.3, "eps": 0.1, "maximize": True}),
    ("Adadelta", {}),
    ("Adadelta", {"lr": 0.5, "rho": 0.5, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    ("RAdam", {"lr": 0.1, "betas": (0.5, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("RAdam", {"weight_decay": 0.5, "decoupled_weight_decay": True, "maximize": True}),
    ("NAdam", {"lr": 0.1, "betas": (0.5, 0.6), "momentum_decay": 0.5, "weight_decay": 0.1}),
    ("Adamax", {"lr": 0.1, "betas": (0.5, 0.6), "eps": 0.01, "weight_decay": 0.1}),
    ("ASGD", {"lr": 0.1, "lambd": 0.3, "alpha": 0.5, "t0": 1, "weight_decay": 0.1}),
    ("Rprop", {"lr": 0.1, "etas": (0.3, 2.0), "step_sizes": (0.02, 0.3)}),
]
SHAPES = [(3, 4), (5,), ()]


def build(library, name, options, arrays):
    params = [library.tensor(array, requires_grad=True) for array in arrays]
    groups = [{"params": params[:2]}, {"params": params[2:], "lr": 0.05}]
    return params, getattr(library.optim, name)(groups, **options)


def draw(rng, dtype):
    if np.dtype(dtype).kind == "c":
        return [np.asarray(rng.normal(size=s) + 1j * rng.normal(size=s), dtype) for s in SHAPES]
    return [np.asarray(rng.normal(size=shape), dtype) for shape in SHAPES]


def step_together(ours, theirs, rng, dtype, steps):
    # PyTorch keeps some of their rates in float32.
    is_rounded = type(ours[1]).__name__ in ("NAdam", "ASGD")
    tolerance = 100 * np.finfo("float32" if is_rounded else dtype).eps
    for t in range(steps):
        grads = draw(rng, dtype)
        for library, (params, optimizer) in ((rl, ours), (torch, theirs)):
            for index, (param, grad) in enumerate(zip(params, grads, strict=True)):
                param.grad = None if index == 1 and t % 3 == 0 else library.tensor(grad)
            optimizer.step()
        for a, b in zip(ours[0], theirs[0], strict=True):
            assert_allclose(a.numpy(), b.detach().numpy(), tolerance, tolerance, strict=True)


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_steps_and_state_match(name, options, dtype, rng):
    arrays = draw(rng, dtype)
    ours, theirs = build(rl, name, options, arrays), build(torch, name, options, arrays)
    step_together(ours, theirs, rng, dtype, 6)
    found = ours[1].state_dict()
    for key, state in theirs[1].state_dict()["state"].items():
        for entry, value in state.items():
            assert_allclose(found["state"][key][entry].numpy(), value.numpy(), 1e-5, 1e-6)
    for own, other in zip(
        found["param_groups"], theirs[1].state_dict()["param_groups"], strict=True
    ):
        assert own.items() <= other.items()


@pytest.mark.parametrize(("name", "options"), OPTIMIZERS, ids=str)
def test_continues_from_a_pytorch_checkpoint(name, options, rng, tmp_path):
    arrays = draw(rng, "float32")
    theirs = build(torch, name, options, arrays)
    step_together(build(rl, name, options, arrays), theirs, rng, "float32", 3)
    torch.save(theirs[1].state_dict(), tmp_path / "optimizer.pt")
    ours = build(rl, name, {}, [param.detach().numpy() for param in theirs[0]])
    ours[1].load_state_dict(rl.load(tmp_path / "optimizer.pt"))
    step_together(ours, theirs, rng, "float32", 3)


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.3, "max_iter": 4},
        {"lr": 0.3, "max_iter": 9, "tolerance_grad": 1.0, "tolerance_change": 0.01},
        {"line_search_fn": "strong_wolfe", "max_iter": 6},
        {"line_search_fn": "strong_wolfe", "max_iter": 5, "max_eval": 50, "history_size": 2},
        {"line_search_fn": "strong_wolfe", "lr": 0.01, "max_iter": 3, "max_eval": 20},
        {"line_search_fn": "strong_wolfe", "lr": 30, "max_iter": 3, "max_eval": 9},
    ],
    ids=str,
)
def test_lbfgs_visits_the_same_points_and_takes_over_the_state(options, tmp_path):
    def start(library, point):
        x, y = (library.tensor(np.array(value), requires_grad=True) for value in point)
        optimizer, visited = library.optim.LBFGS([x, y], **options), []

        def closure():
            optimizer.zero_grad()
            visited.append((x.item(), y.item()))
            loss = (1 - x) ** 2 + 10 * (y - x**2) ** 2
            loss.backward()
            return loss

        return optimizer, closure, visited

    ours, theirs = start(rl, (-1.2, 1.0)), start(torch, (-1.2, 1.0))
    for optimizer, closure, _ in (ours, theirs) * 2:
        optimizer.step(closure)
    assert_allclose(ours[2], theirs[2], rtol=1e-6)

    torch.save(theirs[0].state_dict(), tmp_path / "optimizer.pt")
    ours = start(rl, [p.item() for p in theirs[0].param_groups[0]["params"]])
    ours[0].load_state_dict(rl.load(tmp_path / "optimizer.pt"))
    theirs[2].clear()
    for optimizer, closure, _ in (ours, theirs):
        optimizer.step(closure)
    assert_allclose(ours[2], theirs[2], rtol=1e-6)


@pytest.mark.parametrize("order", [1, 2, 3, float("inf")])
def test_clipping_matches(order, rng):
    grads, found = draw(rng, "float32"), []
    for library, home in ((rl, rl.optim), (torch, torch.nn.utils)):
        params, _ = build(library, "SGD", {}, grads)
        for param, grad in zip(params, grads, strict=True):
            param.grad = library.tensor(grad)
        norm = home.clip_grad_norm_(params, 1.0, order)
        home.clip_grad_value_(params, 0.2)
        found.append(np.concatenate([x.numpy().ravel() for x in (norm, *(p.grad for p in params))]))
    assert_allclose(*found, rtol=1e-5)


STEPS = 20
SCHEDULES = {
    "constant": lambda s, o: s.ConstantLR(o),
    "constant-other": lambda s, o: s.ConstantLR(o, 0.5, 9),
    "linear": lambda s, o: s.LinearLR(o),
    "linear-down": lambda s, o: s.LinearLR(o, 0.9, 0.0, 11),
    "exponential": lambda s, o: s.ExponentialLR(o, 0.9),
    "step": lambda s, o: s.StepLR(o, 3),
    "multistep": lambda s, o: s.MultiStepLR(o, [0, 4, 9, 9], 0.5),
    "cosine": lambda s, o: s.CosineAnnealingLR(o, 6, 0.0001),
    "restarts": lambda s, o: s.CosineAnnealingWarmRestarts(o, 4),
    "restarts-longer": lambda s, o: s.CosineAnnealingWarmRestarts(o, 2, 3, 0.0001),
    "one-cycle": lambda s, o: s.OneCycleLR(o, 0.5, STEPS),
    "one-cycle-other": lambda s, o: s.OneCycleLR(
        o, [0.5, 0.2], None, 4, 5, 0.22, "linear", True, [0.5, 0.6], 0.8, 10, 100, True
    ),
    "one-cycle-rate-only": lambda s, o: s.OneCycleLR(o, 0.5, STEPS, cycle_momentum=False),
    "lambda": lambda s, o: s.LambdaLR(o, [lambda t: 0.9**t, lambda t: t / 3]),
    "sequential": lambda s, o: s.SequentialLR(
        o, [s.LinearLR(o, 0.1, 1, 4), s.ConstantLR(o, 0.5, 2), s.CosineAnnealingLR(o, 11)], [4, 9]
    ),
    "sequential-absolute": lambda s, o: s.SequentialLR(
        o, [s.ExponentialLR(o, 0.5), s.CosineAnnealingWarmRestarts(o, 3)], [5]
    ),
    "polynomial": lambda s, o: s.PolynomialLR(o, 12, 2.5),
    "multiplicative": lambda s, o: s.MultiplicativeLR(o, lambda t: 1 - 0.5 / t),
    "cyclic": lambda s, o: s.CyclicLR(o, 0.01, [0.1, 0.2], 3),
    "cyclic-halving": lambda s, o: s.CyclicLR(o, [0.01, 0.02], 0.1, 2, 3, "triangular2"),
    "cyclic-decaying": lambda s, o: s.CyclicLR(o, 0.01, 0.1, 4, 1, "exp_range", 0.9),
    "cyclic-own": lambda s, o: s.CyclicLR(
        o, 0, 1, 2, scale_fn=lambda x: 1 / x, cycle_momentum=False
    ),
    "chained": lambda s, o: s.ChainedScheduler([s.LinearLR(o, 0.1, 1, 9), s.StepLR(o, 3, 0.5)]),
    "plateau": lambda s, o: s.ReduceLROnPlateau(o, patience=1),
    "plateau-other": lambda s, o: s.ReduceLROnPlateau(
        o, "max", 0.5, 0, 0.1, "abs", 2, [0.0002, 0.01], 1e-4
    ),
}


def scheduled(library, name, kind):
    _, optimizer = build(library, kind, {}, [np.zeros(shape) for shape in SHAPES])
    schedule = SCHEDULES[name](library.optim.lr_scheduler, optimizer)
    optimizer.step()
    return schedule


def test_every_optimizer_and_schedule_that_pytorch_has_is_compared():
    def shared(ours, theirs, base):
        names = [name for name in ours.__all__ if hasattr(theirs, name)]
        return {name for name in names if base in getattr(getattr(ours, name), "__mro__", ())[1:]}

    optimizers = shared(rl.optim, torch.optim, rl.optim.Optimizer)
    assert optimizers == {name for name, _ in OPTIMIZERS} | {
        "LBFGS",
        "Adafactor",
        "Muon",
        "SparseAdam",
    }
    ours, theirs = rl.optim.lr_scheduler, torch.optim.lr_scheduler
    compared = {type(scheduled(rl, name, "SGD")).__name__ for name in SCHEDULES}
    assert shared(ours, theirs, ours.LRScheduler) == compared


def follow(schedule, metrics):
    seen = []
    for metric in metrics:
        for group in schedule.optimizer.param_groups:
            seen.append((group["lr"], group["betas"][0] if "betas" in group else group["momentum"]))
        schedule.step(*[metric] * ("Plateau" in type(schedule).__name__))
    return seen


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
def test_schedules_match_and_take_over_the_state(name, kind, rng, tmp_path):
    metrics = rng.uniform(size=STEPS).tolist()
    theirs = scheduled(torch, name, kind)
    expected = follow(theirs, metrics[:7])
    torch.save([theirs.optimizer.state_dict(), theirs.state_dict()], tmp_path / "run.pt")
    expected += follow(theirs, metrics[7:])
    assert_allclose(follow(scheduled(rl, name, kind), metrics), expected, 1e-9, 1e-15)

    ours = scheduled(rl, name, kind)
    for part, state in zip((ours.optimizer, ours), rl.load(tmp_path / "run.pt"), strict=True):
        part.load_state_dict(state)
    assert_allclose(follow(ours, metrics[7:]), expected[14:], 1e-9, 1e-15)


@pytest.mark.parametrize("name", ["restarts", "restarts-longer"])
def test_restarts_take_fractional_epochs(name):
    ours, theirs = scheduled(rl, name, "SGD"), scheduled(torch, name, "SGD")
    for epoch in np.arange(0, 12, 0.35):
        ours.step(epoch)
        theirs.step(epoch)
        assert_allclose(ours.get_last_lr(), theirs.get_last_lr())


@pytest.mark.parametrize(
    "make",
    [
        lambda s, o, t: s.StepLR(o, 2, last_epoch=t),
        lambda s, o, t: s.ExponentialLR(o, 0.5, last_epoch=t),
        lambda s, o, t: s.LinearLR(o, total_iters=8, last_epoch=t),
        lambda s, o, t: s.CosineAnnealingLR(o, 9, last_epoch=t),
        lambda s, o, t: s.LambdaLR(o, lambda t: 1 / (1 + t), last_epoch=t),
        lambda s, o, t: s.OneCycleLR(o, 0.5, STEPS, last_epoch=t),
    ],
)
def test_last_epoch_resumes_the_curve(make):
    def new(library):
        return build(library, "SGD", {}, [np.zeros(shape) for shape in SHAPES])[1]

    theirs = make(torch.optim.lr_scheduler, new(torch), -1)
    theirs.optimizer.step()
    optimizer = new(rl)
    found = follow(make(rl.optim.lr_scheduler, optimizer, -1), range(4))
    found += follow(make(rl.optim.lr_scheduler, optimizer, 3), range(6))
    assert_allclose(found, follow(theirs, range(10)))
