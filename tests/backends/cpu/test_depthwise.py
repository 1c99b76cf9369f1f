"""Depthwise convolutions of channels-last images run on the tile, with vectors along channels."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.nn import functional as F


def windows(x, size, stride, gap):
    """`(n, h, w, c) -> (n, h, w, c, size, size)`, with a padding of one."""
    span = (size - 1) * gap + 1
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    return sliding_window_view(padded, (span, span), (1, 2))[:, ::stride, ::stride, :, ::gap, ::gap]


def depthwise_kernels(work):
    return [x for x in work.kernels if x.kind == "contraction" and x.product.is_depthwise]


@pytest.mark.parametrize(
    ("channels", "size", "stride", "gap", "copies"),
    [(16, 3, 1, 1, 1), (19, 3, 2, 1, 1), (70, 7, 1, 1, 1), (131, 2, 3, 2, 1), (24, 7, 2, 1, 2)],
)
def test_values_and_gradients_match_float64(channels, size, stride, gap, copies, counting, rng):
    image = rng.standard_normal((3, 13, 10, channels), np.float32)
    filters = rng.standard_normal((channels * copies, 1, size, size), np.float32)
    x, w = (rl.tensor(a, requires_grad=True) for a in (image, filters))
    y = F.conv2d(x.permute(0, 3, 1, 2), w, None, stride, 1, gap, channels).permute(0, 2, 3, 1)
    grad = rng.standard_normal(y.shape, np.float32)
    y.backward(rl.tensor(grad))
    with counting() as work:
        rl.materialize(y, x.grad, w.grad)
    assert depthwise_kernels(work)

    taps = filters.reshape(channels, copies, size, size).astype(float)
    split, seen = grad.reshape(*y.shape[:3], channels, copies), windows(image, size, stride, gap)
    expected = np.einsum("nhwcij,cmij->nhwcm", seen, taps)
    assert_allclose(y.numpy(), expected.reshape(y.shape), atol=2e-5)
    of_filters = np.einsum("nhwcij,nhwcm->cmij", seen, split.astype(float))
    assert_allclose(w.grad.numpy(), of_filters.reshape(w.shape), atol=2e-4)
    # The convolution is linear, so its transpose can be checked in any one direction.
    change = rng.standard_normal(image.shape)
    moved = np.einsum("nhwcij,cmij->nhwcm", windows(change, size, stride, gap), taps)
    assert np.vdot(x.grad.numpy(), change) == pytest.approx(np.vdot(split, moved), abs=2e-3)


@pytest.mark.parametrize("dtype", [rl.bfloat16, rl.float16, rl.float32, rl.float64], ids=str)
def test_the_epilogue_joins_and_constant_filters_are_packed_once(dtype, counting, rng):
    # Small whole numbers make every dtype exact.
    image, filters = rng.integers(-3, 4, (1, 9, 9, 37)), rng.integers(-3, 4, (37, 1, 3, 3))
    x, w = (rl.tensor(a).astype(dtype).materialize() for a in (image, filters))
    expected = np.einsum("nhwcij,cij->nchw", windows(image, 3, 1, 1), filters[:, 0]).clip(0)
    for _ in range(6):
        with counting() as work:
            y = rl.relu(F.conv2d(x.permute(0, 3, 1, 2), w, padding=1, groups=37)).materialize()
        assert (y.astype(rl.float64).numpy() == expected).all()
    (kernel,) = depthwise_kernels(work)
    assert kernel is work.kernels[-1] and kernel.product.is_in_panels


def test_a_long_sum_for_the_filters_is_split(counting, rng):
    image, grad = rng.standard_normal((2, 8, 40, 40, 16), np.float32)
    w = rl.ones((16, 1, 3, 3), requires_grad=True)
    y = F.conv2d(rl.tensor(image).permute(0, 3, 1, 2), w, padding=1, groups=16)
    y.backward(rl.tensor(grad).permute(0, 3, 1, 2))
    expected = np.einsum("nhwcij,nhwc->cij", windows(image, 3, 1, 1), grad.astype(float))
    with counting() as work:
        assert_allclose(w.grad.numpy()[:, 0], expected, atol=2e-3)
    assert depthwise_kernels(work)
