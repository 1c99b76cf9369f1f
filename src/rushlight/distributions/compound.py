"""Distributions that are made of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arithmetic import special
from rushlight.array.chance.random import Generator
from rushlight.distributions import constraints
from rushlight.distributions.base import Distribution, as_operand, derived, passing, summed
from rushlight.distributions.categorical import Categorical
from rushlight.distributions.transforms import ComposeTransform, Transform
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape, broadcast_shapes
from rushlight.tensors.operands import Operand
from rushlight.tensors.tensor import Tensor


class _Derived(Distribution):
    """A distribution whose draws come from those of `base_dist`."""

    base_dist: Distribution
    has_rsample = derived(lambda self: bool(self.base_dist.has_rsample))

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        draw = self.base_dist.rsample if self.has_rsample else self.base_dist.sample
        return draw(sample_shape, **passing(generator))


class Independent(_Derived):
    """`base_distribution` with the last `reinterpreted_batch_ndims` axes of its batch as one event.

    >>> normal = rl.distributions.Normal(rl.zeros((5, 3)), 1.0)
    >>> Independent(normal, 1).log_prob(rl.zeros(3)).shape
    (5,)
    """

    support = derived(
        lambda self: constraints.independent(self.base_dist.support, self.reinterpreted_batch_ndims)
    )

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        batch, count = base_distribution.batch_shape, reinterpreted_batch_ndims
        if not 0 <= count <= len(batch):
            raise ShapeError(
                "Independent can join only axes that the batch has",
                got={"batch_shape": batch, "reinterpreted_batch_ndims": count},
            )
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, count
        kept = len(batch) - count
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def log_prob(self, value: Operand) -> Tensor:
        return summed(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return summed(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def _expanded(self, shape: Shape) -> dict[str, Any]:
        joined = self.event_shape[: self.reinterpreted_batch_ndims]
        return {"base_dist": self.base_dist.expand(shape + joined)}


class TransformedDistribution(_Derived):
    """The draws of `base_distribution` after each of `transforms` in turn.

    >>> normal = rl.distributions.Normal(0.0, 1.0)
    >>> squashed = TransformedDistribution(normal, rl.distributions.TanhTransform(cache_size=1))
    >>> round(squashed.log_prob(rl.tensor(0.5)).item(), 4)
    -0.7821
    """

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        self._whole = ComposeTransform(
            transforms if isinstance(transforms, Sequence) else [transforms]
        )
        self.transforms, base = self._whole.parts, base_distribution
        shape = self._whole.forward_shape(base.batch_shape + base.event_shape)
        base_rank, rank = len(base.event_shape), max(len(base.event_shape), self._whole.event_dim)
        if rank > len(shape):
            raise ShapeError(f"the transforms need draws of {rank} axes", got={"shape": shape})
        if (batch := shape[: len(shape) - base_rank]) != base.batch_shape:
            base = base.expand(batch)
        self.base_dist = Independent(base, rank - base_rank) if rank > base_rank else base
        super().__init__(shape[: len(shape) - rank], shape[len(shape) - rank :], validate_args)

    @derived
    def support(self) -> Any:
        if not self.transforms:
            return self.base_dist.support
        codomain = self._whole.codomain
        return constraints.independent(codomain, len(self.event_shape) - codomain.event_dim)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        return self._whole(super()._draw(sample_shape, generator))

    def log_prob(self, value: Operand) -> Tensor:
        y = self._as_event(value, value if isinstance(value, Tensor) else rl.zeros(()))
        stretches = []
        for transform in reversed(self.transforms):
            x = transform._undo(y)
            stretch = transform.log_abs_det_jacobian(x, y)
            stretches.append(summed(stretch, len(self.event_shape) - transform.event_dim))
            y = x
        total = self.base_dist.log_prob(y)
        for stretch in stretches:
            total = total - stretch
        return total

    def cdf(self, value: Operand) -> Tensor:
        return self._oriented(self.base_dist.cdf(self._whole._undo(rl.asarray(value))))

    def icdf(self, value: Operand) -> Tensor:
        return self._whole(self.base_dist.icdf(self._oriented(rl.asarray(value))))

    def _oriented(self, level: Tensor) -> Tensor:
        rises = rl.asarray(self._whole.sign, device=level.device) > 0
        return rl.where(rises, level, 1 - level)

    def _expanded(self, shape: Shape) -> dict[str, Any]:
        return {"base_dist": self.base_dist.expand(shape)}


class MixtureSameFamily(Distribution):
    """A draw from one of the components on the last axis of `component_distribution`'s batch, which
    the `Categorical` `mixture_distribution` picks."""

    support = derived(lambda self: self.component_distribution.support)

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        name, mixture, components = (
            type(self).__name__,
            mixture_distribution,
            component_distribution,
        )
        if not isinstance(mixture, Categorical) or not isinstance(components, Distribution):
            raise TypeError(f"{name} takes a Categorical, and then the components' distribution")
        weights = mixture._first.shape
        if weights[-1:] != components.batch_shape[-1:]:
            raise ShapeError(
                f"{name} needs a weight for each component",
                got={"weights": weights, "batch_shape of the components": components.batch_shape},
            )
        shape = broadcast_shapes(name, weights, components.batch_shape)
        if shape != components.batch_shape:
            components = components.expand(shape)
        self.mixture_distribution, self.component_distribution = mixture, components
        super().__init__(shape[:-1], components.event_shape, validate_args)

    @property
    def _axis(self) -> int:
        """That of the components, in their draws."""
        return -1 - len(self.event_shape)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        components = self.component_distribution
        offsets = components.mean - rl.expand_dims(self.mean, axis=self._axis)
        return self._average(components.variance + offsets * offsets)

    def _average(self, x: Tensor) -> Tensor:
        probs = self.mixture_distribution.probs
        return rl.sum(
            x * probs.reshape(probs.shape + (1,) * len(self.event_shape)), axis=self._axis
        )

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        mixture = self.mixture_distribution.expand(self.batch_shape)
        picks = mixture.sample(sample_shape, generator=generator)
        draws = self.component_distribution.sample(sample_shape, **passing(generator))
        chosen = rl.take_along_axis(
            draws, picks.reshape(picks.shape + (1,) * -self._axis), self._axis
        )
        return rl.squeeze(chosen, axis=self._axis)

    def _for_each(self, value: Operand) -> Tensor:
        return rl.expand_dims(as_operand(value, self.mixture_distribution._first), axis=self._axis)

    def log_prob(self, value: Operand) -> Tensor:
        each = self.component_distribution.log_prob(self._for_each(value))
        return special.logsumexp(each + self.mixture_distribution.logits, -1)

    def cdf(self, value: Operand) -> Tensor:
        return self._average(self.component_distribution.cdf(self._for_each(value)))

    def _expanded(self, shape: Shape) -> dict[str, Any]:
        components = self.component_distribution
        return {"component_distribution": components.expand(shape + components.batch_shape[-1:])}
