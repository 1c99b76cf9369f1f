"""Dtype rules, special values and bad arguments, which the table's random inputs do not reach."""

import operator

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

import rushlight as rl


@pytest.mark.parametrize(
    ("make", "dtype"),
    [
        (lambda: rl.tensor([1, 2.5]), rl.float32),
        (lambda: rl.tensor([[True], [2]]), rl.int64),
        (lambda: rl.tensor(range(3)), rl.int64),
        (lambda: rl.tensor([]), rl.float32),
        (lambda: rl.tensor(1j), rl.complex64),
        (lambda: rl.tensor([np.zeros(2), np.zeros(2)]), rl.float64),
        (lambda: rl.tensor(np.zeros(2, ">i2")), rl.int16),
        (lambda: rl.tensor([rl.tensor(1, rl.int8), 2]), rl.int8),
        (lambda: rl.full(2, True), rl.bool),
        (lambda: rl.ones(2, rl.float16) * np.float64(2), rl.float16),
        (lambda: rl.ones(2, rl.uint8) + np.int64(2), rl.uint8),
        (lambda: rl.ones(2, rl.int64) * rl.ones(2, rl.float16), rl.float16),
        (lambda: rl.ones(2, rl.int64) * 0.5, rl.float32),
        (lambda: rl.ones(2, rl.int64) / 2, rl.float32),
        (lambda: rl.ones(2, rl.int8) ** 2.0, rl.float32),
        (lambda: rl.ones(2, rl.float64) * 1j, rl.complex128),
        (lambda: rl.ones(2, rl.uint8).sum(), rl.uint64),
        (lambda: rl.ones(2, rl.uint8).clip(-5, 300), rl.uint8),
        (lambda: rl.ones(2, rl.int8).clip(0.5), rl.float32),
        (lambda: rl.where(rl.ones(2) > 0, 1, 0.5), rl.float32),
    ],
)
def test_result_dtypes(make, dtype):
    assert make().dtype is dtype


def test_questions_about_dtypes():
    assert rl.finfo(rl.bfloat16).eps == 2**-7 and rl.finfo(rl.complex128).dtype is rl.float64
    assert (rl.iinfo(rl.ones(1, rl.int8)).min, rl.iinfo(rl.uint64).max) == (-128, 2**64 - 1)
    assert rl.can_cast(rl.uint8, rl.int16) and not rl.can_cast(rl.int64, rl.float16)
    assert rl.isdtype(rl.uint8, ("bool", "integral")) and not rl.isdtype(rl.bool, "numeric")
    assert rl.result_type(rl.ones(1, rl.float16), rl.bfloat16, 1j) is rl.complex64
    assert rl.broadcast_shapes((3, 1), 4, ()) == (3, 4)


def test_python_numbers_keep_their_precision(device):
    assert rl.tensor([0.1], dtype=rl.float64).item() == 0.1
    assert rl.tensor([2**64 - 1, 0], dtype=rl.uint64).tolist() == [2**64 - 1, 0]
    assert rl.arange(2**64 - 2, 2**64, dtype=rl.uint64).tolist() == [2**64 - 2, 2**64 - 1]
    assert rl.linspace(0.1, 0.7, 7, dtype=rl.float64).tolist()[::6] == [0.1, 0.7]


def test_asarray_shares_a_tensor_and_tensor_copies_it(device):
    x = rl.ones(2, requires_grad=True)
    assert rl.asarray(x) is x and not rl.tensor(x).requires_grad
    rl.asarray([x[0], 5, x[0]], dtype=rl.float64).backward()
    assert x.grad.tolist() == [2, 0]
    for data, dtype in [([1.0], None), (x, rl.float64), (np.ones(2), rl.float32)]:
        with pytest.raises(ValueError, match="asarray"):
            rl.asarray(data, dtype, copy=False)


def test_integers_compare_exactly(device):
    small = rl.tensor([0, 255], dtype=rl.uint8)
    assert not (small == -1).any() and (small > -1).all() and (small < 256).all()
    signed = rl.tensor([-1, 2**63 - 1, 2**63 - 1])
    unsigned = rl.tensor([2**64 - 1, 2**63, 2**63 - 1], dtype=rl.uint64)
    assert (signed < unsigned).tolist() == (unsigned > signed).tolist() == [True, True, False]
    assert (unsigned == signed).tolist() == [False, False, True]


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
        "matmul",
    ],
)
def test_operators_have_reflected_and_in_place_forms(name, device):
    dtype = np.float32 if name == "truediv" else np.int32
    a, b = np.array([[7, 2], [3, 9]], dtype), np.array([[2, 1], [3, 2]], dtype)
    apply, update = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    x = rl.tensor(a)
    row = x[0]
    results = [apply(x, rl.tensor(b)), apply(a, rl.tensor(b)), update(x, rl.tensor(b))]
    for result in results:
        assert_array_equal(result.numpy(), apply(a, b), strict=True)
    assert results[2] is x and row.tolist() == apply(a, b)[0].tolist()


def test_an_update_keeps_the_dtype_and_the_shape(device):
    x = rl.ones(2, rl.int8)
    x += rl.tensor([1, 2])
    with pytest.raises(TypeError, match="kind of dtype"):
        x /= 2
    with pytest.raises(ValueError, match="cannot change the shape"):
        x += rl.ones((2, 2), rl.int8)
    assert (x.dtype, x.tolist()) == (rl.int8, [2, 3])


def test_special_values(device):
    x = rl.tensor([-inf, -0.0, inf, nan])
    assert_array_equal(rl.logaddexp(x, x).numpy(), np.float32([-inf, np.log(2), inf, nan]))
    assert_array_equal(rl.clip(x, -1, 1).numpy(), [-1, 0, 1, nan])
    assert np.isnan(rl.clip(x, rl.tensor(nan)).numpy()).all()
    assert rl.nan_to_num(x.astype(rl.float16)).tolist() == [-65504, 0, 65504, 0]
    assert (rl.median(x[1:3]).item(), rl.median(x[:3]).item()) == (inf, 0)
    assert np.isnan(rl.median(x).item())
    assert rl.unique_values(rl.concat([x, x])).size == 5
    assert rl.isin(x, x).tolist() == [True, True, True, False]
    assert rl.expm1(rl.tensor([complex(inf, 0), complex(-inf, nan)])).tolist() == [inf, -1]


def test_gradients_at_corners(device):
    x = rl.tensor([0.0, 0.0], requires_grad=True)
    assert rl.autograd.grad(x.clip(0, 1), x)[0].tolist() == [1, 1]
    assert rl.autograd.grad(rl.std(x), x)[0].tolist() == [0, 0]
    (slope,) = rl.autograd.grad(rl.logaddexp(x[0], x[1]), x, create_graph=True)
    assert (slope.tolist(), rl.autograd.grad(slope[0], x)[0].tolist()) == ([0.5] * 2, [0.25, -0.25])


@pytest.mark.parametrize("dtype", [rl.float32, rl.bfloat16], ids=str)
@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_and_nan_is_largest(dtype, descending, device, rng):
    values = rng.choice([-inf, -1, -0.0, 0.0, 1, inf, nan], (4, 90))
    keys = np.nan_to_num(values, nan=9, posinf=5, neginf=-5)
    order = np.argsort(-keys if descending else keys, stable=True)
    x, wanted = rl.tensor(values, dtype), np.take_along_axis(values, order, -1)
    assert_array_equal(rl.argsort(x, descending=descending).numpy(), order)
    result = rl.sort(x, descending=descending).numpy().astype(float)
    assert_array_equal(result, wanted)
    assert_array_equal(np.signbit(result), np.signbit(wanted))
    for k in (0, 1, 20, 85, 90):
        assert_array_equal(x.topk(k, largest=descending).indices.numpy(), order[:, :k])


@pytest.mark.parametrize("largest", [False, True])
def test_topk_of_many_rows_with_a_few_ties_and_nans(largest, device, rng):
    values = rng.normal(size=(3, 700, 100))
    values[0, :, 7], values[2, 5, 60] = 1, nan
    keys = np.nan_to_num(values, nan=9)
    order = np.argsort(-keys if largest else keys, 1, stable=True)
    assert_array_equal(rl.topk(rl.tensor(values), 4, 1, largest).indices.numpy(), order[:, :4])


def test_ordering_works_under_vmap(device, rng):
    def ordered(row, values):
        return rl.sort(row), row.topk(2).indices, rl.searchsorted(rl.sort(row), values)

    rows, values = rl.tensor(rng.normal(size=(3, 5))), rl.tensor(rng.normal(size=(3, 2, 2)))
    one_by_one = zip(*map(ordered, rows, values), strict=True)
    for batched, pieces in zip(rl.vmap(ordered)(rows, values), one_by_one, strict=True):
        assert batched.tolist() == [piece.tolist() for piece in pieces]


HUGE = 2**30


@pytest.mark.parametrize(
    "make",
    [
        lambda: rl.zeros((HUGE, HUGE)),
        lambda: rl.full((HUGE,) * 4, 2),
        lambda: rl.eye(HUGE),
        lambda: rl.arange(2**60),
        lambda: rl.linspace(0, 1, 2**60),
        lambda: rl.tile(rl.ones(2), (HUGE, HUGE)),
        lambda: rl.repeat(rl.ones(2), 2**60),
        lambda: rl.pad(rl.ones((1, 1)), HUGE),
        lambda: rl.bincount(rl.tensor([2**60])),
        lambda: (rl.broadcast_to(rl.tensor([1.0]), (2**25, 2**25)) + 1).numpy(),
        lambda: rl.sort(rl.broadcast_to(rl.tensor([1.0]), (2**25, 2**25)) + 1)[0, 0].item(),
    ],
)
def test_a_shape_too_large_to_allocate_says_its_size(make, device):
    with pytest.raises(MemoryError, match="PiB"):
        make()
    assert (rl.ones(2) + 1).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + x.T, ValueError, r"add .*\(2, 3\) and \(3, 2\)"),
        (lambda x: x @ x, ValueError, r"matmul .*\(2, 3\) and \(2, 3\)"),
        (lambda x: x.sum(2), IndexError, "sum: axis 2 is out of range for 2 dimensions"),
        (lambda x: x.mean((0, -2)), ValueError, "mean was given an axis twice"),
        (lambda x: x & x, TypeError, "bitwise_and is not defined for float32"),
        (lambda x: x.reshape(4, -1), ValueError, r"shape \(2, 3\), new shape \(4, -1\)"),
        (lambda x: x.reshape(-1, -1), ValueError, "one -1"),
        (lambda x: x.reshape(2.0, 3), TypeError, "integers"),
        (lambda x: x[None].T, ValueError, r"\.mT"),
        (lambda x: rl.squeeze(x, 0), ValueError, "only axes of length 1"),
        (lambda x: x.cumulative_sum(), ValueError, "needs an axis"),
        (lambda x: x.topk(4), ValueError, "k 4"),
        (lambda x: x.quantile(1.5), ValueError, "between 0 and 1"),
        (lambda x: x.take([6]), IndexError, "index 6"),
        (lambda x: x.take(x), IndexError, "integer indices, not float32"),
        (lambda x: x.scatter(1, [[0]] * 3, 1.0), ValueError, r"index \(3, 1\)"),
        (lambda x: x.index_add(0, [2], x[:1]), IndexError, "index 2"),
        (lambda x: (x * 1j).astype(rl.float32), TypeError, "imaginary"),
        (lambda x: rl.broadcast_to(x, (3, 3)), ValueError, r"\(2, 3\) cannot be broadcast"),
        (lambda x: rl.concat([x, x[:0, :2]]), ValueError, "differ only on axis 0"),
        (lambda x: rl.concat([x, x[0]], axis=1), ValueError, "differ only on axis 1"),
        (lambda x: rl.stack([x, x.T]), ValueError, "equal shapes"),
        (lambda x: rl.stack([]), ValueError, "at least one"),
        (lambda x: rl.split(x, 2, axis=1), ValueError, "length of 3 into 2"),
        (lambda x: rl.permute_dims(x, (0,)), ValueError, "each axis once"),
        (lambda x: rl.pad(x, (1, 1, 2, 2)), ValueError, "nn.functional.pad"),
        (lambda x: rl.pad(x, 1, "mirror"), ValueError, "mode must be one of"),
        (lambda x: rl.pad(x, 1, "edge", constant_values=1), ValueError, "only in constant mode"),
        (lambda x: rl.repeat(x, -1), ValueError, "none negative"),
        (lambda x: rl.tensordot(x, x, 1), ValueError, "equal lengths"),
        (lambda x: rl.vecdot(x, x[:, :1]), ValueError, "equal lengths"),
        (lambda x: rl.bincount(rl.tensor([-1])), ValueError, "not negative"),
        (lambda x: rl.zeros((2, -1)), ValueError, "not negative"),
        (lambda x: rl.zeros(2, device="tpu"), RuntimeError, "no device 'tpu'"),
        (lambda x: rl.arange(0, 1, 0), ValueError, "nonzero step"),
        (lambda x: rl.arange(300, dtype=rl.uint8), OverflowError, "299 does not fit"),
        (lambda x: rl.tensor([2**63]), OverflowError, "does not fit in int64"),
        (lambda x: rl.tensor([[1], [2, 3]]), ValueError, "lists of equal lengths"),
        (lambda x: rl.tensor(["a"]), TypeError, "made from numbers.* of type str"),
        (lambda x: rl.tensor([1, None]), TypeError, "of type NoneType"),
        (lambda x: rl.tensor(row for row in x), TypeError, "of type generator"),
        (lambda x: rl.tensor(np.array([None])), TypeError, "an array of object"),
        (lambda x: rl.zeros(2, "U1"), TypeError, "not a dtype that a tensor can have"),
        (lambda x: operator.delitem(x, 0), ValueError, "cannot be deleted"),
    ],
)
def test_a_bad_argument_raises_at_its_line(call, error, message):
    with pytest.raises(error, match=message):
        call(rl.ones((2, 3)))


def test_a_scattered_product_has_gradients_at_zeros_and_ties_share_theirs(device):
    index = rl.tensor([0, 0, 1, 1, 1])
    for reduce, wanted in (("prod", [6, 0, 0, 0, 0]), ("amin", [1, 0, 0.5, 0.5, 0])):
        source = rl.tensor([0.0, 3.0, 0.0, 0.0, 5.0], requires_grad=True)
        rl.scatter_reduce(rl.full(2, 2.0), 0, index, source, reduce).sum().backward()
        assert source.grad.tolist() == wanted


def test_windows_see_later_writes_and_take_none():
    x = rl.arange(4)
    windows = rl.sliding_window_view(x, 3)
    x[1] = 9
    assert windows.tolist() == [[0, 9, 2], [9, 2, 3]]
    with pytest.raises(ValueError, match="read-only"):
        windows[0, 0] = 1


def test_istft_refuses_windows_that_leave_a_gap():
    with pytest.raises(ValueError, match="cover every sample"):
        rl.istft(rl.stft(rl.ones(64), 8, 8), 8, 8, win_length=4)
