"""The losses that check their inputs. PyTorch's decompositions of these would not."""

from __future__ import annotations

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.pytorch.operators.registry import Operands, filled, positions, required, rule
from rushlight.tensors.tensor import Tensor

_NONE, _MEAN, _SUM = range(3)
# Where `binary_cross_entropy` cuts off its logarithms.
_LEAST_LOG = -100.0


def _labels(
    x: Tensor, target: Tensor, weight: Tensor | None, ignored: int
) -> tuple[Tensor, Tensor, int]:
    """The labels, with -1 for those that are ignored, the weight of each, and the class axis."""
    axis = min(x.ndim - 1, 1)
    labels = neural.check_labels(target, x.shape[axis], ignored)
    labels = labels.reshape(x.shape[:axis] + x.shape[axis + 1 :])
    counted = labels != ignored
    shares = filled((), 1, x.dtype)
    if weight is not None:
        shares = neural.take_clipped(weight, labels.reshape((labels.size,)), 0).reshape(
            labels.shape
        )
    return rl.where(counted, labels, -1), rl.where(counted, shares, 0), axis


@rule("nll_loss_forward nll_loss2d_forward", Operands.WIDENED)
def _nll_loss(
    x: Tensor, target: Tensor, weight: Tensor | None, reduction: int, ignored: int
) -> tuple[Tensor, Tensor]:
    """The loss, and the total weight."""
    labels, shares, axis = _labels(x, target, weight, ignored)
    picked = neural.take_clipped(x, rl.expand_dims(labels, axis=axis), axis).reshape(labels.shape)
    losses, total = rl.where(labels < 0, 0, -picked * shares), rl.sum(shares)
    if reduction == _NONE:
        return losses, rl.zeros_like(total) if labels.ndim else total
    return rl.sum(losses) / total if reduction == _MEAN else rl.sum(losses), total


@rule("nll_loss_backward nll_loss2d_backward", Operands.WIDENED)
def _nll_loss_backward(
    grad: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total: Tensor,
) -> Tensor:
    labels, shares, axis = _labels(x, target, weight, ignored)
    shares = shares * (-grad / total if reduction == _MEAN else -grad)
    # Comparing with each position fuses into the row's kernel, as a scatter would not.
    classes = positions(x.shape[axis]).reshape((x.shape[axis], *[1] * (x.ndim - axis - 1)))
    labels, shares = (rl.expand_dims(y, axis=axis) for y in (labels, shares))
    return rl.where(labels == classes, shares, 0)


@rule("binary_cross_entropy", Operands.WIDENED)
def _binary_cross_entropy(x: Tensor, y: Tensor, weight: Tensor | None, reduction: int) -> Tensor:
    y = y.reshape(x.shape)
    fits = required((x >= 0) & (x <= 1) & (y >= 0) & (y <= 1), "probabilities are from 0 to 1")
    hit, miss = (rl.maximum(log, _LEAST_LOG) for log in (rl.log(x), rl.log1p(-x)))
    losses = rl.where(fits, (y - 1) * miss - y * hit, 0)
    losses = losses if weight is None else losses * weight
    return (
        losses if reduction == _NONE else rl.mean(losses) if reduction == _MEAN else rl.sum(losses)
    )
