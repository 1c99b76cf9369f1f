import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import rushlight as rl
from rushlight.codegen.machine import host
from rushlight.ir.ops.pointwise import TABLE
from rushlight.tensors.operands import wrap
from tests.codegen.accuracy import BINARY, ORACLES, arguments, ours, worst_error

pytestmark = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@pytest.mark.parametrize("name", ORACLES)
def test_within_four_ulp_over_the_whole_range(name, dtype):
    error, place = worst_error(name, dtype, 100_000 if dtype is np.float32 else 10_000)
    assert error <= 4, place


def _every_function(x, y):
    operands = {name: (x._node, y._node)[: 1 + (name in BINARY)] for name in ORACLES}
    return [wrap(TABLE[name](*given)) for name, given in operands.items()]


def test_a_scalar_gives_the_bits_of_a_vector(dtype, rng):
    x, y = rng.uniform(0, 3, (2, 20)).astype(dtype)
    vectors = rl.stack(_every_function(rl.tensor(x), rl.tensor(y))).numpy()
    for n, pair in enumerate(zip(x, y, strict=True)):
        scalars = _every_function(*(rl.tensor(np.array(value)) for value in pair))
        rl.materialize(*scalars)
        assert_array_equal([value.item() for value in scalars], vectors[:, n])


def test_a_power_of_the_base_has_a_whole_logarithm(dtype):
    info = np.finfo(dtype)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(info.precision + 5)
    assert_array_equal(ours("log2", np.ldexp(dtype(1), twos)), twos)
    assert_array_equal(ours("log10", np.array([10 ** int(n) for n in tens], dtype)), tens)


def test_a_power_that_is_a_float_is_exact(dtype):
    info = np.finfo(dtype)
    whole = [(x, p) for x in range(-300, 300) for p in range(60) if abs(x) ** p < 2**info.nmant]
    cases = [(x, p, x**p) for x, p in whole] + [(x**4, 0.25, x) for x in range(64)]
    cases += [(2, p, 2.0**p) for p in range(info.minexp - info.nmant, info.maxexp)]
    x, p, expected = np.array(cases, dtype).T
    assert_array_equal(ours("power", x, p), expected)


def test_familiar_values_are_exact(dtype):
    one, zero = np.ones(1, dtype), np.zeros(1, dtype)
    assert 4 * ours("atan", one) == ours("acos", -one) == 2 * ours("asin", one) == dtype(np.pi)
    assert all(ours(name, zero) == 1 for name in ("exp", "cos", "cosh", "erfc"))
    assert ours("hypot", 3 * one, 4 * one) == 5


@np.errstate(all="ignore")
def test_remainders_are_exact_for_any_quotient(dtype, rng):
    a, b = arguments("hypot", dtype, 20_000, rng)
    for name in ("remainder", "floor_divide"):
        got, expected = ours(name, a, b), getattr(np, name)(a, b)
        assert_array_equal(got, expected)
        assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def test_only_huge_angles_call_the_c_library(dtype):
    x = rl.tensor(np.ones(64, dtype))
    called = re.findall(r"declare \S+ @(\w+)\(", rl.explain(*_every_function(x, x), x % x).llvm)
    assert set(called) == {"sin", "cos", "tan", *([] if host().has_fma else ["fmod"])}
