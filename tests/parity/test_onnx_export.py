"""Exported models in ONNX Runtime, at other lengths than those of their examples."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight import nn
from tests.onnx.exportable import CASES, check_export
from tests.parity.models.test_families import decoder

onnxruntime.set_default_logger_severity(4)


def start(path):
    session = onnxruntime.InferenceSession(path)
    names = [x.name for x in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


@pytest.mark.parametrize("name", CASES)
def test_agrees_at_other_lengths(name, tmp_path, without_kernels):
    check_export(CASES[name], tmp_path / "model.onnx", start)


def assert_agrees(model, path, *batches, tolerance=1e-3):
    run = start(path)
    for inputs in batches:
        with rl.no_grad():
            expected = model(*map(rl.tensor, inputs)).numpy()
        assert_allclose(run(inputs)[0], expected, tolerance, tolerance)


def padded(rng, batch, length):
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return rng.integers(3, 96, (batch, length)), mask.astype(np.int64)


@pytest.mark.parametrize("case", ["llama", "mistral", "qwen3", "gpt2"])
def test_decoders(case, tmp_path, rng, without_kernels):
    decoder(case, tmp_path)
    model, path = rl.models.load(tmp_path), tmp_path / "model.onnx"
    for count in (1, 2):
        batches = [padded(rng, *shape)[:count] for shape in [(1, 4), (3, 20), (2, 1), (1, 64)]]
        rl.onnx.export(model, batches[0], path, dict.fromkeys(range(count), (0, 1)))
        assert_agrees(model, path, *batches)
    with pytest.raises(Exception, match="this model needs input_ids_1 <= 64"):
        start(path)(padded(rng, 1, 65))


@pytest.mark.parametrize("bits", [8, 4])
def test_quantised_layers(bits, tmp_path, rng, without_kernels):
    model, path = nn.Sequential(nn.Embedding(96, 64), nn.Linear(64, 20)), tmp_path / "model.onnx"
    nn.quantize(model, bits=bits)
    batches = [padded(rng, *shape)[:1] for shape in [(1, 4), (3, 20)]]
    rl.onnx.export(model, batches[0], path, {0: [0, 1]})
    assert_agrees(model, path, *batches)


def test_the_published_minilm(tmp_path, rng):
    model, path = rl.models.load("sentence-transformers/all-MiniLM-L6-v2"), tmp_path / "model.onnx"
    batches = [padded(rng, *shape) for shape in [(1, 8), (3, 21)]]
    rl.onnx.export(model, batches[0], path, {0: [0, 1], 1: [0, 1]})
    assert_agrees(model, path, *batches)
