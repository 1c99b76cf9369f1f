"""Losses on the probabilities of classes."""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.array.networks import primitives as neural
from rushlight.compat.spellings import spelled
from rushlight.ir.errors import ShapeError
from rushlight.nn.functional.activations import log_sigmoids
from rushlight.nn.functional.arguments import (
    formula,
    require_floats,
    require_integers,
    require_probability,
    require_shape,
)
from rushlight.nn.functional.ledger import open_ledger
from rushlight.nn.functional.losses.terms import (
    REDUCTIONS,
    matching,
    reduced,
    times,
    weighed,
    weighted_mean,
)
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor

# PyTorch's limits, which keep `binary_cross_entropy` and its gradient finite at 0 and 1.
_LEAST_LOG = -100.0
_LEAST_VARIANCE = 1e-12


# Classes lie on axis 1, or on axis 0 of a single example.


def _class_axis(name: str, input: Tensor) -> int:
    if input.ndim == 0:
        raise ShapeError(f"{name} needs an input (batch, classes, ...)", got={"input": ()})
    return min(input.ndim - 1, 1)


def _along_classes(input: Tensor, vector: Tensor) -> Tensor:
    return vector.reshape((vector.size, *(1,) * (input.ndim - 2)))


def _labels(name: str, input: Tensor, target: Tensor, ignore_index: int) -> Tensor:
    require_floats(name, input)
    require_integers(name, "target", target)
    axis, shape = _class_axis(name, input), input.shape
    if target.shape != shape[:axis] + shape[axis + 1 :]:
        raise ShapeError(
            f"{name} needs an input (batch, classes, ...) and a label (batch, ...) for each row",
            got={"input": shape, "target": target.shape},
            hint="If the classes are last, pass input.reshape(-1, classes), target.reshape(-1).",
        )
    return neural.check_labels(target, shape[axis], ignore_index)


def _total_weight(labels: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    counted = labels != ignore_index
    if weight is None:
        return counted.sum()
    shares = neural.take_clipped(weight, labels.reshape(-1), 0).reshape(labels.shape)
    return rl.where(counted, shares, 0).sum()


@recorded_once
def count_labels(labels: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    """What the mean over `labels` divides by, in a precision that no order of the sum disturbs."""
    exact = None if weight is None else weight.detach().astype(rl.float64)
    return _total_weight(labels.astype(rl.int64), exact, ignore_index)


def _over_labels(
    name: str,
    loss: Callable[..., Tensor],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    *options: float,
) -> Tensor:
    """Check the labels, take the `loss`, and enter it in the ledger if one is open."""
    labels = _labels(name, input, target, ignore_index)
    ledger = open_ledger(for_mean=reduction == "mean")
    is_part = ledger is not None and reduction == "mean" and ledger.spans_batch(target)
    value = loss(input, labels, weight, ignore_index, reduction, is_part, *options)
    if ledger is None:
        return value
    ledger.labels.append((target, ignore_index))
    return ledger.add_mean(value, count_labels(labels, weight, ignore_index)) if is_part else value


def _label_loss(
    name: str,
    log_probs: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    is_part: bool,
    smoothing: float,
) -> Tensor:
    axis = _class_axis(name, log_probs)
    classes = log_probs.shape[axis]
    require_shape(name, (classes,), weight=weight)
    counted = labels != ignore_index
    # Comparing with each position fuses into the row's kernel, as a gather's gradient would not.
    positions = _along_classes(log_probs, rl.arange(classes, device=labels.device))
    chosen = rl.expand_dims(rl.where(counted, labels, -1), axis=axis) == positions
    terms = log_probs if weight is None else times(_along_classes(log_probs, weight), log_probs)
    losses = -rl.where(chosen, terms, 0).sum(axis=axis)
    if smoothing:
        spread = rl.where(counted, terms.sum(axis=axis), 0)
        own = losses * (1 - smoothing) if smoothing < 1 else 0
        losses = own - spread * (smoothing / classes)
    if reduction != "mean":
        return reduced(name, losses, reduction)
    return weighted_mean(losses, _total_weight(labels, weight, ignore_index), is_part)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`-log(softmax(input)[target])`: `(batch, classes, ...), (batch, ...) -> ()`.

    A floating `target` in the shape of `input` holds a probability for each class. `weight` weighs
    the classes, and the mean over labels divides by their total weight.

    >>> round(cross_entropy(rl.zeros((2, 4)), rl.tensor([3, 0])).item(), 4)
    1.3863
    """
    arguments = input, target, weight, ignore_index, reduction
    if isinstance(target, Tensor) and target.dtype.is_float:
        return _cross_entropy(*arguments, False, label_smoothing)
    return _over_labels("cross_entropy", _cross_entropy, *arguments, label_smoothing)


@formula
def _cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    is_part: bool,
    smoothing: float,
) -> Tensor:
    name = "cross_entropy"
    require_probability(name, "label_smoothing", smoothing)
    axis = _class_axis(name, input)
    log_probs = neural.log_softmax(input, axis)
    if not target.dtype.is_float:
        return _label_loss(
            name, log_probs, target, weight, ignore_index, reduction, is_part, smoothing
        )
    if target.shape != input.shape:
        raise ShapeError(
            f"{name} needs integer labels, or probabilities in the shape of its input",
            got={"input": input.shape, "target": f"{target.dtype} {target.shape}"},
            hint="Convert labels with .astype(rl.int64).",
        )
    if ignore_index >= 0:
        raise ValueError(f"{name} takes ignore_index with labels only, not with probabilities")
    require_shape(name, (input.shape[axis],), weight=weight)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / input.shape[axis]
    if weight is not None:
        target = target * _along_classes(input, weight)
    return reduced(name, -times(target, log_probs).sum(axis=axis), reduction)


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """`-input[target]` for log-probabilities: `(batch, classes, ...), (batch, ...) -> ()`.

    >>> nll_loss(rl.tensor([[-2.0, -0.5]]), rl.tensor([1])).item()
    0.5
    """
    return _over_labels("nll_loss", _nll_loss, input, target, weight, ignore_index, reduction)


@formula
def _nll_loss(
    input: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    is_part: bool,
) -> Tensor:
    return _label_loss("nll_loss", input, labels, weight, ignore_index, reduction, is_part, 0.0)


def _enter_scores(input: Tensor, threshold: float) -> None:
    if (ledger := open_ledger()) is not None:
        ledger.scores.append((input, threshold))


@spelled
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """`-(t * log(p) + (1 - t) * log(1 - p))`, each log at least -100.

    A probability outside `[0, 1]` gives NaN. For logits use `binary_cross_entropy_with_logits`.
    """
    loss = _binary_cross_entropy(input, target, weight, reduction)
    _enter_scores(input, 0.5)
    return loss


@formula
def _binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str
) -> Tensor:
    name = "binary_cross_entropy"
    target, fixed = matching(name, input, target), input.detach()
    saturated = fixed * (1 - fixed) < _LEAST_VARIANCE
    p = rl.where(saturated, fixed, input)
    hit, miss = (rl.maximum(log, _LEAST_LOG) for log in (rl.log(p), rl.log1p(-p)))
    # This is zero, and gives a saturated probability its bounded slope.
    slope = rl.where(saturated, (input - fixed) * ((fixed - target.detach()) / _LEAST_VARIANCE), 0)
    losses = slope - (target * hit + (1 - target) * miss)
    return reduced(name, weighed(name, losses, weight), reduction)


@spelled
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`binary_cross_entropy(sigmoid(x), t)` for any `x`. `pos_weight` weighs the `t` term."""
    loss = _binary_cross_entropy_with_logits(input, target, weight, reduction, pos_weight)
    _enter_scores(input, 0.0)
    return loss


@formula
def _binary_cross_entropy_with_logits(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, pos_weight: Tensor | None
) -> Tensor:
    name = "binary_cross_entropy_with_logits"
    target = matching(name, input, target)
    hit, miss = log_sigmoids(input)
    losses = times(target - 1, miss) - weighed(name, times(target, hit), pos_weight)
    return reduced(name, weighed(name, losses, weight), reduction)


@formula
def kl_div(
    input: Tensor, target: Tensor, *, reduction: str = "mean", log_target: bool = False
) -> Tensor:
    """`t * (log(t) - x)` for log-probabilities `x`. With `log_target`, `t` is given as its log.

    The divergence itself, averaged over a batch, is `reduction="batchmean"`.
    """
    require_choice("kl_div", "reduction", reduction, (*REDUCTIONS, "batchmean"))
    target = matching("kl_div", input, target)
    if log_target:
        absent = target == -math.inf
        losses = rl.exp(target) * rl.where(absent, 0, target - input)
    else:
        losses = rl.where(target == 0, 0, target * (rl.log(target) - input))
    if reduction == "batchmean":
        return losses.sum() / (input.shape[0] if input.ndim else 1)
    return reduced("kl_div", losses, reduction)


@formula
def multilabel_soft_margin_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = "mean"
) -> Tensor:
    """Each item's mean `binary_cross_entropy_with_logits` over its classes, on the last axis."""
    name = "multilabel_soft_margin_loss"
    _class_axis(name, input)
    target = matching(name, input, target)
    losses = _binary_cross_entropy_with_logits(input, target, None, "none", None)
    return reduced(name, weighed(name, losses, weight).mean(axis=-1), reduction)
