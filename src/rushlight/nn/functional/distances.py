"""Distances and similarities between vectors."""

from __future__ import annotations

import numpy as np

from rushlight.array import api as rl
from rushlight.array import linalg
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import normalize_axis, with_extent
from rushlight.nn.functional.arguments import formula, require_floats
from rushlight.tensors.tensor import Tensor


def floored(x: Tensor, least: float) -> Tensor:
    """`max(x, least)`, with the gradient of `x`, so that what is too small can still grow."""
    return rl.where(x < least, x - x.detach() + least, x)


@formula
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """`sum(x1 * x2) / (max(norm(x1), eps) * max(norm(x2), eps))` along `axis`, after broadcasting.

    >>> cosine_similarity(rl.tensor([[2.0, 0.0], [0.0, 3.0]]), rl.tensor([-1.0, 0.0])).tolist()
    [-1.0, 0.0]
    """
    require_floats("cosine_similarity", x1, x2=x2)
    shape = rl.broadcast_arrays(x1, x2)[0].shape
    axis = normalize_axis("cosine_similarity", axis, len(shape))

    def unit(x: Tensor) -> Tensor:
        # Only `axis` is stretched, so comparing all pairs takes each norm once.
        x = x.reshape((1,) * (len(shape) - x.ndim) + x.shape)
        x = rl.broadcast_to(x, with_extent(x.shape, axis, shape[axis]))
        return x / floored(linalg.vector_norm(x, axis=axis, keepdims=True), eps)

    return (unit(x1) * unit(x2)).sum(axis=axis)


@formula
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    require_floats("pairwise_distance", x1, x2=x2)
    gaps = x1 - x2 + eps
    return linalg.vector_norm(gaps, axis=-1 if gaps.ndim else None, keepdims=keepdim, ord=p)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm between each row and each later one: `(n, features) -> (n * (n - 1) / 2,)`."""
    require_floats("pdist", input)
    if input.ndim != 2:
        raise ShapeError("pdist needs an input of 2 axes", got={"input": input.shape})
    if not p >= 0:
        raise ValueError(f"pdist needs a p of at least 0; got {p}")
    pairs = np.ravel_multi_index(np.triu_indices(len(input), 1), (len(input) or 1,) * 2)
    # All pairs take no gather, and so no memory for each pair's features.
    return rl.take(pairwise_distance(input[:, None], input, p, 0.0), pairs)
