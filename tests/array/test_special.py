import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import rushlight as rl


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["erfinv", "logit", "ndtri"])
def test_inverses_keep_their_digits_from_end_to_end(name, dtype, device):
    info = np.finfo(dtype)
    tiny, near = np.geomspace(info.tiny * 4, 1, 300), np.geomspace(info.epsneg, 0.5, 300)
    x = np.concat([tiny, 1 - near, 0.5 + near, 0.5 - near, -tiny, [0, 2, np.nan]]).astype(dtype)
    ours = getattr(rl.special, name)(rl.tensor(x)).numpy()
    assert_allclose(ours, getattr(special, name)(x.astype(float)), rtol=6 * info.eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["gammaln", "digamma", "i0", "i1"])
def test_series_keep_their_digits_over_the_whole_line(name, dtype, device):
    info, steps = np.finfo(dtype), np.arange(-25, 25, 1 / 64)
    sizes, near = np.geomspace(1e-30, 1e30, 200), np.geomspace(info.eps, 0.5, 40)
    near = near if dtype is np.float32 else near[:0]  # SciPy loses digits at zeros and poles.
    x = np.concat([steps, sizes, -sizes, 1 + near, 2 - near, near - 3, [91.5, np.nan]]).astype(
        dtype
    )
    with np.errstate(over="ignore"):
        wanted = getattr(special, name)(x.astype(float)).astype(dtype)
    ours = getattr(rl.special, name)(rl.tensor(x)).numpy()
    # A difference of terms near 1 crosses zero in `digamma`, and in `gammaln` left of the origin.
    crosses = np.full(x.shape, "gamma" in name) & ((x < 0) | (name == "digamma") | (not near.size))
    for chosen, slack in ((crosses, 16 * info.eps), (~crosses, 0)):
        assert_allclose(ours[chosen], wanted[chosen], 24 * info.eps, slack)


@pytest.mark.parametrize("order", [1, 2, 12])
def test_polygamma_on_both_sides_of_zero(order):
    x = np.arange(-6.1, 30, 0.25)
    ours = rl.special.polygamma(order, rl.tensor(x, device="reference")).numpy()
    assert_allclose(ours, special.polygamma(order, x), 1e-13)


def test_xlogy_is_zero_at_zero_but_keeps_its_slope(device):
    x = rl.tensor([0.0, 0, 0, 0, 0, 2], requires_grad=True)
    y = rl.tensor([0, np.inf, -1, np.nan, 3, 0], requires_grad=True)
    result = rl.special.xlogy(x, y)
    assert_allclose(result.numpy(), special.xlogy(x.numpy(), y.numpy()))
    result.backward()
    assert x.grad[4].item() == pytest.approx(np.log(3)) and y.grad[0].item() == 0


def test_logsumexp_of_extreme_rows(device):
    x = np.array([[1e30, 1e30], [-np.inf, -np.inf], [np.inf, 1], [-np.inf, 2], [np.nan, 1]])
    assert_allclose(
        rl.special.logsumexp(rl.tensor(x), 1).numpy(), [1e30, -np.inf, np.inf, 2, np.nan]
    )
    assert rl.special.logsumexp(rl.ones((2, 0)), 1).tolist() == [-np.inf, -np.inf]


def test_logsumexp_with_weights_of_any_sign(device):
    a, b = np.array([[1.0, 2, 900], [3, 1, 900]]), np.array([1.0, -1, 0])
    ours = rl.special.logsumexp(rl.tensor(a), 1, rl.tensor(b), return_sign=True)
    for got, expected in zip(ours, special.logsumexp(a, 1, b, return_sign=True), strict=True):
        assert_allclose(got.numpy(), expected)


@pytest.mark.parametrize("name", ["erf", "erfinv", "expit", "logit", "logsumexp"])
def test_complex_numbers_are_refused(name):
    with pytest.raises(rl.DTypeError, match=name):
        getattr(rl.special, name)(rl.tensor([1j]))
