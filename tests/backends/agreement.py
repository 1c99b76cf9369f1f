"""Running one function on a back end and on the reference, and comparing the two."""

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import rushlight as rl


def results_on(device, function, arrays):
    results = function(*(rl.tensor(array, device=device) for array in arrays))
    results = results if isinstance(results, tuple) else (results,)
    rl.materialize(*results)
    return [result.numpy() for result in results]


def assert_agrees(device, function, *arrays, rtol=0.0, atol=0.0):
    """With no tolerance, signs of zeros must agree too."""
    ours, oracle = (results_on(where, function, arrays) for where in (device, "reference"))
    for got, expected in zip(ours, oracle, strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if got.dtype.kind in "biu":
            assert_array_equal(got, expected)
            continue
        with np.errstate(invalid="ignore"):
            got, expected = got.astype(np.float64), expected.astype(np.float64)
        assert_allclose(got, expected, rtol=rtol, atol=atol)
        if not (rtol or atol):
            assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def with_gradients(function):
    """`function`, also giving its inputs' gradients under uneven weights."""

    def both(*inputs):
        inputs = [x.requires_grad_(True) for x in inputs]
        y = function(*inputs)
        weights = (rl.arange(y.size, device=y.device) % 7 - 3).reshape(y.shape).astype(y.dtype)
        return y, *rl.autograd.grad(y, inputs, weights)

    return both
