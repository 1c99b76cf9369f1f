"""Each distribution, made alike from this library's `distributions` or from PyTorch's."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats


class Case(NamedTuple):
    shapes: list
    make: Any
    oracle: Any = None


def named(name, count, oracle):
    return Case([(2, 3), (3,), ()][:count], lambda d, *x: getattr(d, name)(*x), oracle)


def spread(x):
    return x @ x.mT + x.mT @ x


def squashed(d, loc, scale, stretch):
    transforms = [d.TanhTransform(cache_size=1), d.AffineTransform(1.0, -stretch, 1, cache_size=1)]
    return d.TransformedDistribution(d.Normal(loc, scale), transforms)


def chained(d, loc, scale):
    parts = [d.SigmoidTransform(), d.AffineTransform(3.0, -2.0), d.ExpTransform().inv]
    whole = d.ComposeTransform([*parts, d.SoftplusTransform(), d.ExpTransform()])
    return d.TransformedDistribution(d.Laplace(loc, scale), whole)


def mixture(d, weights, loc, scale):
    return d.MixtureSameFamily(d.Categorical(weights), d.Independent(d.Normal(loc, scale), 1))


CASES = {
    "Normal": named("Normal", 2, stats.norm),
    "Laplace": named("Laplace", 2, stats.laplace),
    "Cauchy": named("Cauchy", 2, stats.cauchy),
    "Gumbel": named("Gumbel", 2, stats.gumbel_r),
    "LogNormal": named("LogNormal", 2, lambda loc, scale: stats.lognorm(scale, 0, np.exp(loc))),
    "HalfNormal": named("HalfNormal", 1, lambda scale: stats.halfnorm(0, scale)),
    "Exponential": named("Exponential", 1, lambda rate: stats.expon(0, 1 / rate)),
    "Uniform": Case(
        [(2, 3), (3,)], lambda d, a, b: d.Uniform(-a, b), lambda a, b: stats.uniform(-a, a + b)
    ),
    "Gamma": named("Gamma", 2, lambda a, rate: stats.gamma(a, 0, 1 / rate)),
    "Chi2": named("Chi2", 1, stats.chi2),
    "Beta": named("Beta", 2, stats.beta),
    "StudentT": named("StudentT", 3, stats.t),
    "Poisson": named("Poisson", 1, stats.poisson),
    "Bernoulli": Case([(2, 3)], lambda d, x: d.Bernoulli(x / 3), lambda x: stats.bernoulli(x / 3)),
    "Geometric": Case([(2, 3)], lambda d, x: d.Geometric(x / 3), lambda x: stats.geom(x / 3, -1)),
    "Binomial": Case(
        [(2, 3)], lambda d, x: d.Binomial(9, logits=x), lambda x: stats.binom(9, special.expit(x))
    ),
    "Bernoulli by logits": Case([(2, 3)], lambda d, x: d.Bernoulli(logits=x - 1)),
    "Dirichlet": named("Dirichlet", 1, None),
    "Categorical": named("Categorical", 1, None),
    "Categorical by logits": Case([(2, 3)], lambda d, x: d.Categorical(logits=x)),
    "OneHotCategorical": named("OneHotCategorical", 1, None),
    "covariance": Case([(4, 2, 3), (3, 3)], lambda d, loc, x: d.MultivariateNormal(loc, spread(x))),
    "precision": Case(
        [(3,), (2, 3, 3)], lambda d, loc, x: d.MultivariateNormal(loc, None, spread(x))
    ),
    "factor": Case(
        [(2, 3), (2, 1, 3, 3)], lambda d, loc, x: d.MultivariateNormal(loc, scale_tril=x.tril())
    ),
    "Independent": Case([(2, 3), (3,)], lambda d, *x: d.Independent(d.Beta(*x), 1)),
    "squashed": Case([(3,), (3,), (2, 3)], squashed),
    "chained": Case([(2, 3), (3,)], chained),
    "mixture": Case([(2, 4), (2, 4, 3), (3,)], mixture),
}


def arguments(name, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.4, 2.6, shape) for shape in CASES[name].shapes]
