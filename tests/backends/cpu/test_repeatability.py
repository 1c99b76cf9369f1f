"""The same bits for any number of threads, and whether or not weights have been packed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight.nn import functional as F
from tests.backends.agreement import results_on, with_gradients

PROGRAMS = {
    "sums": (lambda x: x.sum(axis=0) * x.sum() + rl.exp(x).sum(axis=1)[:1], [(700, 900)]),
    "matmul": (lambda a, b: rl.tanh(a @ b), [(150, 2100), (2100, 70)]),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1), [(6, 16, 20, 20), (24, 16, 3, 3)]),
    "narrow": (rl.autocast()(lambda q, k: rl.attention(q @ k.mT @ k, k, k)), [(1, 90, 40)] * 2),
    "segments": (lambda x: x.index_add(0, rl.arange(900) ** 2 % 900, x * x), [(900, 2, 20)]),
    "statistics": (lambda x: rl.var(x, axis=0), [(3001, 70)]),
    "attention": (F.scaled_dot_product_attention, [(1, 2, 200, 16)] * 3),
}


@pytest.fixture
def threads():
    before = rl.get_num_threads()
    yield rl.set_num_threads
    rl.set_num_threads(before)


@pytest.mark.parametrize("name", PROGRAMS)
def test_thread_count_changes_no_bit(name, threads, rng):
    function, shapes = PROGRAMS[name]
    arrays, runs = [rng.normal(size=shape).astype(np.float32) for shape in shapes], []
    for count in (1, 2, 5):
        threads(count)
        runs.append(results_on("cpu", with_gradients(function), arrays))
    for first, *others in zip(*runs, strict=True):
        for other in others:
            assert_array_equal(other, first)


@pytest.mark.parametrize(
    "sizes", [(5, 300, 192), (16, 2100, 64), (7, 40, 50), (3, 20, 5), (600, 9, 48)], ids=str
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_packing_steady_weights_changes_no_bit_and_sees_a_write(sizes, dtype, rng):
    rows, depth, columns = sizes
    x, w = (rl.tensor(rng.normal(size=(n, depth)).astype(dtype)) for n in (rows, columns))
    first = F.linear(x, w).numpy()
    for _ in range(6):
        assert_array_equal(F.linear(x, w).numpy(), first)
    assert bool(w._node.data.copies) == (rows <= 512)
    w *= 2
    for _ in range(6):
        assert_array_equal(F.linear(x, w).numpy(), 2 * first)


def test_each_layer_of_a_stack_of_weights_is_packed_once(rng):
    stack, x = (rl.tensor(rng.normal(size=shape)) for shape in ((6, 32, 32), (4, 32)))

    @rl.compile
    def layers(x):
        for weight in stack:
            x = x @ weight.T
        return x

    first = layers(x).numpy()
    for _ in range(4):
        layers(x).materialize()
    copies = dict(stack._node.data.copies)
    assert_array_equal(layers(x).numpy(), first)
    assert len(copies) == 6 and stack._node.data.copies == copies
