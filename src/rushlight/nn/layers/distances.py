"""Layers that compare two tensors, vector by vector."""

from __future__ import annotations

from rushlight.compat.options import checked
from rushlight.compat.spellings import spelled
from rushlight.nn import functional as F
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class CosineSimilarity(Module):
    """The cosine of the angle between the vectors along `axis`, whose norms are at least `eps`."""

    @spelled
    def __init__(self, axis: int = 1, eps: float = 1e-8) -> None:
        super().__init__()
        self.axis, self.eps = axis, eps

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.cosine_similarity(x1, x2, self.axis, self.eps)


class PairwiseDistance(Module):
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""

    @checked
    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__()
        self.p, self.eps, self.keepdim = p, eps, keepdim

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.pairwise_distance(x1, x2, self.p, self.eps, self.keepdim)
