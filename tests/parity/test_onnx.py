"""Imported models against ONNX Runtime, and their gradients against PyTorch."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from huggingface_hub import hf_hub_download
from numpy.testing import assert_allclose
from onnx import defs, helper
from onnxruntime.transformers.float16 import convert_float_to_float16
from tokenizers import Tokenizer

import rushlight as rl
from rushlight.onnx.registry import OPERATORS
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


def test_node_cases_pass_with_their_functions_expanded(path):
    count = count_passes(path, "reference", expanded=True)
    print(f"{count} node cases pass, expanded ones included")
    assert count >= 1400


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


def test_kokoro_on_both_sides_of_its_phases(path):
    """It takes the angles of near-empty bins of a spectrum, which rounding turns by up to pi. So
    even ONNX Runtime differs from itself when its optimisations are off, unless those are given."""
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    prefix = "/decoder/decoder/generator/"
    spectrum, phases = f"{prefix}STFT_output_0", f"{prefix}Where_1_output_0"
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, [spectrum, phases]))
    inputs = {
        "input_ids": np.array([[0, 50, 83, 54, 156, 57, 135, 0]]),
        "style": np.zeros((1, 256), np.float32),
        "speed": np.float32([1]),
    }
    expected = onnxruntime.InferenceSession(saved(model, path)).run(None, inputs)
    (reader,) = [node for node in model.graph.node if phases in node.input]
    reader.input[list(reader.input).index(phases)] = "phases"
    model.graph.input.append(helper.make_tensor_value_info("phases", onnx.TensorProto.FLOAT, None))
    found = rl.onnx.load(saved(model, path))(**inputs, phases=expected[2])
    for name, ours, theirs in zip(["sound", "spectrum"], found, expected, strict=False):
        error = np.linalg.norm(ours.numpy() - theirs) / np.linalg.norm(theirs)
        print(f"Kokoro's {name} differs by {error:.1e} of its norm")
        assert error < 1e-2
    path.unlink()


def test_quantised_minilm(rng):
    """A level that rounds the other way changes later ones, so only directions are compared."""
    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ids = rng.integers(2000, 20000, (2, 19))
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    ours = rl.onnx.load(file)(**inputs).numpy().ravel()
    theirs = onnxruntime.InferenceSession(file).run(None, inputs)[0].ravel()
    assert ours @ theirs > 0.99 * np.linalg.norm(ours) * np.linalg.norm(theirs)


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


class Classic(torch.nn.Module):
    """What the oldest opsets can express."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.layers = nn.Sequential(
            nn.Conv2d(3, 8, 3, 2, 1, padding_mode="reflect"),
            nn.ReLU6(),
            nn.BatchNorm2d(8),
            nn.MaxPool2d(3, 2, 1),
            nn.Upsample(scale_factor=2),
            nn.ConstantPad2d((1, 0, 2, 1), 0.5),
            nn.ConvTranspose2d(8, 4, 3, 2, 1),
            nn.AvgPool2d(3, 2, 1),
        )
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.layers(x)[:, :, 1:-1].mean((2, 3))).softmax(1)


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
@pytest.mark.parametrize(
    ("kind", "opset"),
    [*itertools.product([Vision, Text], [14, 20]), (Classic, 9), (Classic, 10)],
)
def test_exported_networks_run_and_differentiate(kind, opset, path, rng):
    torch.manual_seed(0)
    network = kind().eval()
    if kind is not Text:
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
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(x.dtype)
    model.graph.node.append(helper.make_node(operator, ["x", *names], results, **attributes))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    assert_matches_runtime(saved(model, path), {"x": x})


@pytest.fixture
def normal(rng, without_kernels):
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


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


def old_nodes(normal, opset):
    """`(operator, x, weights, outputs, attributes)`, in the forms that `opset` has."""
    x, positive = normal(2, 4, 5, 6), abs(normal(2, 4, 5, 6)) + 1
    wild = np.float32([np.inf, -np.inf, np.nan, -2, 0.1, 2])

    def moved(since, operator, x, outputs=1, fixed=(), **values):
        """A node whose attributes became inputs at the opset `since`."""
        if opset < since:
            return operator, x, [], outputs, {**dict(fixed), **values}
        inputs = [
            np.array(v, "f4" if np.array(v).dtype == float else "i8") for v in values.values()
        ]
        return operator, x, inputs, outputs, dict(fixed)

    plain = (
        "Abs Atan Ceil Cos Elu Erf Exp Flatten Floor GlobalAveragePool GlobalLpPool GlobalMaxPool "
        "HardSigmoid Hardmax Identity IsInf IsNaN LeakyRelu LogSoftmax LpNormalization Neg NonZero "
        "MeanVarianceNormalization Relu Selu Shape Shrink Sigmoid Sign Size Softmax Softplus "
        "Softsign Tanh ThresholdedRelu Transpose ArgMax ArgMin Dropout"
    )
    for name in plain.split():
        yield name, x, [], 1, {}
    for name in ("Add", "Sub", "Mul", "Div", "Pow", "Greater", "Less", "PRelu"):
        yield name, positive, [normal(4, 1, 1)], 1, {}
    for name in ("Max", "Min", "Mean", "Sum"):
        yield name, x, [positive, -x], 1, {}
    for name, axis in itertools.product(["Softmax", "LogSoftmax", "Hardmax"], [0, 2, -1]):
        yield name, x, [], 1, {"axis": axis}
    for name in (name for name in OPERATORS if name.startswith("Reduce")):
        yield name, positive, [], 1, {"axes": [1, -1], "keepdims": 0}
    for bounds in ({}, {"min": -1.0}, {"min": 0.0, "max": 1.0}):
        yield moved(11, "Clip", wild, **bounds)
    for mode in ("constant", "reflect", "edge"):
        yield moved(11, "Pad", x, fixed={"mode": mode}, pads=[0, 0, 1, 2, 0, 0, 3, 0])
    yield moved(11, "Pad", x, pads=[0, 1, -1, 2, 1, 0, 0, -2], value=1.5)
    yield moved(10, "Slice", x, starts=[1, -4], ends=[2**63 - 1, -1], axes=[3, 2])
    yield moved(10, "Slice", x, starts=[0, 1], ends=[1, 1000])
    yield moved(12, "Dropout", x, ratio=0.3)
    yield moved(13, "Split", x, 2, {"axis": 2}, split=[2, 3])
    yield moved(13, "Squeeze", x[:1, :1], axes=[1])
    yield moved(13, "Unsqueeze", x, axes=[0, 3])
    yield "Split", x, [], 2, {"axis": 1}
    yield ("TopK", x, [], 2, {"k": 2}) if opset < 10 else ("TopK", x, [[2]], 2, {"axis": 1})
    for mode in ("nearest", "linear"):
        if opset < 10:
            for scales in ([1.0, 1, 2, 3], [1.0, 1, 1.5, 2.7]):
                yield moved(9, "Upsample", x, fixed={"mode": mode}, scales=list(map(float, scales)))
        elif opset == 10:
            for scales in ([1, 1, 2, 1.7], [1, 1, 0.6, 0.5], [1, 1, 0.7, 2.5]):
                yield "Resize", x, [np.float32(scales)], 1, {"mode": mode}
    yield "BatchNormalization", x, list(abs(normal(4, 4))), 1, {"epsilon": 0.1}
    if opset < 9:
        yield "BatchNormalization", x, list(abs(normal(4, 4, 5, 6))), 1, {"spatial": 0}
    if opset < 11:
        yield "Scatter", x[0, 0], [[[1, 3], [0, 2]], normal(2, 2)], 1, {"axis": 1}
    yield "Gemm", x[0, 0], [normal(3, 6), normal(3)], 1, {"transB": 1, "alpha": 0.5, "beta": 2.0}
    yield "OneHot", np.array([0, 2, 5, -1]), [3, np.float32([-1, 1])], 1, {"axis": 0}
    yield "InstanceNormalization", x, [normal(4), normal(4)], 1, {}
    yield "LRN", x, [], 1, {"size": 3}
    yield "DepthToSpace", x, [], 1, {"blocksize": 2}
    yield "QuantizeLinear", x, [np.float32(0.1), np.uint8(100)], 1, {}
    yield "DequantizeLinear", np.uint8([0, 7]), [np.float32(0.1), np.uint8(3)], 1, {}
    for name, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4)):
        yield name, x[0], [normal(1, 3 * gates, 6), normal(1, 3 * gates, 3)], 2, {"hidden_size": 3}
    for auto_pad in ("", "VALID", "SAME_UPPER", "SAME_LOWER"):
        window = {"auto_pad": auto_pad, "kernel_shape": [3, 3], "strides": [2, 2]}
        for name in ("Conv", "ConvTranspose"):
            yield name, x, [normal(4, 4, 3, 3)], 1, window
        for name in ("MaxPool", "AveragePool", "LpPool"):
            yield name, x, [], 1, window
    window = {"strides": [2, 2], "output_shape": [10, 12]}
    yield "ConvTranspose", x, [normal(4, 4, 3, 3)], 1, window


@pytest.mark.parametrize("opset", range(7, 13))
def test_operators_mean_what_they_did_at_old_opsets(opset, path, normal):
    for operator, x, weights, outputs, attributes in old_nodes(normal, opset):
        if defs.has(operator, opset):
            try:
                single(path, operator, x, weights, outputs, opset, **attributes)
            except Exception as error:
                error.add_note(f"{operator} with {attributes}")
                raise


@pytest.mark.parametrize("lengths", ["", "lengths"])
@pytest.mark.parametrize("directions", [[0, 0], [1, 0]], ids=str)
def test_the_batched_scan_of_opset_8(lengths, directions, path, normal):
    text = f"""(float[3, 2] h, float[3, 4, 2] a, float[3, 4] b) => (float[] y, float[] z) {{
        y, z = Scan <num_scan_inputs = 2, directions = {directions},
            body = step (float[2] s, float[2] u, float v) => (float[2] t, float[2] w) {{
                w = Mul(s, v)
                t = Add(w, u)
            }}> ({lengths}, h, a, b)
    }}"""
    saved(build(text, 8, lengths=[4, 1, 3]), path)
    assert_matches_runtime(path, {"h": normal(3, 2), "a": normal(3, 4, 2), "b": normal(3, 4)})


@pytest.mark.parametrize("is_causal", [0, 1])
def test_an_integer_attention_mask_is_added_to_the_scores(is_causal, path, normal, rng):
    # None is negative: ONNX Runtime's causal mask is the least integer, and the sum would wrap.
    q, k, v = normal(3, 2, 2, 4, 8)
    single(
        path, "Attention", q, [k, v, rng.integers(4, size=(4, 4))], opset=23, is_causal=is_causal
    )


@pytest.mark.parametrize("zero", [[], [np.uint8(3)], [np.int8(-3)]], ids=str)
def test_an_output_dtype_of_0_leaves_the_choice_to_the_inputs(zero, path, normal):
    weights, options = [np.float32(0.1), *zero], {"opset": 23, "output_dtype": 0}
    single(path, "QuantizeLinear", normal(9), weights, precision=0, **options)
    levels = np.arange(9, dtype=zero[0].dtype if zero else np.uint8)
    single(path, "DequantizeLinear", levels, weights, **options)


def test_a_model_converted_to_float16_whose_casts_come_last(path, normal):
    model = build("(float[2, 3] x) => (float[2, 3] y) { y = Mul(x, w) }", w=normal(3))
    model.graph.node[0].name = "scaling"
    model = convert_float_to_float16(model, keep_io_types=True)
    assert model.graph.node[0].op_type == "Mul"
    assert_matches_runtime(saved(model, path), {"x": normal(2, 3)}, tolerance=2e-3)


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_regions_of_all_sizes_inside_and_outside(mode, ratio, opset, path, normal, rng):
    corners = normal(12, 2) * 8 + 6
    regions = np.concatenate([corners, corners + abs(normal(12, 2)) * 12], axis=1)
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5}
    weights = [regions, rng.integers(2, size=12)]
    x = normal(2, 3, 9, 7)
    single(path, "RoiAlign", x, weights, 1, opset, mode=mode, sampling_ratio=ratio, **options)


@pytest.mark.parametrize("centred", [0, 1])
def test_suppressing_many_boxes(centred, path, normal):
    for limits in ([[20], np.float32([0.3]), np.float32([0.5])], [[500]], []):
        weights = [normal(2, 3, 300), *limits]
        single(path, "NonMaxSuppression", abs(normal(2, 300, 4)), weights, center_point_box=centred)


@pytest.mark.parametrize("weight_type", [np.uint8, np.int8])
def test_quantised_convolutions_and_products(weight_type, path, normal, rng):
    def levels(kind, *shape):
        # ONNX Runtime's AVX2 kernels saturate unless signed weights have 7 bits.
        return rng.integers(*((0, 256) if kind is np.uint8 else (-64, 64)), shape).astype(kind)

    x, scale, zero = levels(np.uint8, 2, 4, 7, 6), np.float32(1 / 64), np.uint8(120)
    options = {"pads": [1, 0, 2, 1], "strides": [2, 1], "dilations": [1, 2], "group": 2}
    weight, bias = levels(weight_type, 6, 2, 3, 2), np.int32(rng.integers(-999, 999, 6))
    scales = np.float32(2.0 ** -rng.integers(5, 8, 6))
    given = [scale, zero, weight, scales, np.full(6, 3, weight_type), scale * 8, zero, bias]
    single(path, "QLinearConv", x, given, **options)
    matrix = levels(weight_type, 6, 6)
    given = [scale, zero, matrix, scales, levels(weight_type, 6), scale * 8, zero]
    single(path, "QLinearMatMul", x, given)
