"""Optimizers that treat a parameter as a matrix, and not each element by itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from rushlight.array import api as rl
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.optim.fused import FusedOptimizer, Moments, Settings, flushed
from rushlight.optim.optimizer import Group, Params
from rushlight.tensors.tensor import Tensor

# The root mean square of AdamW's usual update, which "match_rms_adamw" gives Muon's.
_ADAMW_RMS = 0.2


def _rms(x: Tensor) -> Tensor:
    return rl.sqrt(rl.mean(x * x))


class Adafactor(FusedOptimizer):
    """`p -= min(lr, t**-0.5) * max(eps[1], rms(p)) * u / max(1, rms(u) / d)` for `u = g / sqrt(v)`.

    `v` is a running mean of `g**2`. For a matrix only its means by row and by column are kept.
    `sqrt(v)` is at least `eps[0]`, which by default is the precision of the arithmetic.
    """

    _options = ("eps1",)
    _numbers = ("lr", "eps2", "d", "beta2_decay")
    _signed = ("beta2_decay",)
    _tuples: ClassVar = {"eps": ("eps1", "eps2")}
    _moments: ClassVar = {"row_var": None, "col_var": None, "variance": None}
    _takes_complex = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "beta2_decay": beta2_decay,
            "eps": eps,
            "d": d,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        self._require_range("eps", group["eps"][0] or 0)
        self._require(group["d"] >= 1, "d of at least 1", group["d"])
        self._require(group["beta2_decay"] <= 0, "beta2_decay of at most 0", group["beta2_decay"])

    @classmethod
    def _shape_of(cls, moment: str, shape: Shape) -> Shape | None:
        if (moment == "variance") != (len(shape) < 2):
            return None
        if moment == "variance":
            return shape
        return (*shape[:-1], 1) if moment == "row_var" else (*shape[:-2], 1, shape[-1])

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        return {"intake": step**h.beta2_decay, "rate": rl.minimum(h.lr, 1 / rl.sqrt(step))}

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        def blend(name: str, square: Tensor) -> Tensor:
            state[name] = flushed(state[name] + (square - state[name]) * h.intake)
            return state[name]

        floor = rl.finfo(param.dtype).eps if h.eps1 is None else h.eps1
        if param.ndim < 2:
            variance = blend("variance", grad * grad)
        else:
            rows = blend("row_var", rl.mean(grad * grad, axis=-1, keepdims=True))
            columns = blend("col_var", rl.mean(grad * grad, axis=-2, keepdims=True))
            variance = rows * columns / rl.maximum(rl.mean(rows, axis=-2, keepdims=True), floor)
        direction = grad / rl.maximum(rl.sqrt(variance), floor)
        length = rl.maximum(_rms(param), h.eps2) * h.rate / rl.maximum(_rms(direction) / h.d, 1.0)
        if h.weight_decay is not None:
            param = param * (1 - h.lr * h.weight_decay)
        return param - direction * length


class Muon(FusedOptimizer):
    """`p -= lr * s * O`, where `O` is the momentum of a matrix with its singular values near 1.

    `ns_steps` Newton-Schulz iterations find `O`. For `(rows, columns)`, `s` is
    `sqrt(max(1, rows / columns))`, or with "match_rms_adamw" `0.2 * sqrt(max(rows, columns))`.
    Give the other parameters, and embeddings, to `AdamW`.
    """

    _flags = ("nesterov",)
    _options = ("ns_steps", "adjust_lr_fn")
    _numbers = ("lr", "momentum", "eps", "a", "b", "c")
    _signed = ("a", "b", "c")
    _tuples: ClassVar = {"ns_coefficients": ("a", "b", "c")}
    _moments: ClassVar = {"momentum_buffer": None}
    _takes_complex = False

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(params, defaults)

    def _check_parameters(self, params: Sequence[Any]) -> None:
        super()._check_parameters(params)
        if others := [param.shape for param in params if param.ndim != 2]:
            raise ShapeError(
                "Muon optimizes matrices",
                got={"shapes": others},
                hint="Give the other parameters to another optimizer, such as AdamW.",
            )

    def _check_settings(self, group: Group) -> None:
        super()._check_settings(group)
        steps, rule = group["ns_steps"], group["adjust_lr_fn"]
        self._require(steps in range(100), "whole ns_steps from 0 to 99", steps)
        choices = None, "original", "match_rms_adamw"
        self._require(rule in choices, f"an adjust_lr_fn among {choices}", rule)

    def _counts_steps(self, group: Group) -> bool:
        return False

    @staticmethod
    def _coefficients(h: Settings, step: Tensor) -> Mapping[str, Tensor]:
        return {"intake": 1 - h.momentum}

    @staticmethod
    def _update(param: Tensor, grad: Tensor, state: Moments, h: Settings) -> Tensor:
        mean = flushed(h.momentum * state["momentum_buffer"] + h.intake * grad)
        state["momentum_buffer"] = mean
        direction = _orthogonalized(h.momentum * mean + h.intake * grad if h.nesterov else mean, h)
        rows, columns = (
            rl.full((), n, dtype=param.dtype, device=param.device) for n in param.shape
        )
        if h.adjust_lr_fn == "match_rms_adamw":
            scale = _ADAMW_RMS * rl.sqrt(rl.maximum(rows, columns))
        else:
            scale = rl.sqrt(rl.maximum(rows / columns, 1.0))
        if h.weight_decay is not None:
            param = param * (1 - h.lr * h.weight_decay)
        return param - direction * (h.lr * scale)


@rl.autocast(enabled=False)
def _orthogonalized(x: Tensor, h: Settings) -> Tensor:
    """`x` after each singular value `s` has gone through `a*s + b*s**3 + c*s**5` a few times."""
    is_tall = x.shape[0] > x.shape[1]  # The smaller Gram matrix is the cheaper one.
    x = x / rl.maximum(rl.sqrt(rl.sum(x * x)), h.eps)
    for _ in range(h.ns_steps):
        gram = x.T @ x if is_tall else x @ x.T
        polynomial = h.b * gram + h.c * (gram @ gram)
        x = h.a * x + (x @ polynomial if is_tall else polynomial @ x)
    return x
