"""Distributions over a few classes."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, ClassVar

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import checked, index_node
from rushlight.array.chance.random import Generator
from rushlight.array.networks.primitives import log_softmax, take_clipped
from rushlight.distributions import constraints
from rushlight.distributions.base import derived
from rushlight.distributions.family import Family, formula, twin_of, weighted
from rushlight.ir.dtypes import widened
from rushlight.ir.shapes import Shape
from rushlight.tensors.operands import Operand, wrap
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor


class Classes(Family):
    """Given `probs` or `logits` of shape `(*batch, classes)`, which need not be normalised."""

    arg_constraints: ClassVar = {"probs": constraints.nonnegative, "logits": constraints.real}
    _rank = 1

    def __init__(
        self,
        probs: Operand | None = None,
        logits: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(validate_args, probs=probs, logits=logits)

    def _keep(self, parameters: Iterable[Any]) -> None:
        (self._given,) = parameters  # Under its own name it would hide the normalised one.

    def _parameters(self) -> list[Tensor]:
        return [self._given]

    @property
    @formula
    def probs(self) -> Tensor:
        """The probability of each class."""
        return self._probs()

    @property
    @formula
    def logits(self) -> Tensor:
        """The logarithms of `probs`."""
        return self._logits()

    def _probs(self) -> Tensor:
        if self._names == ("logits",):
            return rl.exp(self._logits())
        return self._first / rl.sum(self._first, axis=-1, keepdims=True)

    def _logits(self) -> Tensor:
        return log_softmax(self._first, -1) if self._names == ("logits",) else rl.log(self._probs())

    @formula
    def entropy(self) -> Tensor:
        return -rl.sum(weighted(self._probs(), self._logits()), axis=-1)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        given: dict[str, Any] = {self._names[0]: self._first}
        size = (*sample_shape, *self.batch_shape) if sample_shape else None
        return generator.categorical(size=size, **given)


class Categorical(Classes):
    """A class index, given `probs` or `logits` of shape `(*batch, classes)`. Both are normalised.

    >>> rl.distributions.Categorical(rl.tensor([1.0, 3.0])).probs.tolist()
    [0.25, 0.75]
    """

    support = derived(lambda self: constraints.integer_interval(0, self._first.shape[-1] - 1))

    @property
    def mode(self) -> Tensor:
        return rl.argmax(self._first, axis=-1)

    def log_prob(self, value: Operand) -> Tensor:
        given = self._first
        classes, labels = given.shape[-1], index_node("log_prob", value, given.device)
        labels = checked(labels, 0, classes, (classes, "classes"))
        return _log_prob_of_class(given, wrap(labels), self._names)


@recorded_once
def _log_prob_of_class(given: Tensor, labels: Tensor, names: tuple[str, ...]) -> Tensor:
    logits = twin_of(Categorical, {names[0]: given.astype(widened(given.dtype))})._logits()
    # In one flat table, so that many labels for each row do not multiply the gradient's size.
    rows = rl.arange(math.prod(given.shape[:-1]), device=given.device).reshape(given.shape[:-1])
    places = rows * given.shape[-1] + labels
    found = take_clipped(logits.reshape(-1), places.reshape(-1), 0)
    return found.reshape(places.shape).astype(given.dtype)


class OneHotCategorical(Classes):
    """`Categorical` whose draws are rows of zeros with a 1 at the class."""

    support = constraints.simplex
    event_shape = derived(lambda self: self._first.shape[-1:])

    @property
    def mean(self) -> Tensor:
        return self.probs

    @property
    def mode(self) -> Tensor:
        return self._one_hot(rl.argmax(self._first, axis=-1))

    @property
    @formula
    def variance(self) -> Tensor:
        return self._probs() * (1 - self._probs())

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        return self._one_hot(super()._draw(sample_shape, generator))

    @formula
    def _log_prob(self, x: Tensor) -> Tensor:
        return rl.sum(weighted(x, self._logits()), axis=-1)

    def _one_hot(self, labels: Tensor) -> Tensor:
        return self._own(labels[..., None] == rl.arange(*self.event_shape, device=labels.device))
