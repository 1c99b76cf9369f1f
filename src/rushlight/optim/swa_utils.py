"""Averaged weights: their mean over a run (SWA), or an exponential moving average (EMA)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal

from rushlight.array import api as rl
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import ShapeError
from rushlight.nn.layers.normalization import _BatchNorm
from rushlight.nn.module import Module
from rushlight.optim.lr_scheduler.curves import half_cosine
from rushlight.optim.lr_scheduler.scheduler import LRScheduler
from rushlight.optim.optimizer import Optimizer
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import Update, deferred

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average = Callable[[Tensor, Tensor, Any], Tensor]
MultiAverage = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


@recorded_once
def _blended(mean: Tensor, new: Tensor, share: Tensor) -> Tensor:
    if not mean.dtype.is_inexact:
        return new.copy()  # A count or a mask has no average.
    wide = mean.astype(widened(mean.dtype))
    return (wide + (new.astype(wide.dtype) - wide) * share.astype(wide.dtype)).astype(mean.dtype)


def get_swa_avg_fn() -> Average:
    """A function `(mean, new, count) -> mean` in which all values weigh alike."""
    return _equal_average


def _equal_average(mean: Tensor, new: Tensor, count: Any) -> Tensor:
    return _blended(mean, new, 1 / (rl.asarray(count, dtype=rl.float64, device=mean.device) + 1))


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """A function `(mean, new, count) -> decay * mean + (1 - decay) * new`."""
    if not 0 <= decay <= 1:
        raise ValueError(f"an exponential average needs a decay from 0 to 1, not {decay}")
    return partial(_exponential_average, decay)


def _exponential_average(decay: float, mean: Tensor, new: Tensor, count: Any) -> Tensor:
    return _blended(mean, new, rl.full((), 1 - decay, dtype=rl.float64, device=mean.device))


def get_swa_multi_avg_fn() -> MultiAverage:
    """`get_swa_avg_fn` for lists of tensors, of which it overwrites the means."""
    return partial(_average_each, get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """`get_ema_avg_fn` for lists of tensors, of which it overwrites the means."""
    return partial(_average_each, get_ema_avg_fn(decay))


@rl.no_grad()
def _average_each(
    average: Average, means: Sequence[Tensor], news: Sequence[Tensor], count: Any
) -> None:
    pairs = zip(means, news, strict=True)
    Update(means, [average(x, new, count).astype(x.dtype, copy=False) for x, new in pairs]).write()


class AveragedModel(Module):
    """A copy of `model`, in `module`, whose parameters average those given to `update_parameters`.

    Buffers are copied, or with `use_buffers` averaged too.

    >>> model = rl.nn.Linear(1, 1, bias=False)
    >>> ema = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.75))
    >>> for value in (4.0, 8.0):
    ...     _ = rl.nn.init.constant_(model.weight, value)
    ...     ema.update_parameters(model)
    >>> ema.module.weight.item()
    5.0
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: str | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if avg_fn is not None and multi_avg_fn is not None:
            raise TypeError("AveragedModel takes only one of avg_fn and multi_avg_fn")
        self.module = copy.deepcopy(model).to(device)
        self.module.zero_grad()
        home = next((x.device for x in self.module.parameters()), device)
        self.register_buffer("n_averaged", rl.zeros((), dtype=rl.int64, device=home))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @rl.no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take in the present weights of `model`. It reads no value, so it can be compiled."""
        own, given = ([*x.parameters(), *x.buffers()] for x in (self.module, model))
        if [x.shape for x in own] != [x.shape for x in given]:
            raise ShapeError("update_parameters needs a model like the one that was copied")
        count = len(own) if self.use_buffers else len(list(model.parameters()))
        average = self.multi_avg_fn or partial(_average_each, self.avg_fn or _equal_average)
        with deferred():
            news = [x.to(y.device).astype(y.dtype) for x, y in zip(given, own, strict=True)]
            means = [x.copy() for x in own[:count]]
            average(means, news[:count], self.n_averaged)
            is_first = self.n_averaged == 0
            news[:count] = [rl.where(is_first, x, y) for x, y in zip(news, means, strict=False)]
            update = Update([*own, self.n_averaged], [*news, self.n_averaged + 1])
            del news, means
        update.finish()


@rl.no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: str | None = None) -> None:
    """Give each batch norm the statistics of a pass over the first field of `loader`."""
    momenta = {x: x.momentum for x in model.modules() if isinstance(x, _BatchNorm)}
    if not momenta:
        return
    modes = [(module, module.training) for module in model.modules()]
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        model.train()
        for batch in loader:
            x = batch[0] if isinstance(batch, tuple | list) else batch
            model(x if device is None else x.to(device))
            rl.materialize(*model.buffers())
    finally:
        for norm, momentum in momenta.items():
            norm.momentum = momentum
        for module, training in modes:
            module.train(training)


class SWALR(LRScheduler):
    """Takes the rate from where it is to `swa_lr` in `anneal_epochs` steps, and keeps it there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self._require(anneal_strategy in ("cos", "linear"), '"cos" or "linear"', anneal_strategy)
        is_count = isinstance(anneal_epochs, int) and anneal_epochs >= 0
        self._require(is_count, "whole anneal_epochs of at least 0", anneal_epochs)
        rates = self._for_each_group("swa_lr", swa_lr)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        self._anneal_strategy, self.anneal_epochs = anneal_strategy, anneal_epochs
        super().__init__(optimizer, last_epoch)

    def _left(self, t: int) -> float:
        """The share of the way that is still to go after `t` steps."""
        done = min(t / self.anneal_epochs, 1) if self.anneal_epochs else 1
        return half_cosine(done) if self._anneal_strategy == "cos" else 1 - done

    def get_lr(self) -> list[float]:
        before, now = self._left(max(self.last_epoch - 1, 0)), self._left(self.last_epoch)
        shrinkage = now / before if before else 0
        groups = self.optimizer.param_groups
        return [g["swa_lr"] + (g["lr"] - g["swa_lr"]) * shrinkage for g in groups]
