"""Adam and its variants."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from rushlight.array import api as rl
from rushlight.ir.errors import GradientError
from rushlight.optim.fused import FusedOptimizer, Moments, Settings, flushed, with_decay
from rushlight.optim.optimizer import Group, Params
from rushlight.tensors.tensor import Tensor

# RAdam trusts the variance once its mean is in effect over more steps than this.
_TRUSTED_LENGTH = 5


class _TwoMeans(FusedOptimizer):
    """An optimizer with running means of the gradient and its size, which decay by `betas`."""

    _numbers: ClassVar[tuple[str, ...]] = ("lr", "beta1", "beta2", "eps")
    _tuples: ClassVar = {"betas": ("beta1", "beta2")}
    _moments: ClassVar[Mapping[str, str | None]] = {"exp_avg": None, "exp_avg_sq": None}

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        for beta in group["betas"]:
            self._require_range("betas", beta, below=1)

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        found = {
            "intake1": 1 - h.beta1,
            "intake2": 1 - h.beta2,
            "step_size": h.lr / (1 - h.beta1**step),
            "correction": 1 / rl.sqrt(1 - h.beta2**step),
        }
        if getattr(h, "weight_decay", None) is not None:
            found["shrinkage"] = 1 - h.lr * h.weight_decay
        return found


def _decayed(param: Tensor, grad: Tensor, h: Settings) -> tuple[Tensor, Tensor]:
    """The two with weight decay, which acts through the gradient unless it is decoupled."""
    if h.decoupled_weight_decay and h.weight_decay is not None:
        return param * h.shrinkage, grad
    return param, with_decay(grad, param, h.weight_decay)


def _means(grad: Tensor, state: Moments, h: Settings) -> tuple[Tensor, Tensor]:
    """Take `grad` into the running means of `g` and `g**2`."""
    mean = state["exp_avg"] = flushed(h.beta1 * state["exp_avg"] + h.intake1 * grad)
    square = state["exp_avg_sq"] = flushed(h.beta2 * state["exp_avg_sq"] + h.intake2 * grad * grad)
    return mean, square


class Adam(_TwoMeans):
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

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        param, grad = _decayed(param, grad, h)
        mean, square = _means(grad, state, h)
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


class SparseAdam(_TwoMeans):
    """Adam for sparse gradients. Only the rows that a gradient names, and their means, change."""

    _optional_numbers = ()
    _takes_complex = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize}
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        self._require(group["eps"] > 0, "a positive eps", group["eps"])

    def _by_rows(self, group: Group, is_sparse: bool) -> bool:
        if not is_sparse:
            raise GradientError(
                "SparseAdam needs sparse gradients, and got a dense one",
                hint="Give it only tables that nothing uses but an Embedding(sparse=True), and "
                "change their .grad only in place. Give the other parameters to Adam.",
            )
        return True

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        mean, square = _means(grad, state, h)
        return param - mean / (rl.sqrt(square) + h.eps) * (h.step_size / h.correction)


class RAdam(_TwoMeans):
    """Adam that warms itself up: it begins as SGD with momentum, then trusts `v` more and more."""

    _flags = ("maximize", "decoupled_weight_decay")

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        longest = 2 / (1 - h.beta2) - 1
        length = longest - 2 * step * h.beta2**step / (1 - h.beta2**step)
        trust = (length - 4) * (length - 2) * longest / ((longest - 4) * (longest - 2) * length)
        rectifier = rl.where(length > _TRUSTED_LENGTH, rl.sqrt(trust * (1 - h.beta2**step)), 0.0)
        return {**_TwoMeans._coefficients(h, step), "rectifier": rectifier}

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        param, grad = _decayed(param, grad, h)
        mean, square = _means(grad, state, h)
        scale = rl.where(h.rectifier > 0, h.rectifier / (rl.sqrt(square) + h.eps), 1.0)
        return param - mean * scale * h.step_size


class NAdam(_TwoMeans):
    """Adam with Nesterov's momentum, which is `betas[0] * (1 - 0.96**(t * momentum_decay) / 2)`."""

    _flags = ("maximize", "decoupled_weight_decay")
    _numbers = (*_TwoMeans._numbers, "momentum_decay")
    _moments: ClassVar = {"mu_product": None, "exp_avg": None, "exp_avg_sq": None}
    _scalars = ("mu_product",)

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _initial(self, group: Group, moment: str) -> float:
        return float(moment == "mu_product")

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        now, ahead = (h.beta1 * (1 - 0.96 ** (t * h.momentum_decay) / 2) for t in (step, step + 1))
        return {**_TwoMeans._coefficients(h, step), "mu": now, "next_mu": ahead}

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        param, grad = _decayed(param, grad, h)
        mean, square = _means(grad, state, h)
        product = state["mu_product"] = flushed(state["mu_product"] * h.mu)
        present, future = (1 - h.mu) / (1 - product), h.next_mu / (1 - product * h.next_mu)
        direction = grad * present + mean * future
        return param - direction / (rl.sqrt(square) * h.correction + h.eps) * h.lr


class Adamax(_TwoMeans):
    """`p -= lr * m / u`, for Adam's `m` and `u = max(betas[1] * u, abs(g) + eps)`."""

    _moments: ClassVar = {"exp_avg": None, "exp_inf": None}

    def __init__(
        self,
        params: Params,
        lr: float = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        grad = with_decay(grad, param, h.weight_decay)
        mean = state["exp_avg"] = flushed(h.beta1 * state["exp_avg"] + h.intake1 * grad)
        state["exp_inf"] = rl.maximum(h.beta2 * state["exp_inf"], rl.abs(grad) + h.eps)
        return param - mean / state["exp_inf"] * h.step_size
