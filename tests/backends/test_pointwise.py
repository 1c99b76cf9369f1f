"""Every row of the pointwise table and every cast, on awkward values, against the reference."""

import ml_dtypes
import numpy as np
import pytest

import rushlight as rl
from rushlight.ir import dtypes
from rushlight.ir.ops.pointwise import TABLE
from rushlight.tensors.operands import wrap
from tests.backends.agreement import assert_agrees

APPROXIMATE = {name for name, op in TABLE.items() if op.cost >= 20} - {"floor_divide", "remainder"}
BINARY = {name for name, op in TABLE.items() if len(op.rules) == 2} | {
    *("equal", "not_equal", "less", "less_equal", "shift_left", "shift_right", "random_bits"),
    *("bitwise_and", "bitwise_or", "bitwise_xor"),
}


def awkward(dtype, rng):
    if dtype is rl.bool:
        return np.array([True, False, True])
    if dtype.is_integer:
        low, high = dtypes.INTEGER_RANGES[dtype]
        small = [n for n in (0, 1, -1, 2, -2, 3, 7, -7, dtype.bits - 1, dtype.bits) if n >= low]
        edges = np.array([*small, low, low + 1, high, high - 1], dtype.numpy)
        return np.concatenate([edges, rng.integers(low, high, 5, dtype.numpy)])
    limits = ml_dtypes.finfo(dtype.numpy)
    sizes = [
        0,
        0.5,
        1,
        1.5,
        2.5,
        3,
        0.1,
        127.9,
        256,
        2049,
        65519,
        65520,
        2**31,
        2**63,
        2**64,
        np.inf,
    ]
    sizes += [float(limits.max), float(limits.tiny), float(limits.smallest_subnormal)]
    sizes += [1 + 2**-11 + 2**-30, 1 + 2**-8 + 2**-40, 2**-25, 3 * 2**-25]
    with np.errstate(over="ignore"):
        return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype.numpy)


@pytest.mark.parametrize("dtype", dtypes.REAL, ids=str)
@pytest.mark.parametrize("approximate", [False, True], ids=["exact", "approximate"])
def test_the_table_matches_the_reference(compiled, dtype, approximate, rng):
    rows = [
        op
        for name, op in TABLE.items()
        if dtype.kind in op.kinds
        and name not in ("where", "complex")
        and (name != "random_bits" or dtype is rl.uint64)
        and (name in APPROXIMATE and dtype.is_float) == approximate
    ]

    def every_row(a, b):
        # Each pair of values, in one long row so that both whole vectors and a tail are used.
        a, b = (x.reshape(-1).materialize()._node for x in rl.broadcast_arrays(a[:, None], b))
        return tuple(wrap(op(a, b) if op.name in BINARY else op(a)) for op in rows)

    if rows:
        limits = ml_dtypes.finfo(dtype.numpy) if approximate else None
        tolerance = (
            {"rtol": 8 * float(limits.eps), "atol": 2 * float(limits.smallest_subnormal)}
            if limits
            else {}
        )
        assert_agrees(compiled, every_row, *[awkward(dtype, rng)] * 2, **tolerance)
    else:
        assert not dtype.is_float


@pytest.mark.parametrize("source", dtypes.REAL, ids=str)
def test_casts_match_the_reference(compiled, source, rng):
    values = np.tile(awkward(source, rng), 7)
    assert_agrees(compiled, lambda x: tuple(x.astype(dtype) for dtype in dtypes.REAL), values)


@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16], ids=str)
def test_every_half_float_survives_widening_and_ties_round_to_even(compiled, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype.numpy)
    with np.errstate(invalid="ignore"):
        wide = every.astype(np.float32)
        ties = wide[:-1] / 2 + wide[1:] / 2
    assert_agrees(compiled, lambda x, t: (x.astype(rl.float32), t.astype(dtype)), every, ties)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sin", "cos", "sigmoid"])
def test_a_scalar_gives_the_same_bits_as_a_vector(compiled, name, rng):
    def function(x):
        return wrap(TABLE[name](x._node))

    values = rl.tensor(np.abs(rng.normal(0, 30, (64, 1))).astype(np.float32) - 0.3, device=compiled)
    per_row = (
        function(rl.broadcast_to(values, (64, 40))) + rl.zeros(40, device=compiled).materialize()
    )
    np.testing.assert_array_equal(per_row.numpy()[:, :1], function(values).numpy())
