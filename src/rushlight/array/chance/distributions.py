"""Probability distributions, with PyTorch's names and conventions.

Parameters are not read when a distribution is made, so that it fuses with what computes them.
One that is out of range shows as NaN in `log_prob`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

from rushlight.array.arithmetic import special
from rushlight.array.arrangement.bounds import checked, index_node
from rushlight.array.chance.draw_arguments import Size, shape_of
from rushlight.array.chance.random import Generator, default_generator
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.matrices import as_column
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import broadcast, reshape
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.shapes import Shape, broadcast_shapes
from rushlight.tensors.operands import Operand, as_number, promoted, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["Bernoulli", "Categorical", "Distribution", "Normal"]

_LOG_ROOT_TAU = math.log(math.tau) / 2


class Distribution(ABC):
    """One independent distribution for each element of `batch_shape`."""

    batch_shape: Shape

    @abstractmethod
    def sample(self, size: Size = (), *, generator: Generator = default_generator) -> Tensor:
        """Draws of shape `(*size, *batch_shape)`, which carry no gradient."""

    @abstractmethod
    def log_prob(self, value: Operand) -> Tensor:
        """The logarithm of the density or mass at `value`, which broadcasts with the batch."""

    @abstractmethod
    def entropy(self) -> Tensor:
        """The mean of `-log_prob`, in nats."""

    def _shape_of_draws(self, size: Size) -> Shape:
        return shape_of("sample", size) + self.batch_shape

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape})"


class Normal(Distribution):
    """The normal distribution with mean `loc` and standard deviation `scale`.

    >>> round(rl.distributions.Normal(0.0, 1.0).log_prob(0.0).item(), 4)
    -0.9189
    """

    def __init__(self, loc: Operand, scale: Operand) -> None:
        if isinstance(number := as_number(scale), int | float) and not number > 0:
            raise ValueError(f"Normal needs a positive scale; got {scale}")
        nodes = _real("Normal", loc, scale)
        self.batch_shape = broadcast_shapes("Normal", *(x.shape for x in nodes))
        self.loc, self.scale = (wrap(broadcast(x, self.batch_shape)) for x in nodes)

    def rsample(self, size: Size = (), *, generator: Generator = default_generator) -> Tensor:
        """`loc + scale * noise`, through which gradients reach the parameters."""
        return generator.normal(self.loc, self.scale, self._shape_of_draws(size))

    def sample(self, size: Size = (), *, generator: Generator = default_generator) -> Tensor:
        return wrap(detached(self.rsample(size, generator=generator)._node))

    def log_prob(self, value: Operand) -> Tensor:
        x, loc, scale = _real("log_prob", value, self.loc, self.scale)
        standard = (x - loc) / scale
        return wrap(standard * standard * -0.5 - pw.log(scale) - _LOG_ROOT_TAU)

    def entropy(self) -> Tensor:
        return wrap(pw.log(self.scale._node) + (0.5 + _LOG_ROOT_TAU))


class Bernoulli(Distribution):
    """1 with probability `probs`, or `expit(logits)`, and otherwise 0. Draws are floats."""

    def __init__(self, probs: Operand | None = None, logits: Operand | None = None) -> None:
        if isinstance(number := as_number(probs), int | float) and not 0 <= number <= 1:
            raise ValueError(f"Bernoulli needs a probability between 0 and 1; got {probs}")
        given = _either("Bernoulli", probs, logits)
        self.batch_shape = given.shape
        if probs is None:
            self.probs, self.logits = wrap(pw.sigmoid(given)), wrap(given)
            log_one, log_zero = _log_sigmoid(given), _log_sigmoid(-given)
        else:
            self.probs, self.logits = wrap(given), special.logit(wrap(given))
            log_one, log_zero = pw.log(given), pw.log1p(-given)
        self._log_one, self._log_zero = wrap(log_one), wrap(log_zero)

    def sample(self, size: Size = (), *, generator: Generator = default_generator) -> Tensor:
        draws = generator.bernoulli(self.probs, self._shape_of_draws(size))
        return wrap(cast(draws._node, self.probs.dtype))

    def log_prob(self, value: Operand) -> Tensor:
        x, log_one, log_zero = _real("log_prob", value, self._log_one, self._log_zero)
        return wrap(_weighted(x, log_one) + _weighted(1 - x, log_zero))

    def entropy(self) -> Tensor:
        return wrap(-self.log_prob(self.probs)._node)


class Categorical(Distribution):
    """A class index, given `probs` or `logits` of shape `(*batch, classes)`. Both are normalised.

    >>> rl.distributions.Categorical(rl.tensor([1.0, 3.0])).probs.tolist()
    [0.25, 0.75]
    """

    def __init__(self, probs: Operand | None = None, logits: Operand | None = None) -> None:
        given = _either("Categorical", probs, logits)
        if not given.shape or given.shape[-1] == 0:
            raise ShapeError(
                "Categorical needs classes on the last axis", got={"shape": given.shape}
            )
        self.batch_shape = given.shape[:-1]
        if probs is None:
            self.logits = wrap(given - special.logsumexp(wrap(given), -1, keepdims=True)._node)
            self.probs = wrap(pw.exp(self.logits._node))
        else:
            # A row of negative weights must not pass for a positive one.
            magnitudes = pw.where(pw.less(given, 0), -given, given)
            self.probs = wrap(given / Sum((given.ndim - 1,))(magnitudes))
            self.logits = wrap(pw.log(self.probs._node))

    def sample(self, size: Size = (), *, generator: Generator = default_generator) -> Tensor:
        return generator.categorical(probs=self.probs, size=self._shape_of_draws(size))

    def log_prob(self, value: Operand) -> Tensor:
        logits = self.logits._node
        classes, labels = logits.shape[-1], index_node("log_prob", value, logits.device)
        labels = checked(labels, 0, classes, (classes, "classes"))
        shape = broadcast_shapes("log_prob", labels.shape, self.batch_shape)
        table = broadcast(logits, (*shape, classes))
        return wrap(reshape(Gather(len(shape))(table, as_column(broadcast(labels, shape))), shape))

    def entropy(self) -> Tensor:
        terms = _weighted(self.probs._node, self.logits._node)
        return wrap(-reshape(Sum((terms.ndim - 1,))(terms), self.batch_shape))


def _real(operation: str, *operands: Operand) -> list[Node]:
    nodes = promoted(operation, *operands, inexact=True)
    if nodes[0].dtype.is_complex:
        raise DTypeError(f"{operation} needs real numbers", got={"dtype": nodes[0].dtype})
    return nodes


def _either(operation: str, probs: Operand | None, logits: Operand | None) -> Node:
    given = [x for x in (probs, logits) if x is not None]
    if len(given) != 1:
        raise TypeError(f"{operation} takes exactly one of probs= and logits=")
    return _real(operation, *given)[0]


def _log_sigmoid(x: Node) -> Node:
    negative = pw.less(x, 0)
    return pw.where(negative, x, 0) - pw.log1p(pw.exp(pw.where(negative, x, -x)))


def _weighted(weight: Node, logarithm: Node) -> Node:
    """`weight * logarithm`, to which an impossible outcome of weight zero adds nothing."""
    impossible = pw.equal(weight, 0) & pw.equal(logarithm, -math.inf)
    return weight * pw.where(impossible, 0, logarithm)
