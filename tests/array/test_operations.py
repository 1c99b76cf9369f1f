"""Every row of the table in `cases/`: values, dtypes, layouts and two orders of gradients.

Each kernel costs a compilation, so by default a compiled back end runs a share of the dtypes and
layouts of each row. Set `RUSHLIGHT_TEST_EVERYTHING=1` to run them all.
"""

import inspect
import os
import warnings
import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl
from rushlight.array import api
from rushlight.ir.dtypes import as_dtype, complex_of, real_of
from tests.array.cases import all_cases

CASES = all_cases()
EVERYTHING = bool(os.environ.get("RUSHLIGHT_TEST_EVERYTHING"))
# The allowed error, in units of the dtype's epsilon times the size of the result.
EPSILONS = {rl.float16: 2, rl.bfloat16: 2, rl.float32: 16, rl.float64: 64}
# Central differences in float64 err by about STEP**2 and 1e-16 / STEP.
STEP = 1e-6
GRADIENT_TOLERANCE = 2e-6

# Public names that compute no tensor from tensors, and have tests of their own.
NOT_OPERATIONS = {
    *("broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"),
    *("devices", "get_default_device", "set_default_device", "set_printoptions"),
    *("eager", "fused", "is_grad_enabled", "materialize"),
}


def share(choices, case, device):
    """All of `choices`, or for a compiled back end the one that falls to this row."""
    if EVERYTHING or device == "reference" or not choices:
        return choices
    return [choices[zlib.crc32(str(case).encode()) % len(choices)]]


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


def widened(array):
    dtype = as_dtype(array.dtype)
    return array.astype(complex if dtype.is_complex else float) if dtype.is_inexact else array


def run_oracle(case, arrays):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        results = [np.asarray(x) for x in listed(case.oracle(*map(widened, arrays)))]
        if any(x.dtype in (np.float16, np.float32) for x in results):
            # NumPy gives narrow integers a narrow float.
            pairs = zip(arrays, case.inputs, strict=True)
            floats = [x if spec.dtype else widened(x) + 0.0 for x, spec in pairs]
            results = [np.asarray(x) for x in listed(case.oracle(*floats))]
    return results


def expected_dtype(case, oracle_dtype, tested):
    if case.gives or not oracle_dtype.is_inexact:
        return case.gives or oracle_dtype
    precision = tested if tested.is_inexact else rl.float32
    return complex_of(precision) if oracle_dtype.is_complex else real_of(precision)


def assert_matches(case, tensors, arrays, tested, note):
    results, expected = listed(case.ours(*tensors)), run_oracle(case, arrays)
    assert len(results) == len(expected), note
    for result, wanted in zip(results, expected, strict=True):
        result = rl.asarray(result)
        dtype = expected_dtype(case, as_dtype(wanted.dtype), tested)
        assert (result.shape, result.dtype) == (wanted.shape, dtype), note
        if dtype.is_inexact:
            tolerance = case.slack * EPSILONS[real_of(dtype)] * rl.finfo(dtype).eps
            size = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            with np.errstate(over="ignore"):
                rounded = widened(wanted.astype(dtype.numpy))
            assert_allclose(widened(result.numpy()), rounded, 0, tolerance * size, err_msg=note)
        else:
            assert_array_equal(result.numpy(), wanted, err_msg=note)
    for tensor, array in zip(tensors, arrays, strict=True):
        assert_array_equal(widened(tensor.numpy()), widened(array), err_msg=f"input, {note}")


def sample(case, rng, dtype, reshape=tuple):
    return [spec.sample(rng, dtype, reshape(spec.shape)) for spec in case.inputs]


def laid_out(array, layout):
    """A tensor in that layout, and its values."""
    if array.ndim and layout == "transposed":
        return rl.permute_dims(rl.tensor(array.T), range(array.ndim)[::-1]), array
    if array.ndim and layout == "stepped":
        return rl.tensor(np.repeat(array, 2, axis=-1)[..., ::-1])[..., ::-2], array
    if array.ndim and layout == "broadcast":
        first = array[:1]
        return rl.broadcast_to(rl.tensor(first), array.shape), np.broadcast_to(first, array.shape)
    return rl.tensor(array), array


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_numpy_in_each_dtype_and_spares_its_inputs(case, device, rng):
    for dtype in share(case.dtypes, case, device):
        arrays = sample(case, rng, dtype)
        assert_matches(case, [rl.tensor(x) for x in arrays], arrays, dtype, f"in {dtype}")


@pytest.mark.parametrize("case", [case for case in CASES if case.inputs], ids=str)
def test_matches_numpy_in_each_layout(case, device, rng):
    reshapes = {"empty": lambda shape: [n * (n != 3) for n in shape], "0-d": lambda shape: ()}
    for layout in share(case.layouts, case, device):
        drawn = sample(case, rng, case.dtypes[0], reshapes.get(layout, tuple))
        tensors, arrays = zip(*(laid_out(array, layout) for array in drawn), strict=True)
        try:
            run_oracle(case, arrays)
        except (ValueError, IndexError, TypeError):
            assert layout in reshapes, layout
            with pytest.raises((ValueError, IndexError, TypeError)):
                case.ours(*tensors)
        else:
            assert_matches(case, tensors, arrays, case.dtypes[0], layout)


def gradient_dtypes(case):
    return [d for d in (rl.float64, rl.complex128) if case.differentiable and d in case.dtypes]


def noise(rng, like):
    real = rng.normal(size=like.shape)
    return np.asarray(real + 1j * rng.normal(size=like.shape) if like.dtype.kind == "c" else real)


def inner(gradients, directions):
    return sum(np.vdot(g, d).real for g, d in zip(gradients, directions, strict=True))


@pytest.mark.parametrize("case", [c for c in CASES if c.inputs and gradient_dtypes(c)], ids=str)
def test_gradients_match_finite_differences(case, device, rng):
    thorough = EVERYTHING or device == "reference"
    for dtype in gradient_dtypes(case)[: None if thorough else 1]:
        check_gradients(case, rng, dtype, second_order=thorough)


def check_gradients(case, rng, dtype, second_order):
    """Compare slopes in random directions, of a loss that is quadratic in the results."""
    arrays = sample(case, rng, dtype)
    free = [i for i, spec in enumerate(case.inputs) if spec.dtype is None]
    weights = [noise(rng, x) if x.dtype.kind in "fc" else None for x in run_oracle(case, arrays)]
    first, second = ([noise(rng, arrays[i]) for i in free] for _ in range(2))

    def moved(distance):
        steps = dict(zip(free, first, strict=True))
        return [
            np.asarray(x + distance * steps[i]) if i in free else x for i, x in enumerate(arrays)
        ]

    def loss(xp, results):
        pairs = zip(results, weights, strict=True)
        terms = [x * w + 1 for x, w in pairs if w is not None]
        return sum(xp.sum(xp.real(term * xp.conj(term))) for term in terms)

    def gradients(values):
        tensors = [rl.tensor(x, requires_grad=i in free) for i, x in enumerate(values)]
        leaves = [tensors[i] for i in free]
        total = loss(rl, listed(case.ours(*tensors)))
        return leaves, rl.autograd.grad(total, leaves, create_graph=True)

    def read(tensors):
        rl.materialize(*tensors)
        return [x.numpy() for x in tensors]

    def assert_slope(found, function, order):
        ahead, behind = function(moved(STEP)), function(moved(-STEP))
        wanted, tolerance = (ahead - behind) / (2 * STEP), case.slack * GRADIENT_TOLERANCE
        assert found == pytest.approx(wanted, tolerance, tolerance * max(abs(ahead), 1) / 100), (
            order
        )

    leaves, found = gradients(arrays)
    assert_slope(inner(read(found), first), lambda xs: loss(np, run_oracle(case, xs)), "first")
    if second_order:
        along = sum(rl.real(rl.conj(g) * d).sum() for g, d in zip(found, second, strict=True))
        curved = rl.autograd.grad(along, leaves, allow_unused=True)
        curved = [rl.zeros_like(x) if g is None else g for g, x in zip(curved, leaves, strict=True)]
        assert_slope(
            inner(read(curved), first), lambda xs: inner(read(gradients(xs)[1]), second), "second"
        )


def public_functions():
    found = {name for name in api.__all__ if inspect.isfunction(getattr(api, name))}
    for name in ("fft", "linalg", "special"):
        module = getattr(rl, name)
        for member in module.__all__:
            function = getattr(module, member)
            if inspect.isfunction(function) and function is not getattr(api, member, None):
                found.add(f"{name}.{member}")
    return found | {"cdist", "einsum", "istft", "stft"}


def test_every_public_function_has_a_case():
    assert public_functions() - NOT_OPERATIONS - {case.name for case in CASES} == set()
