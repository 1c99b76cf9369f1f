"""Each way of sharing out loops among threads, against the reference."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_array_max_ulp

import rushlight as rl
from rushlight.backends.cuda.linking import CudaLinked
from rushlight.backends.gpu import dispatch
from rushlight.backends.gpu.templates import contraction
from rushlight.codegen.machine import host
from rushlight.nn import functional as F
from rushlight.runtime import cache
from tests.backends.agreement import assert_agrees, results_on, with_gradients


def whole(rng, *shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("start", [0, 1], ids=["aligned", "misaligned"])
@pytest.mark.parametrize("shape", [(5, 7), (260, 516)], ids=str)
def test_maps(compiled, shape, start, rng):
    def function(x, y):
        return rl.where(x > 0, x * y.T + 1, x[::-1]), x.reshape(-1)[start : start - 4] * 3

    assert_agrees(compiled, function, whole(rng, *shape), whole(rng, *shape[::-1]))


@pytest.mark.parametrize("shape", [(3, 5), (70, 100), (2, 9001)], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_rows(compiled, shape, axis, rng):
    def function(x):
        return (x - x.max(axis=axis, keepdims=True)).sum(axis=axis), rl.cumulative_sum(x, axis=axis)

    assert_agrees(compiled, function, whole(rng, *shape), atol=1e-30)


def test_scatters_and_scans_that_keep_an_extreme(compiled, rng):
    def function(x, places):
        top = rl.scatter_reduce(x[:9], 0, places, x * 2, "amax", include_self=False)
        return top, *x.cummin(0)

    assert_agrees(compiled, function, whole(rng, 70), rng.integers(0, 9, 70))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("shape", [(3000,), (300, 2), (100, 40)], ids=str)
def test_updates_that_meet_are_applied_in_order(compiled, shape, dtype, rng):
    def function(updates, places):
        table = rl.zeros((37, *shape[1:]), dtype=updates.dtype, device=updates.device)
        written = table.copy()
        written[places] = updates
        return written, rl.index_add(table, 0, places, updates)

    updates = (rng.normal(size=shape) * 100).astype(dtype)
    places, (last, total) = rng.integers(-37, 37, shape[0]), np.zeros((2, 37, *shape[1:]))
    for place, update in zip(places, updates, strict=True):
        last[place] = update
        total[place] += update
    assert_array_equal(
        results_on(compiled, function, [updates, places]), np.array([last, total], dtype)
    )


def test_offsets_may_have_64_bits(compiled, monkeypatch, rng):
    def function(x):
        return (x.mT[::-1] + 1).reshape(-1), x.sum(axis=(0, 2)), x[x[0, 0].astype(rl.int64)]

    monkeypatch.setattr(dispatch, "NARROW_BELOW", 0)
    cache.clear()
    assert_agrees(compiled, function, whole(rng, 6, 5, 35), atol=1e-30)
    cache.clear()


def test_products_take_any_layout(compiled, rng):
    def function(a, b, x, w):
        return a.T @ b[:, ::2], F.conv2d(x, w, padding=1).sum(axis=1)[:, 0]

    arrays = whole(rng, 9, 4), whole(rng, 9, 12), whole(rng, 4, 2, 5, 6), whole(rng, 3, 2, 3, 3)
    joined = with_gradients(lambda *inputs: rl.add(*function(*inputs)))
    assert_agrees(compiled, joined, *arrays, atol=1e-30)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_tiled_products_at_ragged_sizes_and_in_pieces(compiled, dtype, monkeypatch, rng):
    def function(a, b, x, w):
        return a @ b + 1, F.conv2d(x, w, stride=2)

    monkeypatch.delattr(CudaLinked, "product")
    monkeypatch.setattr(contraction, "_SHALLOWEST_PIECE", 16)
    cache.clear()
    shapes = (2, 67, 37), (2, 37, 19), (2, 3, 7, 6), (5, 3, 3, 2)
    assert_agrees(compiled, function, *(whole(rng, *x, dtype=dtype) for x in shapes), atol=1e-30)
    cache.clear()


def test_attention_and_its_gradients(compiled, rng):
    function = with_gradients(lambda *x: F.scaled_dot_product_attention(*x, is_causal=True))
    arrays = (rng.normal(size=(2, n, size)) for n, size in ((35, 3), (35, 3), (35, 17)))
    assert_agrees(compiled, function, *arrays, atol=1e-12)


@pytest.mark.skipif(not host().has_fma, reason="the promise is for a CPU with multiply-add")
def test_pointwise_results_and_random_draws_have_the_bits_of_the_cpu(compiled, rng):
    def function(x):
        rl.random.seed(1)
        smooth = (x * x + x) - x + rl.sqrt(abs(x)) / x
        if rounds_once:  # WGSL has no multiply-add that is sure to.
            smooth += rl.tanh(x * x + x) / rl.exp(x) - rl.log(x * x)
        return smooth, x * 1e-41, rl.random.uniform(size=1000, device=x.device)

    x, rounds_once = rng.normal(size=1000).astype(np.float32), compiled != "webgpu"
    for ours, theirs in zip(
        *(results_on(d, function, [x]) for d in (compiled, "cpu")), strict=True
    ):
        assert_array_equal(ours, theirs)


def test_erf_has_the_bits_of_the_cpu_unless_that_has_its_own_formula(compiled, rng):
    x = rng.normal(size=1000).astype(np.float32)
    (ours,), (theirs,) = (results_on(d, rl.special.erf, [x]) for d in (compiled, "cpu"))
    is_same_formula = host().has_fma and not host().has_masks and compiled != "webgpu"
    assert_array_max_ulp(ours, theirs, 0 if is_same_formula else 8)


def test_new_sizes_seldom_need_new_kernels(compiled, monkeypatch, rng):
    def run(sizes):
        for size in sizes:
            F.softmax(rl.tensor(whole(rng, size, 24), device=compiled) * 2, axis=1).materialize()
        return len(written)

    written, text = [], dispatch.Form.text
    monkeypatch.setattr(dispatch.Form, "text", lambda *given: written.append(1) or text(*given))
    assert run(range(2, 6)) == run(range(6, 30))
