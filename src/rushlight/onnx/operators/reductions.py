"""Reductions and running totals."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, prod
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arithmetic import special
from rushlight.array.arrangement.manipulation import narrowed
from rushlight.ir.dtypes import widened
from rushlight.ir.shapes import Axes, normalize_axes, normalize_axis
from rushlight.onnx.operators.arithmetic import cast_to, divide
from rushlight.onnx.registry import operator
from rushlight.onnx.values import as_number
from rushlight.tensors.tensor import Tensor

# `(x, axes) -> result`, in which the axes have length 1.
Reduction = Callable[[Tensor, Axes], Tensor]


def _sum(x: Tensor, axes: Axes) -> Tensor:
    return rl.sum(x, axis=axes, keepdims=True)


def _mean(x: Tensor, axes: Axes) -> Tensor:
    if x.dtype.is_float:
        return rl.mean(x, axis=axes, keepdims=True)
    total = _sum(x, axes)
    return divide(total, rl.full_like(total, prod(x.shape[axis] for axis in axes)))


def _floating(x: Tensor) -> Tensor:
    return x if x.dtype.is_float else cast_to(x, rl.float64)


def _extremum(*, largest: bool) -> Reduction:
    def reduce(x: Tensor, axes: Axes) -> Tensor:
        if x.size:
            return (rl.max if largest else rl.min)(x, axis=axes, keepdims=True)
        # The extremum of nothing is the value that any other would beat.
        low, high = (False, True) if x.dtype is rl.bool else (-inf, inf)
        if x.dtype.is_integer:
            low, high = rl.iinfo(x.dtype).min, rl.iinfo(x.dtype).max
        return rl.full_like(_sum(x, axes), low if largest else high, dtype=x.dtype)

    return reduce


def _log_sum_exp(x: Tensor, axes: Axes) -> Tensor:
    return special.logsumexp(x, axis=axes, keepdims=True) if x.size else rl.log(_sum(x, axes))


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceSum": _sum,
    "ReduceMean": _mean,
    "ReduceProd": lambda x, axes: rl.prod(x, axis=axes, keepdims=True),
    "ReduceMax": _extremum(largest=True),
    "ReduceMin": _extremum(largest=False),
    "ReduceL1": lambda x, axes: _sum(rl.abs(x), axes),
    "ReduceL2": lambda x, axes: rl.sqrt(_sum(rl.square(_floating(x)), axes)),
    "ReduceSumSquare": lambda x, axes: _sum(x * x, axes),
    "ReduceLogSum": lambda x, axes: rl.log(_sum(_floating(x), axes)),
    "ReduceLogSumExp": lambda x, axes: _log_sum_exp(_floating(x), axes),
}


def _register(name: str, reduction: Reduction) -> None:
    @operator(name)
    def reduce(
        x: Tensor, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if axes is None or axes == []:
            axes = () if noop_with_empty_axes else range(x.ndim)
        chosen = normalize_axes(name, axes, x.ndim)
        result = cast_to(reduction(cast_to(x, widened(x.dtype)), chosen), x.dtype)
        return result if keepdims else rl.squeeze(result, chosen)


for _name, _reduction in _REDUCTIONS.items():
    _register(_name, _reduction)


def _register_search(name: str, search: Callable[..., Tensor]) -> None:
    @operator(name)
    def find(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if not select_last_index:
            return search(x, axis=axis, keepdims=bool(keepdims))
        return x.shape[axis] - 1 - search(rl.flip(x, axis), axis=axis, keepdims=bool(keepdims))


_register_search("ArgMax", rl.argmax)
_register_search("ArgMin", rl.argmin)


def _register_running(name: str, running: Callable[..., Tensor]) -> None:
    @operator(name)
    def cumulate(x: Tensor, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = normalize_axis(name, as_number(axis), x.ndim)
        x = rl.flip(x, axis) if reverse else x
        totals = running(x, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
        totals = narrowed(totals, axis, 0, x.shape[axis])
        return rl.flip(totals, axis) if reverse else totals


_register_running("CumSum", rl.cumulative_sum)
_register_running("CumProd", rl.cumulative_prod)
