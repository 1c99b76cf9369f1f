"""Sums, extremes, scans, sorting and distances."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rushlight.array import api as rl
from rushlight.array.linalg.norms import cdist
from rushlight.ir.dtypes import DType, bool_, widened
from rushlight.pytorch.operators.registry import (
    Operands,
    as_dtype,
    positions,
    rule,
    rules,
)
from rushlight.tensors.tensor import Tensor

Dims = int | Sequence[int] | None


def _axes(x: Tensor, dims: Dims) -> tuple[int, ...] | None:
    """No dims means all of them, and a tensor with no axes takes 0 or -1."""
    if isinstance(dims, int):
        dims = [dims]
    return tuple(dims) if dims and x.ndim else None


def _reduce(
    function: Callable[..., Tensor], x: Tensor, dims: Dims = None, keep: bool = False
) -> Any:
    return function(x, axis=_axes(x, dims), keepdims=keep)


def _accumulate(function: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Any:
    *where, dtype = arguments
    x = as_dtype(x, dtype)
    return _reduce(function, as_dtype(x, widened(dtype)), *where)


def _quantify(
    function: Callable[..., Tensor], x: Tensor, dims: Dims = None, keep: bool = False
) -> Any:
    """Unlike the other reductions, these take an empty list of dims at its word."""
    return x != 0 if dims is not None and dims == [] else _reduce(function, x, dims, keep)


def _position(function: Callable[..., Tensor], x: Tensor, dim: int | None, keep: bool) -> Tensor:
    return function(x, axis=dim if x.ndim else None, keepdims=keep)


def _extreme(value: Any, position: Any, x: Tensor, dim: int, keep: bool) -> tuple[Tensor, Tensor]:
    return _reduce(value, x, dim, keep), _position(position, x, dim, keep)


def _running(function: Callable[..., Tensor], x: Tensor, dim: int, dtype: DType) -> Tensor:
    x = as_dtype(as_dtype(x, dtype), widened(dtype))
    return function(x, axis=dim) if x.ndim else x


rules(
    {
        "all": partial(_quantify, rl.all),
        "amax max.default": partial(_reduce, rl.max),
        "amin min.default": partial(_reduce, rl.min),
        "any": partial(_quantify, rl.any),
        "argmax": partial(_position, rl.argmax),
        "argmin": partial(_position, rl.argmin),
        "cumprod": partial(_running, rl.cumulative_prod),
        "cumsum": partial(_running, rl.cumulative_sum),
        "max.dim": partial(_extreme, rl.max, rl.argmax),
        "mean": partial(_accumulate, rl.mean),
        "min.dim": partial(_extreme, rl.min, rl.argmin),
        "prod": partial(_accumulate, rl.prod),
        "sum": partial(_accumulate, rl.sum),
    }
)


@rule("var.correction", Operands.WIDENED)
def _variance(x: Tensor, dims: Dims, correction: float | None, keep: bool) -> Any:
    correction = 1 if correction is None else correction
    return _reduce(partial(rl.var, correction=correction), x, dims, keep)


@rule("var_mean.correction", Operands.WIDENED)
def _moments(x: Tensor, dims: Dims, correction: float | None, keep: bool) -> tuple[Tensor, Tensor]:
    return _variance(x, dims, correction, keep), _reduce(rl.mean, x, dims, keep)


@rule("sort.stable")
def _sort(x: Tensor, stable: bool, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        return x, rl.zeros_like(x, dtype=rl.int64)
    keys = x.astype(rl.uint8) if x.dtype is bool_ else x
    order = rl.argsort(keys, axis=dim, descending=descending)
    return rl.take_along_axis(x, order, axis=dim), order


@rule("bucketize.Tensor")
def _bucketize(x: Tensor, boundaries: Tensor, as_int32: bool, right: bool) -> Tensor:
    if x.dtype is not boundaries.dtype and not x.ndim:
        raise NotImplementedError("a single value of another dtype")
    return rl.searchsorted(boundaries, x, "right" if right else "left")


@rule("_cdist_forward", Operands.WIDENED)
def _cdist(a: Tensor, b: Tensor, p: float, compute_mode: int | None = None) -> Tensor:
    return cdist(a, b, p)


@rule("_cdist_backward", Operands.WIDENED)
def _cdist_backward(grad: Tensor, a: Tensor, b: Tensor, p: float, distances: Tensor) -> Tensor:
    return rl.sum(_slopes(a[..., None, :] - b[..., None, :, :], p, grad, distances), axis=-2)


def _slopes(gaps: Tensor, p: float, grad: Tensor, norms: Tensor) -> Tensor:
    """`grad` times the derivative of each `p`-norm. Ties for the largest gap all get it whole."""
    grad, norms, sizes = grad[..., None], norms[..., None], abs(gaps)
    shares = sizes == norms if p == math.inf else (sizes / norms) ** (p - 1) * (p != 0)
    return rl.where(gaps == 0, 0, grad * rl.sign(gaps) * shares)


def _pairs(count: int) -> tuple[Tensor, Tensor]:
    """Each row with each later one."""
    rows, pairs = positions(count), positions(count * (count - 1) // 2)
    starts = rows * (2 * count - rows - 1) // 2
    first = rl.searchsorted(starts, pairs, side="right") - 1
    return first, pairs - starts[first] + first + 1


@rule("_pdist_forward", Operands.WIDENED)
def _pdist(x: Tensor, p: float) -> Tensor:
    first, second = _pairs(x.shape[0])
    return cdist(x[first][:, None], x[second][:, None], p)[:, 0, 0]


@rule("_pdist_backward", Operands.WIDENED)
def _pdist_backward(grad: Tensor, x: Tensor, p: float, distances: Tensor) -> Tensor:
    first, second = _pairs(x.shape[0])
    slopes = _slopes(x[first] - x[second], p, grad, distances)
    return rl.index_add(rl.index_add(rl.zeros_like(x), 0, first, slopes), 0, second, -slopes)
