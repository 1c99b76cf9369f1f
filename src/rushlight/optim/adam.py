"""Adam, with weight decay in the gradient or beside it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from rushlight.array import api as rl
from rushlight.optim.optimizer import Group, Params
from rushlight.optim.pointwise import Moments, PointwiseOptimizer, Settings, flushed, with_decay
from rushlight.tensors.tensor import Tensor

_BETAS = {"beta1": 0, "beta2": 1}


class Adam(PointwiseOptimizer):
    """`p -= lr * m / (sqrt(v) + eps)`, for unbiased running means `m` of `g` and `v` of `g**2`.

    `betas` are the decay rates of the two means. With `amsgrad`, `v` is the largest so far.

    >>> w = rl.tensor([0.0], requires_grad=True)
    >>> optimizer = Adam([w], lr=0.5)
    >>> (w * 100).backward()
    >>> optimizer.step()
    >>> round(w.item(), 5)
    -0.5
    """

    _flags = ("maximize", "amsgrad", "decoupled_weight_decay")
    _numbers = ("lr", "beta1", "beta2", "eps")
    _moments: ClassVar = {"exp_avg": None, "exp_avg_sq": None, "max_exp_avg_sq": "amsgrad"}

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _number(self, group: Group, name: str) -> float:
        return float(group["betas"][_BETAS[name]] if name in _BETAS else group[name])

    def _check_settings(self, group: Group) -> None:
        if not isinstance(group["betas"], tuple | list) or len(group["betas"]) != len(_BETAS):
            raise ValueError(f"{self._name} needs a pair of betas, not {group['betas']!r}")
        for beta in group["betas"]:
            self._require_range("betas", beta, below=1)
        super()._check_settings(group)

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        found = {
            "intake1": 1 - h.beta1,
            "intake2": 1 - h.beta2,
            "step_size": h.lr / (1 - h.beta1**step),
            "correction": 1 / rl.sqrt(1 - h.beta2**step),
        }
        if h.weight_decay is not None:
            found["shrinkage"] = 1 - h.lr * h.weight_decay
        return found

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        if not h.decoupled_weight_decay:
            grad = with_decay(grad, param, h.weight_decay)
        elif h.weight_decay is not None:
            param = param * h.shrinkage
        mean = flushed(h.beta1 * state["exp_avg"] + h.intake1 * grad)
        square = flushed(h.beta2 * state["exp_avg_sq"] + h.intake2 * grad * grad)
        state.update(exp_avg=mean, exp_avg_sq=square)
        if h.amsgrad:
            square = state["max_exp_avg_sq"] = rl.maximum(state["max_exp_avg_sq"], square)
        return param - mean / (rl.sqrt(square) * h.correction + h.eps) * h.step_size


class AdamW(Adam):
    """Adam whose weight decay bypasses the means: each step begins `p *= 1 - lr * weight_decay`."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas,
            eps,
            weight_decay,
            amsgrad,
            maximize=maximize,
            decoupled_weight_decay=True,
        )

    def _restored_group(self, own: Group, saved: Mapping[str, object]) -> Group:
        # State that came from Adam must not turn this into Adam.
        return {**super()._restored_group(own, saved), "decoupled_weight_decay": True}
