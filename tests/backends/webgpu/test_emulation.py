"""64-bit arithmetic on a device that has none, bit for bit against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_array_max_ulp

import rushlight as rl
from tests.backends.agreement import assert_agrees
from tests.backends.test_pointwise import awkward

COUNT = 4000


def words(rng):
    """Of every length, and with long runs of equal bits, which make ties and carries."""
    bits, low, high = rng.integers(0, 1 << 64, (3, COUNT), np.uint64)
    return np.where(low % 3, bits, ~np.uint64(0)) >> high % 64 << low % 64 * (high % 5 == 0)


def floats(rng):
    """Pairs that are awkward, that have any exponents, and that nearly cancel."""
    edges = np.meshgrid(*[awkward(rl.float64, rng)] * 2)
    a, b = rng.integers(0, 1 << 64, (2, COUNT), np.uint64)
    pairs = [(a, b), (a, a ^ words(rng)), (words(rng), b), (a & ~words(rng), a ^ words(rng) << 40)]
    return [np.concatenate([edges[n].ravel(), *(x[n].view("f8") for x in pairs)]) for n in (0, 1)]


def test_float64_arithmetic_is_rounded_correctly(without_float64, rng):
    def function(a, b):
        roundings = rl.floor(a), rl.ceil(a), rl.trunc(a), rl.round(a)
        return a + b, a - b, a * b, a / b, rl.sqrt(a), a < b, a <= b, a == b, a % b, *roundings

    assert not without_float64.features.float64
    assert_agrees(rl.get_default_device(), function, *floats(rng))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_integer_arithmetic(core, dtype, rng):
    def function(a, b):
        shifted = a << b % 64, a >> b % 64
        return a + b, a - b, a * b, a // b, a % b, a < b, a >= b, a ^ b, *shifted, a.sum()

    a, b = ((words(rng) * rng.choice([1, -1], COUNT).astype("u8")).view(dtype) for _ in range(2))
    assert_agrees(rl.get_default_device(), function, a, b)


def test_conversions(without_float64, rng):
    def function(*arrays):
        dtypes = rl.float32, rl.float64, rl.int64, rl.uint64, rl.int32
        return tuple(x.astype(dtype) for x in arrays for dtype in dtypes)

    near = rng.normal(size=COUNT) * 2.0 ** rng.integers(-160, 127, COUNT)
    with np.errstate(over="ignore"):
        arrays = near, near.astype("f"), words(rng), words(rng).view("i8")
    assert_agrees(rl.get_default_device(), function, *arrays)


def test_sums_at_repeated_indices_carry_between_words(gpu, rng):
    updates, places, total = words(rng), rng.integers(5, size=COUNT), np.zeros(5, np.uint64)
    np.add.at(total, places, updates)
    found = rl.index_add(rl.zeros(5, dtype=rl.uint64), 0, rl.tensor(places), rl.tensor(updates))
    assert_array_equal(found.numpy(), total)


def test_huge_angles(gpu, rng):
    x = rng.normal(size=300) * 2.0 ** rng.integers(21, 1020, 300)
    assert_array_max_ulp(rl.cos(rl.tensor(x)).numpy(), np.cos(x), 4)


def test_float32_sums_are_accurate_without_float64(core):
    x = rl.tensor(np.full((8000, 300), 0.1, np.float32))
    tall = rl.broadcast_to(x[:1000, :1], (1000, 1 << 17)) * rl.tensor(np.ones(1 << 17, "f"))
    for total, count in ((x.sum(axis=0), 8000), (x.sum(), 2_400_000), (tall.sum(axis=0), 1000)):
        assert np.abs(total.numpy() / (count * np.float64(np.float32(0.1))) - 1).max() < 2e-7
    x[5, 0], x[6, 1], x[7, 1] = np.inf, np.inf, -np.inf
    assert_array_equal(x.sum(axis=0)[:2].numpy(), [np.inf, np.nan])
