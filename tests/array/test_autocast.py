"""`rl.autocast`: what it rounds, what it leaves alone, and where it holds."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose

import rushlight as rl
from rushlight.nn import functional as F

# It is 1 in bfloat16.
NEAR_ONE = 1.001


def rounded(x):
    return rl.tensor(
        x.astype(ml_dtypes.bfloat16), dtype=rl.float64, device="reference", requires_grad=True
    )


PRODUCTS = {
    "batched": (rl.matmul, (3, 5, 9), (3, 9, 4)),
    "shared": (rl.matmul, (5, 9), (3, 9, 4)),
    "vector": (rl.matmul, (9,), (9, 20)),
    "einsum": (lambda a, b: rl.einsum("bij,kbj->ik", a, b), (3, 5, 6), (4, 3, 6)),
    "sliced": (lambda a, b: a[1:, 1:7] @ b[:, 2:].T, (5, 9), (4, 8)),
    "first layer": (lambda x, w: F.conv2d(x, w, padding=1), (3, 3, 7, 6), (4, 3, 3, 3)),
    "strided": (lambda x, w: F.conv2d(x, w, stride=2, groups=2), (1, 8, 7, 8), (6, 4, 3, 2)),
    "transposed": (lambda x, w: F.conv_transpose1d(x, w, stride=2), (2, 4, 5), (4, 3, 3)),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_products_and_their_gradients_are_those_of_rounded_operands(name, device, rng):
    function, *shapes = PRODUCTS[name]
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    ours = [rl.tensor(x, requires_grad=True) for x in arrays]
    with rl.autocast(rl.bfloat16):
        y = function(*ours)
    exact, grad = [*map(rounded, arrays)], rng.normal(size=y.shape).astype(np.float32)
    (expected := function(*exact)).backward(rounded(grad).detach())
    y.backward(rl.tensor(grad))
    pairs = [(y, expected), *((x.grad, other.grad) for x, other in zip(ours, exact, strict=True))]
    for found, wanted in pairs:
        assert found.dtype is rl.float32
        assert_allclose(found.detach().numpy(), wanted.detach().numpy(), atol=2e-5)


def square(x):
    return x @ x


@pytest.mark.parametrize(
    "wrap", [lambda f: f, rl.compile, rl.fused], ids=["plain", "compile", "fused"]
)
def test_a_recording_follows_the_mode(wrap):
    function, x = wrap(square), rl.full((1, 1), NEAR_ONE).materialize()
    for _ in range(4):
        assert function(x).item() > 1
        with rl.autocast():
            assert function(x).item() == 1


def test_it_holds_inside_a_compiled_function():
    function, x = rl.compile(rl.autocast()(square)), rl.full((1, 1), NEAR_ONE).materialize()
    assert [function(x).item() for _ in range(4)] == [1] * 4
    assert square(x).item() > 1


def test_other_dtypes_threads_and_arithmetic_are_left_alone():
    x = rl.full((1, 1), NEAR_ONE)
    with rl.autocast(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(square, x).result().item() > 1
        assert square(x.astype(rl.float64)).item() > 1
        assert (x * x).item() > 1
        assert rl.linalg.matrix_power(x, 2).item() > 1
        with rl.autocast(enabled=False):
            assert square(x).item() > 1
        assert square(x).item() == 1


def test_pytorchs_spelling_works_and_float16_is_refused():
    with rl.autocast(device_type="cpu", dtype=rl.bfloat16), rl.autocast("cpu"):
        assert square(rl.full((1, 1), NEAR_ONE)).item() == 1
    with pytest.raises(TypeError, match="vanish"):
        rl.autocast(rl.float16)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sizes", [(3, 5, 4, 4), (131, 77, 23, 18), (70, 1101, 16, 16)], ids=str)
def test_attention_is_that_of_rounded_operands(sizes, causal, device, rng):
    m, n, d, e = sizes
    arrays = [rng.normal(size=(2, *x)).astype(np.float32) for x in [(m, d), (n, d), (n, e)]]
    ours, exact = [rl.tensor(x, requires_grad=True) for x in arrays], [*map(rounded, arrays)]
    with rl.autocast():
        y = rl.attention(*ours, causal=causal)
    expected = rl.attention(*exact, causal=causal)
    assert y.dtype is rl.float32
    assert_allclose(y.detach().numpy(), expected.detach().numpy(), atol=1e-2)
    for result in (y, expected):
        result.sum().backward()
    for x, other in zip(ours, exact, strict=True):
        assert_allclose(x.grad.numpy(), other.grad.numpy(), rtol=1e-2, atol=3e-2)


def _merged_adapter():
    layer = rl.nn.add_lora(rl.nn.Linear(8, 8))
    for parameter in layer.parameters():
        rl.nn.init.normal_(parameter)
    return rl.nn.merge_lora(layer).weight


def _spectrally_normalised():
    layer = rl.nn.utils.spectral_norm(rl.nn.Linear(8, 8))
    layer(rl.ones(8))
    return layer.weight


def _after_muon():
    weight = rl.nn.Linear(8, 8).weight
    (weight**3).sum().backward()
    rl.optim.Muon([weight]).step()
    return weight


@pytest.mark.parametrize("make", [_merged_adapter, _spectrally_normalised, _after_muon])
def test_weights_are_not_made_from_rounded_products(make):
    def weight(enabled):
        rl.manual_seed(0)
        with rl.autocast(enabled=enabled):
            return make().tolist()

    assert weight(True) == weight(False)
