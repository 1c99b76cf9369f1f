import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl

pytestmark = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])


def normal(rng, dtype, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


def kinds_of(function, *arrays):
    """The results, and the kind of each kernel that ran."""
    inputs = [rl.tensor(x) for x in arrays]
    with rl.profile() as profile:
        results = function(*inputs)
        rl.materialize(*results)
    return [y.numpy() for y in results], [kernel.kind for kernel in profile.kernels]


def awkward(dtype, sizes):
    parts = np.array([*sizes, *np.negative(sizes), np.nan])
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def assert_parts_close(got, expected, rtol):
    assert got.dtype == expected.dtype
    for part in (np.real, np.imag):
        assert_allclose(part(got), part(expected), rtol=rtol)


@np.errstate(all="ignore")
def test_infinities_and_nans_are_numpys(dtype):
    z = awkward(dtype, [0.0, 1.0, 2.5, np.inf])
    a, b = (grid.ravel() for grid in np.meshgrid(z, z))

    def everything(xp, a, b):
        unary = -a, xp.conj(a), abs(a), xp.sign(a), xp.exp(a), xp.round(a)
        return *unary, a + b, a - b, a * b, a / b, a == b, a != b

    results, kinds = kinds_of(lambda *both: everything(rl, *both), a, b)
    assert "library" not in kinds
    for got, expected in zip(results, everything(np, a, b), strict=True):
        assert_parts_close(got, expected, rtol=4 * np.finfo(dtype).eps)


def test_no_square_narrows_the_range(dtype):
    info = np.finfo(dtype)
    scales = np.array([info.tiny * 4, 1, info.max / 8], dtype)
    a, b = rl.tensor(scales * (3 + 4j)), rl.tensor(scales * (1 - 2j))
    assert_allclose((a / b).numpy(), -1 + 2j, rtol=4 * info.eps)
    assert_allclose(abs(a).numpy(), 5 * scales.real, rtol=4 * info.eps)
    z = np.array([np.log(info.max) + 0.25 + 0.8j], dtype)
    assert_parts_close(rl.exp(rl.tensor(z)).numpy(), np.exp(z), rtol=8 * info.eps)


def test_a_formula_is_one_kernel(dtype, rng):
    def formula(xp, z, c):
        z = xp.where(abs(z) <= 2, z * z + c, z)
        return (xp.exp(1j * z.real) * z / c,)

    arrays = normal(rng, dtype, 37, 21), normal(rng, dtype, 37, 21)
    (got,), kinds = kinds_of(lambda *both: formula(rl, *both), *arrays)
    assert kinds == ["map"]
    assert_allclose(got, *formula(np, *arrays), rtol=100 * np.finfo(dtype).eps)


def test_moving_and_summing_need_no_host_call_at_any_shape(dtype, rng):
    def program(xp, z, picks):
        written = z * 2
        written[1:, ::2] = z[:-1, ::2].conj()
        written[picks[:2]] = z[:2]
        moved = xp.concat([z.T[::-1], written.T], axis=1), z[picks], z[:, picks], xp.pad(z, 1)
        centred = z - z.mean(axis=1, keepdims=True)
        return *moved, centred, z.sum(axis=0), xp.cumulative_sum(z, axis=1), z @ z.conj().T

    for shape in (5, 19), (9, 35), (12, 21):
        arrays = normal(rng, dtype, *shape), np.array([3, 0, -1, 3])
        results, kinds = kinds_of(lambda *both: program(rl, *both), *arrays)
        assert "library" not in kinds
        for got, expected in zip(results, program(np, *arrays), strict=True):
            assert_allclose(got, expected, atol=400 * np.finfo(dtype).eps, strict=True)


def test_a_transposed_operand_meets_one_that_is_not(dtype, rng):
    z = normal(rng, dtype, 70, 70)
    x = rl.tensor(z)
    assert_array_equal((x + x.T.conj()).numpy(), z + z.T.conj())


def test_memory_need_only_be_aligned_as_the_parts_are(dtype):
    floats = np.arange(201, dtype=np.finfo(dtype).dtype)
    for z in floats[:-1].view(dtype), floats[1:].view(dtype):
        assert_array_equal((rl.asarray(z, copy=False) * 2).numpy(), z * 2)
