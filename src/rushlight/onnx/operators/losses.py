"""Classification losses over `(batch, classes, ...)`."""

from __future__ import annotations

from typing import Literal, TypeAlias

from rushlight.nn import functional as F
from rushlight.onnx.operators.activations import log_softmax
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor

Reduction: TypeAlias = Literal["none", "sum", "mean"]

# Stands for "no label is ignored": the least int64, which is no label.
_NO_LABEL = -(2**63)


@operator("NegativeLogLikelihoodLoss", frozen=(2,))
def negative_log_likelihood(
    log_probs: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = _NO_LABEL,
    reduction: Reduction = "mean",
) -> Tensor:
    return F.nll_loss(log_probs, labels, weight, ignore_index=ignore_index, reduction=reduction)


@operator("SoftmaxCrossEntropyLoss", frozen=(2,))
def cross_entropy(
    scores: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = _NO_LABEL,
    reduction: Reduction = "mean",
) -> tuple[Tensor, Tensor]:
    log_probs = log_softmax(scores, 1)
    loss = F.nll_loss(log_probs, labels, weight, ignore_index=ignore_index, reduction=reduction)
    return loss, log_probs
