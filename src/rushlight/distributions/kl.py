"""The Kullback-Leibler divergence, for the pairs of distributions that have a formula for it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

from rushlight.array import api as rl
from rushlight.array.arithmetic.special import digamma, gammaln
from rushlight.distributions.base import Distribution, summed
from rushlight.distributions.categorical import Categorical, Classes, OneHotCategorical
from rushlight.distributions.compound import Independent, TransformedDistribution
from rushlight.distributions.continuous import (
    EULER,
    Cauchy,
    Exponential,
    Gumbel,
    HalfNormal,
    Laplace,
    LocationScale,
    LogNormal,
    Normal,
    Uniform,
)
from rushlight.distributions.counts import Bernoulli, Geometric, Poisson, Trials
from rushlight.distributions.family import Family, formula
from rushlight.distributions.gamma import Beta, Dirichlet, Gamma, log_beta
from rushlight.distributions.multivariate import MultivariateNormal, solve_lower
from rushlight.ir.errors import ShapeError
from rushlight.tensors.extension import active_trace
from rushlight.tensors.tensor import Tensor

Rule = TypeVar("Rule", bound=Callable[[Any, Any], Tensor])

_rules: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Rule], Rule]:
    """A decorator that makes a function of `(p, q)` the divergence for two classes."""

    def register(rule: Rule) -> Rule:
        _rules[type_p, type_q] = rule
        return rule

    return register


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean under `p` of `p.log_prob(x) - q.log_prob(x)`, for each member of the two batches.

    >>> Normal = rl.distributions.Normal
    >>> kl_divergence(Normal(1.0, 1.0), Normal(0.0, 1.0)).item()
    0.5
    """
    kinds = type(p), type(q)
    if (trace := active_trace.get()) is not None:
        trace.guard(lambda: _rule_for(*kinds))
    if (rule := _rule_for(*kinds)) is None:
        raise _unknown(p, q)
    if p.event_shape != q.event_shape:
        raise ShapeError(
            "kl_divergence needs distributions of the same events",
            got={"p": p.event_shape, "q": q.event_shape},
        )
    return rule(p, q)


def _rule_for(first: type, second: type) -> Callable[[Any, Any], Tensor] | None:
    pairs = ((a, b) for a in first.__mro__ for b in second.__mro__)
    return next((_rules[pair] for pair in pairs if pair in _rules), None)


def _unknown(p: Distribution, q: Distribution) -> NotImplementedError:
    return NotImplementedError(
        f"there is no formula for the divergence of this {type(p).__name__} from this "
        f"{type(q).__name__}. Estimate it from draws, or add one with register_kl."
    )


def _expected_gap(weight: Tensor, own: Tensor, other: Tensor) -> Tensor:
    """`weight * (own - other)` for logarithms, to which what `p` rules out adds nothing."""
    gap = rl.where(own == -math.inf, 0, own - other)
    # A weight that has underflowed must not hide that `q` rules the outcome out.
    return rl.where(gap == math.inf, gap, weight * gap)


@register_kl(Normal, Normal)
@register_kl(LogNormal, LogNormal)
@formula
def _normals(p: LocationScale, q: LocationScale) -> Tensor:
    ratio, shift = p.scale / q.scale, q._standard(p.loc)
    return (ratio * ratio - 1 + shift * shift) / 2 - rl.log(ratio)


@register_kl(HalfNormal, HalfNormal)
@formula
def _half_normals(p: HalfNormal, q: HalfNormal) -> Tensor:
    ratio = p.scale / q.scale
    return (ratio * ratio - 1) / 2 - rl.log(ratio)


@register_kl(Beta, Normal)
@register_kl(Exponential, Normal)
@register_kl(Gamma, Normal)
@register_kl(Gumbel, Normal)
@register_kl(Laplace, Normal)
@register_kl(Uniform, Normal)
def _from_normal(p: Family, q: Normal) -> Tensor:
    return p.variance / (2 * q.variance) - q.log_prob(p.mean) - p.entropy()


@register_kl(Laplace, Laplace)
@formula
def _laplaces(p: Laplace, q: Laplace) -> Tensor:
    ratio, gap = p.scale / q.scale, rl.abs(p.loc - q.loc)
    return ratio * rl.exp(-gap / p.scale) + gap / q.scale - rl.log(ratio) - 1


@register_kl(Cauchy, Cauchy)
@formula
def _cauchys(p: Cauchy, q: Cauchy) -> Tensor:
    return rl.log1p(((p.scale - q.scale) ** 2 + (p.loc - q.loc) ** 2) / (4 * p.scale * q.scale))


@register_kl(Gumbel, Gumbel)
@formula
def _gumbels(p: Gumbel, q: Gumbel) -> Tensor:
    ratio, shift = p.scale / q.scale, q._standard(p.loc)
    return EULER * (ratio - 1) - rl.log(ratio) + shift + rl.expm1(gammaln(ratio + 1) - shift)


@register_kl(Uniform, Uniform)
@formula
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    spills = (p.low < q.low) | (p.high > q.high)
    return rl.where(spills, math.inf, rl.log((q.high - q.low) / (p.high - p.low)))


@register_kl(Exponential, Exponential)
@register_kl(Exponential, Gamma)
@register_kl(Gamma, Exponential)
@register_kl(Gamma, Gamma)
@formula
def _gammas(p: Gamma | Exponential, q: Gamma | Exponential) -> Tensor:
    a, b = (x.concentration if isinstance(x, Gamma) else rl.ones_like(x.rate) for x in (p, q))
    ratio = q.rate / p.rate
    return (a - b) * digamma(a) + gammaln(b) - gammaln(a) - b * rl.log(ratio) + a * (ratio - 1)


@register_kl(Beta, Beta)
@formula
def _betas(p: Beta, q: Beta) -> Tensor:
    a, b, c, d = p.concentration1, p.concentration0, q.concentration1, q.concentration0
    spread = (a - c) * digamma(a) + (b - d) * digamma(b) + (c + d - a - b) * digamma(a + b)
    return log_beta(c, d) - log_beta(a, b) + spread


@register_kl(Dirichlet, Dirichlet)
@formula
def _dirichlets(p: Dirichlet, q: Dirichlet) -> Tensor:
    spread = rl.sum((p.concentration - q.concentration) * p._mean_logs(), axis=-1)
    return q._log_volume() - p._log_volume() + spread


@register_kl(Poisson, Poisson)
@formula
def _poissons(p: Poisson, q: Poisson) -> Tensor:
    return _expected_gap(p.rate, rl.log(p.rate), rl.log(q.rate)) + q.rate - p.rate


@register_kl(Bernoulli, Bernoulli)
@formula
def _trials(p: Trials, q: Trials) -> Tensor:
    pairs = zip(p._logs(), q._logs(), strict=True)
    success, failure = (_expected_gap(rl.exp(own), own, other) for own, other in pairs)
    return success + failure


@register_kl(Geometric, Geometric)
def _geometrics(p: Geometric, q: Geometric) -> Tensor:
    return _trials(p, q) / p.probs


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
@formula
def _classes(p: Classes, q: Classes) -> Tensor:
    if p._first.shape[-1] != q._first.shape[-1]:
        shapes = {"p": p._first.shape, "q": q._first.shape}
        raise ShapeError("kl_divergence needs the same number of classes", got=shapes)
    return rl.sum(_expected_gap(p._probs(), p._logits(), q._logits()), axis=-1)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    spread = summed(solve_lower(q._factor, p._factor) ** 2, 2) + q._squared_distance(p.loc)
    return (spread - p.event_shape[0]) / 2 + q._log_volume() - p._log_volume()


@register_kl(Independent, Independent)
def _independents(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise _unknown(p, q)
    return summed(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if not p._whole._equals(q._whole):
        raise _unknown(p, q)
    return kl_divergence(p.base_dist, q.base_dist)
