"""Views in other shapes and orders, and pieces of an axis."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from math import prod
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arguments import ShapeLike, as_integer, as_integers, as_shape, as_tensor
from rushlight.array.arrangement.bounds import from_front, index_node
from rushlight.array.arrangement.manipulation import narrowed, read_only, selected, windows_along
from rushlight.array.pytorch.arguments import Dims, integers, lifted, one_axis, some_axes
from rushlight.compat.spellings import ambiguous, instead_of, spelled
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.shapes import normalize_axes, normalize_axis
from rushlight.tensors.operands import Operand, wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import Diagonal

# fmt: off
__all__ = [
    "adjoint", "atleast_1d", "atleast_2d", "broadcast_tensors", "chunk", "clone", "diagonal",
    "hsplit", "movedim", "narrow", "permute", "ravel", "select", "swapdims", "t", "tensor_split",
    "transpose", "unbind", "unflatten", "unsqueeze", "vsplit",
]
# fmt: on


def clone(x: Tensor, /) -> Tensor:
    """`x.copy()`."""
    return as_tensor("clone", x).copy()


def is_contiguous(x: Tensor, /) -> bool:
    """Whether its elements are in C order, so that `view` can give it any shape."""
    return x._view is None or x._view.is_c_ordered or 0 in x.shape


def contiguous(x: Tensor, /) -> Tensor:
    """`x` itself if `is_contiguous`, and otherwise a copy, which moves no memory by itself."""
    return x if is_contiguous(x) else x.copy()


@spelled
def unsqueeze(x: Tensor, /, dim: int) -> Tensor:
    """The view with a new axis of length 1 at `dim`."""
    return rl.expand_dims(x, normalize_axis("unsqueeze", dim, x.ndim + 1))


@instead_of(rl.squeeze, Tensor.squeeze)
def squeeze(x: Tensor, /, *dims: Any, dim: Dims = None) -> Tensor:
    """The view without those of `dim` that have length 1."""
    axes = some_axes("squeeze", x, integers("squeeze", "dim", dims, dim))
    return rl.squeeze(x, [axis for axis in axes if x.shape[axis] == 1])


def permute(x: Tensor, /, *order: Any, dims: Sequence[int] | None = None) -> Tensor:
    """The view whose axis `i` is axis `dims[i]` of `x`."""
    return rl.permute_dims(x, integers("permute", "dims", order, dims))


def swapdims(x: Tensor, /, dim0: int, dim1: int) -> Tensor:
    """The view with two axes exchanged."""
    first, second = one_axis("transpose", x, dim0), one_axis("transpose", x, dim1)
    return rl.swapaxes(x, first, second) if x.ndim else x[...]


def transpose(x: Tensor, /, *dims: Any, axes: Sequence[int] | None = None, **named: int) -> Tensor:
    """PyTorch's `transpose(dim0, dim1)`, or NumPy's with an order of all the axes.

    `transpose(0, 1)` of a matrix raises, since for NumPy that changes nothing.
    """
    x = as_tensor("transpose", x)
    if axes is None and (named or len(dims) == 2):
        if not named and x.ndim == 2 and [one_axis("transpose", x, n) for n in dims] == [0, 1]:
            raise ambiguous("transpose")
        return swapdims(x, *dims, **named)
    if axes is None and not dims:
        return rl.permute_dims(x, range(x.ndim)[::-1])
    return permute(x, *dims, dims=axes, **named)


def t(x: Tensor, /) -> Tensor:
    """`x.T`."""
    return x.T


def adjoint(x: Tensor, /) -> Tensor:
    """The conjugate of `x.mT`. That of a complex tensor is read-only."""
    return read_only(rl.conj(x.mT)) if x.dtype.is_complex else x.mT


def movedim(x: Tensor, /, source: ShapeLike, destination: ShapeLike) -> Tensor:
    """The view with axes `source` at `destination`."""
    return rl.moveaxis(x, *(some_axes("movedim", x, axes) for axes in (source, destination)))


def expand(x: Tensor, /, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """The read-only view that repeats axes of length 1. A size of -1 keeps its axis as it is."""
    wanted = integers("expand", "size", sizes, size)
    known = (-1,) * (len(wanted) - x.ndim) + x.shape
    shape = [old if new == -1 else new for new, old in zip(wanted, known, strict=False)]
    if len(wanted) < x.ndim or min(shape, default=0) < 0:
        raise ShapeError(
            "expand needs a size for each axis, and -1 only for one that exists",
            got={"shape": x.shape, "size": wanted},
        )
    return rl.broadcast_to(x, shape)


def expand_as(x: Tensor, /, other: Tensor) -> Tensor:
    """`x.expand(other.shape)`."""
    return rl.broadcast_to(x, other.shape)


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """`rl.broadcast_arrays`."""
    return rl.broadcast_arrays(*tensors)


def view_as(x: Tensor, /, other: Tensor) -> Tensor:
    """`x.view(other.shape)`."""
    return x.view(other.shape)


def reshape_as(x: Tensor, /, other: Tensor) -> Tensor:
    """`x.reshape(other.shape)`."""
    return x.reshape(other.shape)


def ravel(x: Operand, /) -> Tensor:
    """The elements as a contiguous vector."""
    return contiguous(as_tensor("ravel", x)).flatten()


@spelled
def unflatten(x: Tensor, /, dim: int, sizes: Sequence[int]) -> Tensor:
    """The view with axis `dim` split into `sizes`, one of which may be -1."""
    axis, given = normalize_axis("unflatten", dim, x.ndim), as_integers("unflatten", "sizes", sizes)
    length, known = x.shape[axis], prod(n for n in given if n != -1)
    parts = [length // known if n == -1 and known else n for n in given]
    if not parts or given.count(-1) > 1 or min(parts) < 0 or prod(parts) != length:
        raise ShapeError(
            "unflatten needs sizes whose product is the length of the axis",
            got={"length": length, "sizes": given},
        )
    return rl.reshape(x, (*x.shape[:axis], *parts, *x.shape[axis + 1 :]))


def _with_axes(operation: str, rank: int, given: tuple[Any, ...]) -> Any:
    is_listed = len(given) == 1 and isinstance(given[0], tuple | list)
    tensors = [as_tensor(operation, x) for x in (given[0] if is_listed else given)]
    if is_listed and not all(isinstance(x, Tensor) for x in given[0]):
        raise DTypeError(f"{operation} takes tensors", hint="Convert a list with rl.asarray.")
    results = tuple(x if x.ndim >= rank else x[(None,) * (rank - x.ndim)] for x in tensors)
    return results[0] if len(given) == 1 and not is_listed else results


def atleast_1d(*tensors: Any) -> Any:
    """Each tensor with at least one axis."""
    return _with_axes("atleast_1d", 1, tensors)


def atleast_2d(*tensors: Any) -> Any:
    """Each tensor with at least two axes, of which the new ones come first."""
    return _with_axes("atleast_2d", 2, tensors)


@spelled
def narrow(x: Tensor, /, dim: int, start: int | Tensor, length: int) -> Tensor:
    """The view of `length` elements from `start` along `dim`."""
    axis = normalize_axis("narrow", dim, x.ndim)
    if isinstance(start, Tensor):
        start = wrap(from_front(index_node("narrow", start, x.device), x.shape[axis]))
    elif (start := as_integer("narrow", "start", start)) < 0:
        start += x.shape[axis]
    return rl.dynamic_slice(x, start, length, axis=axis)


@spelled
def select(x: Tensor, /, dim: int, index: int) -> Tensor:
    """The view of position `index` along `dim`, without that axis."""
    axis = normalize_axis("select", dim, as_tensor("select", x).ndim)
    return x[(*[slice(None)] * axis, as_integer("select", "index", index), ...)]


@spelled
def unfold(x: Tensor, /, dimension: int, size: int, step: int) -> Tensor:
    """The read-only view of windows of `size`, `step` apart. A new last axis walks each."""
    axis = one_axis("unfold", x, dimension)
    size, step = as_integer("unfold", "size", size), as_integer("unfold", "step", step)
    windows = windows_along(lifted(x), axis, size, step)
    return windows if x.ndim else windows[0]


@spelled
def diagonal(x: Operand, /, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The view of the elements at `(i, i + offset)` of two axes, along a new last one."""
    x = as_tensor("diagonal", x)
    first, second = normalize_axes("diagonal", (dim1, dim2), x.ndim)
    return selected(x, Diagonal(x.shape, first, second, as_integer("diagonal", "offset", offset)))


@spelled
def unbind(x: Tensor, /, dim: int = 0) -> tuple[Tensor, ...]:
    """The view of each position along `dim`."""
    return rl.unstack(x, axis=dim)


def _pieces(x: Tensor, axis: int, sizes: Sequence[int]) -> tuple[Tensor, ...]:
    starts = accumulate(sizes, initial=0)
    return tuple(narrowed(x, axis, at, size) for at, size in zip(starts, sizes, strict=False))


def _in_steps(length: int, size: int) -> list[int]:
    return [min(size, length - start) for start in range(0, length, size)] if length else [0]


@spelled
def split(
    x: Tensor, /, split_size: ShapeLike, *unnamed: int, dim: int | None = None
) -> tuple[Tensor, ...]:
    """Views of pieces of one size, or of those sizes, along `dim`, which must be named.

    `rl.split` without `dim=` is NumPy's, whose numbers count the pieces or say where they begin.
    """
    if dim is None or unnamed:
        raise ambiguous("split")
    axis, sizes = normalize_axis("split", dim, x.ndim), as_shape("split", split_size)
    length, is_listed = x.shape[axis], isinstance(split_size, Sequence)
    if sum(sizes) != length if is_listed else (length and not sizes[0]):
        raise ShapeError(
            "split needs a positive size, or sizes that add up to the length",
            got={"length": length, "split_size": split_size},
        )
    return _pieces(x, axis, sizes if is_listed else _in_steps(length, sizes[0]))


instead_of(rl.split, clashes=True)(split)


@spelled
def chunk(x: Tensor, /, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """Views of at most `chunks` pieces along `dim`. All but the last have one size."""
    axis, count = normalize_axis("chunk", dim, x.ndim), as_integer("chunk", "chunks", chunks)
    if count < 1:
        raise ShapeError("chunk needs a positive number of chunks", got={"chunks": count})
    length = x.shape[axis]
    return _pieces(x, axis, _in_steps(length, -(-length // count)) if length else [0] * count)


@spelled
def tensor_split(x: Tensor, /, indices_or_sections: ShapeLike, dim: int = 0) -> tuple[Tensor, ...]:
    """`rl.array_split`."""
    return tuple(rl.array_split(x, indices_or_sections, dim))


def hsplit(x: Operand, /, indices_or_sections: ShapeLike) -> tuple[Tensor, ...]:
    """`rl.split` along the columns, or along a vector."""
    x = as_tensor("hsplit", x)
    return tuple(rl.split(x, indices_or_sections, int(x.ndim > 1)))


def vsplit(x: Operand, /, indices_or_sections: ShapeLike) -> tuple[Tensor, ...]:
    """`rl.split` along the rows."""
    if (x := as_tensor("vsplit", x)).ndim < 2:
        raise ShapeError("vsplit needs at least two axes", got={"shape": x.shape})
    return tuple(rl.split(x, indices_or_sections))
