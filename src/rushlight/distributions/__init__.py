"""Probability distributions, with PyTorch's names, arguments and shapes."""

from rushlight.distributions import constraints, transforms
from rushlight.distributions.base import Distribution
from rushlight.distributions.categorical import Categorical, OneHotCategorical
from rushlight.distributions.compound import (
    Independent,
    MixtureSameFamily,
    TransformedDistribution,
)
from rushlight.distributions.continuous import (
    Cauchy,
    Exponential,
    Gumbel,
    HalfNormal,
    Laplace,
    LogNormal,
    Normal,
    Uniform,
)
from rushlight.distributions.counts import Bernoulli, Binomial, Geometric, Poisson
from rushlight.distributions.gamma import Beta, Chi2, Dirichlet, Gamma, StudentT
from rushlight.distributions.kl import kl_divergence, register_kl
from rushlight.distributions.multivariate import MultivariateNormal
from rushlight.distributions.transforms import (
    AffineTransform,
    ComposeTransform,
    ExpTransform,
    SigmoidTransform,
    SoftplusTransform,
    TanhTransform,
    Transform,
)

__all__ = [
    "AffineTransform",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Chi2",
    "ComposeTransform",
    "Dirichlet",
    "Distribution",
    "ExpTransform",
    "Exponential",
    "Gamma",
    "Geometric",
    "Gumbel",
    "HalfNormal",
    "Independent",
    "Laplace",
    "LogNormal",
    "MixtureSameFamily",
    "MultivariateNormal",
    "Normal",
    "OneHotCategorical",
    "Poisson",
    "SigmoidTransform",
    "SoftplusTransform",
    "StudentT",
    "TanhTransform",
    "Transform",
    "TransformedDistribution",
    "Uniform",
    "constraints",
    "kl_divergence",
    "register_kl",
    "transforms",
]
