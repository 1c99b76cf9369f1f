"""Loops whose memory is flat under eager execution are flat here, and settle on their plans."""

import threading
import weakref
from collections import deque

import numpy as np
import pytest

import rushlight as rl
from rushlight import nn
from rushlight.lazy import backlog, evaluation, histories, holders

# The limits are scaled down to a few batches, and each loop runs well past them.
BATCH = np.random.default_rng(0).normal(size=(64, 512)).astype(np.float32)
LIMIT, TURNS = 4, 40


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(backlog, "MAX_BYTES", LIMIT * BATCH.nbytes)
    monkeypatch.setattr(histories, "MAX_BYTES", LIMIT * BATCH.nbytes)
    monkeypatch.setattr(evaluation, "SWEEP_BYTES", LIMIT * BATCH.nbytes // 4)
    monkeypatch.setattr(backlog, "_LIGHT_BYTES", 1 << 10)
    # What other tests have left unread would put off the next sweep.
    monkeypatch.setattr(holders.current, "backlog", holders.Backlog())
    monkeypatch.setattr(type(holders.current), "_orphans", deque())


class Batches:
    """Fresh batches, and the most that have been in memory at once."""

    def __init__(self):
        self.most, self._memories = 0, []

    def __len__(self):
        return TURNS

    def __iter__(self):
        for _ in range(TURNS):
            x = rl.tensor(BATCH)
            self._memories.append(weakref.ref(x._node.data))
            self.most = max(self.most, sum(memory() is not None for memory in self._memories))
            yield x


def network(norm=nn.Identity):
    rl.random.seed(0)
    return nn.Sequential(nn.Linear(512, 4), norm(4), nn.Tanh(), nn.Linear(4, 2))


def differentiated(model, x):
    loss = model(x).mean()
    loss.backward()
    return loss


def dropped(model, batches):
    for x in batches:
        differentiated(model, x)


def kept(model, batches):
    return [differentiated(model, x) for x in batches]


def added_up(model, batches):
    total = 0
    for x in batches:
        total += differentiated(model, x)
        total.item()


def through_a_compiled_model(model, batches):
    return kept(rl.compile(model), batches)


def by_a_compiled_function(model, batches):
    step = rl.compile(differentiated)
    return [step(model, x) for x in batches]


@pytest.mark.parametrize("norm", [nn.Identity, nn.BatchNorm1d])
@pytest.mark.parametrize(
    "loop", [dropped, kept, added_up, through_a_compiled_model, by_a_compiled_function]
)
def test_accumulation_keeps_only_a_few_batches(loop, norm):
    model, once, batches = network(norm), network(norm), Batches()
    loop(model, batches)
    differentiated(once, rl.tensor(BATCH))
    assert batches.most <= 3 * LIMIT
    expected = TURNS * once[0].weight.grad.numpy()
    np.testing.assert_allclose(model[0].weight.grad.numpy(), expected, rtol=1e-3, atol=1e-4)


def test_a_learner_accumulates_in_a_few_batches(tmp_path):
    batches, model = Batches(), network()

    class Learner(rl.train.Learner):
        def compute(self, batch, inputs=iter(batches)):  # noqa: B008
            return super().compute((next(inputs), batch[1]))

    optimizer, targets = rl.optim.SGD(model.parameters()), rl.zeros((64, 2))
    learner = Learner(
        model, nn.MSELoss(), optimizer, accumulate=TURNS, folder=tmp_path, progress=False
    )
    learner.fit([(targets, targets)] * TURNS, epochs=1)
    assert 1 <= batches.most <= 3 * LIMIT


def test_only_old_histories_are_released_and_never_those_that_are_retained():
    model = network()
    retained = model(rl.tensor(BATCH)).mean()
    retained.backward(retain_graph=True)
    losses = kept(model, Batches())
    losses[-1].backward()
    retained.backward()
    with pytest.raises(rl.GradientError, match=r"test_flat_loops\.py.*retain_graph=True"):
        losses[0].backward()
    assert losses[0].item() == pytest.approx(retained.item())


@pytest.mark.parametrize("tracking", [False, True])
@pytest.mark.parametrize("read", [False, True])
def test_unread_predictions_and_statistics_keep_only_a_few_batches(tracking, read):
    model, batches, predictions = network(nn.BatchNorm1d), Batches(), []
    with rl.set_grad_enabled(tracking):
        for x in batches:
            logits = model(x)
            if read:
                logits.sum().item()
            predictions.append(logits.argmax(1))
    assert batches.most <= 3 * LIMIT
    assert predictions[0].tolist() == logits.numpy().argmax(1).tolist()
    assert model[1].num_batches_tracked.item() == TURNS


def test_results_that_short_lived_threads_leave_keep_only_a_few_batches():
    batches, results = Batches(), []
    inputs = iter(batches)
    for _ in range(TURNS):
        thread = threading.Thread(target=lambda: results.append(next(inputs).max()))
        thread.start()
        thread.join()
    assert batches.most <= 3 * LIMIT
    assert {x.item() for x in results} == {BATCH.max()}


@pytest.mark.parametrize("finish", [lambda x: x, rl.Tensor.numpy], ids=["tensor", "array"])
def test_the_copy_of_a_slice_lets_go_of_its_base(finish):
    batches = Batches()
    columns = [finish(x[:, 3].copy()) for x in batches]
    assert batches.most <= 3 * LIMIT
    assert np.asarray(columns[0]).flags.c_contiguous
    assert columns[0].tolist() == BATCH[:, 3].tolist()


@pytest.mark.parametrize(("depth", "accumulate"), [(2, 1), (2, 3), (30, 1)])
def test_a_training_loop_settles_on_its_plans(depth, accumulate, counting, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(holders.current, "backlog", holders.Backlog())
    layers = [x for _ in range(depth) for x in (nn.Linear(4, 4), nn.BatchNorm1d(4), nn.GELU())]
    model, log = nn.Sequential(*layers).to("reference"), []
    optimizer = rl.optim.SGD(model.parameters(), momentum=0.9)

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            for _ in range(accumulate):
                x = rl.tensor(BATCH[:3, :4], device="reference")
                log.append(differentiated(model, x).detach() * 2)
            optimizer.step()

    train(3)
    with counting() as work:
        train(8)
    assert (work.plans_made, work.plans_run) == (0, 8 * accumulate)
