"""Sorts, top-k and Fourier transforms that are large enough to be shared among threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight.backends.cpu import row_calls
from rushlight.backends.cpu.callbacks import run_all

DTYPES = [np.float32, np.float64, ml_dtypes.bfloat16, np.int32, np.uint32, np.uint64, np.int8, bool]


@pytest.fixture(autouse=True)
def small_pieces_on_three_threads(monkeypatch):
    before = rl.get_num_threads()
    monkeypatch.setattr(row_calls, "_PIECE", 256)
    rl.set_num_threads(3)
    yield
    rl.set_num_threads(before)


def with_ties(rng, dtype, shape, zero=-0.0):
    if dtype is bool:
        return rng.random(shape) < 0.5
    if np.issubdtype(dtype, np.integer):
        info = np.iinfo(dtype)
        choices = np.array([info.min, info.max, 0, 1], dtype)
        return rng.choice([*choices, *rng.integers(info.min, info.max, 50, dtype)], shape)
    choices = [np.nan, -np.nan, np.inf, -np.inf, 0.0, zero, 1e-40, *rng.normal(size=50)]
    return rng.choice(choices, shape).astype(dtype)


def stable_order(x, axis, descending):
    ranks = np.unique(x.astype(np.float32) if x.itemsize == 2 else x, return_inverse=True)[1]
    return np.argsort(-ranks if descending else ranks, axis, stable=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("descending", [False, True])
def test_sorts_are_stable_with_nan_last(dtype, descending, rng):
    for shape, axis, zero in ((3001,), 0, 0.0), ((2, 1500), 1, -0.0), ((5, 70, 9), 1, 0.0):
        x = with_ties(rng, dtype, shape, zero)
        order, options = stable_order(x, axis, descending), {"axis": axis, "descending": descending}
        assert_array_equal(rl.argsort(rl.tensor(x), **options).numpy(), order)
        got = rl.sort(rl.tensor(x), **options).numpy()
        got, expected = (y.astype(float) for y in (got, np.take_along_axis(x, order, axis)))
        assert_array_equal(got, expected)
        assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


@pytest.mark.parametrize("dtype", DTYPES)
def test_top_k_is_a_kernel_that_gives_the_start_of_the_stable_order(dtype, rng):
    for shape, k in ((7, 333), 5), ((9, 2500), 25), ((40, 8), 8), ((3, 90), 1), ((5, 401), 16):
        x, largest = with_ties(rng, dtype, shape), dtype is not np.int32
        with rl.profile() as profile:
            indices = rl.topk(rl.tensor(x), k, largest=largest).indices.numpy()
        assert [kernel.kind for kernel in profile.kernels] == ["top-k"]
        assert_array_equal(indices, stable_order(x, 1, largest)[:, :k])


def test_top_k_of_strided_repeated_and_ordered_rows(rng):
    x = rng.normal(size=(50, 6, 3)).astype(np.float32)
    for view in (lambda xp, x: x), (lambda xp, x: xp.broadcast_to(x[:1], (40, 6, 3))):
        indices = rl.topk(view(rl, rl.tensor(x)), 4, axis=0, largest=False).indices
        assert_array_equal(indices.numpy(), stable_order(view(np, x), 0, False)[:4])
    assert rl.topk(rl.arange(1000), 3).indices.tolist() == [999, 998, 997]


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_transforms_are_numpys_with_the_same_bits_on_any_threads(norm, dtype, rng):
    x = rng.normal(size=(3, 70, 100))

    def transforms(fft, x):
        half = fft.rfft(x, axis=1, norm=norm)
        whole = fft.fft2(x, norm=norm)
        return half, fft.irfft(half, axis=1, norm=norm), whole, fft.ifftn(whole, norm=norm)

    shared = [y.numpy() for y in transforms(rl.fft, rl.tensor(x.astype(dtype)))]
    rl.set_num_threads(1)
    alone = transforms(rl.fft, rl.tensor(x.astype(dtype)))
    for got, same, expected in zip(shared, alone, transforms(np.fft, x), strict=True):
        assert_array_equal(got, same.numpy())
        assert_allclose(got, expected, atol=10 * np.finfo(dtype).eps * np.abs(expected).max())


def test_pieces_run_on_several_threads():
    meeting = threading.Barrier(3, timeout=20)
    run_all([meeting.wait] * 3)


def test_an_interrupt_in_a_piece_reaches_the_caller():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_all([list, interrupt, list, list])


def test_callers_that_find_the_pool_busy_sort_alone(rng):
    arrays = list(rng.normal(size=(12, 30, 200)).astype(np.float32))
    with ThreadPoolExecutor(3) as callers:
        results = list(callers.map(lambda x: rl.sort(rl.tensor(x)).numpy(), arrays))
    assert_array_equal(results, np.sort(arrays))
