"""Every distribution against PyTorch's, in values and gradients."""

from contextlib import suppress

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import rushlight as rl
from tests.distributions.cases import CASES, arguments

# PyTorch has a formula for these, which we refuse by name.
LACKING = {
    *[(name, part) for name in CASES if "Categorical" in name for part in ("mean", "variance")],
    ("Binomial", "entropy"),
    ("Binomial", "kl"),
}


def made(library, name, seed=0):
    given = [library.tensor(x, requires_grad=True) for x in arguments(name, seed)]
    return CASES[name].make(library.distributions, *given), given


def facts(library, name, draws, wanted=None):
    (p, given), (q, others) = made(library, name), made(library, name, seed=1)
    value = library.tensor(draws)
    questions = {
        "log_prob": lambda: p.log_prob(value),
        "expanded": lambda: p.expand((2, *p.batch_shape)).log_prob(value[0]),
        "cdf": lambda: p.cdf(value),
        "icdf": lambda: p.icdf(library.tensor(np.array(0.3))),
        "entropy": p.entropy,
        "kl": lambda: library.distributions.kl_divergence(p, q),
        **{x: lambda x=x: getattr(p, x) for x in ("mean", "mode", "variance")},
    }
    found = {}
    for key in wanted or questions:
        with suppress(*[NotImplementedError] * (wanted is None)):
            if (name, key) not in LACKING:
                found[key] = questions[key]()
    if name in ("Gamma", "Chi2"):  # PyTorch cannot differentiate this by the concentration.
        found["cdf"] = found["cdf"].detach()
    terms = [library.where(x.isfinite(), x, 0).sum() for x in found.values() if x.isfinite().any()]
    sum(x * n for n, x in enumerate(terms, 1)).backward()
    grads = {n: x.grad for n, x in enumerate(given + others) if x.grad is not None}
    return {key: x.detach().numpy() for key, x in (found | grads).items()}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match(name):
    ours, theirs = made(rl, name)[0], made(torch, name)[0]
    for trait in ("batch_shape", "event_shape", "has_rsample"):
        assert getattr(ours, trait) == getattr(theirs, trait)
    draws, like = ours.sample((2,), generator=rl.random.Generator(0)).numpy(), theirs.sample((2,))
    assert (draws.shape, draws.dtype) == (like.shape, like.numpy().dtype)
    expected = facts(torch, name, draws)
    found = facts(rl, name, draws, [key for key in expected if isinstance(key, str)])
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        assert_allclose(found[key], value, 1e-7, 1e-9, err_msg=str(key), strict=True)


@pytest.mark.parametrize(
    "pair",
    [
        *[
            (name, "Normal")
            for name in ("Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Uniform")
        ],
        ("Exponential", "Gamma"),
        ("Gamma", "Exponential"),
    ],
)
def test_divergences_between_families_match(pair):
    def divergence(library):
        p, q = (made(library, name, seed)[0] for seed, name in enumerate(pair))
        return library.distributions.kl_divergence(p, q).detach().numpy()

    assert_allclose(divergence(rl), divergence(torch), strict=True)


@pytest.mark.parametrize(
    "name", ["Dirichlet", "OneHotCategorical", "precision", "factor", "mixture"]
)
def test_draws_of_vectors_have_pytorchs_moments(name):
    draws = made(rl, name)[0].sample(20_000, generator=rl.random.Generator(0)).numpy()
    theirs = made(torch, name)[0]
    standard = (draws - theirs.mean.detach().numpy()) / theirs.stddev.detach().numpy()
    assert_allclose(standard.mean(axis=0), 0, atol=0.03)
    assert_allclose(standard.var(axis=0), 1, atol=0.08)
