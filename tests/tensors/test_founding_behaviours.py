"""The behaviours that everything else rests on, on every back end."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from numpy.testing import assert_array_equal

import rushlight as rl

pytestmark = pytest.mark.usefixtures("device")

EXACT = ["uint8", "uint32", "int64", "float32", "float64"]
shapes = st.integers(1, 4).flatmap(
    lambda rank: st.tuples(*[st.integers(1, round(10_000 ** (1 / rank)) - (rank == 3))] * rank)
)
seeds = st.integers(0, 2**32)
finite_pairs = npst.array_shapes(max_dims=2).flatmap(
    lambda shape: st.tuples(
        *[npst.arrays(np.float32, shape, elements=st.floats(-(2**60), 2**60, width=32))] * 2
    )
)


def whole_range(seed, count, shape, dtype):
    """`count` arrays whose integers come from the dtype's whole range."""
    rng = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return (rng.normal(size=(count, *shape)) * 1e6).astype(dtype)
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, (count, *shape), dtype, endpoint=True)


def test_the_flag_is_off_by_default_and_can_be_switched(device):
    x = rl.tensor([1.0, 2.0], dtype=rl.float64, device=device)
    assert (x.requires_grad, x.dtype, x.device) == (False, rl.float64, device)
    assert x.requires_grad_(True) is x and x.requires_grad
    assert x.requires_grad_(False) is x and not x.requires_grad
    assert rl.tensor([1.0], requires_grad=True).requires_grad


@given(length=st.integers(1, 50), seed=seeds)
def test_backward_gives_ones_and_then_twos(length, seed):
    a, b, c = (rl.tensor(x, requires_grad=True) for x in whole_range(seed, 3, (length,), "f8"))
    total = (a + b) + c
    for calls in (1.0, 2.0):
        total.backward()
        for leaf in (a, b, c):
            assert_array_equal(leaf.grad.numpy(), np.full(length, calls), strict=True)


@pytest.mark.parametrize("dtype", EXACT)
@settings(max_examples=10)
@given(shape=shapes, flag=st.booleans(), seed=seeds)
def test_add_is_exact(dtype, shape, flag, seed):
    a, b = whole_range(seed, 2, shape, dtype)
    total = rl.tensor(a, requires_grad=flag) + rl.tensor(b, requires_grad=flag)
    assert_array_equal(total.numpy(), a + b, strict=True)
    assert total.requires_grad == flag


@pytest.mark.parametrize("dtype", EXACT)
@settings(max_examples=10)
@given(shape=shapes, count=st.integers(2, 9), flag=st.booleans(), seed=seeds)
def test_stack_keeps_values_and_order(dtype, shape, count, flag, seed):
    arrays = whole_range(seed, count, shape, dtype)
    stacked = rl.stack([rl.tensor(array, requires_grad=flag) for array in arrays], axis=0)
    assert_array_equal(stacked.numpy(), arrays, strict=True)


def test_an_integer_leaf_computes_forward_and_refuses_backward():
    x = rl.tensor([1, 2], requires_grad=True)
    assert (x + x).tolist() == [2, 4]
    for result in (x + x, x * 1.5):
        with pytest.raises(RuntimeError, match="Make it a float"):
            result.backward()


@pytest.mark.parametrize("dtype", [rl.float32, rl.int64, rl.bool])
@pytest.mark.parametrize(("make", "value"), [(rl.empty, 0), (rl.zeros, 0), (rl.ones, 1)])
def test_creation_fills(make, value, dtype):
    wanted = np.full((2, 3), value, dtype.numpy)
    assert_array_equal(make((2, 3), dtype=dtype).numpy(), wanted, strict=True)


def test_iter_dim_shares_one_range_between_its_ends():
    values = np.arange(72).reshape(4, 6, 3)
    pieces = rl.arange(72).reshape(4, 6, 3).iter_dim(1)
    front, back = pieces.__next__, pieces.next_back
    for taken, (end, i) in enumerate(
        zip([front, back, back, front, front, front], [0, 5, 4, 1, 2, 3], strict=True)
    ):
        assert len(pieces) == 6 - taken
        assert_array_equal(end().numpy(), values[:, i : i + 1], strict=True)
    for end in (front, back):
        with pytest.raises(StopIteration):
            end()


@pytest.mark.parametrize(
    ("shape", "order", "axis"),
    [((4, 6), (1, 0), 0), ((3, 1), (0, 1), 1), ((5, 3, 5), (0, 1, 2), -1)],
)
def test_iter_dim_keeps_the_axis(shape, order, axis, rng):
    values = rng.normal(size=shape)
    x, values = rl.permute_dims(rl.tensor(values), order), values.transpose(order)
    wanted = np.split(values, values.shape[axis], axis)
    for pieces, expected in (
        (x.iter_dim(axis), wanted),
        (reversed(x.iter_dim(axis)), wanted[::-1]),
    ):
        for piece, array in zip(pieces, expected, strict=True):
            assert_array_equal(piece.numpy(), array, strict=True)


def test_iter_dim_gives_lazy_views_and_checks_its_axis_at_once():
    x = rl.tensor([[1.0, 2.0], [3.0, 4.0]]) * 2
    first, _ = x.iter_dim(0)
    assert not x.is_materialized
    first[...] = 0
    assert x.tolist() == [[0, 0], [6, 8]]
    with pytest.raises(IndexError, match="axis 2"):
        x.iter_dim(2)


@given(pair=finite_pairs)
def test_algebra(pair):
    a, b = map(rl.tensor, pair)
    for left, right in [
        (a + b, b + a),
        (a * b, b * a),
        (a - b, (b - a) * -1),
        (a + 0, a),
        (a * 1, a),
    ]:
        assert (left == right).numpy().all()


@given(length=st.integers(1, 300), seed=seeds)
def test_a_fused_chain_equals_its_steps_bit_for_bit(length, seed):
    t, a, b, c = arrays = whole_range(seed, 4, (length,), "float32")
    wanted = t * a + b - c
    t, a, b, c = map(rl.tensor, arrays)
    assert (t * a + b - c).materialize().numpy().tobytes() == wanted.tobytes()


def test_a_chain_is_one_kernel(rng):
    t, a, b, c = (rl.tensor(x, device="cpu") for x in rng.normal(size=(4, 100)))
    assert len(rl.explain(t * a + b - c).kernels) == 1


def test_view_never_copies_and_keeps_every_bit(rng):
    bits = rng.integers(0, 2**32, (4, 6), np.uint32)
    bits[0, :2] = [0x7FA00001, 0x80000000]  # A signalling NaN, and -0.0.
    x = rl.tensor(bits.view(np.float32))
    viewed = x.view((3, 8))
    assert viewed.numpy().tobytes() == bits.tobytes()
    assert x.device in ("cuda", "webgpu") or np.shares_memory(viewed.numpy(), x.numpy())
    viewed[2, 7] = 5
    assert x[3, 5].item() == 5


def test_reshape_copies_where_view_raises():
    x = rl.arange(6).reshape(2, 3)
    with pytest.raises(ValueError, match="Use reshape"):
        x.T.view(6)
    flat = x.T.reshape(6)
    flat[0] = 9
    assert (flat.tolist(), x.tolist()) == ([9, 3, 1, 4, 2, 5], [[0, 1, 2], [3, 4, 5]])
