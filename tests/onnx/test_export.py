"""`export`. ONNX Runtime runs every case of `exportable` in the parity tests."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator

import rushlight as rl
from rushlight import nn
from rushlight.ir.errors import TraceError
from rushlight.onnx.exporting import files
from tests.onnx.exportable import CASES, Wrapped, check_export, floats

pytestmark = pytest.mark.usefixtures("without_kernels")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def start(path):
    evaluator = ReferenceEvaluator(str(path))
    return lambda inputs: evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))


@pytest.mark.parametrize("name", ["decoder", "sentence encoder", "writes", "arithmetic on lengths"])
def test_agrees_with_onnxs_evaluator_at_other_lengths(name, path):
    check_export(CASES[name], path, start)


def test_names_come_from_the_model(path):
    class Scorer(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(3, 2)

        def forward(self, features, gain):
            return {"scores": self.head(features) * gain, "features": features}

    model = Scorer()
    rl.onnx.export(model, (floats(1, 3), 2.0), path, {0: {0: "batch"}})
    loaded, x = rl.onnx.load(path), floats(4, 3)
    assert (loaded.input_names, loaded.output_names) == (("features",), ("scores", "features_1"))
    assert loaded.inputs[0].shape == ("batch", 3)
    assert loaded.state_dict().keys() == model.state_dict().keys()
    assert_allclose(loaded(x)[0].numpy(), model(rl.tensor(x), 2.0)["scores"].numpy(), 1e-6)


def test_a_training_model_is_exported_as_it_evaluates_and_left_as_it_was(path):
    class Caching(nn.Module):
        table = None

        def forward(self, x):
            self.table = rl.arange(x.shape[0])
            return x + self.table[:, None]

    model, x = nn.Sequential(nn.BatchNorm1d(2), nn.Dropout(), Caching()), floats(5, 2)
    model[0].eval()
    rl.onnx.export(rl.compile(model), (x[:3],), path, {0: 0})
    assert [layer.training for layer in model] == [False, True, True]
    assert model[2].table is None
    assert_allclose(start(path)([x])[0], x + np.arange(5)[:, None], atol=1e-4)


def test_the_file_fails_at_lengths_that_the_model_rejects(path):
    def paired(x, y):
        assert x.shape[0] <= 6
        return x + y

    rl.onnx.export(paired, (floats(4), floats(4)), path, {0: {0: "n"}, 1: [0]})
    loaded = rl.onnx.load(path)
    assert loaded(floats(6), floats(6)).shape == (6,)
    for lengths, rule in [((8, 8), "n <= 6"), ((2, 1), "one length")]:
        with pytest.raises(IndexError, match=f"this model needs {rule}"):
            loaded(*map(floats, lengths))


@pytest.mark.parametrize(
    "function", [lambda x: x.sum(axis=1).squeeze(), lambda x: x * 2 if x.shape[0] > 1 else x + x]
)
def test_a_short_cut_for_one_row_needs_no_guard(function, path):
    rl.onnx.export(function, (floats(1, 3),), path, {0: [0]})
    for x in (floats(1, 3), floats(4, 3)):
        assert_allclose(start(path)([x])[0].ravel(), function(rl.tensor(x)).numpy().ravel(), 1e-6)


REFUSED = {
    "x_0 as a plain number": lambda x: sum(x[i] for i in range(len(x))),
    "an array of object": lambda x: x * rl.tensor(np.arange(x.shape[0]))[:, None],
    "another path unless x_0 .* 100": lambda x: x * 2 if x.shape[0] > 100 else x,
    "another path unless x_0 .. 54321": lambda x: x * 2 if x.shape[0] == 54321 else x,
    "another path unless .x_0 % 7": lambda x: x * 2 if x.shape[0] % 7 else x,
    "another path at x_0 = 1": lambda x: x * 2 if x.shape[0] > 1 else x,
    "would give other values": lambda x: x * 2 if isinstance(x.shape[0], int) else x,
    "the axis x_0 is not free": lambda x: x + rl.ones((4, 3)),
    "needs a plain int": lambda x: x * x.shape[0].bit_length(),
    "needs a tensor's value": lambda x: x[x > 0],
    "draws random numbers": lambda x: x + rl.random.normal(size=x.shape),
    "no operator for solve of float32, at .*test_export": lambda x: rl.linalg.solve(x.T @ x, x.T),
    "an output of complex64": lambda x: rl.fft.rfft(x),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_exported_is_refused_by_name_and_spares_the_file(reason, path):
    path.write_bytes(b"old")
    with pytest.raises(TraceError, match=reason):
        rl.onnx.export(REFUSED[reason], (floats(4, 3),), path, {0: [0]})
    assert [*path.parent.iterdir()] == [path]
    assert path.read_bytes() == b"old"


def test_a_write_to_state_is_refused_and_not_made(path):
    state = rl.zeros(3)

    def count(x):
        state[...] += x
        return state

    with pytest.raises(TraceError, match="writes to a tensor"):
        rl.onnx.export(count, (floats(3),), path)
    assert state.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("inputs", "axes", "message"),
    [
        (floats(2, 2), None, r"write \(x,\)"),
        ((floats(2, 2),), [0], "maps an input's position"),
        ((floats(2, 2),), {"x": [0]}, "integer position"),
        ((floats(2, 2),), {1: [0]}, "names input 1"),
        ((floats(2, 2),), {0: [2]}, "axis 2 is out of range"),
        ((floats(3, 2),), {0: {0: "n", 1: "n"}}, "both 3 and 2 long"),
        ((floats(2, 5),), None, "linear needs"),
    ],
)
def test_bad_arguments_are_named(inputs, axes, message, path):
    with pytest.raises((TypeError, ValueError), match=message):
        rl.onnx.export(nn.Linear(2, 2), inputs, path, axes)


def test_large_weights_go_beside_the_file_and_never_mix_with_older_ones(path, monkeypatch):
    monkeypatch.setattr(files, "MAX_EMBEDDED_BYTES", 5000)
    x, kept = floats(2, 33), path.with_name("kept.onnx")
    first, second, third = (Wrapped(lambda a, x: a(x), nn.Linear(33, 50)) for _ in range(3))
    rl.onnx.export(first, (x,), path)
    path.rename(kept)
    rl.onnx.export(second, (x,), path)
    rl.onnx.export(third, (x,), path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(files.Path, "write_bytes", lambda *_: (_ for _ in ()).throw(OSError("full")))
        rl.onnx.export(second, (x,), path)
    assert len([*path.parent.iterdir()]) == 4
    for file, model in ((kept, first), (path, third)):
        onnx.checker.check_model(file, full_check=True)
        assert file.stat().st_size < 1000
        assert_allclose(start(file)([x])[0], model(rl.tensor(x)).numpy(), 1e-5, 1e-6)


def test_a_loaded_model_can_leave_again(path):
    case = CASES["decoder"]
    model = case.build().eval()
    rl.onnx.export(model, case.inputs(2, 5), path, case.axes)
    rl.onnx.export(rl.onnx.load(path), case.inputs(2, 5), path, case.axes)
    (ids,) = case.inputs(3, 7)
    assert_allclose(start(path)([ids])[0], model(rl.tensor(ids)).numpy(), 1e-4, 1e-5)
