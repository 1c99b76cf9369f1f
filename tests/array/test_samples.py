"""Corners of the functions in `cases/samples.py`, against NumPy."""

import warnings

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

import rushlight as rl

GAPS = np.array([[nan, nan, nan], [nan, 2.0, nan], [-inf, nan, 1.0], [3.0, 3.0, 4.0]])

CALLS = [
    *(f"xp.nan{name}(gaps, axis=1)" for name in ("sum", "mean", "max", "min", "median", "std")),
    "xp.nanvar(gaps, axis=1, correction=1)",
    "xp.nanquantile(gaps, 0.5, axis=1, method='lower')",
    "xp.interp(gaps, [1, 2, 2, 3], [0.1, 5, 6, inf], left=-1)",
    "xp.interp(gaps[3], [3], [0.1], right=7)",
    "xp.histogram(gaps, 3, (1, 4))[0]",
    "xp.histogram(gaps[3, :2], 'sturges')[1]",
    "xp.histogram(gaps[:0], 2)[0]",
    "xp.histogram(gaps[3], [0, 3.5, inf], weights=[0.1, 0.2, 0.3])[0]",
    "xp.gradient(gaps[2] * 0 + gaps[3], 0.1)",
    "xp.gradient(xp.asarray(np.array([1.0, nan, 5.0])), 0.1)",
    "xp.trapezoid(gaps[:, :1])",
    "xp.average(gaps[3], weights=[0.1, 0.2, 0.3])",
    "xp.corrcoef(gaps[3])",
    "xp.polyval([], gaps[3])",
    "xp.convolve(gaps[3], [0.1, 0.2], 'same')",
    "xp.isclose(gaps[3] / 30, [0.1, 0.2, 0.1], 0, 0)",
    "xp.isin(gaps[3] / 30, [0.1, 7])",
    "xp.linalg.lstsq(xp.stack([gaps[3], gaps[3]]), gaps[3, 1:])[0]",
]


@pytest.mark.parametrize("call", CALLS)
def test_gives_what_numpy_gives(call, device):
    names = {"np": np, "inf": inf, "nan": nan}
    with warnings.catch_warnings(action="ignore"):
        wanted = eval(call, {**names, "xp": np, "gaps": GAPS})
    found = eval(call, {**names, "xp": rl, "gaps": rl.tensor(GAPS)})
    assert_allclose(found.numpy(), wanted, 1e-13, strict=True)


def test_a_skipped_nan_gets_a_zero_gradient(device):
    x = rl.tensor([[1.0, nan, 3.0], [nan, nan, nan]], requires_grad=True)
    rl.nansum(rl.nanmean(x, 1) + rl.nanmax(x, 1) + rl.nanstd(x, 1)).backward()
    assert x.grad.tolist() == [[0, 0, 2], [0, 0, 0]]


def test_the_gradient_of_a_long_convolution_is_a_few_kernels():
    signal = rl.tensor(np.ones(200), device="cpu", requires_grad=True)
    rl.convolve(signal, np.ones(90)).backward()
    assert len(rl.explain(signal.grad).kernels) < 6
    assert signal.grad.tolist() == [90] * 200


def test_a_correlation_stays_within_one(device, rng):
    x = rl.tensor(rng.normal(size=(40, 1)) * rng.normal(size=9), dtype=rl.float32)
    assert abs(rl.corrcoef(x)).max() == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: rl.interp(x, [1, 2], [1]), r"xp \(2,\), fp \(1,\)"),
        (lambda x: rl.trapezoid(x, [1, 2]), "one coordinate for each sample on axis 1"),
        (lambda x: rl.gradient(x, 1, 2, 3), "a spacing for each axis"),
        (lambda x: rl.gradient(x, edge_order=2), "more samples"),
        (lambda x: rl.convolve(x, x), "two vectors"),
        (lambda x: rl.polyval(x, 1), "vector of coefficients"),
        (lambda x: rl.average(x, 0, [1, 2, 3]), r"weights \(3,\)"),
        (lambda x: rl.histogram(x, weights=x[0]), "one weight for each element"),
        (lambda x: rl.histogram(x, [1]), "two edges"),
        (lambda x: rl.nanquantile(x, 50), "nanquantile needs q between 0 and 1"),
        (lambda x: rl.diag(x[None]), "a vector or a matrix"),
        (lambda x: rl.linalg.lstsq(x, x[0]), "lstsq needs a right-hand side"),
    ],
)
def test_a_bad_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(rl.ones((2, 3)))
