"""The kernel templates against the reference, at sizes around vector, tile and block edges."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.ir.ops.convolutions import Convolution
from rushlight.ir.ops.movement import pad
from rushlight.ir.ops.reductions import FirstMax, Sum
from rushlight.ir.ops.windows import Windows
from rushlight.tensors.operands import wrap
from tests.backends.agreement import assert_agrees, with_gradients


def normal(rng, *shape, dtype=np.float32):
    return rng.normal(size=shape).astype(dtype)


def whole(rng, *shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (17, 16), (2, 100_003), (700, 131)], ids=str)
def test_maps_over_views_are_exact(compiled, shape, rng):
    def program(x, y, row):
        t = x * y.T + row
        return t - 1.5, rl.where(t > 0, x[::-1], row)[:, ::2], (t * t).T.reshape(-1)

    assert_agrees(
        compiled, program, normal(rng, *shape), normal(rng, *shape[::-1]), normal(rng, shape[1])
    )


@pytest.mark.parametrize(
    "shape",
    [(2, 3, 5), (17, 1, 33), (3, 40_009, 2), (2, 2, 70_001), (4099, 7, 19), (40, 30, 1030)],
    ids=str,
)
@pytest.mark.parametrize("axis", [0, 1, 2, (0, 1), (0, 2), None], ids=str)
def test_reductions_over_any_axes(compiled, shape, axis, rng):
    def program(x):
        return rl.sum(x + 1, axis=axis), rl.max(x, axis=axis), rl.any(x > 2, axis=axis)

    x = whole(rng, *shape)
    x.flat[rng.integers(x.size)] = np.nan
    assert_agrees(compiled, program, x)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "float64"])
def test_reductions_of_other_dtypes(compiled, dtype, rng):
    def program(x):
        return tuple(f(x, axis=a) for f in (rl.sum, rl.min, rl.argmax) for a in (0, 1))

    assert_agrees(compiled, program, np.abs(whole(rng, 37, 53)).astype(dtype))


@pytest.mark.parametrize("shape", [(5, 10), (33, 64), (3, 5001), (2, 300_000)], ids=str)
@pytest.mark.parametrize("axis", [0, 1])
def test_rows_with_several_passes(compiled, shape, axis, rng):
    def softmax_of_normalized(x):
        centred = x - x.mean(axis=axis, keepdims=True)
        e = rl.exp(centred / rl.sqrt((centred * centred).mean(axis=axis, keepdims=True) + 1))
        return e / e.sum(axis=axis, keepdims=True)

    assert_agrees(
        compiled, with_gradients(softmax_of_normalized), normal(rng, *shape), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("shape", [(1, 70), (37, 3), (19, 2100)], ids=str)
def test_scans_gathers_and_scatters(compiled, shape, rng):
    def program(x, rows, columns):
        written = x.copy()
        written[rows] = x[: len(rows)] * 2
        return (
            *(rl.cumulative_sum(x * 2, axis=axis) for axis in (0, 1)),
            *with_gradients(lambda x: x[rows] + 1)(x.copy()),
            *with_gradients(lambda x: rl.take_along_axis(x, columns, axis=1))(x.copy()),
            *with_gradients(lambda x: rl.take_along_axis(x.T, columns.T, axis=0))(x.copy()),
            written,
        )

    rows = rng.integers(-shape[0], shape[0], shape[0])
    assert_agrees(
        compiled, program, whole(rng, *shape), rows, rng.integers(0, shape[1], (shape[0], 21))
    )


LAYOUTS = {
    "plain": lambda a, b: a @ b,
    "left transposed": lambda a, b: a.T @ b,
    "right transposed": lambda a, b: a @ b.T,
    "stepped": lambda a, b: a[::-1] @ b[:, ::2],
}
MATMULS = [
    (2, 2, 2), (7, 3, 17), (6, 64, 64), (13, 33, 65), (64, 10, 129), (1, 70, 50), (50, 70, 1),
    (25, 1030, 48), (300, 2100, 200), (9, 8192, 32), (513, 17, 700),
]  # fmt: skip


@pytest.mark.parametrize("sizes", MATMULS, ids=str)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_matmul_with_an_epilogue(compiled, sizes, layout, rng):
    m, k, n = sizes
    a = whole(rng, *((k, m) if layout == "left transposed" else (m, k)))
    b = whole(rng, *{"right transposed": (n, k), "stepped": (k, 2 * n)}.get(layout, (k, n)))
    function = with_gradients(lambda a, b, bias: rl.relu(LAYOUTS[layout](a, b) + bias))
    assert_agrees(compiled, function, a, b, whole(rng, n), atol=1e-30)


@pytest.mark.parametrize("dtype", ["float64", "float16", "int32"])
@pytest.mark.parametrize("right", [(3, 5, 11, 23), (5, 11, 23), (3, 1, 11, 23), (11, 23)], ids=str)
def test_batched_matmul(compiled, dtype, right, rng):
    def product(a, b):
        return rl.permute_dims(a, (0, 2, 1, 3)) @ b

    function = product if dtype == "int32" else with_gradients(product)
    assert_agrees(
        compiled,
        function,
        whole(rng, 3, 9, 5, 11, dtype=dtype),
        whole(rng, *right, dtype=dtype),
        atol=1e-30,
    )


CONVOLUTIONS = {
    "first layer": ((5, 1, 12, 12), (32, 1, 3, 3), 1, 1, 1, 1),
    "deep": ((8, 120, 9, 10), (70, 120, 3, 3), 1, 1, 1, 1),
    "strided": ((2, 3, 17, 15), (10, 3, 5, 4), 2, 2, 1, 1),
    "dilated and strided": ((2, 4, 15, 14), (6, 4, 3, 2), 3, 1, 2, 1),
    "pointwise": ((3, 20, 7, 7), (24, 20, 1, 1), 2, 0, 1, 1),
    "grouped": ((2, 12, 8, 8), (18, 4, 3, 3), 1, 1, 2, 3),
    "depthwise": ((2, 20, 9, 9), (20, 1, 3, 3), 2, 1, 1, 20),
    "large depthwise": ((4, 24, 20, 21), (24, 1, 3, 3), 1, 1, 1, 24),
    "one filter": ((2, 5, 9, 9), (1, 5, 5, 5), 1, 2, 1, 1),
    "line": ((3, 6, 50), (17, 6, 7), 2, 3, 1, 1),
    "volume": ((2, 3, 5, 6, 7), (8, 3, 2, 3, 3), 1, 1, 1, 1),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution_and_its_gradients(compiled, case, rng):
    x, w, stride, padding, dilation, groups = CONVOLUTIONS[case]
    rank = len(x) - 2
    op = Convolution((stride,) * rank, ((padding, padding),) * rank, (dilation,) * rank, groups)
    function = with_gradients(lambda x, w: rl.relu(wrap(op(x._node, w._node))))
    assert_agrees(compiled, function, whole(rng, *x), whole(rng, *w), atol=1e-30)


@pytest.mark.parametrize(
    ("size", "stride", "padding"), [(2, 2, 0), (3, 2, 1), (2, 3, 0), (5, 1, 2)]
)
@pytest.mark.parametrize(
    "order", [(0, 1, 2, 3), (0, 3, 1, 2)], ids=["channels first", "channels last"]
)
@pytest.mark.parametrize("reduction", [FirstMax, Sum], ids=["max", "sum"])
def test_pooling_and_its_gradient(compiled, size, stride, padding, order, reduction, rng):
    def pool(x):
        padded = pad(rl.permute_dims(x, order)._node, [(padding, padding)] * 2)
        return wrap(reduction((4, 5))(Windows((size,) * 2, (stride,) * 2, (1, 1))(padded)))

    assert_agrees(compiled, with_gradients(pool), whole(rng, 3, 12, 10, 18), atol=1e-30)


def test_writes_at_offsets_given_at_run_time(compiled, rng):
    def program(x, v):
        before = x[1] * 2
        for i in range(4):
            x[i, i:] += v[i:]
            x[1:] = x[:-1]
        x[0], x[2] = x[2].copy(), x[0].copy()
        return x, before, rl.concat([x, x[:2] * 3]), rl.arange(20, device=x.device)[3:17:2] + 1

    assert_agrees(compiled, program, whole(rng, 5, 37), whole(rng, 37))


@pytest.mark.parametrize("sizes", [(67, 130, 96), (101, 300, 40), (128, 64, 64)], ids=str)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_bare_products_stored_straight_into_a_larger_array(compiled, sizes, dtype, rng):
    def program(a, b):
        return a.T @ b, rl.concat([a.T @ (b + 1), a.T[:, :5]], axis=1)

    m, k, n = sizes
    a, b = whole(rng, k, m, dtype=dtype), whole(rng, k, n, dtype=dtype)
    assert_agrees(compiled, program, a, b, atol=1e-30)


@pytest.mark.parametrize("length", [16, 32, 35, 64, 96, 1100, 1150])
def test_rows_that_take_several_vectors_at_a_time(compiled, length, rng):
    def program(x):
        centred = x - x.max(axis=1, keepdims=True)
        return centred * centred.sum(axis=1, keepdims=True), (x * x).sum(axis=0), x[:, ::-1] > 0

    assert_agrees(compiled, program, whole(rng, 150, length), atol=1e-30)


def test_transposed_operands_in_squares_and_small_ones_copied(compiled, rng):
    def program(x, y, w):
        spread = x[:, None, :] * w.T[None]
        return x + y.T, rl.permute_dims(spread, (2, 1, 0)).reshape(-1), spread.sum(axis=1) + 1

    arrays = whole(rng, 96, 64), whole(rng, 64, 96), whole(rng, 64, 12)
    assert_agrees(compiled, program, *arrays, atol=1e-30)


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64"])
def test_transposes_of_any_size_and_dtype(compiled, dtype, rng):
    def program(x, y):
        turned = rl.permute_dims(x, (0, 2, 1))
        return turned.reshape(-1), rl.where(y > 0, turned, turned[:, ::-1])

    assert_agrees(compiled, program, whole(rng, 2, 67, 131).astype(dtype), whole(rng, 2, 131, 67))


@pytest.mark.parametrize("shape", [(2500, 24), (70, 3, 9)], ids=str)
def test_scattered_rows_keep_their_order(compiled, shape, rng):
    def program(table, places, rows):
        written = table.copy()
        written[places] = rows
        return written, table.index_add(0, places, table[places] * rows)

    places = rng.integers(-50, 50, shape[0])
    assert_agrees(compiled, program, whole(rng, 50, *shape[1:]), places, whole(rng, *shape))


@pytest.mark.parametrize("group", [3, 10])
def test_short_innermost_axes_share_vectors_with_their_neighbours(compiled, group, rng):
    def program(x, gain):
        centred = x - x.sum(axis=(1, 3), keepdims=True)
        return centred * gain, (x * gain).sum(axis=(2, 3)), rl.max(x + gain, axis=(1, 3))

    assert_agrees(compiled, program, whole(rng, 5, 301, 7, group), whole(rng, group))


def test_a_kept_value_that_is_the_same_along_the_vectors(compiled, rng):
    def program(x, column):
        costly = rl.tanh(rl.broadcast_to(column, x.shape))
        total = (costly * x).sum(axis=(1, 2), keepdims=True)
        return (costly + 1) * total

    assert_agrees(
        compiled, program, whole(rng, 3, 5, 40), whole(rng, 3, 5, 1), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("axis", [0, 1, None])
def test_a_float64_sum_of_float32_values_never_adds_in_float32(compiled, axis, rng):
    def program(x):
        return x.sum(axis=axis, dtype=rl.float64), x.astype(rl.float64).mean(axis=axis)

    near_overflow = rng.uniform(2e38, 3e38, (64, 1024)).astype(np.float32)
    assert_agrees(compiled, program, near_overflow, rtol=1e-13)
