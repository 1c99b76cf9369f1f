"""Each micro-kernel against NumPy. One that this machine lacks runs in its plain form."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight.array.networks.primitives import convolution
from rushlight.compiler import target
from rushlight.runtime import cache
from rushlight.runtime.devices import backend

INTEGERS = {
    "uint8 x int8": (target.UINT8_INT8, "uint8", "int8"),
    "int8 x uint8": (target.INT8_UINT8, "int8", "uint8"),
    "int8": (target.INT8, "int8", "int8"),
    "int16": (target.INT16, "int16", "uint8"),
    "int32": (target.MicroKernel.plain(rl.int32), "int8", "uint16"),
}


@pytest.fixture
def only(monkeypatch):
    """`only(micro)` has the CPU plan with that micro-kernel and no other."""

    def choose(*micros):
        cache.clear()
        cpu = backend("cpu")
        monkeypatch.setattr(cpu, "target", replace(cpu.target, micro_kernels=micros))

    yield choose
    cache.clear()


def extremes(rng, dtype, *shape):
    info = np.iinfo(dtype)
    return rng.choice([info.min, info.max, info.max // 3], shape).astype(dtype)


def rounded(x):
    return x.astype(ml_dtypes.bfloat16).astype(float)


def micro_kernels_in(work):
    return {x.product.micro for x in work.kernels if x.kind == "contraction"}


@pytest.mark.parametrize("kind", INTEGERS)
def test_integer_products_are_exact_in_any_layout(kind, only, counting, rng):
    micro, left, right = INTEGERS[kind]
    only(micro)
    for (m, k, n), flip_a, flip_b in [
        ((13, 64, 40), 0, 1),
        ((13, 4099, 40), 1, 0),
        ((2, 3, 2), 0, 0),
    ]:
        a, b = extremes(rng, left, m, k), extremes(rng, right, k, n)
        x = rl.tensor(a.T.copy()).T if flip_a else rl.tensor(a)
        y = rl.tensor(b.T.copy()).T if flip_b else rl.tensor(b)
        with counting() as work:
            for _ in range(6):  # The last ones have the weights prepacked.
                product = (x.astype(rl.int32) @ y.astype(rl.int32)).numpy()
                assert_array_equal(product, a.astype(np.int32) @ b.astype(np.int32), strict=True)
        assert micro_kernels_in(work) == {micro}


@pytest.mark.parametrize("channels", [3, 8])
def test_integer_convolutions_read_bytes(channels, only, counting, rng):
    only(target.UINT8_INT8)
    x, w = extremes(rng, "uint8", 2, 7, 6, channels), extremes(rng, "int8", 5, channels, 3, 3)
    images = rl.permute_dims(rl.tensor(x), (0, 3, 1, 2)).astype(rl.int32)
    with counting() as work:
        y = convolution(
            images, rl.tensor(w).astype(rl.int32), None, (1, 1), ((1, 1),) * 2, (1, 1), 1
        )
        y = y.numpy()
    padded = np.pad(x.astype(int), [(0, 0), (1, 1), (1, 1), (0, 0)])
    assert_array_equal(
        y, np.einsum("nhwcij,fcij->nfhw", sliding_window_view(padded, (3, 3), (1, 2)), w)
    )
    assert micro_kernels_in(work) == {target.UINT8_INT8}


@pytest.mark.parametrize("micros", [(target.BFLOAT16,), ()], ids=["pairs", "widened"])
@pytest.mark.parametrize("shape", [(30, 64, 70), (7, 33, 5), (2, 2, 2)], ids=str)
def test_autocast_rounds_the_operands_of_all_three_products(micros, shape, only, counting, rng):
    only(*micros)
    m, k, n = shape
    a, w, g = (rng.normal(size=size).astype(np.float32) for size in [(m, k), (n, k), (m, n)])
    x, weight = rl.tensor(a, requires_grad=True), rl.tensor(w, requires_grad=True)
    with counting() as work:
        with rl.autocast(rl.bfloat16):
            y = rl.nn.functional.linear(x, weight)
        y.backward(rl.tensor(g))
        found = [y.detach().numpy(), x.grad.numpy(), weight.grad.numpy()]
    a, w, g = map(rounded, (a, w, g))
    for ours, expected in zip(found, [a @ w.T, g @ w, g.T @ a], strict=True):
        assert ours.dtype == np.float32
        assert_allclose(ours, expected, atol=1e-5)
    assert micro_kernels_in(work) == ({*micros} or {target.MicroKernel.plain(rl.float32)})


@pytest.mark.parametrize("micros", [(target.BFLOAT16,), ()], ids=["pairs", "widened"])
def test_prepacking_changes_no_bit_under_autocast(micros, only, rng):
    only(*micros)
    layers = rl.nn.Sequential(rl.nn.Conv2d(3, 6, 3), rl.nn.Conv2d(6, 5, 2), rl.nn.Linear(5, 9))
    x = rl.tensor(rng.normal(size=(2, 3, 8, 8)), dtype=rl.float32)
    with rl.no_grad(), rl.autocast():
        first, *later = [layers(x).numpy() for _ in range(6)]
    assert layers[2].weight._node.data.copies
    assert_array_equal(later[-1], first)


@pytest.mark.parametrize("dtype", [rl.bfloat16, rl.float16], ids=str)
@pytest.mark.parametrize("is_wide", [False, True], ids=["16-bit input", "float32 input"])
def test_16_bit_weights_are_never_copied(dtype, is_wide, rng):
    weight = rl.tensor(rng.normal(size=(200, 96)), dtype=dtype)
    x = rl.tensor(rng.normal(size=(5, 96)), dtype=rl.float32 if is_wide else dtype)
    for _ in range(6):
        y = x @ weight.astype(x.dtype).T
        assert rl.explain(y).arena_bytes < weight.nbytes / 4
        found = y.numpy().astype(float)
    assert not weight._node.data.copies
    expected = x.numpy().astype(float) @ weight.numpy().astype(float).T
    assert_allclose(found, expected, rtol=0 if is_wide else 2**-8, atol=1e-4)


def strided(rng, array):
    """`array` as a view of a tensor that has its axes in some order, and perhaps a margin."""
    order, margin = rng.permutation(array.ndim), rng.integers(2, size=array.ndim)
    whole = rl.tensor(np.pad(array, [(n, 0) for n in margin]).transpose(order).copy())
    inside = tuple(slice(n, None) for n in margin)
    return rl.permute_dims(whole, np.argsort(order).tolist())[inside]


@pytest.mark.parametrize("seed", range(6))
def test_any_layout_gives_exact_sums_at_each_shape(seed, only):
    rng = np.random.default_rng(seed)
    micro = [target.BFLOAT16, target.UINT8_INT8, target.INT16][seed % 3]
    only(micro)
    formula = rng.choice(["ij,jk->ik", "bij,bjk->bik", "bij,bik->jk", "ijl,ljk->ki", "windows"])
    narrow = ["float32"] * 2 if micro is target.BFLOAT16 else ["uint8", "int8"]
    for _ in range(4):
        sizes = dict(zip("bijkl", rng.choice([1, 2, 3, 4, 7, 8, 18], 5).tolist(), strict=True))
        shapes = [[sizes.get(x) for x in labels] for labels in formula.split("->")[0].split(",")]
        if formula == "windows":
            shapes = [sizes["b"], sizes["j"], sizes["i"] + 2], [sizes["k"], sizes["j"], 3]
        a, b = (rng.integers(9, size=x).astype(t) for x, t in zip(shapes, narrow, strict=True))
        layouts = np.random.default_rng(seed)
        x, y = (strided(layouts, z).astype(micro.total) for z in (a, b))
        a, b = a.astype(int), b.astype(int)
        for _ in range(6):
            with rl.autocast():
                if formula == "windows":
                    found = convolution(x, y, None, (1,), ((0, 0),), (1,), 1)
                    expected = np.einsum("bjit,kjt->bki", sliding_window_view(a, 3, 2), b)
                else:
                    found, expected = rl.einsum(formula, x, y), np.einsum(formula, a, b)
            assert_array_equal(found.numpy(), expected)
