"""Kinds of fault that lazy and fusing libraries are prone to, on every back end."""

import tracemalloc

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import rushlight as rl

pytestmark = pytest.mark.usefixtures("device")


def gradient(function, values):
    x = rl.tensor(values, dtype=rl.float32, requires_grad=True)
    function(x).backward()
    return x.grad.tolist()


def test_no_algebra_is_assumed():
    product = (rl.tensor([2, inf, nan, -3]) * 0).numpy()
    assert_array_equal(product, [0, nan, nan, 0])
    assert np.signbit(product[[0, 3]]).tolist() == [False, True]
    assert (1 / (rl.tensor(-0.0) + 0.0)).item() == inf
    assert (1 / (rl.tensor([-0.0]) + rl.zeros(1))).item() == inf
    assert np.isnan((rl.tensor([inf]) * rl.zeros(1)).item())


@pytest.mark.parametrize("length", [3, 16, 71])
def test_nan_wins_in_any_lane(length):
    values = np.tile(np.linspace(4, 7, length, dtype=np.float32), (length, 1))
    np.fill_diagonal(values, nan)
    x = rl.tensor(values)
    for axis in (0, 1):
        assert np.isnan(x.max(axis=axis).numpy()).all() and np.isnan(x.min(axis=axis).numpy()).all()
        assert x.argmax(axis).tolist() == x.argmin(axis).tolist() == list(range(length))
    for i in range(length):
        assert np.isnan(x[i].max().item()) and x[i].argmax().item() == i
    assert_array_equal(rl.relu(x).numpy(), values)


def test_a_recomputed_value_is_the_same_value():
    assert rl.nn.functional.softmax(rl.tensor([1e10, 0]) * 0.3, axis=-1).tolist() == [1, 0]


def test_no_cast_is_dropped():
    x = rl.tensor([2049, 70000, 0.1])
    assert x.astype(rl.float16).astype(rl.float32).tolist() == [2048, inf, 0.0999755859375]
    assert rl.tensor([300]).astype(rl.uint8).astype(rl.int64).tolist() == [44]


@pytest.mark.parametrize(("dtype", "bits"), [(rl.float16, 10), (rl.bfloat16, 7)])
def test_a_cast_to_16_bits_rounds_once(dtype, bits):
    value = 1 + 2 ** -(bits + 1) + 2**-30
    assert rl.tensor([value], dtype=rl.float64).astype(dtype).item() == 1 + 2**-bits
    assert rl.tensor([value], dtype=dtype).item() == 1 + 2**-bits


@pytest.mark.parametrize("dtype", [rl.int8, rl.int32, rl.int64])
def test_integer_division_cannot_trap(dtype):
    lowest = rl.iinfo(dtype).min
    a, b = rl.tensor([lowest, 9, -7], dtype=dtype), rl.tensor([-1, 0, 2], dtype=dtype)
    assert ((a // b).tolist(), (a % b).tolist()) == ([lowest, 0, -4], [0, 0, 1])
    assert ((a // 0).tolist(), (a // -1).tolist()) == ([0, 0, 0], [lowest, -9, 7])


def test_plans_are_keyed_by_dtype():
    assert (rl.tensor([3, -56], dtype=rl.int8).astype(rl.float32) * 2).tolist() == [6, -112]
    assert (rl.tensor([3, 200], dtype=rl.uint8).astype(rl.float32) * 2).tolist() == [6, 400]


def test_a_result_keeps_the_value_from_before_a_write():
    a = rl.tensor([5, 6, 7])
    b = a * 2
    a[1] = 0
    assert (a.tolist(), b.tolist()) == ([5, 0, 7], [10, 12, 14])


@pytest.mark.parametrize("length", [4, 1000])
def test_overlapping_writes_read_first(length):
    values = np.arange(1, length + 1)
    x = rl.tensor(values)
    x[1:] = x[:-1]
    assert x.tolist() == [1, *range(1, length)]
    x = rl.tensor(values)
    x += x[::-1]
    assert x.tolist() == [length + 1] * length


@pytest.mark.parametrize("length", [3, 1_000_000])
def test_foreign_memory_is_copied(length):
    foreign = np.zeros(length, np.float32)
    results = [rl.asarray(foreign) + 1, rl.from_dlpack(foreign) + 1, rl.ones(length) + foreign]
    foreign[0] = 50
    assert [y.numpy()[0] for y in results] == [1, 1, 1]


def test_long_sums_are_accurate():
    tenths = rl.tensor(np.full((10_000, 2), 0.1, np.float32))
    assert tenths.sum(axis=0).tolist() == pytest.approx([1000, 1000], rel=1e-6)
    assert rl.tensor(np.ones(3000, np.float16)).sum().item() == 3000
    assert rl.tensor(np.ones((3000, 2), np.float16)).sum(axis=0).tolist() == [3000, 3000]
    assert rl.tensor(np.full(3000, 100, np.float16)).mean().item() == 100


def test_offsets_have_64_bits(device):
    if device == "webgpu":
        pytest.skip("few adapters have buffers this large")
    if device == "reference":
        # It copies the whole tensor to write, so it gets a large one that nobody has touched.
        values = np.zeros(2**31 + 64, np.uint8)
        values[-3:] = 7
        x = rl.asarray(values, copy=False)
    else:
        x = rl.zeros(2**31 + 64, dtype=rl.uint8).materialize()
        x[-3:] = 7
    assert x[2**31 + 63].item() == 7
    assert x[2**31 :].sum().item() == 21
    assert x[rl.tensor([2**31 + 60, 2**31 + 61])].tolist() == [0, 7]


def test_empty_inputs():
    bias = rl.tensor([1.0, 2.0, 3.0])
    assert (rl.ones((2, 0)) @ rl.ones((0, 3)) + bias).tolist() == [[1, 2, 3]] * 2
    nothing = rl.tensor([])
    assert nothing.sum().item() == 0 and np.isnan(nothing.mean().item())
    with pytest.raises(ValueError, match="at least one element"):
        nothing.max()


@pytest.mark.parametrize("bad", [3, -4])
@pytest.mark.parametrize(
    "form",
    [int, lambda i: [0, i], rl.tensor, lambda i: rl.tensor([0, i]), lambda i: rl.arange(2) * i],
    ids=["constant", "list", "0-d", "tensor", "lazy"],
)
def test_a_bad_index_raises_and_writes_nothing(bad, form):
    x = rl.tensor([1.0, 2.0, 3.0])
    with pytest.raises(IndexError, match=f"index {bad} is out of range"):
        x[form(bad)]
    with pytest.raises(IndexError, match=f"index {bad} is out of range"):
        x[form(bad)] = 9
    assert x.tolist() == [1, 2, 3]


def test_ties_share_the_gradient():
    assert gradient(rl.max, [1, 5, 5]) == [0, 0.5, 0.5]
    assert gradient(rl.relu, 0) == 0
    assert gradient(lambda x: rl.maximum(x, 0), 0) == 0.5


def test_an_unselected_branch_sends_no_nan():
    assert gradient(lambda x: rl.where(x > 0, rl.sqrt(x), 3 * x), [-9, 4]) == [3, 0.25]
    assert gradient(lambda x: rl.where(x > 0, rl.log(x) / x, x), [0, 1]) == [1, 1]


def test_second_order_where_the_first_is_zero():
    x = rl.tensor(2.0, requires_grad=True)
    (slope,) = rl.autograd.grad((x**2 - 4) ** 2, x, create_graph=True)
    assert (slope.item(), rl.autograd.grad(slope, x)[0].item()) == (0, 32)


def test_equal_scalars_are_not_merged():
    x = rl.tensor([1.0, 2.0])
    for a, b in [(3.0, 3.0), (3.0, 5.0)]:
        assert (x * a + x * b).tolist() == [a + b, 2 * (a + b)]


@pytest.mark.parametrize("make", [lambda: rl.tensor([0, 1, 2]), lambda: rl.arange(3)])
def test_elements_can_be_swapped(make):
    x = make()
    x[0], x[1] = x[1], x[0]
    assert x.tolist() == [1, 0, 2]


def test_power_at_zero():
    assert gradient(lambda x: x ** rl.tensor([0, 1, 2]), [0, 0, 0]) == [0, 1, 0]
    assert [gradient(lambda x, p=p: x**p, 0) for p in (0, 1, 2)] == [0, 1, 0]


def test_repeated_indices_add_their_gradients():
    weights = rl.tensor([1, 2, 3, 4])
    assert gradient(lambda x: (x[[2, 0, 2, 2]] * weights).sum(), [0, 0, 0]) == [2, 0, 8]


def test_a_long_chain_has_a_gradient():
    y = x = rl.tensor(0.0, requires_grad=True)
    for _ in range(100_000):
        y = y + 1
    y.backward()
    assert (y.item(), x.grad.item()) == (100_000, 1)


def test_shared_nodes_are_visited_once():
    y = x = rl.tensor(1.0, requires_grad=True)
    for _ in range(50):
        y = y + y
    y.backward()
    assert y.item() == x.grad.item() == 2**50


def test_an_unread_total_takes_flat_memory():
    batch, total = np.ones(25_000, np.float32), rl.zeros(())
    tracemalloc.start()
    try:
        for _ in range(10_000):
            total = total + rl.tensor(batch).sum()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10_000 * batch.nbytes / 3
    assert total.item() == pytest.approx(250e6, rel=1e-3)
