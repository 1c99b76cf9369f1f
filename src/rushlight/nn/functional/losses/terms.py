"""Matching, weighing and reducing the terms of a loss."""

from __future__ import annotations

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import broadcast_shapes
from rushlight.nn.functional.arguments import require_tensor
from rushlight.tensors.tensor import Tensor

REDUCTIONS = ("mean", "sum", "none")


def reduced(name: str, losses: Tensor, reduction: str) -> Tensor:
    require_choice(name, "reduction", reduction, REDUCTIONS)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


def matching(name: str, input: Tensor, target: Tensor) -> Tensor:
    """`target` in the dtype of `input`. Broadcasting the two is nearly always a slip."""
    require_tensor(name, "target", target)
    if target.shape != input.shape:
        raise ShapeError(
            f"{name} needs a target with the shape of its input",
            got={"input": input.shape, "target": target.shape},
            hint="Reshape one of them, or use rl.broadcast_to if broadcasting is meant.",
        )
    return target.astype(input.dtype, copy=False)


def times(share: Tensor, log: Tensor) -> Tensor:
    """`share * log`, where what has no share costs nothing, even if it is impossible."""
    return share * rl.where((share == 0) & rl.isinf(log), 0, log)


def weighed(name: str, losses: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return losses
    if broadcast_shapes(name, losses.shape, weight.shape) != losses.shape:
        raise ShapeError(
            f"{name} needs weights that broadcast to its input",
            got={"input": losses.shape, "weights": weight.shape},
        )
    return times(weight, losses)


def weighted_mean(losses: Tensor, total_weight: Tensor, is_part: bool) -> Tensor:
    """A mean of nothing is NaN, but as a part of a larger mean it must add nothing."""
    return losses.sum() / (
        rl.where(total_weight == 0, 1, total_weight) if is_part else total_weight
    )
