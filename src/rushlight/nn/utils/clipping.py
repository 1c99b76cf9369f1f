"""Limits on gradients. They read no values, so they join the plan of the step."""

from __future__ import annotations

import math
from collections.abc import Iterable

from rushlight.array import api as rl
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import GradientError
from rushlight.tensors import sparse
from rushlight.tensors.autograd import grad_parts
from rushlight.tensors.extension import sparing_modes
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import Update, deferred

# Added to the norm, so that gradients of zero are not divided by zero. PyTorch has the same.
_NORM_OFFSET = 1e-6


@sparing_modes
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their norm, as one vector, is at most `max_norm`.

    Gives the norm from before. Only `error_if_nonfinite` reads its value.

    >>> w = rl.zeros(2, requires_grad=True)
    >>> w.grad = rl.tensor([30.0, 40.0])
    >>> clip_grad_norm_([w], 5).item(), w.grad.tolist()
    (50.0, [3.0, 4.0])
    """
    if not float(norm_type) > 0 or not max_norm >= 0:
        raise ValueError(
            "clip_grad_norm_ needs a positive norm_type and a max_norm of at least 0, "
            f"not {norm_type} and {max_norm}"
        )
    grads = [grad for grad in _gradients(parameters) if grad.size]
    if not grads:
        return rl.zeros(())
    with rl.no_grad(), deferred():
        home = grads[0].device
        parts = [_size(grad, float(norm_type)).to(home) for grad in grads]
        norm = _combined(float(norm_type), *parts)
        if error_if_nonfinite and not math.isfinite(norm.item()):
            raise GradientError(f"clip_grad_norm_: the gradients' norm is {norm.item()}")
        factor = rl.minimum(max_norm / (norm + _NORM_OFFSET), 1.0)
        Update(grads, [_scaled(grad, factor.to(grad.device)) for grad in grads]).write()
    return norm


@sparing_modes
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of the gradients to `[-clip_value, clip_value]`."""
    if not clip_value >= 0:
        raise ValueError(f"clip_grad_value_ needs a clip_value of at least 0, not {clip_value}")
    grads = _gradients(parameters)
    with rl.no_grad(), deferred():
        Update(grads, [rl.clip(grad, -clip_value, clip_value) for grad in grads]).write()


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    """The tensors to limit. Of a sparse gradient that is its rows, once repeats are added up."""
    grads = []
    for param in [parameters] if isinstance(parameters, Tensor) else dict.fromkeys(parameters):
        if (rows := sparse.rows_of(param)) is not None:
            with rl.no_grad():
                sparse.set_rows(param, *_coalesced(*rows))
        grads += grad_parts(param)[-1:]
    return grads


@recorded_once
def _coalesced(indices: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    rows, is_first = sparse.summed(sparse.Rows(indices, values))
    return rows.indices, rl.where(is_first, rows.values, 0)


@recorded_once
def _size(grad: Tensor, order: float) -> Tensor:
    """One gradient's share of the norm."""
    magnitudes = rl.abs(grad.astype(widened(grad.dtype)))
    if order == math.inf:
        return rl.max(magnitudes)
    return rl.sum(magnitudes if order == 1 else magnitudes**order)


@recorded_once
def _combined(order: float, *sizes: Tensor) -> Tensor:
    if order == math.inf:
        return rl.max(rl.stack(sizes))
    return rl.sum(rl.stack(sizes)) ** (1 / order)


@recorded_once
def _scaled(grad: Tensor, factor: Tensor) -> Tensor:
    return (grad * factor.astype(widened(grad.dtype))).astype(grad.dtype)
