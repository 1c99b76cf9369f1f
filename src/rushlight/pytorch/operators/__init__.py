"""The lowering of each ATen operator, a file for each chapter. None of them imports PyTorch."""

from rushlight.pytorch.operators import (  # noqa: F401
    activations,
    attention,
    creation,
    embeddings,
    fourier,
    indexing,
    losses,
    movement,
    normalization,
    pointwise,
    pooling,
    products,
    recurrent,
    reductions,
    warping,
)
from rushlight.pytorch.operators.registry import rule_for

__all__ = ["rule_for"]
