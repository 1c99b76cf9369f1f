"""Host calls: the primitives that a back end hands to NumPy.

Those are each `HostCall`, and any arithmetic on complex numbers, for which there are no kernels.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.ir.conversion import convert, number_as_array
from rushlight.ir.dtypes import as_dtype
from rushlight.ir.node import Node
from rushlight.ir.ops import movement, pointwise, reductions
from rushlight.ir.ops.contractions import Contract
from rushlight.ir.ops.identities import Identity
from rushlight.ir.ops.indexing import Gather, Scatter
from rushlight.ir.ops.sources import Constant, Scalar
from rushlight.ir.ops.windows import Fold
from rushlight.ir.primitive import HostCall, MultiPrimitive, Primitive, types_of
from rushlight.ir.shapes import with_extent

Array = NDArray[Any]

_UFUNCS: dict[Primitive, np.ufunc] = {
    pointwise.add: np.add,
    pointwise.multiply: np.multiply,
    pointwise.maximum: np.maximum,
    pointwise.minimum: np.minimum,
}


def call(node: Node, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
    """Compute `node` into `outputs`."""
    with np.errstate(all="ignore"):
        results = as_declared(node, compute(node.op, node, *inputs))
        for output, result in zip(outputs, results, strict=True):
            output[...] = result


def as_declared(node: Node, found: Any) -> list[Array]:
    """What a rule `found`, as one array of the right dtype for each result of `node`."""
    arrays = []
    results = found if isinstance(node.op, MultiPrimitive) else [found]
    for array, (shape, dtype) in zip(map(np.asarray, results), types_of(node), strict=True):
        assert array.shape == shape, f"{node} gave shape {array.shape}"
        arrays.append(array if array.dtype == dtype.numpy else convert(array, dtype))
    return arrays


def wide(x: Array) -> Array:
    """`x` in the type that sums of it are accumulated in."""
    dtype = as_dtype(x.dtype)
    return x.astype(
        np.float64 if dtype.is_float else np.complex128 if dtype.is_complex else x.dtype, copy=False
    )


def trailing(x: Array, key: Iterable[int | slice]) -> Array:
    """A view of `x` with `key` applied to its last axes."""
    whole: tuple[Any, ...] = (..., *key)
    return np.asarray(x[whole])


def _complex(a: Array, b: Array) -> Array:
    z = np.empty(np.broadcast_shapes(a.shape, b.shape), np.result_type(a, np.complex64))
    z.real, z.imag = a, b
    return z


_ARITHMETIC = """add subtract negative multiply divide abs sign where rint sqrt equal not_equal real
    imag conj"""
TRANSCENDENTAL = """power exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh"""

# The rows of the pointwise table that take or give complex numbers.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _ARITHMETIC.split() + TRANSCENDENTAL.split()},
    "scale": lambda a, b: np.where(a == 0, a, a * b),
    "complex": _complex,
}


@singledispatch
def compute(op: Primitive, node: Node, *inputs: Any) -> Any:
    """The result of `op`, possibly in a wider dtype than `node` has."""
    raise NotImplementedError(f"there is no NumPy rule for {op.name}")


@compute.register
def _pointwise(op: pointwise.Pointwise, node: Node, *inputs: Array) -> Any:
    return FUNCTIONS[op.name](*inputs)


@compute.register
def _scalar(op: Scalar, node: Node) -> Array:
    return number_as_array(node.data, node.dtype)


@compute.register
def _constant(op: Constant, node: Node) -> Array:
    return number_as_array(op.value, node.dtype)


@compute.register
def _identity(op: Identity, node: Node, x: Array, *others: Array) -> Array:
    return x


@compute.register
def _host_call(op: HostCall, node: Node, *inputs: Array) -> Any:
    return op.compute(*inputs)


@compute.register
def _cast(op: pointwise.Cast, node: Node, x: Array) -> Array:
    return convert(x, op.dtype)


@compute.register
def _bitcast(op: pointwise.Bitcast, node: Node, x: Array) -> Array:
    return x.view(op.dtype.numpy)


@compute.register
def _slice(op: movement.Slice, node: Node, x: Array, *starts: Array) -> Array:
    if 0 in op.shape:
        return np.empty(op.shape, x.dtype)
    begins = dict(zip(op.offset_axes, map(int, starts), strict=True))
    walks = dict(zip(op.axes, zip(op.shape, op.steps, strict=True), strict=True))
    key: list[Any] = []
    for axis in range(x.ndim):
        start = begins.get(axis, 0)
        length, step = walks.get(axis, (1, 1))
        stop = start + length * step
        key.append(slice(start, None if stop < 0 else stop, step))
    walked = [axis for axis in op.axes if axis is not None]
    fixed = [axis for axis in range(x.ndim) if axis not in walked]
    return x[(*key, ...)].transpose(walked + fixed).reshape(op.shape)


@compute.register
def _slice_update(
    op: movement.SliceUpdate, node: Node, x: Array, update: Array, *starts: Array
) -> Array:
    result = np.array(x)
    _slice(op.region, node, result, *starts)[...] = update
    return result


@compute.register
def _pad(op: movement.Pad, node: Node, x: Array) -> Array:
    result = np.full(node.shape, number_as_array(op.fill, node.dtype))
    inside = (slice(before, before + n) for (before, _), n in zip(op.widths, x.shape, strict=True))
    result[tuple(inside)] = x
    return result


@compute.register
def _concat(op: movement.Concat, node: Node, *pieces: Array) -> Array:
    return np.concatenate(pieces, op.axis)


@compute.register
def _fold(op: Fold, node: Node, x: Array) -> Array:
    x, windows = wide(x), op.windows
    result, counts = np.zeros(node.shape, x.dtype), windows.counts(op.lengths)
    for tap in np.ndindex(windows.size):
        walks = zip(tap, windows.dilation, counts, windows.stride, strict=True)
        where = (slice(i * gap, i * gap + count * step, step) for i, gap, count, step in walks)
        trailing(result, where)[...] += trailing(x, tap)
    return result


@compute.register
def _reduce(op: reductions.Reduction, node: Node, x: Array) -> Any:
    x = wide(x)
    return _UFUNCS[op.combine].reduce(x, op.axes, x.dtype, keepdims=True)


@compute.register
def _scan(op: reductions.Scan, node: Node, x: Array) -> Any:
    x = wide(x)
    return _UFUNCS[op.combine].accumulate(x, op.axis, x.dtype)


@compute.register
def _gather(op: Gather, node: Node, x: Array, indices: Array) -> Array:
    if node.size == 0:
        return np.empty(node.shape, x.dtype)
    x = np.broadcast_to(x, with_extent(node.shape, op.axis, x.shape[op.axis]))
    return np.take_along_axis(x, indices, op.axis)


@compute.register
def _scatter(op: Scatter, node: Node, x: Array, indices: Array, updates: Array) -> Array:
    key: list[Any] = list(np.indices(updates.shape, sparse=True))
    key[op.axis] = np.broadcast_to(indices, updates.shape)
    if op.mode != "set":
        result = np.array(wide(x))
        _UFUNCS[pointwise.TABLE[op.mode]].at(result, tuple(key), wide(updates))
    else:
        result = np.array(x)
        # NumPy may visit repeated indices in any order unless they are one flat array.
        places = [np.broadcast_to(part, updates.shape).ravel() for part in key]
        result[tuple(places)] = updates.ravel()
    return result


@compute.register
def _contract(op: Contract, node: Node, a: Array, b: Array) -> Any:
    full = np.broadcast_shapes(a.shape, b.shape)
    labels = list(range(a.ndim))
    kept = [axis for axis in labels if axis not in op.axes]
    # An operand of length 1 on a summed axis still counts once for each element of the other.
    a, b = (
        np.broadcast_to(wide(x), [full[i] if i in op.axes else x.shape[i] for i in labels])
        for x in (a, b)
    )
    return np.einsum(a, labels, b, labels, kept, optimize=True).reshape(node.shape)
