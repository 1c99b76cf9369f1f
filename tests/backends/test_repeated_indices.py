"""Values that meet at one place are summed as accurately as in a reduction."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight.nn import functional as F

# A float32 total this large no longer notices a 1.
LARGE = 2.0**24


def added_in_float64(x, axis, index, updates):
    key = list(np.indices(updates.shape, sparse=True))
    key[axis] = np.broadcast_to(index, updates.shape)
    total = x.astype(np.float64)
    np.add.at(total, tuple(key), updates.astype(np.float64))
    return total.astype(x.dtype)


@pytest.mark.parametrize("length", [3, 500], ids=["short", "long"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_totals_are_rounded_once(device, length, axis, dtype, rng):
    def sample(count):
        sizes = 2.0 ** rng.integers(-12, 6, (count, 19))
        return np.moveaxis(rng.normal(size=sizes.shape) * sizes, 0, axis).astype(dtype, order="C")

    x, updates = sample(length), sample(200)
    rows, each = rng.integers(-2, 3, 200), rng.integers(-2, 3, updates.shape)
    start, values = rl.tensor(x, device=device), rl.tensor(updates, device=device)
    by_rows = rl.index_add(start, axis, rl.tensor(rows, device=device), values)
    by_elements = rl.scatter_add(start, axis, rl.tensor(each, device=device), values)
    for got, index in ((by_rows, np.expand_dims(rows, 1 - axis)), (by_elements, each)):
        assert_array_equal(got.numpy(), added_in_float64(x, axis, index, updates), strict=True)
    assert_array_equal(start.numpy(), x)


@pytest.mark.parametrize("length", [1, 500])
def test_counts_and_gradients_keep_small_terms(device, length):
    weights = rl.tensor([LARGE, *[1.0] * 100], device=device)
    places = rl.zeros(101, dtype=rl.int64, device=device)
    table = rl.zeros((length, 2), device=device, requires_grad=True)
    (F.embedding(places, table) * weights[:, None]).sum().backward()
    counts = rl.bincount(places, weights=weights, minlength=length)
    heights, _ = rl.histogram(weights * 0, bins=length, range=(0, 1), weights=weights)
    for totals in (table.grad[:, 1], counts, heights):
        assert totals.tolist() == [LARGE + 100, *[0] * (length - 1)]


def test_infinities_and_untouched_places_stay_as_they_are(device):
    x = rl.tensor([np.inf, -0.0, 1.0, np.nan, *[2.0] * 40], device=device)
    index = rl.tensor([0, 2] * 6, device=device)
    got = rl.index_add(x, 0, index, rl.tensor([1.0, -np.inf] * 6, device=device)).numpy()
    assert_array_equal(got[:5], [np.inf, 0, -np.inf, np.nan, 2])
    assert np.signbit(got[1])


def test_a_table_is_updated_from_its_own_rows(device, rng):
    x, index = rng.integers(9, size=(60, 5)).astype(np.float32), rng.integers(12, size=12)
    table, at = rl.tensor(x, device=device), rl.tensor(index, device=device)
    for _ in range(3):
        table[...] = rl.index_add(table, 0, at, table[:12])
        x = added_in_float64(x, 0, index[:, None], x[:12])
        assert_array_equal(table.numpy(), x)


def test_overlapping_windows_keep_small_terms(device):
    x = rl.zeros((1, 1, 63), device=device, requires_grad=True)
    means = F.avg_pool1d(x, 32, stride=1)
    weights = rl.tensor([LARGE, *[1.0] * 30, LARGE], device=device)
    (means * weights * 32).sum().backward()
    assert_allclose(x.grad.numpy()[0, 0], np.convolve(weights.tolist(), np.ones(32)), rtol=7e-8)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_few_rows_need_no_wide_copy_of_a_large_table(dtype):
    table = rl.zeros((20_000, 64), dtype=dtype, device="cpu")
    rows, updates = rl.arange(100, device="cpu") % 7, rl.ones((100, 64), dtype=dtype, device="cpu")
    rl.materialize(rows, updates)
    assert rl.explain(rl.index_add(table, 0, rows, updates)).arena_bytes < table.nbytes / 10
