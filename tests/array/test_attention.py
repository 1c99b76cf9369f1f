import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.array.networks.attention import attention


def spelled_out(q, k, v, mask=None, causal=False, offset=0):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    visible = rl.ones(scores.shape, dtype=rl.bool)
    if mask is not None and mask.dtype == rl.bool:
        visible = visible & mask
    elif mask is not None:
        scores = scores + mask
    if causal:
        visible = visible & (rl.arange(k.shape[-2]) <= rl.arange(q.shape[-2])[:, None] + offset)
    powers = rl.where(visible, rl.exp(scores), 0)
    return powers / rl.maximum(powers.sum(axis=-1, keepdims=True), 1e-300) @ v


def value_and_gradients(function, arrays, dtype, **options):
    inputs = [rl.tensor(array, dtype=dtype, requires_grad=True) for array in arrays]
    y = function(*(x.swapaxes(1, 2) for x in inputs), **options)
    weights = rl.cos(rl.arange(y.size, dtype=dtype)).reshape(y.shape)
    return [x.numpy() for x in (y, *rl.autograd.grad(y, inputs, weights))]


SIZES = [
    (1, 1, 1, 1),
    (1, 40, 8, 8),
    (3, 1101, 32, 48),
    (17, 5, 3, 20),
    (33, 129, 32, 7),
    (70, 1100, 5, 66),
    (261, 35, 9, 18),
]


@pytest.mark.parametrize("sizes", SIZES, ids=str)
@pytest.mark.parametrize("masking", ["none", "causal", "ahead", "behind", "keys", "all", "added"])
def test_values_and_gradients_match_the_formula(device, sizes, masking, rng):
    m, n, d, e = sizes
    arrays = [rng.normal(size=shape) for shape in ((2, m, 3, d), (2, n, 1, d), (2, n, 3, e))]
    options = {
        "none": {},
        "causal": {"causal": True},
        "ahead": {"causal": True, "offset": rl.tensor(n // 2)},
        "behind": {"causal": True, "offset": -2},
        "keys": {"mask": rl.tensor(rng.random((2, 1, 1, n)) < 0.7)},
        "all": {"mask": rl.tensor(rng.random((m, n)) < 0.3), "causal": True},
        "added": {"mask": rl.tensor(rng.normal(size=(3, m, n)))},
    }[masking]
    ours = value_and_gradients(attention, arrays, rl.float32, **options)
    with np.errstate(all="ignore"):
        oracle = value_and_gradients(spelled_out, arrays, rl.float64, **options)
    for got, expected in zip(ours, oracle, strict=True):
        assert_allclose(got, expected, rtol=1e-4, atol=2e-5)


def test_dropout_drops_the_same_weights_on_every_back_end_and_in_the_gradient(device, rng):
    arrays = [rng.normal(size=(2, 37, 2, 6)) for _ in range(3)]
    found = []
    for where in (device, "reference"):
        rl.set_default_device(where)
        rl.random.seed(3)
        found.append(value_and_gradients(attention, arrays, rl.float64, dropout=0.4, causal=True))
    for got, expected in zip(*found, strict=True):
        assert_allclose(got, expected, atol=1e-12)
    ones = rl.ones((1, 200, 1), device=device)
    kept = attention(ones, ones, rl.eye(200, device=device), dropout=0.4).numpy()
    assert_allclose(np.unique(kept), [0, 1 / 200 / 0.6], rtol=1e-6)
    assert abs((kept == 0).mean() - 0.4) < 0.01


def test_second_derivatives_and_a_learned_mask(device, rng):
    q, k, v, bias = (rl.tensor(rng.normal(size=(3, 3)), requires_grad=True) for _ in range(4))
    found = []
    for function in (attention, spelled_out):
        (slope,) = rl.autograd.grad(
            (function(q, k, v, causal=True) ** 2).sum(), q, create_graph=True
        )
        curvature = rl.autograd.grad((slope**2).sum(), [q, k, v])
        found.append(
            [*curvature, *rl.autograd.grad((function(q, k, v, bias) ** 2).sum(), [q, bias])]
        )
    for got, expected in zip(*found, strict=True):
        assert_allclose(got.numpy(), expected.numpy(), atol=1e-10)


def test_no_keys_give_zeros_and_bad_shapes_are_named(device):
    assert attention(rl.ones((2, 3)), rl.ones((0, 3)), rl.ones((0, 1))).tolist() == [[0], [0]]
    with pytest.raises(ValueError, match=r"q \(2, 3\), k \(4, 5\)"):
        attention(rl.ones((2, 3)), rl.ones((4, 5)), rl.ones((4, 1)))
    with pytest.raises(TypeError, match="boolean or a float mask"):
        attention(*[rl.ones((2, 2))] * 3, rl.ones((2, 2), dtype=rl.int64))
