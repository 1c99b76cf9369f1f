import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import rushlight as rl
from rushlight import distributions as D
from rushlight.array.chance.random import Generator
from rushlight.distributions import Bernoulli, Categorical, Normal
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


def test_a_parameter_out_of_range_gives_nan_or_on_request_an_error():
    bad = rl.tensor([-1.0, 0.5])
    for kind in (D.Exponential, D.Poisson, D.Geometric, D.Chi2):
        for result in (kind(bad).sample(), kind(bad).log_prob(1)):
            assert rl.isnan(result).tolist() == [True, False]
    checked = rl.compile(lambda x: D.Exponential(x, validate_args=True).log_prob(1.0))
    checked(abs(bad))
    with pytest.raises(ValueError, match="numbers above 0 as its rate"):
        checked(bad)


def test_a_distribution_follows_the_steps_of_its_parameters():
    loc = rl.zeros(2, requires_grad=True)
    normal, optimizer = Normal(loc, 1.0), rl.optim.SGD([loc], lr=0.5)
    for _ in range(2):
        optimizer.zero_grad()
        (-normal.log_prob(4.0).sum()).backward()
        optimizer.step()
    assert normal.mean.tolist() == [3, 3]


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


def test_acting_runs_one_plan_for_the_draw_and_one_for_its_probability(counting):
    scores = rl.tensor([0.0, 1.0])
    with counting() as work:
        policy = Categorical(logits=rl.tanh(scores))
        action = policy.sample()
        assert action.item() in (0, 1) and policy.log_prob(action).item() < 0
    assert work.plans_run == 2


@pytest.mark.parametrize("by", ["probs", "logits"])
def test_bernoulli_matches_scipy_up_to_certainty(by, device):
    probs, value = np.array([0, 0.2, 0.5, 1]), np.array([[0], [1]])
    ours = Bernoulli(**{by: rl.tensor(probs if by == "probs" else special.logit(probs))})
    assert_allclose(ours.log_prob(rl.tensor(value)).numpy(), stats.bernoulli(probs).logpmf(value))
    assert_allclose(ours.entropy().numpy(), stats.bernoulli(probs).entropy())


def test_bernoulli_logits_keep_their_digits_and_their_slope(device):
    logits = rl.tensor([-200.0, 0.0, 30.0], requires_grad=True)
    log_prob = Bernoulli(logits=logits).log_prob(1)
    log_prob.backward()
    assert_allclose(log_prob.numpy(), special.log_expit([-200, 0, 30]), rtol=1e-6)
    assert_allclose(logits.grad.numpy(), special.expit([200, 0, -30]), rtol=1e-6)


@pytest.mark.parametrize("by", ["probs", "logits"])
def test_categorical_normalises_and_ignores_impossible_classes(by, device):
    weights = rl.tensor(np.array([[1.0, 0, 3], [2, 2, 4]]))
    given = (weights if by == "probs" else rl.log(weights)).requires_grad_()
    ours = Categorical(**{by: given})
    labels = rl.tensor([[2, 0], [0, 2]])
    assert_allclose(ours.log_prob(labels).numpy(), np.log([[0.75, 0.25], [0.25, 0.5]]))
    assert_allclose(ours.entropy().numpy(), stats.entropy(weights.numpy(), axis=1))
    (ours.entropy() + ours.log_prob(labels)).backward()
    assert np.isfinite(given.grad.numpy()).all()


def test_samples_have_the_right_shapes_and_means(device):
    p = rl.tensor([0.1, 0.7], requires_grad=True)
    for distribution in (Normal(p, 0.5), Bernoulli(p), Categorical(rl.stack([1 - p, p], axis=1))):
        draws = distribution.sample((100, 50), generator=Generator(0))
        assert draws.shape == (100, 50, 2) and not draws.requires_grad
        assert_allclose(draws.numpy().mean((0, 1)), p.numpy(), atol=0.03)
        assert distribution.sample().shape == (2,)
    assert Normal(p, 0.5).rsample().requires_grad


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: Normal(0.0, 0.0), ValueError),
        (lambda: Normal(rl.ones(2), rl.ones(3)), ValueError),
        (lambda: D.Uniform(1.0, 1.0), ValueError),
        (lambda: D.Dirichlet(rl.ones(3)).log_prob(rl.ones(1)), ValueError),
        (lambda: D.MultivariateNormal(rl.ones(2), rl.eye(3)), ValueError),
        (lambda: D.Poisson(1.0).rsample(), NotImplementedError),
        (lambda: D.kl_divergence(Normal(0.0, 1.0), D.Poisson(1.0)), NotImplementedError),
        (lambda: Bernoulli(1.5), ValueError),
        (lambda: Bernoulli(0.5, 0.0), TypeError),
        (lambda: Categorical(rl.tensor(1.0)), ValueError),
        (lambda: Categorical(rl.ones(3)).log_prob(rl.tensor(3)), IndexError),
        (lambda: Categorical(rl.ones(3)).log_prob(rl.tensor(-1)), IndexError),
        (lambda: Categorical(rl.ones(3)).log_prob(rl.tensor(1.0)), IndexError),
        (lambda: Categorical(-rl.ones(3)).sample(), ValueError),
    ],
)
def test_bad_arguments_raise_at_the_call(call, error):
    with pytest.raises(error):
        call()
