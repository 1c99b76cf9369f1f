import random
import signal

import numpy as np
import pytest

import rushlight as rl
from rushlight import data, nn, train
from rushlight.runtime import cache
from rushlight.train.state import checkpoints
from tests.train import problem


class At(train.Callback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, learner, loss):
        if learner.position.step == self.step:
            self.action(learner)


def interrupt(_):
    signal.raise_signal(signal.SIGINT)


def crash(_):
    raise ZeroDivisionError


def fit(folder, callback=None, *, resume=False, **options):
    """A resumed run gets other initial weights and random state, which must not matter."""
    callbacks = [callback or At(0, None)]
    learner = problem.learner(folder, seed=int(resume), callbacks=callbacks, **options)
    learner.fit(*problem.loaders(), epochs=3, resume=resume)
    return learner


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("step", [4, 6])
@pytest.mark.parametrize("compile", [False, True])
def test_ctrl_c_saves_a_run_that_resumes_to_the_same_bits(step, compile, device, tmp_path):
    fit(tmp_path / "whole", compile=compile)
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "broken", At(step, interrupt), compile=compile)
    assert rl.load(tmp_path / "broken/last.safetensors")["position"]["step"] == step
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    fit(tmp_path / "broken", resume=True, compile=compile)
    assert problem.outcome(tmp_path / "broken") == problem.outcome(tmp_path / "whole")


@pytest.mark.parametrize("step", [2, 11])
def test_steps_after_the_last_checkpoint_are_done_and_logged_once(step, tmp_path):
    fit(tmp_path / "whole")
    with pytest.raises(ZeroDivisionError):
        fit(tmp_path / "broken", At(step, crash))
    fit(tmp_path / "broken", resume=True)
    assert problem.outcome(tmp_path / "broken") == problem.outcome(tmp_path / "whole")


def test_a_crash_between_the_best_and_the_last_checkpoint_loses_nothing(tmp_path, monkeypatch):
    def write_and_crash(state, path):
        write(state, path)
        if path.name == "best.safetensors":
            crash(None)

    fit(tmp_path / "whole")
    write = checkpoints.write
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(checkpoints, "write", write_and_crash)
        fit(tmp_path / "broken")
    fit(tmp_path / "broken", resume=True)
    assert problem.outcome(tmp_path / "broken") == problem.outcome(tmp_path / "whole")


def test_a_stopped_run_can_be_resumed(tmp_path):
    fit(tmp_path / "whole")
    assert fit(tmp_path / "broken", At(8, train.Learner.stop)).position.step == 8
    fit(tmp_path / "broken", resume=True)
    assert problem.outcome(tmp_path / "broken") == problem.outcome(tmp_path / "whole")


def test_ctrl_c_cuts_validation_short_and_keeps_the_epoch(tmp_path):
    batches, valid = problem.loaders()
    seen = []

    class Interrupted:
        def __iter__(self):
            for batch in valid:
                seen.append(interrupt(batch))
                yield batch

    problem.learner(tmp_path / "whole").fit(batches, valid, epochs=2)
    learner = problem.learner(tmp_path / "broken")
    with pytest.raises(KeyboardInterrupt):
        learner.fit(batches, Interrupted(), epochs=2)
    assert (len(seen), rl.load(learner.folder / "last.safetensors")["position"]["step"]) == (1, 6)
    learner.fit(batches, valid, epochs=2)
    assert problem.outcome(tmp_path / "broken") == problem.outcome(tmp_path / "whole")


def test_a_second_ctrl_c_does_not_wait(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path, At(2, lambda _: [interrupt(_), interrupt(_)]))
    assert rl.load(tmp_path / "last.safetensors")["position"]["step"] == 0


def test_termination_saves_too(tmp_path):
    with pytest.raises(SystemExit, match="143"):
        fit(tmp_path, At(2, lambda _: signal.raise_signal(signal.SIGTERM)))
    assert rl.load(tmp_path / "last.safetensors")["position"]["step"] == 2


def test_other_generators_and_a_plateau_schedule_resume(tmp_path):
    def run(name, seed, epochs):
        def jitter(item):
            return item[0] + np.float32(random.gauss() + np.random.normal()), item[1]

        random.seed(seed)
        np.random.seed(seed)
        dataset = data.MapDataset(list(zip(*problem.columns(), strict=True)), jitter)
        loader = data.DataLoader(dataset, 8, shuffle=True, generator=rl.random.Generator(seed))
        learner = problem.learner(tmp_path / name, seed, step_scheduler=None)
        learner.epoch_scheduler = rl.optim.lr_scheduler.ReduceLROnPlateau(
            learner.optimizer, patience=1, threshold=0.9
        )
        return learner.fit(loader, epochs=epochs, resume=True)

    assert run("whole", 0, 4)[-1]["lr"] == pytest.approx(0.003)
    run("broken", 0, 2)
    run("broken", 1, 4)
    assert problem.outcome(tmp_path / "broken") == problem.outcome(tmp_path / "whole")


NOISE = np.random.default_rng()


class Jittered:
    """A data set and a sampler, each with a generator of its own."""

    def __init__(self, seed):
        self.rngs = {"items": np.random.default_rng(seed), "order": random.Random(seed)}
        self.columns = problem.columns(24)

    def __len__(self):
        return 24

    def __getitem__(self, index):
        x, y = self.columns
        return x[index] + np.float32(self.rngs["items"].normal()), y[index]

    def __iter__(self):
        return iter(self.rngs["order"].sample(range(24), 24))


class Stream:
    def __iter__(self):
        x, y = problem.columns(24)
        for rows in np.random.permutation(24).reshape(-1, 4):
            yield x[rows], y[rows]


class Shaking(train.Callback):
    def on_fit_start(self, learner):
        self.rng = np.random.RandomState(0)

    def on_step_end(self, learner, loss):
        learner.optimizer.param_groups[0]["lr"] = self.rng.uniform(0.01, 0.02)


@pytest.mark.parametrize("step", [6, 9])
@pytest.mark.parametrize("source", ["no workers", "a worker", "a stream"])
def test_generators_of_the_user_resume_wherever_they_are_kept(source, step, tmp_path):
    def run(name, seed, stop=0):
        def loss(output, target):
            noise = own.normal(size=output.shape) + float(NOISE.normal())
            return nn.functional.cross_entropy(output * noise, target)

        np.random.seed(seed)
        NOISE.bit_generator.state = np.random.PCG64(seed).state
        own, items = rl.random.Generator(seed), Jittered(seed)
        loader = data.DataLoader(items, 4, sampler=items, num_workers=int(source == "a worker"))
        callbacks = [Shaking(), At(stop, train.Learner.stop)]
        learner = problem.learner(tmp_path / name, seed, callbacks=callbacks, step_scheduler=None)
        learner.loss = loss
        learner.fit(Stream() if source == "a stream" else loader, epochs=3, resume=True)
        return problem.comparable(learner.model.state_dict())

    run("broken", 0, stop=step)
    assert run("broken", 1) == run("whole", 0)


def test_a_generator_that_the_resumed_run_lacks_is_named(tmp_path):
    learner = problem.learner(tmp_path)
    learner.model.crowd = [{"rng": random.Random(n)} for n in range(300)]
    learner.fit(problem.loaders()[0], epochs=1)
    with pytest.warns(UserWarning, match=r"model.crowd\[299\]\['rng'\]"):
        problem.learner(tmp_path).fit(problem.loaders()[0], epochs=2, resume=True)


@pytest.mark.parametrize("compile", [False, True])
def test_batches_of_many_lengths_make_few_plans_and_resume(compile, counting, tmp_path):
    rng = np.random.default_rng(0)
    shapes = [(rng.integers(2, 9), length) for length in rng.permutation(range(5, 35))]
    batches = [(rng.integers(11, size=shape), rng.integers(11, size=shape)) for shape in shapes]

    def loss(output, target):
        return nn.functional.cross_entropy(output.reshape(-1, 11), target.reshape(-1))

    def run(name, stop=0):
        rl.random.seed(0)
        model = nn.Sequential(nn.Embedding(11, 8), nn.Dropout(0.1), nn.Linear(8, 11))
        options = {"callbacks": [At(stop, train.Learner.stop)], "compile": compile}
        optimizer = rl.optim.Adam(model.parameters())
        rl.materialize(*model.parameters())
        train.Learner(
            model, loss, optimizer, folder=tmp_path / name, progress=False, **options
        ).fit(batches, epochs=1, resume=True)

    with counting() as work:
        run("whole")
    assert work.plans_made <= 10
    run("broken", stop=13)
    cache.clear()  # As in a new process, which meets the shapes in another order.
    run("broken")
    assert problem.outcome(tmp_path / "broken") == problem.outcome(tmp_path / "whole")


def test_a_loss_of_nan_spares_the_last_checkpoint(tmp_path):
    x, y = problem.columns()
    batches = [(x[:8], y[:8])] * 3 + [(x[:8] * np.nan, y[:8])]
    with pytest.raises(train.DivergedError, match="loss is nan at step 4"):
        problem.learner(tmp_path, checkpoint_every=1).fit(batches, epochs=1)
    saved = rl.load(tmp_path / "last.safetensors")
    assert saved["position"]["step"] == 3
    assert all(np.isfinite(x.numpy()).all() for x in saved["model"].values())


def test_weights_that_a_finite_loss_spoiled_are_not_saved(tmp_path):
    learner = problem.learner(tmp_path, checkpoint_every=1)
    learner.loss = lambda output, _: rl.sqrt((output * 0).sum())
    with pytest.raises(train.DivergedError, match="is not finite after step 1"):
        learner.fit(problem.loaders()[0], epochs=1)
    assert rl.load(tmp_path / "last.safetensors")["position"]["step"] == 0


def test_a_checkpoint_that_does_not_fit_is_refused_and_kept(tmp_path):
    fit(tmp_path, At(2, train.Learner.stop))
    path = tmp_path / "last.safetensors"
    before = path.read_bytes()
    with pytest.raises(ValueError, match="step_scheduler"):
        fit(tmp_path, resume=True, step_scheduler=None)
    with pytest.raises(ValueError, match="epoch of 6 batches, but this data has 2"):
        problem.learner(tmp_path).fit(problem.loaders()[1], epochs=1, resume=True)
    assert path.read_bytes() == before

    for state, message in (({**rl.load(path), "version": 99}, "format 99"), ({}, "not a Learner")):
        rl.save(state, path)
        with pytest.raises(ValueError, match=message):
            fit(tmp_path, resume=True)


def test_a_new_run_never_takes_anothers_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, second = (fit(None, At(1, train.Learner.stop)).folder for _ in range(2))
    assert first != second and first.parent.name == "runs"
    before = {path: path.read_bytes() for path in first.iterdir()}
    with pytest.raises(FileExistsError, match="resume=True"):
        fit(first)
    assert {path: path.read_bytes() for path in first.iterdir()} == before

    (tmp_path / "log.jsonl").write_text("someone else's")
    with pytest.raises(FileExistsError, match="log.jsonl"):
        fit(tmp_path, resume=True)
    with pytest.raises(ValueError, match="needs the run's folder"):
        fit(None, resume=True)


def test_a_live_run_keeps_others_out(tmp_path):
    with pytest.raises(BlockingIOError, match="right now"):
        fit(tmp_path, At(1, lambda _: fit(tmp_path, resume=True)))
