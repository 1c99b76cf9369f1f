"""The draws of each distribution, and the gradients through them, against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import rushlight as rl
from rushlight import distributions as D
from rushlight.array.chance.random import Generator
from rushlight.distributions import Normal
from tests.distributions.cases import CASES, arguments


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.oracle])
def test_draws_densities_and_moments_match_scipy(name):
    given = arguments(name)
    ours, oracle = CASES[name].make(D, *map(rl.tensor, given)), CASES[name].oracle(*given)
    draws = ours.sample(2000, generator=Generator(0)).numpy()
    is_discrete = ours.support.is_discrete
    # Under the right distribution these are uniform. A count is spread over its own step.
    step = oracle.pmf(draws) * np.random.default_rng(0).random(draws.shape) if is_discrete else 0
    assert stats.kstest((oracle.cdf(draws) - step).ravel(), "uniform").pvalue > 1e-3
    values = np.concatenate([draws[:3], np.full_like(draws[:1], -7)])
    expected = oracle.logpmf(values) if is_discrete else oracle.logpdf(values)
    assert_allclose(ours.log_prob(rl.tensor(values)).numpy(), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_implicit_gradient_follows_the_quantile(dtype):
    a = np.repeat([0.05, 0.3, 1, 2.5, 9, 300, 1e5], 200).astype(dtype)
    concentration = rl.tensor(a, requires_grad=True)
    draws = D.Gamma(concentration, 1.0).rsample(generator=Generator(0))
    (slope,) = rl.autograd.grad(draws.sum(), concentration, create_graph=dtype is np.float64)
    a, x = a.astype(float), draws.numpy().astype(float)
    level, step, kept = special.gammainc(a, x), a * 1e-4, x > 1e-30
    below, above = (special.gammaincinv(a + shift, level) for shift in (-step, step))
    assert_allclose(slope.numpy()[kept], ((above - below) / (2 * step))[kept], rtol=2e-5)
    if dtype is np.float64:
        slope.sum().backward()
        bend = (above - 2 * x + below) / step**2
        assert_allclose(concentration.grad.numpy()[a < 10], bend[a < 10], rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("name", ["Beta", "Dirichlet", "StudentT"])
def test_gradients_through_draws_are_unbiased(name):
    given = [rl.tensor(x + 6 * (name == "StudentT"), requires_grad=True) for x in arguments(name)]
    distribution = CASES[name].make(D, *given)
    draws = distribution.rsample(40_000, generator=Generator(0))
    exact = distribution.variance + distribution.mean**2
    found = [rl.autograd.grad(x.sum(), given) for x in ((draws**2).mean(axis=0), exact)]
    for estimate, expected in zip(*found, strict=True):
        assert_allclose(estimate.numpy(), expected.numpy(), rtol=0.15, atol=3e-3)


def test_extreme_parameters_keep_their_digits():
    shares = D.Dirichlet(rl.full(5, 1e-3))
    draws = shares.sample(1000)
    assert np.isfinite(shares.log_prob(draws).numpy()).all()
    assert np.mean(draws.numpy().max(axis=1) > 0.99) > 0.95
    assert D.Poisson(1e6).log_prob(1001000).item() == pytest.approx(
        stats.poisson.logpmf(1001000, 1e6)
    )
    squashed = D.TransformedDistribution(Normal(20.0, 1.0), D.TanhTransform(cache_size=1))
    assert 20 < squashed.log_prob(squashed.sample()).item() < 50


@pytest.mark.parametrize("name", ["Gamma", "Poisson", "squashed", "mixture", "covariance"])
def test_a_compiled_function_draws_what_the_plain_one_does(name):
    def function(*given):
        distribution = CASES[name].make(D, *given)
        draws = distribution.rsample(2) if distribution.has_rsample else distribution.sample(2)
        return draws, rl.autograd.grad(distribution.log_prob(draws).sum(), given[0])[0]

    given, found = [rl.tensor(x, requires_grad=True) for x in arguments(name)], []
    for run in (function, compiled := rl.compile(function)):
        rl.random.seed(0)
        found.append(np.concatenate([x.numpy().ravel() for _ in range(3) for x in run(*given)]))
    assert_allclose(*found, atol=1e-12)
    assert len(compiled.traces) == 1
