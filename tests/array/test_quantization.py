"""`quantize` and `dequantize`, against the same arithmetic done block by block in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl

SHAPE = (5, 70, 3)
SHARINGS = {
    "tensor": {},
    "channel": {"axis": 0},
    "even groups": {"axis": 1, "group_size": 35},
    "short last group": {"axis": -2, "group_size": 32},
    "group longer than the axis": {"axis": 2, "group_size": 8},
}


def blocks(shape, axis=None, group_size=None):
    """The index of each scale, with that of the elements which share it."""
    if axis is None:
        return [((), ...)]
    axis %= len(shape)
    if group_size is None:
        return [(i, (slice(None),) * axis + (i,)) for i in range(shape[axis])]
    counts = (*shape[:axis], -(-shape[axis] // group_size), *shape[axis + 1 :])
    runs = [slice(start, start + group_size) for start in range(0, shape[axis], group_size)]
    return [(at, (*at[:axis], runs[at[axis]], *at[axis + 1 :])) for at in np.ndindex(counts)]


def restored(x, **options):
    return rl.dequantize(*rl.quantize(x, **options))


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("sharing", SHARINGS.values(), ids=SHARINGS)
def test_each_block_gets_the_nearest_levels_of_its_own_range(sharing, symmetric, device, rng):
    x = ((rng.normal(size=SHAPE) + 1) * 10 ** rng.uniform(-2, 2, (5, 1, 3))).astype(np.float32)
    q = rl.quantize(rl.tensor(x), symmetric=symmetric, **sharing)
    values, scales, back = q.values.numpy(), q.scale.numpy(), rl.dequantize(*q).numpy()
    zeros = np.zeros(scales.shape, int) if symmetric else q.zero_point.numpy().astype(int)

    assert (values.dtype, values.shape, back.dtype) == (np.int8, SHAPE, np.float32)
    assert (q.zero_point is None) == symmetric
    assert scales.size == len(blocks(SHAPE, **sharing))
    for at, members in blocks(SHAPE, **sharing):
        block = x[members].astype(float)
        low, high = min(block.min(), 0), max(block.max(), 0)
        step = max(-low, high) / 127 if symmetric else (high - low) / 255
        assert_allclose(scales[at], step, rtol=2e-7)
        assert_allclose(back[members], (values[members].astype(int) - zeros[at]) * step, rtol=4e-7)
        assert abs(back[members] - block).max() <= step * 0.5001


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16, rl.float32, rl.float64], ids=str)
def test_extreme_rows_come_back_finite_and_close(dtype, symmetric, device):
    limits = rl.finfo(dtype)
    rows = [[0, 0, 0], [3, 3, 3], [-2, 0, 7], [limits.min, 0, limits.max]]
    rows.append([0, limits.smallest_normal / 4, -limits.smallest_normal])
    x = rl.tensor(rows, dtype=dtype)
    back = restored(x, axis=0, symmetric=symmetric)

    assert back.dtype is dtype
    got, expected = (y.numpy().astype(float) for y in (back, x))
    assert_array_equal(got[expected == 0], 0)
    assert np.all(abs(got - expected) <= abs(expected).max(axis=1, keepdims=True) / 50)


@pytest.mark.parametrize("symmetric", [True, False])
def test_what_is_not_finite_spoils_its_own_group_only(symmetric, device):
    x = rl.tensor([1.0, np.nan, -np.inf, 1.0, 0.0, 255.0 * 127])
    back = restored(x, axis=0, group_size=2, symmetric=symmetric)
    assert_array_equal(back.numpy(), [np.nan] * 4 + [0, 255 * 127])


@pytest.mark.parametrize("shape", [(0, 4), (4, 0)])
@pytest.mark.parametrize("sharing", [{}, {"axis": 0}, {"axis": 1, "group_size": 3}])
def test_empty_tensors_stay_empty(shape, sharing, device):
    assert restored(rl.zeros(shape), **sharing).numpy().shape == shape


def test_levels_from_elsewhere_are_read_and_their_scale_has_a_gradient(device):
    scale = rl.tensor([0.5, 2.0], requires_grad=True)
    values, zero = rl.tensor([[0, 255], [10, 13]], dtype=rl.uint8), rl.tensor([255, 10])
    back = rl.dequantize(values, scale, zero, axis=0)
    back.sum().backward()
    assert (back.tolist(), scale.grad.tolist()) == ([[-127.5, 0], [0, 6]], [-255, 3])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: rl.quantize(x.astype(rl.int32)), TypeError, "int32"),
        (lambda x: rl.quantize(x, axis=2), IndexError, "axis"),
        (lambda x: rl.quantize(x, group_size=2), ValueError, "needs the axis"),
        (lambda x: rl.quantize(x, axis=0, group_size=0), ValueError, "at least 1"),
        (lambda x: rl.dequantize(x, x), TypeError, "integer values"),
        (lambda x: rl.dequantize(*rl.quantize(x, axis=0)[:3]), ValueError, r"scale of shape \(\)"),
    ],
)
def test_bad_arguments_raise(call, error, message):
    with pytest.raises(error, match=message):
        call(rl.ones((4, 4)))
