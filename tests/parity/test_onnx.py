"""Imported models against ONNX Runtime, and their gradients against PyTorch."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose
from onnx import helper
from tokenizers import Tokenizer

import rushlight as rl
from tests.onnx.models import build, saved
from tests.onnx.node_cases import count_passes

onnxruntime.set_default_logger_severity(3)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def assert_matches_runtime(path, *batches, compiled=False, tolerance=1e-4):
    model, session = rl.onnx.load(path), onnxruntime.InferenceSession(path)
    runs = [model, rl.compile(model)] if compiled else [model]
    for inputs, run in itertools.product(batches, runs):
        with rl.no_grad():
            found = run(**{name: rl.tensor(x) for name, x in inputs.items()})
        expected = session.run(None, inputs)
        for ours, theirs in zip(found if len(expected) > 1 else [found], expected, strict=True):
            assert_allclose(ours.numpy(), theirs, tolerance, tolerance, strict=True)
    return runs[-1]


def test_node_cases_pass_on_the_compiled_back_end(path):
    count = count_passes(path, "cpu")
    print(f"{count} node cases pass")
    assert count >= 600


def test_minilm_on_padded_batches():
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    tokenizer.enable_padding()

    def batch(*sentences):
        rows = tokenizer.encode_batch(sentences)
        fields = {
            "input_ids": "ids",
            "attention_mask": "attention_mask",
            "token_type_ids": "type_ids",
        }
        return {
            key: np.array([getattr(row, field) for row in rows]) for key, field in fields.items()
        }

    short, long = "Hello.", "A rushlight is a candle made by soaking a dried rush in fat."
    batches = (
        batch(short, long, "Two more words"),
        batch("No", "It is raining."),
        batch(long, short, ""),
    )
    assert not any(inputs["attention_mask"].all() for inputs in batches)
    compiled = assert_matches_runtime(
        hf_hub_download(name, "onnx/model.onnx"), *batches, compiled=True
    )
    assert len(compiled.traces) == 2


def test_a_speech_model_whose_length_depends_on_its_input():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    inputs = {
        "input": np.array([[1, 20, 59, 24, 27, 2]]),
        "input_lengths": np.array([6]),
        "scales": np.float32([0, 1, 0]),  # No noise, and the usual pace.
    }
    assert_matches_runtime(hf_hub_download("rhasspy/piper-voices", voice), inputs)


class Vision(torch.nn.Module):
    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect"),
            nn.Hardswish(),
            nn.BatchNorm2d(8),
            nn.MaxPool2d(3, 2, 1, ceil_mode=True),
            nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=4),
            nn.GroupNorm(2, 8),
            nn.ConvTranspose2d(8, 8, 3, 2, 1, output_padding=1),
            nn.PReLU(8),
            nn.PixelShuffle(2),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
            nn.AvgPool2d(3, 2, 1),
        )
        self.head = nn.Linear(2, 3)

    def forward(self, x):
        y = torch.nn.functional.interpolate(self.layers(x), x.shape[2:])
        return self.head((y * x[:, :2]).mean((2, 3))).log_softmax(-1)


class Text(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(10, 4)
        self.lstm = torch.nn.LSTM(4, 3, 2, batch_first=True, bidirectional=True)
        self.gru = torch.nn.GRU(6, 4, batch_first=True)
        self.norm = torch.nn.LayerNorm(4)

    def forward(self, x):
        h = self.norm(self.gru(self.lstm(self.embedding(x))[0])[0])[:, None]
        h = torch.nn.functional.scaled_dot_product_attention(h, h, h, is_causal=True)
        return torch.nn.functional.gelu(h)[:, 0, -1]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("opset", [14, 20])
@pytest.mark.parametrize("kind", [Vision, Text])
def test_exported_networks_run_and_differentiate(kind, opset, path, rng):
    torch.manual_seed(0)
    network = kind().eval()
    if kind is Vision:
        batches = [rng.normal(size=s).astype(np.float32) for s in [(2, 3, 16, 16), (1, 3, 13, 18)]]
        axes, first = {0: "batch", 2: "height", 3: "width"}, "layers.0.weight"
    else:
        batches = [rng.integers(10, size=shape) for shape in [(2, 5), (3, 7)]]
        axes, first = {0: "batch", 1: "length"}, "embedding.weight"
    example = torch.tensor(batches[0])
    options = {"input_names": ["x"], "dynamic_axes": {"x": axes}, "opset_version": opset}
    torch.onnx.export(network, (example,), path, dynamo=False, **options)
    assert_matches_runtime(path, *[{"x": x} for x in batches], compiled=True)

    model = rl.onnx.load(path)
    model(batches[0])[:, 0].sum().backward()
    network(example)[:, 0].sum().backward()
    ours, theirs = (dict(m.named_parameters())[first].grad for m in (model, network))
    assert_allclose(ours.numpy(), theirs.numpy(), 1e-3, 1e-5)


def single(path, operator, x, weights, outputs=1, opset=19, **attributes):
    """Compare one node. `weights` are its inputs after `x`; `None` leaves one out."""
    names = ["" if values is None else f"w{i}" for i, values in enumerate(weights)]
    results = [f"y{i}" for i in range(outputs)]
    given = {name: values for name, values in zip(names, weights, strict=True) if name}
    model = build("(float[] x) => () {}", opset, **given)
    model.graph.node.append(helper.make_node(operator, ["x", *names], results, **attributes))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    assert_matches_runtime(saved(model, path), {"x": x})


@pytest.fixture
def normal(rng):
    """Arguments for the reference back end, which spares these many small cases their kernels."""
    before = rl.get_default_device()
    rl.set_default_device("reference")
    yield lambda *shape: rng.normal(size=shape).astype(np.float32)
    rl.set_default_device(before)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("operator", "gates", "options"),
    [
        ("RNN", 1, {"activations": ["Relu"], "clip": 0.7}),
        ("GRU", 3, {"clip": 0.7}),
        ("GRU", 3, {"linear_before_reset": 1, "activations": ["Sigmoid", "Softsign"]}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"clip": 0.7, "activations": ["Sigmoid", "Softplus", "Softsign"]}),
    ],
)
def test_recurrent_options(operator, gates, options, direction, path, normal):
    d, rows = 1 + (direction == "bidirectional"), 3 * gates
    weights = [normal(d, rows, 2), normal(d, rows, 3), normal(d, 2 * rows), np.int32([5, 1, 3, 4])]
    weights += [normal(d, 4, 3), *([normal(d, 4, 3), normal(d, 9)] if gates == 4 else [])]
    options = {name: x * d if name == "activations" else x for name, x in options.items()}
    options.update(direction=direction, hidden_size=3)
    single(path, operator, normal(5, 4, 2), weights, 2 + (gates == 4), **options)


@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"],
)
@pytest.mark.parametrize(
    "options",
    [
        *[
            {"nearest_mode": m}
            for m in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")
        ],
        {"mode": "linear"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    ],
    ids=str,
)
def test_resizing_options(coordinates, options, path, normal):
    options = {**options, "coordinate_transformation_mode": coordinates}
    for weights in ([np.float32([1, 1, 0.7, 2.25])], [None, [1, 2, 16, 3]], [None, [1, 2, 1, 14]]):
        single(path, "Resize", normal(1, 2, 10, 7), [None, *weights], **options)


@pytest.mark.parametrize(
    "padding",
    [{"pads": [0, 1, 2, 0]}, *[{"auto_pad": x} for x in ("VALID", "SAME_UPPER", "SAME_LOWER")]],
    ids=str,
)
@pytest.mark.parametrize("strides", [[1, 2], [3, 1]], ids=str)
def test_window_options(padding, strides, path, normal):
    x, options = normal(2, 4, 8, 7), {**padding, "strides": strides}
    single(path, "Conv", x, [normal(6, 2, 3, 2), normal(6)], group=2, **options)
    single(path, "ConvTranspose", x, [normal(4, 3, 3, 2), normal(6)], group=2, **options)
    for ceil_mode in (0, 1):
        options.update(kernel_shape=[3, 2], ceil_mode=ceil_mode)
        single(path, "MaxPool", x, [], 2, **options)
        single(path, "AveragePool", x, [], **options)
        single(path, "AveragePool", x, [], count_include_pad=1, **options)
