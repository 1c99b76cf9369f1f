"""No update, loss or metric may depend on how the data is cut into batches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax

import rushlight as rl
from rushlight import data, distributed, nn, optim, train
from rushlight.nn import functional as F
from tests.train import problem

X, Y = problem.padded_columns()
WEIGHT = [0.2, 1.0, 5.0]


def flattened(output, target):
    return F.cross_entropy(output.mT.reshape(-1, 3), target.reshape(-1), label_smoothing=0.1)


def by_hand(output, target):
    """Masked means with each usual guard against an empty mask, beside a mean over items."""
    mask = target != -100
    losses = F.cross_entropy(output, target, reduction="none")
    shares = rl.tensor(WEIGHT)[target.clip(0)] * mask
    first = (losses * shares).sum() / shares.sum().clip(min=1e-9)
    second = (output[:, 0, 1:] ** 2 * mask[:, 1:]).sum() / (mask[:, 1:].sum(axis=1).sum() + 1e-9)
    third = F.cross_entropy(output, target, reduction="sum") / mask.T.reshape(-1).sum()
    return (first + second / 4) * 0.5 + third - 0.1 * output.mean()


def scanned(output, target):
    def step(carries, slices, _):
        return [carries[0] + F.cross_entropy(*slices)], []

    steps = [rl.permute_dims(output, (2, 0, 1))[:2], target.T[:2]]
    return rl.scan(step, [rl.zeros(())], steps)[0][0]


def weighted_errors(output, target):
    return F.mse_loss(output[:, 0], target.clip(0, 2), weight=target.clip(-1, 2) + 1)


LOSSES = {
    "by hand": lambda: by_hand,
    "scanned": lambda: scanned,
    "layer": nn.CrossEntropyLoss,
    "weights": lambda: nn.CrossEntropyLoss(rl.tensor(WEIGHT)),
    "flattened": lambda: flattened,
    "weighted errors": lambda: weighted_errors,
    "mixed": lambda: problem.mixed_loss,
    "compiled": lambda: rl.compile(problem.mixed_loss),
    "checkpointed": lambda: rl.checkpoint(problem.mixed_loss),
}


def loader(batch_size, y=Y):
    return data.DataLoader(data.TensorDataset(X, y), batch_size)


def learner(folder, loss, lr=0.5, model=None, **options):
    rl.random.seed(0)
    model = model() if model else nn.Conv1d(2, 3, 1)
    optimizer = optim.SGD(model.parameters(), lr=lr)
    return train.Learner(model, loss, optimizer, folder=folder, progress=False, **options)


def assert_same_state(ours, expected):
    for key, value in expected.state_dict().items():
        assert_allclose(ours.state_dict()[key].numpy(), value.numpy(), atol=2e-6, err_msg=key)


def plain_loop(loss, batch_size, y=Y):
    plain = learner(None, loss)
    for inputs, target in [*loader(batch_size, y)] * 2:
        plain.optimizer.zero_grad()
        loss(plain.model(inputs), target).backward()
        plain.optimizer.step()
    return plain.model


@pytest.mark.filterwarnings("ignore::rushlight.transforms.RetraceWarning")
@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_accumulated_batches_update_as_one(name, compile, tmp_path):
    loss = LOSSES[name]()
    expected = plain_loop(loss, 6)
    # The second batch has no labels at all, and the last group has batches of 2 and 1.
    cut = learner(tmp_path / "cut", loss, accumulate=3, compile=compile)
    history = cut.fit(loader(2), loader(4), epochs=2)
    assert_same_state(cut.model, expected)
    whole = learner(tmp_path / "whole", loss, compile=compile).fit(loader(6), loader(9), epochs=2)
    for ours, theirs in zip(history, whole, strict=True):
        assert problem.comparable(ours) == pytest.approx(problem.comparable(theirs), rel=1e-5)


@pytest.mark.filterwarnings("ignore::rushlight.transforms.RetraceWarning")
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("batch_size", [1, 4])
def test_logged_values_are_those_of_all_the_data(name, batch_size, tmp_path):
    def hits(output, target):
        return (output.argmax(axis=1) == target).sum() / (target != -100).sum()

    metrics = [train.Accuracy(), flattened, train.Mean(hits, ignore_index=-100)]
    metrics.append(train.Mean(hits, "bare"))
    still = learner(tmp_path, LOSSES[name](), lr=0, metrics=metrics)
    (record,) = still.fit(loader(batch_size), loader(batch_size), epochs=1)
    output, target = still.predict(loader(9)), rl.tensor(Y)
    accuracy = np.mean((output.numpy().argmax(axis=1) == Y)[Y >= 0])
    for part in ("train", "valid"):
        assert record[f"{part}_loss"] == pytest.approx(still.loss(output, target).item(), rel=1e-5)
        assert record[f"{part}_flattened"] == pytest.approx(flattened(output, target).item())
        assert record[f"{part}_accuracy"] == accuracy == pytest.approx(record[f"{part}_hits"])
        assert record[f"{part}_bare"] == pytest.approx(accuracy)


def test_a_weighted_loss_over_batches_is_its_formula(device):
    still = learner(None, nn.CrossEntropyLoss(rl.tensor(WEIGHT)))
    logs = log_softmax(still.predict(loader(9)).numpy(), axis=1).transpose(0, 2, 1)[Y >= 0]
    labels = Y[Y >= 0]
    expected = np.average(-logs[np.arange(len(labels)), labels], weights=np.take(WEIGHT, labels))
    assert still.evaluate(loader(2))["loss"] == pytest.approx(expected, rel=1e-5)
    assert np.isnan(still.evaluate(loader(2, np.full_like(Y, -100)))["loss"])


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_mean_for_each_item_stays_one(batch_size, tmp_path):
    def loss(output, target):
        weight = rl.tensor(WEIGHT)
        losses = [F.cross_entropy(o.T, t, weight) for o, t in zip(output, target, strict=True)]
        shares = weight[target]
        own = [(o[0] * s).sum() / s.sum() for o, s in zip(output, shares, strict=True)]
        by_class = (output.mean(axis=(0, 2)) * weight).sum() / weight.sum()
        return sum(losses + own) / len(losses) + by_class

    y = np.maximum(Y, 0)
    cut = learner(tmp_path, loss, accumulate=6 // batch_size)
    cut.fit(loader(batch_size, y), epochs=2)
    assert_same_state(cut.model, plain_loop(loss, 6, y))


def test_a_mean_by_hand_is_heard_in_slices_of_the_data_and_after_its_count_is_read():
    def loss(output, target):
        count = (target >= 0).sum()
        mean = (output[:, 0] * (target >= 0)).sum() / count if count > 0 else output.sum() * 0
        mean.item()
        return mean

    still, x, y = learner(None, loss), rl.tensor(X), rl.tensor(Y)
    cut = still.evaluate([(x[:2], y[:2]), (x[2:4], y[2:4]), (x[4:], y[4:])])
    assert cut["loss"] == pytest.approx(loss(still.model(x), y).item(), rel=1e-5)


def test_a_mean_that_the_model_keeps_to_itself_changes_nothing(tmp_path):
    class Doubting(nn.Conv1d):
        def forward(self, x):
            output = super().forward(x)
            self.doubt = F.cross_entropy(output, output.argmax(axis=1)).detach()
            return output

    cut = learner(tmp_path, nn.CrossEntropyLoss(), model=lambda: Doubting(2, 3, 1), accumulate=3)
    cut.fit(loader(2), epochs=2)
    assert_same_state(cut.model, plain_loop(F.cross_entropy, 6))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(0.3), nn.Conv1d(2, 3, 1))
        self.calls, self.sizes, self.carried = 0, [], rl.zeros(())
        self.rng = np.random.default_rng(0)

    def forward(self, x):
        self.calls += 1
        self.sizes.append(len(x))
        self.carried[...] = self.carried / 2 + x.mean()
        return self.layers(x + self.carried + np.random.normal() + self.rng.normal())


def test_counting_the_labels_leaves_no_trace(tmp_path):
    models = []
    for name, loss in {"once": nn.CrossEntropyLoss(), "twice": F.cross_entropy}.items():
        np.random.seed(0)
        run = learner(tmp_path / name, loss, model=Stateful, accumulate=3)
        run.fit(loader(2), epochs=2)
        assert (run.model.calls, run.model.sizes) == (10, [2, 2, 2, 2, 1] * 2)
        models.append(run.model)
    assert_same_state(*models)


def test_even_batches_are_run_once(tmp_path):
    def loss(output, target):
        calls.append(len(target))
        return F.cross_entropy(output, target)

    calls = []
    learner(tmp_path, loss, accumulate=3).fit(loader(2, np.maximum(Y, 0)), epochs=1)
    assert calls == [2, 2, 2, 2, 1]


def test_uneven_batches_replay(tmp_path, monkeypatch):
    made = []
    monkeypatch.setattr(
        "rushlight.train.stepping.compile", lambda f: made.append(rl.compile(f)) or made[-1]
    )
    run = learner(tmp_path, problem.mixed_loss, accumulate=2, compile=True)
    shuffled = data.DataLoader(data.TensorDataset(X, Y), 2, shuffle=True, drop_last=True)
    run.fit(shuffled, epochs=8)
    assert all(1 <= len(function.traces) <= 3 for function in made), [f.traces for f in made]


def test_uneven_batches_resume_to_the_same_bits(tmp_path):
    class Stop(train.Callback):
        def on_step_end(self, learner, loss):
            if learner.position.step == 4 and learner.folder.name == "broken":
                learner.stop()

    def model():
        return nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(0.3), nn.Conv1d(2, 3, 1))

    for name in ("whole", "broken", "broken"):
        options = {"model": model, "accumulate": 2, "callbacks": [Stop()]}
        learner(tmp_path / name, problem.mixed_loss, **options).fit(
            loader(2), epochs=2, resume=True
        )
    assert problem.outcome(tmp_path / "broken") == problem.outcome(tmp_path / "whole")


@pytest.mark.parametrize("ignored", [0, 255])
@pytest.mark.parametrize("compile", [False, True])
def test_metrics_leave_out_what_the_loss_does(ignored, compile, tmp_path):
    y = np.where(Y < 0, ignored, Y).astype(np.uint8)
    loss = nn.CrossEntropyLoss(ignore_index=ignored)
    still = learner(tmp_path, loss, lr=0, metrics=[train.Accuracy()], compile=compile)
    (record,) = still.fit(loader(2, y), loader(4, y), epochs=1)
    right = still.predict(loader(9)).numpy().argmax(axis=1) == y
    assert record["train_accuracy"] == record["valid_accuracy"] == right[y != ignored].mean()


@pytest.mark.parametrize(("loss", "accuracy"), [(nn.BCELoss, 1), (nn.BCEWithLogitsLoss, 1 / 3)])
def test_the_loss_tells_probabilities_from_logits(loss, accuracy):
    still = learner(None, loss(), metrics=[train.Accuracy()])
    still.model = nn.Identity()
    batch = np.float32([0.1, 0.4, 0.9]), np.float32([0, 0, 1])
    assert still.evaluate([batch])["accuracy"] == accuracy


@pytest.mark.parametrize("batch_size", [None, 1, 2, 5])
def test_the_item_that_evens_out_the_ranks_counts_for_nothing(batch_size):
    dataset = data.TensorDataset(X, Y) if batch_size else list(loader(1))
    second_rank = distributed.DistributedSampler(dataset, 2, 1, shuffle=False)
    still = learner(None, problem.mixed_loss)
    found = still.evaluate(data.DataLoader(dataset, batch_size, sampler=second_rank))
    assert found == pytest.approx(still.evaluate([(X[1::2], Y[1::2])]), rel=1e-5)
