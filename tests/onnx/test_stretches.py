"""A model's nodes are recorded once, and then serve every length."""

import pickle

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import rushlight as rl
from rushlight.onnx.steps import Step
from rushlight.runtime.execution import counters
from tests.onnx.models import build, saved

# Shape arithmetic as exporters write it, either side of a lookup that has to be checked.
TEXT = """
(float[batch, length, 4] x, int64[batch, length] ids) => (float[batch, n] y, int64[k] places) {
    shape = Shape(x)
    rows = Slice(shape, zero1, one1)
    length = Gather(shape, one)
    places = Range(zero, length, one)
    floats = Cast <to = 1> (places)
    column = Unsqueeze(floats, one1)
    moved = Add(x, column)
    half = Div(length, two)
    end = Unsqueeze(half, zero1)
    front = Slice(moved, zero1, end, one1)
    looked = Gather(table, ids)
    mean = ReduceMean(looked, one1)
    product = Mul(front, mean)
    count = Cast <to = 1> (length)
    scaled = Div(product, count)
    target = Concat <axis = 0> (rows, rest)
    y = Reshape(scaled, target)
}
"""
NUMBERS = {"zero": 0, "one": 1, "two": 2, "zero1": [0], "one1": [1], "rest": [-1]}


@pytest.fixture
def both(tmp_path, device):
    proto = build(TEXT, table=np.arange(20, dtype=np.float32).reshape(5, 4), **NUMBERS)
    return rl.no_grad()(rl.onnx.load(saved(proto, tmp_path / "m"))), ReferenceEvaluator(proto)


def inputs(rng, batch, length):
    x = rng.standard_normal((batch, length, 4), np.float32)
    return {"x": x, "ids": rng.integers(5, size=(batch, length))}


def test_any_lengths_agree_with_the_reference(both, rng):
    model, reference = both
    # 256 elements is where a known value becomes a tensor.
    for batch, length in [
        (2, 6),
        (2, 9),
        (3, 3),
        (1, 2),
        (4, 4),
        (2, 256),
        (2, 257),
        (5, 7),
        (2, 6),
    ]:
        given = inputs(rng, batch, length)
        for found, expected in zip(model(**given), reference.run(None, given), strict=True):
            np.testing.assert_allclose(found.numpy(), expected, rtol=1e-5, atol=1e-6, strict=True)


def test_new_lengths_record_no_node_again(both, rng, monkeypatch, device):
    model, labels, call = both[0], [], Step.call
    for length in (30, 33, 36):
        model(**inputs(rng, 2, length))[0].numpy()

    def noting(step, arguments, where, bodies):
        if any(isinstance(x, rl.Tensor) for x in arguments):
            labels.append(step.operator.name)
        return call(step, arguments, where, bodies)

    monkeypatch.setattr(Step, "call", noting)
    for length in range(40, 60):
        model(**inputs(rng, 2, length))[0].numpy()
    assert labels == ["Gather"] * 20


def test_errors_still_name_their_node_and_change_no_later_call(both, rng):
    model, reference = both
    given = inputs(rng, 2, 6)
    model(**given)
    with pytest.raises(IndexError, match="Gather"):
        model(**given | {"ids": given["ids"] + 5})
    with pytest.raises(ValueError, match="Mul"):
        model(**given | {"ids": inputs(rng, 3, 6)["ids"]})
    np.testing.assert_allclose(model(**given)[0].numpy(), reference.run(None, given)[0], rtol=1e-5)


def test_a_model_that_has_run_can_be_pickled_and_follows_its_weights(both, rng):
    model, given = both[0].__wrapped__, inputs(rng, 2, 6)
    with rl.no_grad():
        before = model(**given)[0].numpy()
        model.table[...] = 2 * model.table
        for each in (model, pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(each(**given)[0].numpy(), 2 * before)


def test_gradients_pass_through_a_recording(both, rng):
    model, given = both[0].__wrapped__, inputs(rng, 2, 6)
    model(**given)[0].sum().backward()
    front = (given["x"] + np.arange(6)[:, None])[:, :3].sum(axis=1) / 36
    expected = np.zeros((5, 4))
    np.add.at(expected, given["ids"], front[:, None])
    np.testing.assert_allclose(model.table.grad.numpy(), expected, rtol=1e-5, atol=1e-6)


def test_values_that_are_ready_together_are_read_after_one_plan(tmp_path, rng):
    branches = "\n".join(
        f"""a{n} = Add(x, x)  b{n} = Mul(a{n}, x)  c{n} = Less(b{n}, limit{n})
            d{n} = NonZero(c{n})  e{n} = Transpose(d{n})  y{n} = GatherND(x, e{n})"""
        for n in range(6)
    )
    names = ", ".join(f"y{n}" for n in range(6))
    text = f"(float[n] x) => (float[m] y) {{ {branches} y = Concat <axis = 0> ({names}) }}"
    proto = build(text, **{f"limit{n}": np.float32(n + 1) for n in range(6)})
    model, x = rl.onnx.load(saved(proto, tmp_path / "m")), rng.standard_normal(50, np.float32)
    before = counters.plans_run
    found = model(x).numpy()
    assert counters.plans_run - before == 2
    np.testing.assert_array_equal(found, ReferenceEvaluator(proto).run(None, {"x": x})[0])
