import json
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.special import log_softmax
from tensorboardX.proto.event_pb2 import Event

import rushlight as rl
from rushlight import data, nn, optim, train
from rushlight.train.reporting import progress
from tests.train import problem

X, Y = problem.columns()


def loader(batch_size=8, **options):
    return data.DataLoader(data.TensorDataset(X, Y), batch_size, **options)


def linear(folder, make_optimizer=lambda p: optim.SGD(p, lr=0.5), kind=train.Learner, **options):
    rl.random.seed(0)
    model = nn.Linear(6, 3)
    optimizer = make_optimizer(model.parameters())
    return kind(model, nn.CrossEntropyLoss(), optimizer, folder=folder, **options)


def weights(model):
    return np.concatenate([x.detach().numpy().ravel() for x in model.parameters()])


def test_fit_is_the_plain_loop(device, tmp_path):
    learner = problem.learner(tmp_path, clip_norm=0.5)
    history = learner.fit(*problem.loaders(), epochs=2)

    plain, batches = problem.learner(None), problem.loaders()[0]
    for _ in range(2):
        total = 0
        for x, y in batches:
            plain.optimizer.zero_grad()
            loss = plain.loss(plain.model(x), y)
            loss.backward()
            optim.clip_grad_norm_(plain.model.parameters(), 0.5)
            plain.optimizer.step()
            plain.step_scheduler.step()
            total += loss.item() * len(y)
    # The first bias feeds a batch norm, so its gradient is rounding noise that Adam magnifies.
    assert_allclose(weights(learner.model[-1]), weights(plain.model[-1]), atol=1e-5)
    assert history[-1]["train_loss"] == pytest.approx(total / 44, rel=1e-5)


@pytest.mark.parametrize("options", [{"accumulate": 3}, {"accumulate": 3, "compile": True}])
def test_accumulated_batches_act_as_one(options, device, tmp_path):
    whole, pieces = linear(tmp_path / "a"), linear(tmp_path / "b", **options)
    whole.fit(loader(24), epochs=2)
    pieces.fit(loader(8), epochs=2)  # The last update has batches of 8, 8 and 4.
    assert pieces.position.step == whole.position.step == 4
    assert_allclose(weights(pieces.model), weights(whole.model), atol=1e-6)


def test_compile_replays_steps_and_gives_the_same_run(device, tmp_path, monkeypatch):
    runs = [problem.learner(tmp_path / "plain").fit(problem.loaders()[0], epochs=3)]
    compiled = []
    compile = rl.compile
    monkeypatch.setattr(
        "rushlight.train.stepping.compile", lambda f: compiled.append(compile(f)) or compiled[0]
    )
    runs.append(problem.learner(tmp_path / "b", compile=True).fit(problem.loaders()[0], epochs=3))
    assert len(compiled[0].traces) <= 4, compiled[0].traces  # Two batch sizes, and first steps.
    for plain, replayed in zip(*runs, strict=True):
        assert problem.comparable(replayed) == pytest.approx(problem.comparable(plain), rel=1e-4)


def test_lbfgs_gets_its_closure(tmp_path):
    learner = linear(tmp_path, lambda p: optim.LBFGS(p, line_search_fn="strong_wolfe"))
    learner.fit([(X, Y)], epochs=1)
    assert learner.evaluate([(X, Y)])["loss"] < 0.05 < learner.history[0]["train_loss"]


def test_evaluate_and_predict_weigh_every_item_alike(device):
    def largest(output, _):
        return output.max(axis=1)

    learner = problem.learner(None, metrics=[train.Accuracy(), largest])
    learner.model[1].eval()
    outputs = learner.predict(loader()).numpy()
    assert learner.evaluate(loader(10)) == pytest.approx(
        {
            "loss": -log_softmax(outputs, axis=1)[np.arange(44), Y].mean(),
            "accuracy": np.mean(outputs.argmax(axis=1) == Y),
            "largest": outputs.max(axis=1).mean(),
        },
        rel=1e-5,
    )
    assert_allclose(learner.predict(data.DataLoader(X, 44)).numpy(), outputs, atol=1e-6)
    assert [layer.training for layer in learner.model] == [True, False, True, True, True]


def test_batches_follow_the_model_to_its_device(tmp_path):
    learner = linear(tmp_path)
    learner.model.to("reference")
    learner.fit(loader(), epochs=1)
    assert learner.predict(loader()).device == "reference"


def test_compute_takes_batches_of_any_form(tmp_path):
    class ByName(train.Learner):
        def compute(self, batch):
            return super().compute((batch["x"], batch["y"]))

    named = data.DataLoader([{"x": x, "y": y} for x, y in zip(X, Y, strict=True)], 8)
    with pytest.raises(TypeError, match="override compute"):
        linear(tmp_path / "a").fit(named, epochs=1)
    first, second = linear(tmp_path / "b", kind=ByName), linear(tmp_path / "c")
    first.fit(named, epochs=1)
    second.fit([list(batch) for batch in loader()], epochs=1)
    assert_array_equal(weights(first.model), weights(second.model))


def test_early_stopping_keeps_the_best_epoch(tmp_path):
    def run():
        learner = linear(tmp_path, callbacks=[train.EarlyStopping(patience=2)])
        learner.fit(loader(), contrary, epochs=9, resume=True)
        return learner

    contrary = [(X, (Y + 1) % 3)]  # Its loss rises as the model learns.
    for learner in (run(), run()):
        assert [record["epoch"] for record in learner.history] == [1, 2, 3]
    learner.load_best()
    assert learner.evaluate(contrary)["loss"] == pytest.approx(learner.history[0]["valid_loss"])


def test_the_monitor_knows_which_way_is_better(tmp_path):
    learner = linear(tmp_path, metrics=[train.Accuracy()], monitor="train_accuracy")
    scores = [record["train_accuracy"] for record in learner.fit(loader(), epochs=4)]
    best = rl.load(tmp_path / "best.safetensors")["position"]["epoch"]
    assert best == 1 + np.argmax(scores) > 1


def test_callbacks_see_each_moment_and_add_to_the_record(tmp_path):
    class Witness(train.Callback):
        def on_fit_start(self, learner):
            seen.append("start")

        def on_step_end(self, learner, loss):
            seen.append(learner.position.step)

        def on_epoch_end(self, learner, record):
            record["norm"] = rl.tensor(2.0)

        def on_fit_end(self, learner):
            seen.append("end")

    seen = []
    learner = linear(tmp_path, callbacks=[Witness()])
    learner.fit(loader(22), epochs=1)
    with pytest.raises(ValueError, match="counts from its start"):
        learner.fit(loader(22), epochs=1)
    learner.fit(loader(22), epochs=2)
    assert seen == ["start", 1, 2, "end", "start", 3, 4, "end"]
    assert [record["norm"] for record in learner.history] == [2, 2]


def events(path):
    """A TensorBoard file is a series of: length, checksum, event, checksum."""
    content = path.read_bytes()
    while content:
        (length,) = struct.unpack_from("<Q", content)
        yield Event.FromString(content[12 : 12 + length])
        content = content[16 + length :]


def test_the_logs_and_the_plot_show_the_history(tmp_path):
    metrics = [train.ConfusionMatrix(), train.Mean(lambda *_: np.nan, "undefined")]
    learner = linear(tmp_path, metrics=metrics, tensorboard=True, log_every=4)
    learner.epoch_scheduler = optim.lr_scheduler.ExponentialLR(learner.optimizer, 0.5)
    history = learner.fit(loader(), loader(), epochs=2)
    losses = [record["valid_loss"] for record in history]
    assert [record["lr"] for record in history] == [0.5, 0.25]
    assert all(history[0][name] > 0 for name in problem.COSTS)

    log = [json.loads(line) for line in (tmp_path / "log.jsonl").read_text().splitlines()]
    places = [("step", 4), ("epoch", 6), ("step", 8), ("step", 12), ("epoch", 12)]
    assert [(record["kind"], record["step"]) for record in log] == places
    assert log[-1] == {
        "kind": "epoch",
        **history[-1],
        "train_undefined": None,
        "valid_undefined": None,
    }
    assert np.sum(log[-1]["valid_confusion"]) == 44

    (path,) = (tmp_path / "tensorboard").iterdir()
    values = [(e.step, v) for e in events(path) for v in e.summary.value]
    board = {step: v.simple_value for step, v in values if v.tag == "epoch/valid_loss"}
    assert board == pytest.approx({6: losses[0], 12: losses[1]})

    figure = learner.plot()
    assert [panel.get_title() for panel in figure.axes] == ["loss", "undefined", "learning rate"]
    assert list(figure.axes[0].lines[1].get_ydata()) == losses
    assert Image.open(tmp_path / "curves.png").format == "PNG"


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_is_a_bar_only_in_a_terminal(terminal, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(terminal)))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_REDRAW_SECONDS", 0)
    (record,) = linear(tmp_path).fit(loader(), epochs=1)
    shown = capsys.readouterr().out
    assert f"epoch 1/1  train_loss {record['train_loss']:.4f}" in shown
    assert ("\x1b[" in shown) == ("5/6" in shown) == terminal


@pytest.mark.parametrize(
    ("options", "batches", "error", "message"),
    [
        ({"monitor": "valid_loss"}, loader(), ValueError, "this run has .'train_loss'"),
        ({"metrics": [max], "monitor": "train_max"}, loader(), ValueError, "which way is better"),
        ({"metrics": [train.Accuracy]}, loader(), TypeError, r"Accuracy\(\)"),
        ({"metrics": [train.Accuracy()] * 2}, loader(), ValueError, "name of its own"),
        ({"accumulate": 0}, loader(), ValueError, "accumulate"),
        ({}, data.TensorDataset(X, Y), TypeError, "needs batches"),
        ({}, (X, Y), TypeError, "needs batches"),
        ({}, loader(45, drop_last=True), ValueError, "no batches"),
        ({}, iter([(X, Y)]), ValueError, "used up"),
    ],
)
def test_slips_are_explained(options, batches, error, message, tmp_path):
    with pytest.raises(error, match=message):
        linear(tmp_path, **options).fit(batches, epochs=2)


def test_parts_of_another_model_are_refused(tmp_path):
    learner, other = linear(tmp_path), linear(None)
    learner.step_scheduler = optim.lr_scheduler.StepLR(other.optimizer, 1)
    with pytest.raises(ValueError, match="StepLR schedules another optimizer"):
        learner.fit(loader(), epochs=1)
    learner.optimizer = other.optimizer
    with pytest.raises(ValueError, match="2 of the optimizer's parameters are not the model's"):
        learner.fit(loader(), epochs=1)


def test_the_loss_must_be_one_number(tmp_path):
    learner = linear(tmp_path)
    learner.loss = nn.CrossEntropyLoss(reduction="none")
    with pytest.raises(ValueError, match=r"no axes; got shape \(8,\)"):
        learner.fit(loader(), epochs=1)


def test_a_lone_metric_or_callback_is_asked_for_in_a_list(tmp_path):
    for name, given in {"metrics": train.Accuracy(), "callbacks": train.EarlyStopping()}.items():
        with pytest.raises(TypeError, match=f"{name} takes a list"):
            linear(tmp_path, **{name: given})


def test_streams_and_their_wrappers_are_told_the_epoch(tmp_path):
    class Stream(data.IterableDataset):
        def set_epoch(self, epoch):
            self.epoch = epoch

        def __iter__(self):
            seen.append(self.epoch)
            return zip(X, Y, strict=True)

    seen = []
    for epochs in (2, 3):
        linear(tmp_path).fit(data.DataLoader(Stream(), 44), epochs=epochs, resume=True)
    assert seen == [0, 1, 2]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: x,
        lambda x: data.MapDataset(data.Subset(x, [0, 1, 2]), tuple),
        lambda x: data.ConcatDataset([data.TensorDataset(X, Y), x]),
    ],
)
def test_data_sets_must_number_their_classes_alike(wrap, tmp_path):
    def named(*classes):
        dataset = data.TensorDataset(X, Y)
        dataset.classes = classes
        return data.DataLoader(wrap(dataset), 44)

    learner, batches = linear(tmp_path), named("elm", "fir", "oak")
    with pytest.raises(ValueError, match=r"label 1 is 'fir'.*'oak'.*classes=train.classes"):
        learner.fit(batches, named("elm", "oak"), epochs=1)
    assert not list(tmp_path.iterdir())
    learner.fit(batches, named("elm", "fir"), epochs=1)  # No label has another number.
    with pytest.raises(ValueError, match="label 0 is 'elm'"):
        learner.evaluate(named("fir", "oak"))


@pytest.mark.parametrize("compile", [False, True])
def test_autocast_rounds_the_products_of_training_and_predicting(compile, tmp_path):
    def start():
        rl.random.seed(0)
        model = nn.Linear(6, 3)
        return model, rl.optim.SGD(model.parameters(), lr=0.5)

    x, y = map(rl.tensor, problem.columns())
    (model, optimizer), (plain, by_hand) = start(), start()
    options = {"folder": tmp_path, "progress": False, "compile": compile, "autocast": rl.bfloat16}
    learner = train.Learner(model, nn.CrossEntropyLoss(), optimizer, **options)
    learner.fit([(x, y)], epochs=1)
    with rl.autocast(rl.bfloat16):
        nn.functional.cross_entropy(plain(x), y).backward()
        by_hand.step()
        expected = plain(x)
    assert abs(learner.predict([(x, y)]) - expected).max() < 1e-6 < abs(plain(x) - expected).max()
    with pytest.raises(TypeError, match="autocast takes bfloat16"):
        train.Learner(model, nn.MSELoss(), optimizer, autocast=rl.float16)
