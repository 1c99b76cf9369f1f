"""The normal distribution of vectors."""

from __future__ import annotations

import math
from typing import Any

from rushlight.array import api as rl
from rushlight.array import linalg
from rushlight.array.chance.random import Generator
from rushlight.distributions import constraints
from rushlight.distributions.base import Distribution
from rushlight.distributions.continuous import LOG_ROOT_TAU
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape, broadcast_shapes
from rushlight.tensors.operands import Operand, promoted, wrap
from rushlight.tensors.tensor import Tensor


class MultivariateNormal(Distribution):
    """Vectors with mean `loc`, and one of: their covariance, its inverse, or its Cholesky factor.

    A matrix that several members of the batch share is factored once.
    """

    has_rsample, support = True, constraints.real_vector

    def __init__(
        self,
        loc: Operand,
        covariance_matrix: Operand | None = None,
        precision_matrix: Operand | None = None,
        scale_tril: Operand | None = None,
        validate_args: bool | None = None,
    ) -> None:
        name = type(self).__name__
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise TypeError(
                f"{name} takes exactly one of covariance_matrix=, precision_matrix= and scale_tril="
            )
        mean, matrix = map(wrap, promoted(name, loc, *given, inexact=True))
        size = matrix.shape[-1:]
        if not mean.ndim or matrix.shape[-2:] != size * 2 or mean.shape[-1:] not in (size, (1,)):
            raise ShapeError(
                f"{name} needs a loc (..., n) and a matrix (..., n, n)",
                got={"loc": mean.shape, "matrix": matrix.shape},
            )
        batch = broadcast_shapes(name, mean.shape[:-1], matrix.shape[:-2])
        super().__init__(batch, size, validate_args)
        if isinstance(loc, Tensor) and loc.dtype is mean.dtype:
            mean = loc  # So that it follows writes.
        self.loc = rl.broadcast_to(mean, (*batch, *size))
        if scale_tril is not None:
            self._factor = rl.tril(matrix)
        elif covariance_matrix is not None:
            self._factor = linalg.cholesky(matrix)
        else:
            # Reversing the order gives `precision == upper @ upper.mT`.
            upper = rl.flip(linalg.cholesky(rl.flip(matrix, axis=(-2, -1))), axis=(-2, -1))
            self._factor = _inverse(upper.mT)
        if self._validate_args:
            self.loc = self._within(constraints.real, "loc", self.loc)
            diagonal = self._within(constraints.positive, "diagonal", linalg.diagonal(self._factor))
            self.loc = self.loc + 0 * diagonal  # A trace checks only what is used.

    @property
    def scale_tril(self) -> Tensor:
        """The lower triangular `L` for which `L @ L.mT` is the covariance."""
        return self._for_batch(self._factor)

    @property
    @rl.autocast(enabled=False)
    def covariance_matrix(self) -> Tensor:
        """The covariance of each pair of elements."""
        return self._for_batch(self._factor @ self._factor.mT)

    @property
    @rl.autocast(enabled=False)
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance."""
        inverse = _inverse(self._factor)
        return self._for_batch(inverse.mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return rl.broadcast_to(rl.sum(self._factor**2, axis=-1), self.loc.shape)

    @rl.autocast(enabled=False)
    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        like: dict[str, Any] = {"dtype": self.loc.dtype, "device": self.loc.device}
        noise = generator.normal(size=self._extended_shape(sample_shape), **like)
        return self.loc + self._on_columns(rl.matmul, noise)

    def log_prob(self, value: Operand) -> Tensor:
        distance = self._squared_distance(self._as_event(value, self.loc))
        return distance * -0.5 - self._log_volume() - self.event_shape[0] * LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        each = self._log_volume() + self.event_shape[0] * (0.5 + LOG_ROOT_TAU)
        return rl.broadcast_to(each, self.batch_shape)

    def _log_volume(self) -> Tensor:
        return rl.sum(rl.log(linalg.diagonal(self._factor)), axis=-1)

    def _squared_distance(self, x: Tensor) -> Tensor:
        return rl.sum(self._on_columns(solve_lower, x - self.loc) ** 2, axis=-1)

    def _on_columns(self, function: Any, vectors: Tensor) -> Tensor:
        """`function(factor, columns)`, with all the vectors that share a factor side by side."""
        extra = max(vectors.ndim + 1 - self._factor.ndim, 0)
        rows = vectors.reshape(math.prod(vectors.shape[:extra]), *vectors.shape[extra:])
        found = function(self._factor, rl.moveaxis(rows, 0, -1))
        return rl.moveaxis(found, -1, 0).reshape(vectors.shape)

    def _for_batch(self, matrices: Tensor) -> Tensor:
        return rl.broadcast_to(matrices, (*self.batch_shape, *self.event_shape * 2))

    def _expanded(self, shape: Shape) -> dict[str, Any]:
        return {"loc": rl.broadcast_to(self.loc, (*shape, *self.event_shape))}


def solve_lower(factor: Tensor, columns: Tensor) -> Tensor:
    """`inv(factor) @ columns`."""
    batch = broadcast_shapes("MultivariateNormal", factor.shape[:-2], columns.shape[:-2])
    columns = rl.broadcast_to(columns, (*batch, *columns.shape[-2:]))
    return linalg.solve_triangular(factor, columns, lower=True)


def _inverse(factor: Tensor) -> Tensor:
    return solve_lower(factor, rl.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device))
