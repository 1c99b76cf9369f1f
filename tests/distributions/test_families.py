import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import rushlight as rl
from rushlight import distributions as D
from rushlight.array.chance.random import Generator
from rushlight.distributions import Bernoulli, Categorical, Normal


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


def test_the_distribution_function_of_a_gamma(device):
    a = np.array([1e-3, 0.5, 1, 1.9, 2.1, 7, 40, 1e3, 1e5])[:, None]
    levels = [1e-30, 1e-6, 0.05, 0.4, 0.5, 0.6, 0.99, 1 - 1e-9]
    ends = [-np.inf, -1, 0, 1e-200, 0.66, 0.67, 1e300, np.inf, np.nan] + 0 * a
    x = np.hstack([stats.gamma(a).ppf(levels) / 3, ends])
    found = D.Gamma(rl.tensor(a), 3.0).cdf(rl.tensor(x)).numpy()
    expected = stats.gamma(a, scale=1 / 3).cdf(x)
    assert_allclose(found[:-2], expected[:-2], rtol=1e-12, atol=1e-300)
    assert_allclose(found, expected, rtol=1e-9, atol=1e-300)
    assert rl.isnan(D.Gamma(rl.tensor([-1.0]), 1.0).cdf(rl.tensor([-1.0, 0, 1, 5]))).all()


def test_the_distribution_function_of_a_gamma_has_all_its_gradients():
    def cdf(a, rate, x):
        return D.Gamma(a, rate).cdf(x)

    given = [0.4, 1, 6, 30], [1.5], [[0.3], [4], [25]]
    inputs = [rl.tensor(x, dtype=rl.float64, device="reference") for x in given]
    rl.testing.gradcheck(cdf, [x.requires_grad_() for x in inputs], order=2)
    a, x = (rl.tensor(y, device="reference").requires_grad_() for y in ([1.0, 2, 1], [0.0, 0, -1]))
    cdf(a, 3.0, x).sum().backward()
    assert a.grad.tolist() == [0, 0, 0] and x.grad.tolist() == [3, 0, 0]
