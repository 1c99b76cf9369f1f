"""Losses on the distance of numbers from their targets."""

from __future__ import annotations

import math
from collections.abc import Callable

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.compat.spellings import spelled
from rushlight.ir.errors import ShapeError
from rushlight.nn.functional.arguments import formula, require_floats, require_shape, require_tensor
from rushlight.nn.functional.distances import floored
from rushlight.nn.functional.ledger import open_ledger
from rushlight.nn.functional.losses.terms import matching, reduced, times, weighed, weighted_mean
from rushlight.tensors.tensor import Tensor


def _over_weights(
    loss: Callable[..., Tensor],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
) -> Tensor:
    """A mean that divides by its total weight is entered in the ledger, as one over labels is."""
    if weight is None:
        return loss(input, target, reduction)
    name = loss.__name__.strip("_")
    losses = loss(input, target, "none")
    require_tensor(name, "weight", weight)
    require_shape(name, input.shape, weight=weight)
    ledger = open_ledger(for_mean=True) if reduction == "mean" else None
    is_part = ledger is not None and ledger.spans_batch(target)
    value = _weighted(losses, weight.astype(losses.dtype, copy=False), name, reduction, is_part)
    if ledger is None or not is_part:
        return value
    return ledger.add_mean(value, weight.detach().astype(rl.float64).sum())


@formula
def _weighted(losses: Tensor, weight: Tensor, name: str, reduction: str, is_part: bool) -> Tensor:
    if reduction == "mean":
        return weighted_mean(times(weight, losses), weight.sum(), is_part)
    return reduced(name, times(weight, losses), reduction)


@spelled
def mse_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """`(x - t)**2`. With a `weight` for each element, the mean divides by their total."""
    return _over_weights(_mse_loss, input, target, weight, reduction)


@formula
def _mse_loss(input: Tensor, target: Tensor, reduction: str) -> Tensor:
    error = input - matching("mse_loss", input, target)
    return reduced("mse_loss", error * error, reduction)


@spelled
def l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """`abs(x - t)`. With a `weight` for each element, the mean divides by their total."""
    return _over_weights(_l1_loss, input, target, weight, reduction)


@formula
def _l1_loss(input: Tensor, target: Tensor, reduction: str) -> Tensor:
    return reduced("l1_loss", abs(input - matching("l1_loss", input, target)), reduction)


def require_delta(name: str, delta: float) -> None:
    if not delta > 0:
        raise ValueError(f"{name} needs a positive delta; got {delta}")


def _huber(error: Tensor, delta: float) -> Tensor:
    size = abs(error)
    return rl.where(size < delta, error * error * 0.5, (size - 0.5 * delta) * delta)


@formula
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """`(x - t)**2 / 2` within `delta` of the target, and from there on a straight line.

    With a `weight` for each element, the mean still divides by their number.
    """
    name = "huber_loss"
    require_delta(name, delta)
    require_shape(name, input.shape, weight=weight)
    error = input - matching(name, input, target)
    return reduced(name, weighed(name, _huber(error, delta), weight), reduction)


@formula
def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """`huber_loss(x, t, delta=beta) / beta`, which becomes `l1_loss` at `beta=0`."""
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss needs a beta that is not negative; got {beta}")
    error = input - matching("smooth_l1_loss", input, target)
    return reduced("smooth_l1_loss", _huber(error, beta) / beta if beta else abs(error), reduction)


@spelled
def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + (x - t)**2 / var) / 2`, where `var` is at least `eps`.

    `var` broadcasts to the input, or lacks its last axis. `full` adds the constant term.
    """
    name = "gaussian_nll_loss"
    require_floats(name, input)
    if isinstance(var, int | float):
        var = rl.full(input.shape, var, dtype=input.dtype, device=input.device)
    require_floats(name, input, var=var)
    spread = var[..., None] if input.ndim and var.shape == input.shape[:-1] else var
    pairs = zip(spread.shape, input.shape, strict=False)
    if spread.ndim != input.ndim or any(n not in (1, length) for n, length in pairs):
        raise ShapeError(
            f"{name} needs a var that broadcasts to its input, or that lacks only its last axis",
            got={"input": input.shape, "var": var.shape},
        )
    spread = neural.provided(~(spread < 0), f"{name} needs a var that is not negative", spread)
    return _gaussian_nll_loss(input, target, spread, full, eps, reduction)


@formula
def _gaussian_nll_loss(
    input: Tensor, target: Tensor, var: Tensor, full: bool, eps: float, reduction: str
) -> Tensor:
    require_tensor("gaussian_nll_loss", "target", target)
    error, var = input - target.astype(input.dtype, copy=False), floored(var, eps)
    losses = (rl.log(var) + error * error / var) * 0.5
    return reduced(
        "gaussian_nll_loss", losses + math.log(math.tau) / 2 if full else losses, reduction
    )


@formula
def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """`rate - t * log(rate)`, where the input is the rate or, with `log_input`, its log.

    `full` adds Stirling's approximation to `log(t!)`.
    """
    require_tensor("poisson_nll_loss", "target", target)
    counts = target.astype(input.dtype, copy=False)
    rate, log_rate = (rl.exp(input), input) if log_input else (input, rl.log(input + eps))
    losses = rate - times(counts, log_rate)
    if full:
        stirling = counts * rl.log(counts) - counts + rl.log(counts * math.tau) * 0.5
        losses = losses + rl.where(counts > 1, stirling, 0)
    return reduced("poisson_nll_loss", losses, reduction)
