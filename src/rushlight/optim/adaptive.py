"""Optimizers that divide each gradient by a measure of its past size."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from rushlight.array import api as rl
from rushlight.optim.fused import FusedOptimizer, Moments, Settings, flushed, with_decay
from rushlight.optim.optimizer import Group, Params
from rushlight.tensors.tensor import Tensor


class RMSprop(FusedOptimizer):
    """`p -= lr * g / (sqrt(v) + eps)`, for a running mean `v` of `g**2` that decays by `alpha`.

    With `centered`, `v` is the running variance. `momentum` applies to the scaled gradient.
    """

    _flags = ("maximize", "centered")
    _numbers = ("lr", "alpha", "eps")
    _optional_numbers = ("momentum", "weight_decay")
    _moments: ClassVar = {"square_avg": None, "momentum_buffer": "momentum", "grad_avg": "centered"}

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "alpha": alpha,
            "eps": eps,
            "centered": centered,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        return {"intake": 1 - h.alpha}

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        grad = with_decay(grad, param, h.weight_decay)
        square = flushed(h.alpha * state["square_avg"] + h.intake * grad * grad)
        state["square_avg"] = square
        if h.centered:
            mean = state["grad_avg"] = flushed(h.alpha * state["grad_avg"] + h.intake * grad)
            # Rounding can take the variance of a steady gradient below zero.
            square = rl.maximum(square - mean * mean, 0.0)
        direction = grad / (rl.sqrt(square) + h.eps)
        if h.momentum is not None:
            direction = flushed(h.momentum * state["momentum_buffer"] + direction)
            state["momentum_buffer"] = direction
        return param - direction * h.lr


class Adagrad(FusedOptimizer):
    """`p -= lr / (1 + (t - 1) * lr_decay) * g / (sqrt(s) + eps)`, where `s` sums every `g**2`."""

    _numbers = ("lr", "lr_decay", "eps")
    _moments: ClassVar = {"sum": None}

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_decay": lr_decay,
            "eps": eps,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        self._require_range("initial_accumulator_value", group["initial_accumulator_value"])

    def _by_rows(self, group: Group, is_sparse: bool) -> bool:
        self._refuse_sparse_decay(group, is_sparse)
        return is_sparse

    def _initial(self, group: Group, moment: str) -> float:
        return float(group["initial_accumulator_value"])

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        return {"step_size": h.lr / (1 + (step - 1) * h.lr_decay)}

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        grad = with_decay(grad, param, h.weight_decay)
        total = state["sum"] = state["sum"] + grad * grad
        return param - grad / (rl.sqrt(total) + h.eps) * h.step_size


class Adadelta(FusedOptimizer):
    """`p -= lr * d`, where `d = g * sqrt(u + eps) / sqrt(v + eps)`.

    `v` and `u` are running means of `g**2` and of the earlier `d**2`, which decay by `rho`.
    """

    _numbers = ("lr", "rho", "eps")
    _moments: ClassVar = {"square_avg": None, "acc_delta": None}

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        if group["rho"] > 1:
            raise ValueError(f"Adadelta needs rho of at most 1, not {group['rho']}")

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        return {"intake": 1 - h.rho}

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        grad = with_decay(grad, param, h.weight_decay)
        square = state["square_avg"] = flushed(h.rho * state["square_avg"] + h.intake * grad * grad)
        delta = rl.sqrt(state["acc_delta"] + h.eps) / rl.sqrt(square + h.eps) * grad
        state["acc_delta"] = flushed(h.rho * state["acc_delta"] + h.intake * delta * delta)
        return param - delta * h.lr


class Rprop(FusedOptimizer):
    """`p -= s * sign(g)`, where each element's `s` begins as `lr` and stays within `step_sizes`.

    `s` is multiplied by `etas[1]` while `g` keeps its sign. When that turns, `s` is multiplied by
    `etas[0]`, and the element rests for a step.
    """

    _numbers = ("lr", "shrink", "grow", "least", "most")
    _optional_numbers = ()
    _tuples: ClassVar = {"etas": ("shrink", "grow"), "step_sizes": ("least", "most")}
    _moments: ClassVar = {"prev": None, "step_size": None}

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "etas": etas, "step_sizes": step_sizes, "maximize": maximize}
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        etas = group["etas"]
        self._require(0 < etas[0] < 1 < etas[1], "0 < etas[0] < 1 < etas[1]", etas)

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        return {"step": step}

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        agreement = grad * state["prev"]
        factor = rl.where(agreement > 0, h.grow, rl.where(agreement < 0, h.shrink, 1.0))
        size = rl.clip(rl.where(h.step == 1, h.lr, state["step_size"]) * factor, h.least, h.most)
        state.update(prev=rl.where(agreement < 0, 0.0, grad), step_size=size)
        return param - rl.sign(state["prev"]) * size
