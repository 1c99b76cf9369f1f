"""Values against NumPy in float64, and derivatives against finite differences."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import rushlight as rl
from rushlight import nn
from rushlight.nn import functional as F

LABELS = np.array([2, 0, 3])


def standardized(x, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)


def patches(x, size, stride=1):
    return sliding_window_view(x, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def convolved(x, w, b):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    return np.einsum("nchwij,fcij->nfhw", patches(padded, 2, 2), w) + b[:, None, None]


def convolved_transposed(x, w):
    y = np.zeros((len(x), w.shape[1], 2 * x.shape[2] + 1))
    for position in range(x.shape[2]):
        y[..., 2 * position : 2 * position + 3] += np.einsum("nc,cfk->nfk", x[..., position], w)
    return y


def deformed(x, offset, w, mask):
    """Stride (2, 1), padding 1 and dilation (1, 2), with two groups of filters and of offsets."""
    (batch, channels, height, width), (filters, per_group, *size) = x.shape, w.shape
    counts = offset.shape[2:]
    offset, mask = (
        offset.reshape(batch, 2, *size, 2, *counts),
        mask.reshape(batch, 2, *size, *counts),
    )
    y = np.zeros((batch, filters, *counts))
    for n, f, row, column, c, i, j in np.ndindex(*y.shape, per_group, *size):
        channel = f // (filters // 2) * per_group + c
        part = channel // (channels // 2)
        down, right = offset[n, part, i, j, :, row, column]
        near_rows = np.maximum(1 - abs(np.arange(height) - (2 * row - 1 + i + down)), 0)
        near_columns = np.maximum(1 - abs(np.arange(width) - (column - 1 + 2 * j + right)), 0)
        sample = near_rows @ x[n, channel] @ near_columns
        y[n, f, row, column] += sample * w[f, c, i, j] * mask[n, part, i, j, row, column]
    return y


def rotated(x, interleaved):
    half = x.shape[-1] // 2
    a, b = (np.s_[0::2], np.s_[1::2]) if interleaved else (np.s_[:half], np.s_[half:])
    angles = (np.arange(x.shape[-2]) + 2)[:, None] / 100 ** (np.arange(half) / half)
    turned, y = (x[..., a] + 1j * x[..., b]) * np.exp(1j * angles), np.empty_like(x)
    y[..., a], y[..., b] = turned.real, turned.imag
    return y


def with_sinusoids(x):
    return x + [
        [(math.sin, math.cos)[i % 2]((p + 1) / 50 ** (i // 2 * 2 / 5)) for i in range(5)]
        for p in range(3)
    ]


def softplus(x):
    return np.logaddexp(x, 0)


# Ours, the oracle and the shape of each input.
CASES = {
    "linear": (F.linear, lambda x, w, b: x @ w.T + b, (2, 2, 3), (4, 3), (4,)),
    "softmax": (lambda x: F.softmax(x, 0), lambda x: special.softmax(x, 0), (3, 4)),
    "log_softmax": (lambda x: F.log_softmax(x, -1), lambda x: special.log_softmax(x, -1), (3, 4)),
    "gelu": (F.gelu, lambda x: x * special.ndtr(x), (5,)),
    "mish": (F.mish, lambda x: x * np.tanh(softplus(x)), (5,)),
    "swiglu": (nn.SwiGLU(0), lambda x: x[:2] * special.expit(x[:2]) * x[2:], (4, 2)),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, 4, w, b),
        lambda x, w, b: standardized(x, -1) * w + b,
        *((3, 4), (4,), (4,)),
    ),
    "rms_norm": (
        lambda x: F.rms_norm(x, 4, eps=0.1),
        lambda x: x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.1),
        (3, 4),
    ),
    "batch_norm": (
        lambda x, w: F.batch_norm(x, None, None, w, training=True),
        lambda x, w: standardized(x, (0, 2)) * w[:, None],
        *((3, 2, 2), (2,)),
    ),
    "group_norm": (
        lambda x: F.group_norm(x, 2),
        lambda x: standardized(x.reshape(1, 2, 6), -1).reshape(x.shape),
        (1, 4, 3),
    ),
    "conv2d": (lambda *xs: F.conv2d(*xs, 2, 1), convolved, (1, 2, 3, 3), (2, 2, 2, 2), (2,)),
    "conv_transpose1d": (
        lambda x, w: F.conv_transpose1d(x, w, stride=2),
        convolved_transposed,
        *((1, 2, 3), (2, 2, 3)),
    ),
    "deform_conv2d": (
        lambda x, offset, w, mask: F.deform_conv2d(x, offset, w, None, (2, 1), 1, (1, 2), mask),
        deformed,
        *((1, 4, 2, 2), (1, 8, 2, 2), (2, 2, 1, 2), (1, 4, 2, 2)),
    ),
    "max_pool2d": (nn.MaxPool2d(2, 1), lambda x: patches(x, 2).max((4, 5)), (1, 2, 3, 3)),
    "avg_pool2d": (nn.AvgPool2d(2), lambda x: patches(x, 2, 2).mean((4, 5)), (1, 1, 4, 5)),
    "adaptive_avg_pool1d": (
        nn.AdaptiveAvgPool1d(2),
        lambda x: np.stack([x[:, :3].mean(1), x[:, 2:].mean(1)], 1),
        (2, 5),
    ),
    "interpolate": (
        nn.Upsample(5, mode="linear", align_corners=True),
        lambda x: np.interp(np.linspace(0, 2, 5), range(3), x[0, 0])[None, None],
        (1, 1, 3),
    ),
    "embedding": (lambda w: F.embedding(rl.tensor(LABELS), w), lambda w: w[LABELS], (4, 2)),
    "cross_entropy": (
        lambda x: F.cross_entropy(x, rl.tensor(LABELS)),
        lambda x: -special.log_softmax(x, 1)[range(3), LABELS].mean(),
        (3, 4),
    ),
    "binary_cross_entropy_with_logits": (
        F.binary_cross_entropy_with_logits,
        lambda x, t: (softplus(x) - x * t).mean(),
        *((5,), (5,)),
    ),
    "rotary": (lambda x: nn.RotaryPositions(100)(x, 2), lambda x: rotated(x, False), (2, 2, 4)),
    "rotary_interleaved": (
        lambda x: nn.RotaryPositions(100, interleaved=True)(x, rl.tensor(2)),
        lambda x: rotated(x, True),
        (3, 4),
    ),
    "sinusoidal": (lambda x: nn.SinusoidalPositions(50)(x, 1), with_sinusoids, (3, 5)),
}


def drawn(rng, shapes, lead=()):
    return [rng.normal(size=(*lead, *shape)).astype(np.float32) for shape in shapes]


@pytest.fixture
def on_reference():
    """Rules of differentiation and batching are the same on every back end."""
    before = rl.get_default_device()
    rl.set_default_device("reference")
    yield
    rl.set_default_device(before)


@pytest.mark.parametrize("name", CASES)
def test_values_match_numpy(name, device, rng):
    ours, oracle, *shapes = CASES[name]
    arrays = drawn(rng, shapes)
    result, expected = ours(*map(rl.tensor, arrays)), oracle(*(x.astype(float) for x in arrays))
    assert (result.dtype, result.shape) == (rl.float32, np.shape(expected))
    assert_allclose(result.numpy(), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_two_orders_of_derivatives_match_finite_differences(name, on_reference, rng):
    ours, _, *shapes = CASES[name]
    inputs = [rl.tensor(x, dtype=rl.float64, requires_grad=True) for x in drawn(rng, shapes)]
    assert rl.testing.gradcheck(ours, inputs, order=1 if name == "deform_conv2d" else 2)


@pytest.mark.parametrize("name", CASES)
def test_vmap_matches_a_loop(name, on_reference, rng):
    ours, oracle, *shapes = CASES[name]
    arrays = drawn(rng, shapes, lead=(2,))
    expected = [oracle(*one) for one in zip(*arrays, strict=True)]
    assert_allclose(rl.vmap(ours)(*map(rl.tensor, arrays)).numpy(), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "cross_entropy", "gelu"])
def test_half_precision_is_rounded_once(name, device, rng):
    ours, oracle, *shapes = CASES[name]
    arrays = [x.astype(np.float16) for x in drawn(rng, shapes)]
    inputs = [rl.tensor(x, requires_grad=True) for x in arrays]
    result = ours(*inputs)
    result.backward()
    assert result.dtype is inputs[0].grad.dtype is rl.float16
    assert_allclose(result.numpy(), oracle(*(x.astype(float) for x in arrays)), 2**-11, 1e-6)


def test_softmax_survives_huge_and_recomputed_values(device):
    assert F.softmax(rl.tensor([1e10, 0]) * 0.3, 0).tolist() == [1, 0]
    assert F.log_softmax(rl.tensor([1000.0, 0, -math.inf]), 0).tolist() == [0, -1000, -math.inf]
    assert F.softmax(rl.zeros((2, 0)), 1).numpy().shape == (2, 0)


def test_a_row_of_softmax_that_is_not_selected_sends_no_nan_back(device):
    x = rl.tensor([[0.0, 0.0], [-math.inf, -math.inf]], requires_grad=True)
    rl.where(rl.tensor([[True, False], [False, False]]), F.softmax(x, 1), 0).backward()
    assert x.grad.tolist() == [[0.25, -0.25], [0, 0]]


def test_normalisation_is_accurate_far_from_zero(device, rng):
    x = (rng.normal(size=(2, 500)) + 1000).astype(np.float32)
    assert_allclose(
        F.layer_norm(rl.tensor(x), 500).numpy(), standardized(x.astype(float), 1), atol=1e-3
    )


def test_logistic_losses_have_their_curvature_at_zero(device):
    assert rl.grad(rl.grad(F.logsigmoid))(rl.tensor(0.0)).item() == -0.25


def test_relu_keeps_nan_and_is_flat_at_zero(device):
    x = rl.tensor([0.0, 2.0, math.nan], requires_grad=True)
    F.relu(x).backward()
    assert_array_equal(F.relu(x).numpy(), [0, 2, np.nan])
    assert x.grad.tolist()[:2] == [0, 1]


def test_max_pooling_gives_a_tie_to_the_first(device):
    x = rl.tensor([[[0.0, 5.0], [5.0, 5.0]]], requires_grad=True)
    peak, index = F.max_pool2d(x, 2, return_indices=True)
    peak.backward()
    assert (index.item(), x.grad.tolist()) == (1, [[[0, 1], [0, 0]]])


def test_dropout_read_before_backward_keeps_its_mask(device):
    rl.random.seed(0)
    x = rl.ones(32).requires_grad_()
    y = F.dropout(x)
    seen = y.numpy()
    y.backward()
    assert set(seen) == {0, 2}
    assert_array_equal(x.grad.numpy(), seen)


def test_dropout_keeps_the_mean_and_stops_in_evaluation(device):
    rl.random.seed(0)
    layer, x = nn.Dropout(0.2), rl.ones(20_000)
    first, second = layer(x).numpy(), layer(x).numpy()
    assert_allclose([(first == 0).mean(), first.mean()], [0.2, 1], atol=0.015)
    assert (first != second).any() and layer.eval()(x) is x

    channels = nn.Dropout2d()(rl.ones((4, 8, 3, 3))).numpy().sum((2, 3))
    assert set(channels.flat) == {0, 18}


@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
@pytest.mark.parametrize("label", [3, -1])
def test_a_label_that_is_no_class_raises_even_in_a_replay(loss, label, device):
    logits, compiled = rl.zeros((2, 3)), rl.compile(loss)
    compiled(logits, rl.tensor([-100, 2])).item()
    for function in (loss, compiled):
        with pytest.raises(IndexError, match=f"{label} is out of range for 3 classes"):
            function(logits, rl.tensor([-100, label])).item()


def test_labels_may_be_of_any_integer_dtype(device):
    loss = F.cross_entropy(rl.zeros((2, 4)), rl.tensor([3, 0], dtype=rl.uint8))
    assert loss.item() == pytest.approx(math.log(4))


X, IMAGE = np.zeros((2, 3), np.float32), np.zeros((1, 2, 4, 4), np.float32)
INDICES = np.array([0, 1])


@pytest.mark.parametrize(
    ("call", "arrays", "error", "message"),
    [
        (lambda x: nn.Linear(4, 2)(x), [X], ValueError, r"input \(2, 3\), weight \(2, 4\)"),
        (lambda x: nn.Linear(3, 2)(x), [X.astype(float)], TypeError, "float64, weight float32"),
        (
            lambda x: nn.LayerNorm(3)(x),
            [X.astype(np.float16)],
            TypeError,
            "float16, weight float32",
        ),
        (lambda x: nn.Conv2d(2, 2, 1)(x), [IMAGE.astype(np.uint8)], TypeError, "floating input"),
        (lambda: nn.Linear(3, 2)(X), [], TypeError, "not ndarray"),
        (lambda x: F.mse_loss(x, X), [X], TypeError, "not ndarray"),
        (lambda x: nn.Linear(3, 2, device="reference")(x), [X], RuntimeError, "one device"),
        (lambda x: nn.Conv2d(3, 2, 1)(x), [IMAGE], ValueError, "3 input channels"),
        (lambda x: nn.Conv2d(2, 2, 5)(x), [IMAGE], ValueError, "window must fit"),
        (lambda x: nn.Conv1d(2, 2, 1)(x), [IMAGE], ValueError, "1 spatial axes"),
        (lambda: nn.Conv2d(3, 4, 1, groups=2), [], ValueError, "divide among"),
        (lambda: nn.Conv2d(2, 2, 3, stride=0), [], ValueError, "stride of at least 1"),
        (lambda: nn.Conv2d(2, 2, 3, 2, "same"), [], ValueError, "stride of 1"),
        (lambda x: nn.ConvTranspose2d(2, 2, 3, 2)(x, (20, 20)), [IMAGE], ValueError, "to .10, 10"),
        (lambda x: F.max_pool2d(x, 2, padding=2), [IMAGE], ValueError, "at most half"),
        (lambda x: F.interpolate(x, 3, mode="linear"), [IMAGE], ValueError, "1 axes"),
        (lambda x: F.interpolate(x, 3, align_corners=True), [IMAGE], ValueError, "linear or cubic"),
        (lambda x: nn.LayerNorm(2)(x), [X], ValueError, "ends in its normalized_shape"),
        (lambda x: nn.BatchNorm1d(3)(x[:1]), [X], ValueError, "drop_last"),
        (lambda x: nn.BatchNorm2d(3)(x), [IMAGE], ValueError, "each channel"),
        (lambda i: nn.Embedding(1, 2)(i), [INDICES], IndexError, "1 is out of range for 1 emb"),
        (lambda i: nn.Embedding(2, 2)(-i), [INDICES], IndexError, "-1 is out of range"),
        (lambda x: nn.Embedding(2, 2)(x), [X], TypeError, "integers"),
        (lambda: nn.EmbeddingBag(3, 2, mode="min"), (), ValueError, "mode must be"),
        (lambda: nn.Dropout(1.5), [], ValueError, "between 0 and 1"),
        (lambda x: F.softmax(x, 2), [X], IndexError, "axis 2 is out of range"),
        (lambda x: F.mse_loss(x, x[:, :1]), [X], ValueError, r"target \(2, 1\)"),
        (lambda x: F.l1_loss(x, x, reduction="max"), [X], ValueError, "reduction"),
        (F.cross_entropy, [X, INDICES[:, None]], ValueError, "for each row"),
        (F.cross_entropy, [X, INDICES.astype(np.float32)], ValueError, "integer labels"),
    ],
)
def test_bad_input_is_named(call, arrays, error, message):
    with pytest.raises(error, match=message):
        call(*map(rl.tensor, arrays))
