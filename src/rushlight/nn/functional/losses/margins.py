"""Losses that ask for one score or distance to beat another by a margin."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.networks import primitives as neural
from rushlight.compat.spellings import spelled
from rushlight.ir.errors import ShapeError
from rushlight.nn.functional.activations import log_sigmoids
from rushlight.nn.functional.arguments import (
    formula,
    require_floats,
    require_integers,
    require_shape,
    require_tensor,
)
from rushlight.nn.functional.distances import pairwise_distance
from rushlight.nn.functional.losses.terms import matching, reduced
from rushlight.tensors.tensor import Tensor

Distance = Callable[[Tensor, Tensor], Tensor]

# PyTorch's addition to each squared norm, which gives a vector of zeros a cosine.
_LEAST_SQUARE = 1e-12


def _hinge(x: Tensor) -> Tensor:
    """`max(x, 0)`. Unlike `relu`, it has a gradient at 0."""
    return rl.clip(x, 0)


def _require_one_rank(name: str, **tensors: Tensor) -> None:
    for role, x in tensors.items():
        require_tensor(name, role, x)
    if len({x.ndim for x in tensors.values()}) > 1:
        shapes = {role: x.shape for role, x in tensors.items()}
        raise ShapeError(f"{name} needs tensors with one number of axes", got=shapes)


def require_power(name: str, p: int) -> None:
    if p not in (1, 2):
        raise ValueError(f"{name} needs a p of 1 or 2; got {p}")


def require_margin(name: str, margin: float) -> None:
    if not margin > 0:
        raise ValueError(f"{name} needs a positive margin; got {margin}")


@formula
def soft_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`log(1 + exp(-t * x))`, for targets of 1 and -1."""
    signed = input * matching("soft_margin_loss", input, target)
    return reduced("soft_margin_loss", -log_sigmoids(signed)[0], reduction)


@formula
def hinge_embedding_loss(
    input: Tensor, target: Tensor, margin: float = 1.0, *, reduction: str = "mean"
) -> Tensor:
    """The distance `x` where the target is 1, and `max(margin - x, 0)` where it is -1."""
    require_tensor("hinge_embedding_loss", "target", target)
    sign = target.astype(input.dtype, copy=False)
    losses = rl.where(sign != 1, _hinge(margin - input), 0) + rl.where(sign != -1, input, 0)
    return reduced("hinge_embedding_loss", losses, reduction)


@formula
def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`max(margin - t * (x1 - x2), 0)`, where `t` is 1 if `x1` should be the larger, or else -1."""
    _require_one_rank("margin_ranking_loss", input1=input1, input2=input2, target=target)
    lead = target.astype(input1.dtype, copy=False) * (input1 - input2)
    return reduced("margin_ranking_loss", _hinge(margin - lead), reduction)


@formula
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0, *, reduction: str = "mean"
) -> Tensor:
    """`1 - cos(x1, x2)` for rows whose target is 1, and `max(cos - margin, 0)` where it is -1."""
    name = "cosine_embedding_loss"
    _require_one_rank(name, input1=input1, input2=input2)
    require_tensor(name, "target", target)
    if target.ndim > 1 or input1.ndim != target.ndim + 1:
        raise ShapeError(
            f"{name} needs inputs ([batch,] features) and a target ([batch])",
            got={"inputs": input1.shape, "target": target.shape},
        )
    first, second = ((x * x).sum(axis=-1) + _LEAST_SQUARE for x in (input1, input2))
    cosine = (input1 * input2).sum(axis=-1) / rl.sqrt(first * second)
    sign = target.astype(input1.dtype, copy=False)
    losses = rl.where(sign == 1, 1 - cosine, rl.where(sign == -1, _hinge(cosine - margin), 0))
    return reduced(name, losses, reduction)


def _triplet_loss(
    name: str,
    triplet: tuple[Tensor, Tensor, Tensor],
    distance: Distance,
    margin: float,
    swap: bool,
    reduction: str,
) -> Tensor:
    anchor, positive, negative = triplet
    _require_one_rank(name, anchor=anchor, positive=positive, negative=negative)
    require_margin(name, margin)
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = rl.minimum(far, distance(positive, negative))
    return reduced(name, _hinge(margin + near - far), reduction)


@formula
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`max(margin + d(anchor, positive) - d(anchor, negative), 0)`, for `pairwise_distance`.

    With `swap`, the negative's distance is from whichever of the two others is nearer.
    """
    triplet, distance = (anchor, positive, negative), partial(pairwise_distance, p=p, eps=eps)
    return _triplet_loss("triplet_margin_loss", triplet, distance, margin, swap, reduction)


@spelled
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Distance | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_loss` with a distance of your own."""
    name, triplet = "triplet_margin_with_distance_loss", (anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    return _triplet_loss(name, triplet, distance, margin, swap, reduction)


def _as_rows(name: str, input: Tensor, target: Tensor) -> Tensor:
    require_floats(name, input)
    require_integers(name, "target", target)
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise ShapeError(f"{name} needs scores ([batch,] classes)", got={"input": input.shape})
    return input.reshape((1,) * (2 - input.ndim) + input.shape)


@spelled
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """`sum(max(margin - x[t] + x[i], 0) ** p) * weight[t] / classes` over each `i` but `t`.

    The mean is over items, whatever their weights.
    """
    name = "multi_margin_loss"
    require_power(name, p)
    rows = _as_rows(name, input, target)
    count, classes = rows.shape
    if target.ndim > 1 or target.size != count:
        raise ShapeError(
            f"{name} needs one label for each row",
            got={"input": input.shape, "target": target.shape},
        )
    require_shape(name, (classes,), weight=weight)
    labels = check_indices(target, 0, classes, (classes, "classes"))
    return _multi_margin_loss(rows, labels, weight, p, margin, reduction)


@formula
def _multi_margin_loss(
    input: Tensor, labels: Tensor, weight: Tensor | None, p: int, margin: float, reduction: str
) -> Tensor:
    chosen = labels.reshape((labels.size, 1)) == rl.arange(input.shape[1], device=input.device)
    own = rl.where(chosen, input, 0).sum(axis=1, keepdims=True)
    losses = (rl.where(chosen, 0, neural.relu(margin - own + input)) ** p).mean(axis=1)
    if weight is not None:
        losses = losses * neural.take_clipped(weight, labels.reshape(labels.size), 0)
    return reduced("multi_margin_loss", losses.reshape(labels.shape), reduction)


@spelled
def multilabel_margin_loss(input: Tensor, target: Tensor, *, reduction: str = "mean") -> Tensor:
    """`sum(max(1 - x[t] + x[i], 0)) / classes` over each listed class `t` and each other `i`.

    `target` has the shape of the input. Each row lists its classes, and ends them with -1.
    """
    name = "multilabel_margin_loss"
    rows = _as_rows(name, input, target)
    require_shape(name, input.shape, target=target)
    labels = check_indices(target, -1, rows.shape[1], (rows.shape[1], "classes"))
    return _multilabel_margin_loss(rows, labels, reduction)


@formula
def _multilabel_margin_loss(input: Tensor, labels: Tensor, reduction: str) -> Tensor:
    places, lists = rl.arange(input.shape[1], device=input.device), labels.reshape(input.shape)
    listed = places < rl.min(rl.where(lists < 0, places, input.shape[1]), axis=1, keepdims=True)
    is_listed = rl.any(listed[..., None] & (lists[..., None] == places), axis=1, keepdims=True)
    gaps = 1 - neural.take_clipped(input, lists, 1)[..., None] + input[:, None]
    totals = rl.where(listed[..., None] & ~is_listed, neural.relu(gaps), 0).sum(axis=(1, 2))
    losses = totals.reshape(labels.shape[:-1]) / input.shape[1]
    return reduced("multilabel_margin_loss", losses, reduction)
