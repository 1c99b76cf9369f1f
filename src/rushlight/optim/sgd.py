"""Stochastic gradient descent, plain and averaged."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from rushlight.array import api as rl
from rushlight.optim.fused import FusedOptimizer, Moments, Settings, flushed, with_decay
from rushlight.optim.optimizer import Group, Params
from rushlight.tensors.tensor import Tensor


class SGD(FusedOptimizer):
    """`p -= lr * b`, where `b = momentum * b + (1 - dampening) * g` and begins as `g`.

    With `nesterov` the direction is `g + momentum * b` instead of `b`.

    >>> w = rl.tensor([1.0], requires_grad=True)
    >>> optimizer = SGD([w], lr=0.25)
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w.tolist()
    [0.5]
    """

    _flags = ("maximize", "nesterov")
    _numbers = ("lr",)
    _optional_numbers = ("momentum", "dampening", "weight_decay")
    _moments: ClassVar = {"momentum_buffer": "momentum"}

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        if group["nesterov"] and (not group["momentum"] or group["dampening"]):
            raise ValueError("SGD with nesterov needs a momentum and no dampening")

    def _by_rows(self, group: Group, is_sparse: bool) -> bool:
        self._refuse_sparse_decay(group, is_sparse)
        return is_sparse and not group["momentum"]  # Momentum goes on moving the other rows.

    def _counts_steps(self, group: Group) -> bool:
        # Without dampening, a buffer of zeros makes the first step like the others.
        return bool(group["momentum"] and group["dampening"])

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        return {} if h.dampening is None else {"intake": rl.where(step == 1, 1.0, 1 - h.dampening)}

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        direction = grad = with_decay(grad, param, h.weight_decay)
        if h.momentum is not None:
            taken = grad if h.dampening is None else h.intake * grad
            buffer = flushed(h.momentum * state["momentum_buffer"] + taken)
            state["momentum_buffer"] = buffer
            direction = grad + h.momentum * buffer if h.nesterov else buffer
        return param - direction * h.lr


class ASGD(FusedOptimizer):
    """`p -= eta * (g + lambd * p)`, where `eta = lr / (1 + lambd * lr * (t - 1))**alpha`.

    `state[p]["ax"]` is the mean of `p` over the steps after `t0`.
    """

    _numbers = ("lr", "lambd", "alpha", "t0")
    _moments: ClassVar = {"eta": None, "mu": None, "ax": None}
    _scalars = ("eta", "mu")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _initial(self, group: Group, moment: str) -> float:
        return float(moment == "mu")

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        return {
            "step": step,
            "next_eta": h.lr / (1 + h.lambd * h.lr * step) ** h.alpha,
            "next_mu": 1 / rl.maximum(step - h.t0, 1.0),
        }

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        eta, mu = rl.where(h.step == 1, h.lr, state["eta"]), state["mu"]
        param = param * (1 - h.lambd * eta) - with_decay(grad, param, h.weight_decay) * eta
        mean = rl.where(mu == 1, param, state["ax"] + (param - state["ax"]) * mu)
        state.update(eta=h.next_eta, mu=h.next_mu, ax=mean)
        return param
