"""Making tensors. Filled ones and ranges are recipes, which take no memory until they must."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.array.arguments import (
    ShapeLike,
    as_integer,
    as_shape,
    as_tensor,
    require_choice,
    require_room,
)
from rushlight.array.arrangement.manipulation import stack
from rushlight.array.datatypes import astype, converted, require_convertible
from rushlight.backends.host import can_share
from rushlight.compat.options import checked
from rushlight.compat.spellings import MisfitError, spelled
from rushlight.ir import dtypes
from rushlight.ir.conversion import convert
from rushlight.ir.dtypes import DEFAULTS, DType, as_dtype, float32, float64, int64
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host import matrices
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.movement import broadcast, pad, positions, reshape
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import constant, iota, scalar
from rushlight.ir.shapes import Shape, with_extent
from rushlight.ir.symbols import Symbol, example, larger
from rushlight.lazy.exchange import upload
from rushlight.runtime import devices
from rushlight.tensors.operands import Operand, as_number, node_of, number_node, promoted, wrap
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "arange", "asarray", "diag", "empty", "empty_like", "eye", "full", "full_like", "linspace",
    "meshgrid", "ones", "ones_like", "tensor", "tril", "triu", "zeros", "zeros_like",
]
# fmt: on


@checked
def tensor(
    data: Any, dtype: Any = None, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """A new tensor with a copy of `data` and no history.

    Python floats become float32 and ints int64; arrays keep their dtype.

    >>> rl.tensor([[1, 2], [3, 4]], dtype=rl.float64).shape
    (2, 2)
    """
    is_plain = type(data) is np.ndarray and data.dtype.kind in "fiub"
    if is_plain and dtype is None and requires_grad is False:
        return wrap(upload(data, devices.resolve(device)))  # As each step of a loop does.
    x = asarray(data, dtype=dtype, device=device, copy=True)
    return (wrap(detached(x._node)) if x.requires_grad else x).requires_grad_(requires_grad)


@checked
def asarray(
    obj: Any, /, dtype: Any = None, *, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """`obj` as a tensor. A tensor is returned as it is, and keeps its history if converted.

    An array is copied, so that writing to it later cannot change a pending result. With
    `copy=False` its memory is read in place instead, and must then be left alone.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Tensor):
        result = astype(obj, dtype or obj.dtype, copy=bool(copy), device=device)
        if copy is False and result is not obj:
            raise ValueError("asarray cannot change the dtype or the device with copy=False")
        return result
    leaves = _leaf_types(obj)
    if copy is False and (isinstance(obj, list | tuple) or leaves <= DEFAULTS.keys()):
        raise ValueError(f"asarray cannot share the memory of a Python {type(obj).__name__}")
    if any(issubclass(leaf, Tensor) for leaf in leaves):
        items = [x if as_number(x) is not None else asarray(x, dtype, device=device) for x in obj]
        return asarray(stack(items), dtype)
    device = devices.resolve(device)
    array = _as_array(obj, leaves, dtype)
    source = as_dtype(array.dtype)
    dtype = dtype or source
    if copy is False and not (
        dtype is source and can_share(array) and devices.backend(device).is_host
    ):
        raise ValueError(
            f"asarray needs a copy to put this {array.dtype} array on {device} as {dtype}"
        )
    require_convertible("asarray", source, dtype)
    with np.errstate(all="ignore"):
        return wrap(upload(convert(array, dtype), device, borrow=copy is False))


def promoted_with_lists(operation: str, *operands: Any, inexact: bool = False) -> list[Node]:
    """`promoted`, where a list of numbers keeps all the digits that the other operands have."""
    others = [x for x in operands if not isinstance(x, list | tuple)]
    if len(others) < len(operands):
        known = promoted(operation, *(others or [False]), inexact=inexact)[0]
        operands = tuple(
            asarray(x, dtypes.promote(known.dtype, asarray(x).dtype), device=known.device)
            if isinstance(x, list | tuple)
            else x
            for x in operands
        )
    return promoted(operation, *operands, inexact=inexact)


def _leaf_types(data: Any) -> set[type]:
    """The types inside nested lists and tuples."""
    if not isinstance(data, list | tuple):
        return {int if isinstance(data, range) else type(data)}
    types = set(map(type, data))
    if types <= DEFAULTS.keys():
        return types
    return set().union(*map(_leaf_types, data))


def _as_array(data: Any, leaves: set[type], dtype: DType | None) -> NDArray[Any]:
    try:
        array = (
            _from_numbers(data, leaves, dtype) if leaves <= DEFAULTS.keys() else np.asarray(data)
        )
    except OverflowError:
        raise OverflowError(f"an integer of the data does not fit in {dtype or int64}") from None
    except ValueError as error:
        if not isinstance(data, list | tuple):
            raise
        raise ShapeError("a tensor needs nested lists of equal lengths") from error
    if array.dtype.kind in "OSU":
        found = leaves - DEFAULTS.keys()
        names = [f"an array of {array.dtype}" if t is np.ndarray else t.__name__ for t in found]
        raise DTypeError(
            "a tensor is made from numbers, in arrays or nested lists",
            got={"data of type": " and ".join(sorted(names))},
        )
    return array


def _from_numbers(data: Any, leaves: set[type], dtype: DType | None) -> NDArray[Any]:
    """Nested Python numbers as an array of `dtype`, or of the default for their kind."""
    kind = max(leaves or {float}, key=list(DEFAULTS).index)
    dtype = dtype or DEFAULTS[kind]
    require_convertible("asarray", DEFAULTS[kind], dtype)
    if kind in (bool, int) and not dtype.is_inexact:
        return np.array(data, dtype.numpy)
    with np.errstate(all="ignore"):
        return convert(np.array(data, complex if kind is complex else float), dtype)


def _dtype(given: Any, default: DType) -> DType:
    return default if given is None else as_dtype(given)


def _new(operation: str, value: Node, shape: Shape, requires_grad: bool) -> Tensor:
    require_room(operation, shape, value.dtype, value.device)
    x = wrap(broadcast(value, shape))
    return x.requires_grad_() if requires_grad else x


def _filled(
    operation: str, number: int, shape: ShapeLike, dtype: Any, device: str | None, flag: bool
) -> Tensor:
    if hasattr(type(dtype), "__index__"):
        raise MisfitError(f"{operation} needs a dtype, not {dtype}")
    value = constant(number, _dtype(dtype, float32), devices.resolve(device))
    return _new(operation, value, as_shape(operation, shape), flag)


def _like(operation: str, x: Operand, dtype: Any, device: str | None) -> tuple[Shape, DType, str]:
    x = as_tensor(operation, x)
    return x.shape, _dtype(dtype, x.dtype), x.device if device is None else device


def fill_node(operation: str, value: Any, dtype: DType, device: str) -> Node:
    """A number or a tensor, converted to `dtype` as an assignment would."""
    number = as_number(value)
    if number is None:
        return asarray(value, dtype, device=device)._node
    if dtype is dtypes.bool_:
        number = bool(number)
    require_convertible(operation, DEFAULTS[type(number)], dtype)
    if isinstance(number, float) and dtype.is_integer:
        return cast(scalar(number, float64, device), dtype)
    return number_node(operation, number, dtype, device)


@spelled
def zeros(
    shape: ShapeLike, dtype: Any = None, *, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Zeros, float32 by default."""
    return _filled("zeros", 0, shape, dtype, device, requires_grad)


@spelled
def ones(
    shape: ShapeLike, dtype: Any = None, *, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Ones, float32 by default."""
    return _filled("ones", 1, shape, dtype, device, requires_grad)


@spelled
def empty(
    shape: ShapeLike, dtype: Any = None, *, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """A tensor that is meant to be written. Until then it holds zeros."""
    return _filled("empty", 0, shape, dtype, device, requires_grad)


@spelled
def full(
    shape: ShapeLike,
    fill_value: Operand,
    dtype: Any = None,
    *,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`fill_value` everywhere, by default in the dtype that it would have as a tensor."""
    if dtype is None:
        dtype = DEFAULTS.get(type(fill_value)) or asarray(fill_value).dtype
    if device is None and isinstance(fill_value, Tensor):
        device = fill_value.device
    value = fill_node("full", fill_value, as_dtype(dtype), devices.resolve(device))
    return _new("full", value, as_shape("full", shape), requires_grad)


@checked
def zeros_like(
    x: Operand, /, dtype: Any = None, *, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Zeros with the shape, dtype and device of `x`."""
    return _filled("zeros_like", 0, *_like("zeros_like", x, dtype, device), requires_grad)


@checked
def ones_like(
    x: Operand, /, dtype: Any = None, *, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """Ones with the shape, dtype and device of `x`."""
    return _filled("ones_like", 1, *_like("ones_like", x, dtype, device), requires_grad)


@checked
def empty_like(
    x: Operand, /, dtype: Any = None, *, device: str | None = None, requires_grad: bool = False
) -> Tensor:
    """`empty` with the shape, dtype and device of `x`."""
    return _filled("empty_like", 0, *_like("empty_like", x, dtype, device), requires_grad)


@checked
def full_like(
    x: Operand,
    /,
    fill_value: Operand,
    dtype: Any = None,
    *,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`fill_value` with the shape, dtype and device of `x`."""
    shape, dtype, device = _like("full_like", x, dtype, device)
    return full(shape, fill_value, dtype=dtype, device=device, requires_grad=requires_grad)


def _real_number(operation: str, value: Any) -> Any:
    untracked = isinstance(value, Tensor) and not value.requires_grad
    number: Any = (
        value if type(value) is Symbol else as_number(value.item() if untracked else value)
    )
    if number is None or isinstance(number, complex):
        raise DTypeError(f"{operation} takes real numbers with no gradient, not {value!r}")
    return number


@spelled
def arange(
    start: Operand,
    /,
    stop: Operand | None = None,
    step: Operand = 1,
    *,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """`start, start + step, ...` up to but not including `stop`. One argument is the stop.

    >>> rl.arange(1, 7, 2).tolist()
    [1, 3, 5]
    """
    given = (0, start, step) if stop is None else (start, stop, step)
    first, end, gap = (_real_number("arange", value) for value in given)
    if gap == 0 or not all(math.isfinite(example(x)) for x in (first, end, gap)):
        raise ValueError(f"arange needs finite numbers and a nonzero step; got {first, end, gap}")
    whole = all(isinstance(example(x), int) for x in (first, end, gap))
    dtype, device = _dtype(dtype, int64 if whole else float32), devices.resolve(device)
    length = max(0, -((first - end) // gap) if whole else math.ceil((end - first) / gap))
    require_room("arange", (length,), dtype, device)
    values = iota(length, device)
    if whole and dtype.is_integer and length:
        for extreme in (first, first + (length - 1) * gap):
            number_node("arange", extreme, dtype, device)
    if (first, gap) != (0, 1):
        exact = whole and dtype.is_integer
        # Integers wrap around, so int64 arithmetic has the right bits for uint64 too.
        origin, stride = (
            scalar(v if abs(v) < 2**63 else (v + 2**63) % 2**64 - 2**63, int64, device)
            if exact
            else scalar(float(v), float64, device)
            for v in (first, gap)
        )
        values = origin + cast(values, origin.dtype) * stride
    return _new("arange", cast(values, dtype), (length,), requires_grad)


@spelled
def linspace(
    start: Operand,
    stop: Operand,
    /,
    num: int = 50,
    *,
    dtype: Any = None,
    device: str | None = None,
    endpoint: bool = True,
    requires_grad: bool = False,
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, along a new first axis.

    >>> rl.linspace(0, 1, 5).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """
    (num,) = as_shape("linspace", as_integer("linspace", "num", num))
    natural = promoted("linspace", start, stop, inexact=True)[0]
    dtype = _dtype(dtype, natural.dtype)
    device = natural.device if device is None else devices.resolve(device)
    wide = dtypes.promote(natural.dtype, float64)
    first, last = (fill_node("linspace", end, wide, device) for end in (start, stop))
    shape = (num, *(first + last).shape)
    steps = larger(num - 1 if endpoint else num, 1)
    index, count = positions(shape, 0, device), number_node("linspace", steps, wide, device)
    values = first + cast(index, wide) * ((last - first) / count)
    # The ends are exact, even where the step is not.
    values = pw.where(pw.equal(index, 0), first, values)
    values = pw.where(pw.equal(index, scalar(steps, int64, device)), last, values)
    values = pw.floor(values) if dtype.is_integer and wide.is_float else values
    return _new("linspace", converted("linspace", values, dtype), shape, requires_grad)


def _diagonals(operation: str, shape: Shape, k: int, device: str) -> tuple[Node, Node]:
    """Each element's column less its row, and `k`."""
    k = min(max(as_integer(operation, "k", k), -shape[0]), shape[1])
    return positions(shape, 1, device) - positions(shape, 0, device), scalar(k, int64, device)


@checked
def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: str | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A matrix with ones on diagonal `k`, which is above the main one if positive."""
    shape = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    on_diagonal = pw.equal(*_diagonals("eye", shape, k, devices.resolve(device)))
    return _new("eye", cast(on_diagonal, _dtype(dtype, float32)), shape, requires_grad)


@spelled
def diag(v: Operand, /, k: int = 0) -> Tensor:
    """The matrix with the vector `v` on diagonal `k`; or for a matrix, a copy of that diagonal.

    >>> rl.diag(rl.tensor([1, 2])).tolist()
    [[1, 0], [0, 2]]
    """
    node, k = node_of("diag", v), as_integer("diag", "k", k)
    if node.ndim == 2:
        return wrap(matrices.diagonal(node, 0, 1, k))
    if node.ndim != 1:
        raise ShapeError("diag needs a vector or a matrix", got={"shape": node.shape})
    require_room("diag", (node.size + abs(k),) * 2, node.dtype, node.device)
    widths = (max(-k, 0), max(k, 0))
    return wrap(pad(matrices.diagonal_matrix(node), [widths, widths[::-1]]))


def _matrices(operation: str, x: Operand) -> Node:
    node = node_of(operation, x)
    if node.ndim < 2:
        raise ShapeError(f"{operation} needs at least two axes", got={"shape": node.shape})
    return node


@spelled
def tril(x: Operand, /, k: int = 0) -> Tensor:
    """`x` with zeros above diagonal `k` of its last two axes."""
    node = _matrices("tril", x)
    diagonal, limit = _diagonals("tril", node.shape[-2:], k, node.device)
    return wrap(pw.where(pw.less_equal(diagonal, limit), node, 0))


@spelled
def triu(x: Operand, /, k: int = 0) -> Tensor:
    """`x` with zeros below diagonal `k` of its last two axes."""
    node = _matrices("triu", x)
    diagonal, limit = _diagonals("triu", node.shape[-2:], k, node.device)
    return wrap(pw.where(pw.less_equal(limit, diagonal), node, 0))


@spelled
def meshgrid(*arrays: Operand, indexing: str = "xy") -> tuple[Tensor, ...]:
    """Each vector repeated along the axes of the others. `"xy"` swaps the first two axes."""
    if len(arrays) == 1 and isinstance(arrays[0], list | tuple):
        raise MisfitError("meshgrid takes its vectors one by one")
    require_choice("meshgrid", "indexing", indexing, ("xy", "ij"))
    vectors = [node_of("meshgrid", x) for x in arrays]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape, unit = tuple(vectors[axis].size for axis in axes), (1,) * len(axes)
    return tuple(
        _new("meshgrid", reshape(vector, with_extent(unit, axis, vector.size)), shape, False)
        for axis, vector in zip(axes, vectors, strict=True)
    )
