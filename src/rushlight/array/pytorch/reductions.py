"""Sums, extremes, orders and running results along `dim`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from rushlight.array import api as rl
from rushlight.array.analysis.sorting import TopK
from rushlight.array.arguments import as_tensor, require_real
from rushlight.array.arithmetic import special
from rushlight.array.networks import primitives
from rushlight.array.pytorch.arguments import (
    Dims,
    lifted,
    one_axis,
    reduced_axes,
    require_floating,
    some_axes,
)
from rushlight.compat.spellings import instead_of, spelled
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.ops.identities import InRange, detached
from rushlight.ir.ops.reductions import CumulativeMax
from rushlight.tensors.operands import Operand, wrap
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "amax", "amin", "aminmax", "cummax", "cummin", "cumprod", "cumsum", "kthvalue", "log_softmax",
    "logcumsumexp", "logsumexp", "softmax", "std_mean", "var_mean",
]
# fmt: on


class MinMax(NamedTuple):
    min: Tensor
    max: Tensor


def _total_dtype(x: Tensor, dtype: Any) -> Any:
    """PyTorch sums unsigned integers as signed ones too."""
    return rl.int64 if dtype is None and not x.dtype.is_inexact else dtype


def _with_dtype(function: Callable[..., Tensor]) -> None:
    @instead_of(function, name=function.__name__)
    def reduce(
        x: Tensor, /, dim: Dims = None, keepdim: bool = False, *, dtype: Any = None
    ) -> Tensor:
        axes = reduced_axes(name := function.__name__, x, dim)
        if "mean" in name:
            x = require_floating(name, x if dtype is None else x.to(dtype))
            return function(x, axes, keepdims=keepdim)
        return function(x, axes, dtype=_total_dtype(x, dtype), keepdims=keepdim)


def _quantifier(function: Callable[..., Tensor]) -> None:
    @instead_of(function, name=function.__name__)
    def reduce(x: Tensor, /, dim: Dims = None, keepdim: bool = False) -> Tensor:
        result = function(x, some_axes(function.__name__, x, dim), keepdims=keepdim)
        return result.to(rl.uint8) if x.dtype is rl.uint8 else result


def _position(function: Callable[..., Tensor]) -> None:
    @instead_of(function, name=function.__name__)
    def reduce(x: Tensor, /, dim: int | None = None, keepdim: bool = False) -> Tensor:
        axis = None if dim is None else one_axis(function.__name__, x, dim)
        return function(x, axis if x.ndim else None, keepdims=keepdim)


def _quantiles(function: Callable[..., Tensor]) -> None:
    @instead_of(function, name=function.__name__)
    def reduce(
        x: Tensor,
        /,
        q: Any,
        dim: int | None = None,
        keepdim: bool = False,
        *,
        interpolation: str = "linear",
    ) -> Tensor:
        axes = some_axes(function.__name__, require_floating(function.__name__, x), dim)
        return function(x, q, axes, method=interpolation, keepdims=keepdim)


_ADAPTERS: dict[Callable[[Any], None], tuple[Any, ...]] = {
    _with_dtype: (rl.sum, rl.prod, rl.mean, rl.nansum, rl.nanmean),
    _quantifier: (rl.all, rl.any),
    _position: (rl.argmax, rl.argmin),
    _quantiles: (rl.quantile, rl.nanquantile),
}
for _adapter, _functions in _ADAPTERS.items():
    for _function in _functions:
        _adapter(_function)


@instead_of(rl.count_nonzero)
def count_nonzero(x: Tensor, /, dim: Dims = None) -> Tensor:
    return rl.count_nonzero(x, reduced_axes("count_nonzero", x, dim))


@spelled
def amax(x: Operand, /, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The largest element along `dim`. Ties share the gradient."""
    x = as_tensor("amax", x)
    return rl.max(x, axis=reduced_axes("amax", x, dim), keepdims=keepdim)


@spelled
def amin(x: Operand, /, dim: Dims = None, keepdim: bool = False) -> Tensor:
    """The smallest element along `dim`. Ties share the gradient."""
    x = as_tensor("amin", x)
    return rl.min(x, axis=reduced_axes("amin", x, dim), keepdims=keepdim)


@spelled
def aminmax(x: Tensor, /, *, dim: int | None = None, keepdim: bool = False) -> MinMax:
    """`amin` and `amax`."""
    return MinMax(amin(x, dim, keepdim), amax(x, dim, keepdim))


def _picked(x: Tensor, axis: int, indices: Tensor, keepdim: bool = True) -> TopK:
    """The elements of `x` at `indices` into `lifted(x)`, and those indices."""
    found = rl.take_along_axis(lifted(x), indices, axis), indices
    return TopK(*(found if keepdim and x.ndim else (part.squeeze(axis) for part in found)))


def _extreme(name: str, x: Tensor, dim: Any, keepdim: bool, other: Tensor | None) -> Any:
    pairwise, position = (rl.maximum, rl.argmax) if name == "max" else (rl.minimum, rl.argmin)
    if isinstance(dim, Tensor) != (other is not None) and not keepdim:
        return pairwise(x, dim if other is None else other)
    axis = one_axis(name, x, dim)
    return _picked(x, axis, position(lifted(x), axis, keepdims=True), keepdim)


@instead_of(rl.max, clashes=True)
def max(
    x: Tensor, /, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    return _extreme("max", x, dim, keepdim, other)


@instead_of(rl.min, clashes=True)
def min(
    x: Tensor, /, dim: Any = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    return _extreme("min", x, dim, keepdim, other)


def _spread_options(
    operation: str, x: Tensor, dim: Any, unbiased: bool | None, correction: float | None
) -> dict[str, Any]:
    require_floating(operation, x)
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if unbiased is not None and correction is not None:
        raise DTypeError(f"{operation} takes either unbiased or correction")
    lost = correction if correction is not None else unbiased is None or unbiased
    return {"axis": reduced_axes(operation, x, dim), "correction": float(lost)}


def _spread(name: str, function: Callable[..., Tensor], *, with_mean: bool = False) -> Any:
    def spread(
        x: Tensor,
        /,
        dim: Dims = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Any:
        options = _spread_options(name, x, dim, unbiased, correction)
        result = function(x, keepdims=keepdim, **options)
        return (result, rl.mean(x, options["axis"], keepdims=keepdim)) if with_mean else result

    spread.__name__ = spread.__qualname__ = name
    spread.__doc__ = f"`rl.{function.__name__}`, by default with a correction of 1, and the mean."
    return spread


instead_of(rl.var, Tensor.var, clashes=True)(_spread("var", rl.var))
instead_of(rl.std, Tensor.std, clashes=True)(_spread("std", rl.std))
var_mean: Callable[..., tuple[Tensor, Tensor]] = spelled(
    _spread("var_mean", rl.var, with_mean=True)
)
std_mean: Callable[..., tuple[Tensor, Tensor]] = spelled(
    _spread("std_mean", rl.std, with_mean=True)
)


@instead_of(rl.argsort)
def argsort(
    x: Tensor, /, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    order = rl.argsort(lifted(x), one_axis("argsort", x, dim), descending=descending)
    return order if x.ndim else order.reshape(())


@instead_of(rl.sort, Tensor.sort, clashes=True)
def sort(x: Tensor, /, dim: int = -1, descending: bool = False, *, stable: bool = False) -> TopK:
    return _picked(x, one_axis("sort", x, dim), argsort(lifted(x), dim, descending))


@spelled
def kthvalue(x: Tensor, /, k: int, dim: int = -1, keepdim: bool = False) -> TopK:
    """The `k`-th smallest element along `dim`, counting from 1, and its index."""
    axis = one_axis("kthvalue", x, dim)
    if not 1 <= k <= (length := lifted(x).shape[axis]):
        raise ShapeError(f"kthvalue needs k from 1 to {length}", got={"k": k})
    smallest = rl.topk(lifted(x).detach(), k, axis, largest=False).indices
    return _picked(x, axis, rl.dynamic_slice(smallest, k - 1, 1, axis=axis), keepdim)


def _median(name: str, x: Tensor, dim: int, keepdim: bool) -> TopK:
    """The lower of the middle two."""
    axis = one_axis(name, x, dim)
    if not (length := lifted(x).shape[axis]):
        raise ShapeError(f"{name} needs at least one element", got={"shape": x.shape, "dim": dim})
    known = rl.count_nonzero(~rl.isnan(lifted(x)), axis, keepdims=True)
    rank = rl.maximum(known - 1, 0) // 2
    rank = rl.where(known < length, known, rank) if name == "median" else rank
    order = rl.argsort(lifted(x), axis)
    places = wrap(InRange(length)(rank._node))
    return _picked(x, axis, rl.take_along_axis(order, places, axis), keepdim)


@instead_of(rl.median, Tensor.median, clashes=True)
def median(x: Tensor, /, dim: int, keepdim: bool = False) -> TopK:
    return _median("median", x, dim, keepdim)


@instead_of(rl.nanmedian, clashes=True)
def nanmedian(x: Tensor, /, dim: int, keepdim: bool = False) -> TopK:
    return _median("nanmedian", x, dim, keepdim)


def _running(name: str, function: Callable[..., Tensor], x: Tensor, dim: Any, dtype: Any) -> Tensor:
    if dim is None:
        return function(x.flatten(), dtype=dtype)
    result = function(lifted(x), one_axis(name, x, dim), dtype=_total_dtype(x, dtype))
    return result if x.ndim else result.reshape(())


@spelled
def cumsum(x: Operand, /, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """The running sum along `dim`. With none it is NumPy's, of all the elements."""
    return _running("cumsum", rl.cumulative_sum, as_tensor("cumsum", x), dim, dtype)


@spelled
def cumprod(x: Operand, /, dim: int | None = None, *, dtype: Any = None) -> Tensor:
    """The running product along `dim`. With none it is NumPy's, of all the elements."""
    return _running("cumprod", rl.cumulative_prod, as_tensor("cumprod", x), dim, dtype)


def _records(name: str, x: Tensor, dim: int, scores: Tensor) -> TopK:
    """For each place, the latest element whose score is the highest so far."""
    axis, scores = one_axis(name, x, dim), lifted(scores)
    length, running = scores.shape[axis], CumulativeMax(axis)
    is_record = (wrap(running(require_real(name, detached(scores._node)))) == scores) | rl.isnan(
        scores
    )
    places = rl.arange(length, device=x.device).reshape(length, *[1] * (scores.ndim - axis - 1))
    latest = running(rl.where(is_record, places, 0)._node)
    return _picked(x, axis, wrap(InRange(length)(latest)))


@spelled
def cummax(x: Tensor, /, dim: int) -> TopK:
    """The running maximum along `dim`, and where each was last seen."""
    return _records("cummax", x, dim, x)


@spelled
def cummin(x: Tensor, /, dim: int) -> TopK:
    """The running minimum along `dim`, and where each was last seen."""
    return _records("cummin", x, dim, -x if x.dtype.is_inexact else ~x)


@spelled
def logcumsumexp(x: Tensor, /, dim: int) -> Tensor:
    """`log(cumsum(exp(x), dim))` without overflow."""
    axis = one_axis("logcumsumexp", require_floating("logcumsumexp", x), dim)
    total, reach = rl.moveaxis(lifted(x), axis, 0), 1
    while reach < len(total):
        total = rl.concat([total[:reach], rl.logaddexp(total[reach:], total[:-reach])])
        reach *= 2
    return rl.moveaxis(total, 0, axis).reshape(x.shape).copy()


@spelled
def logsumexp(x: Tensor, /, dim: Dims, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(x), dim))` without overflow."""
    return special.logsumexp(x, reduced_axes("logsumexp", x, dim), keepdims=keepdim)


instead_of(special.logsumexp)(logsumexp)


def _normalized(function: Callable[..., Tensor], x: Tensor, dim: int, dtype: Any) -> Tensor:
    name = function.__name__
    x = require_floating(name, x if dtype is None else x.to(dtype))
    require_real(name, x._node)
    result = function(lifted(x), one_axis(name, x, dim))
    return result if x.ndim else result.reshape(())


@spelled
def softmax(x: Tensor, /, dim: int, dtype: Any = None) -> Tensor:
    """`exp(x) / sum(exp(x))` along `dim`, after converting to any `dtype`."""
    return _normalized(primitives.softmax, x, dim, dtype)


@spelled
def log_softmax(x: Tensor, /, dim: int, dtype: Any = None) -> Tensor:
    """`log(softmax(x))`, which keeps its digits."""
    return _normalized(primitives.log_softmax, x, dim, dtype)
