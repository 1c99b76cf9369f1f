"""Rearranging elements. Whatever NumPy gives as a view is a view here too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from math import prod

from rushlight.array.arguments import AxisLike, ShapeLike, as_integers, as_shape, as_tensor
from rushlight.compat.options import checked
from rushlight.compat.spellings import spelled
from rushlight.ir import shapes as geometry
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import AxisError, DTypeError, ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import movement
from rushlight.ir.ops.pointwise import Bitcast
from rushlight.ir.shapes import Shape, normalize_axes, normalize_axis, with_extent
from rushlight.tensors.operands import Operand, promoted, viewed, wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import Broadcasting, Reshaping, Selection, Step, Windowing

# fmt: off
__all__ = [
    "array_split", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "concat", "expand_dims",
    "flatten", "flip", "matrix_transpose", "moveaxis", "permute_dims", "reshape", "roll",
    "sliding_window_view", "split", "squeeze", "stack", "swapaxes", "unstack",
]
# fmt: on

# A model uses the same few view steps again and again, and each works out its primitive once.
_REMEMBERED_STEPS = 4096
_of_axes = lru_cache(_REMEMBERED_STEPS)(Selection.of_axes)


def selected(x: Tensor, step: Step) -> Tensor:
    """The view for a step that never needs a copy."""
    view = viewed(x, step)
    assert view is not None
    return view


def narrowed(x: Tensor, axis: int, start: int | Node, length: int) -> Tensor:
    """The view of `length` elements from `start`, which must be in range."""
    shape = x.shape
    starts = tuple([start if each == axis and length else 0 for each in range(len(shape))])
    walked, steps = tuple(range(len(shape))), (1,) * len(shape)
    return selected(x, Selection(shape, with_extent(shape, axis, length), walked, steps, starts))


@lru_cache(_REMEMBERED_STEPS)
def _reshaping(old: Shape, new: Shape) -> Reshaping:
    known, size = prod([length for length in new if length != -1]), prod(old)
    unknown = new.count(-1)
    if any(n < -1 for n in new) or unknown > 1 or (unknown and not known):
        raise ShapeError(
            "reshape takes lengths that are not negative, and one -1 if the rest decide it",
            got={"shape": old, "new shape": new},
        )
    if size % known if unknown else size != known:
        raise ShapeError(
            "reshape must keep the number of elements", got={"shape": old, "new shape": new}
        )
    return Reshaping(old, tuple([size // known if length == -1 else length for length in new]))


@checked
def reshape(x: Operand, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """The same elements, in C order, in `shape`. One length may be -1.

    The result is a view where the layout allows. `copy=False` insists, and `copy=True` forbids it.
    """
    x = as_tensor("reshape", x)
    step = _reshaping(x.shape, as_integers("reshape", "shape", shape))
    if not copy and (view := viewed(x, step)) is not None:
        return view
    if copy is False:
        raise ShapeError(
            "this layout cannot be viewed in the new shape",
            got={"shape": x.shape, "new shape": step.shape},
            hint="Use reshape, which copies when it must.",
        )
    return wrap(step.read(x._node))


@spelled
def flatten(x: Operand, /, start_axis: int = 0, end_axis: int = -1) -> Tensor:
    """Merge the axes from `start_axis` to `end_axis`, both included.

    >>> rl.flatten(rl.zeros((2, 3, 4)), 1).shape
    (2, 12)
    """
    x = as_tensor("flatten", x)
    shape = x.shape or (1,)
    first = normalize_axis("flatten", start_axis, len(shape))
    last = normalize_axis("flatten", end_axis, len(shape))
    if first > last:
        raise AxisError(
            "flatten needs its axes in order", got={"start_axis": start_axis, "end_axis": end_axis}
        )
    return reshape(x, (*shape[:first], prod(shape[first : last + 1]), *shape[last + 1 :]))


def permute_dims(x: Operand, /, axes: Sequence[int]) -> Tensor:
    """The view whose axis `i` is axis `axes[i]` of `x`."""
    x = as_tensor("permute_dims", x)
    shape = x.shape
    order = normalize_axes("permute_dims", as_integers("permute_dims", "axes", axes), len(shape))
    if len(order) != len(shape):
        raise AxisError("permute_dims needs each axis once", got={"shape": shape, "axes": axes})
    return selected(x, _of_axes(shape, order))


def swapaxes(x: Operand, /, axis1: int, axis2: int) -> Tensor:
    """The view with two axes exchanged."""
    x = as_tensor("swapaxes", x)
    shape = x.shape
    order = list(range(len(shape)))
    first = normalize_axis("swapaxes", axis1, len(shape))
    second = normalize_axis("swapaxes", axis2, len(shape))
    order[first], order[second] = second, first
    return selected(x, _of_axes(shape, tuple(order)))


def matrix_transpose(x: Operand, /) -> Tensor:
    """`(..., m, n) -> (..., n, m)`, as a view."""
    x = as_tensor("matrix_transpose", x)
    if x.ndim < 2:
        raise ShapeError("matrix_transpose needs at least two axes", got={"shape": x.shape})
    return swapaxes(x, -1, -2)


def moveaxis(x: Operand, source: ShapeLike, destination: ShapeLike, /) -> Tensor:
    """The view with axes `source` at `destination`, and the others in their order."""
    x = as_tensor("moveaxis", x)
    sources, places = (normalize_axes("moveaxis", axes, x.ndim) for axes in (source, destination))
    if len(sources) != len(places):
        raise AxisError(
            "moveaxis needs one destination for each source",
            got={"source": source, "destination": destination},
        )
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return selected(x, _of_axes(x.shape, tuple(order)))


@spelled
def expand_dims(x: Operand, /, axis: ShapeLike = 0) -> Tensor:
    """The view with a new axis of length 1 at each of the result's positions `axis`."""
    x = as_tensor("expand_dims", x)
    given = as_integers("expand_dims", "axis", axis)
    axes: list[int | None] = list(range(x.ndim))
    for place in sorted(normalize_axes("expand_dims", given, x.ndim + len(given))):
        axes.insert(place, None)
    return selected(x, _of_axes(x.shape, tuple(axes)))


def unit_axes(shape: Shape) -> tuple[int, ...]:
    return tuple([axis for axis, length in enumerate(shape) if length == 1])


@spelled
def squeeze(x: Operand, /, axis: AxisLike = None) -> Tensor:
    """The view without `axis`, which must have length 1; by default, without all such axes."""
    x = as_tensor("squeeze", x)
    shape = x.shape
    dropped = unit_axes(shape) if axis is None else normalize_axes("squeeze", axis, len(shape))
    if any(shape[each] != 1 for each in dropped):
        raise ShapeError("squeeze drops only axes of length 1", got={"shape": shape, "axis": axis})
    return selected(x, _of_axes(shape, tuple([a for a in range(len(shape)) if a not in dropped])))


@spelled
def flip(x: Operand, /, axis: AxisLike = None) -> Tensor:
    """The view with `axis` reversed; by default, with all axes reversed."""
    x = as_tensor("flip", x)
    shape = x.shape
    axes = normalize_axes("flip", axis, len(shape))
    steps = tuple([-1 if a in axes and length > 1 else 1 for a, length in enumerate(shape)])
    starts = tuple([0 if step > 0 else n - 1 for step, n in zip(steps, shape, strict=True)])
    return selected(x, Selection(shape, shape, tuple(range(len(shape))), steps, starts))


def broadcast_shapes(*shapes: ShapeLike) -> Shape:
    """The shape that all of these stretch to."""
    name = "broadcast_shapes"
    return geometry.broadcast_shapes(name, *(as_shape(name, shape) for shape in shapes))


def broadcast_to(x: Operand, /, shape: ShapeLike) -> Tensor:
    """The read-only view that repeats `x` along new leading axes and axes of length 1."""
    x = as_tensor("broadcast_to", x)
    step = Broadcasting(x.shape, as_shape("broadcast_to", shape))
    movement.Broadcast(step.shape).result_type(x._node)
    return selected(x, step)


def broadcast_arrays(*arrays: Operand) -> tuple[Tensor, ...]:
    """Read-only views of all of `arrays` in their common shape."""
    tensors = [as_tensor("broadcast_arrays", x) for x in arrays]
    shape = geometry.broadcast_shapes("broadcast_arrays", *(x.shape for x in tensors))
    return tuple(broadcast_to(x, shape) for x in tensors)


def windows_along(x: Tensor, axis: int, size: int, step: int = 1) -> Tensor:
    if not 0 <= size <= x.shape[axis] or step < 1:
        raise ShapeError(
            "windows need a size that fits their axis, and a positive step",
            got={"shape": x.shape, "axis": axis, "size": size, "step": step},
        )
    return selected(x, Windowing(x.shape, axis, size, step))


@spelled
def sliding_window_view(x: Operand, /, window_shape: ShapeLike, axis: AxisLike = None) -> Tensor:
    """The read-only view of every window along `axis`, by default along all axes.

    Those axes count the windows, and new last ones walk each window.

    >>> rl.sliding_window_view(rl.arange(4), 3).tolist()
    [[0, 1, 2], [1, 2, 3]]
    """
    name = "sliding_window_view"
    x, sizes = as_tensor(name, x), as_shape(name, window_shape)
    given = range(x.ndim) if axis is None else as_integers(name, "axis", axis)
    axes = [normalize_axis(name, each, x.ndim) for each in given]
    if len(axes) != len(sizes):
        raise ShapeError(
            f"{name} needs one length for each axis",
            got={"shape": x.shape, "window_shape": sizes, "axis": axis},
        )
    for each, size in zip(axes, sizes, strict=True):
        x = windows_along(x, each, size)
    return x


class _ReadOnly(Broadcasting):
    def write(self, source: Node, value: Node) -> Node:
        raise ValueError(
            "parts such as .real and .imag are read-only. Assign to the whole tensor, or a .copy()."
        )


def read_only(part: Tensor) -> Tensor:
    """What NumPy gives as a view, but is none here: a write must raise rather than be lost."""
    return selected(part, _ReadOnly(part.shape, part.shape))


def reinterpreted(x: Tensor, dtype: DType) -> Tensor:
    """The bits of `x` as another real dtype of the same size."""
    if dtype is x.dtype:
        return x[...]
    if dtype.itemsize != x.dtype.itemsize or {dtype.kind, x.dtype.kind} & {"bool", "complex"}:
        raise DTypeError(
            "view needs a real dtype of the same size", got={"tensor": x.dtype, "dtype": dtype}
        )
    return read_only(wrap(Bitcast(dtype)(x._node)))


def is_read_only(x: Tensor) -> bool:
    return any(isinstance(step, Broadcasting | Windowing) for step in x._full_view().steps)


def _pieces(operation: str, arrays: Sequence[Operand] | Tensor, axis: object) -> list[Node]:
    if isinstance(axis, Tensor) and axis.shape:
        raise DTypeError(f"{operation} takes one list", hint=f"Use rl.{operation}([a, b]).")
    if not isinstance(arrays, Sequence | Tensor):
        raise DTypeError(f"{operation} needs a list or tuple, not {type(arrays).__name__}")
    if len(arrays) == 0:
        raise ShapeError(f"{operation} needs at least one tensor")
    return promoted(operation, *arrays)


def joined(pieces: Sequence[Node], axis: int) -> Node:
    """`Concat` without the empty pieces, once their shapes have been checked."""
    concatenate = movement.Concat(axis)
    kept = [piece for piece in pieces if piece.shape[axis : axis + 1] != (0,) or piece.tracked]
    if len(kept) < len(pieces):
        concatenate.result_type(*pieces)
    return concatenate(*kept) if len(kept) > 1 else (kept or pieces)[0]


@spelled
def concat(arrays: Sequence[Operand], /, axis: int | None = 0) -> Tensor:
    """Join along an existing axis. With `axis=None`, flatten each first."""
    pieces = _pieces("concat", arrays, axis)
    if axis is None:
        pieces, axis = [movement.reshape(piece, (piece.size,)) for piece in pieces], 0
    return wrap(joined(pieces, normalize_axis("concat", axis, pieces[0].ndim)))


@spelled
def stack(arrays: Sequence[Operand], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    pieces = _pieces("stack", arrays, axis)
    shape = pieces[0].shape
    for piece in pieces:
        if piece.shape != shape:
            raise ShapeError(
                "stack needs equal shapes", got={"shapes": f"{shape} and {piece.shape}"}
            )
    axis = normalize_axis("stack", axis, len(shape) + 1)
    expanded = movement.Reshape((*shape[:axis], 1, *shape[axis:]))
    return wrap(joined([expanded(piece) for piece in pieces], axis))


@spelled
def unstack(x: Operand, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The view `x[i, ...]` along `axis`, for each `i`."""
    x = as_tensor("unstack", x)
    axis = normalize_axis("unstack", axis, x.ndim)
    return tuple(x[(*[slice(None)] * axis, i, ...)] for i in range(x.shape[axis]))


def _split(operation: str, x: Operand, sections: ShapeLike, axis: int) -> list[Tensor]:
    x = as_tensor(operation, x)
    axis = normalize_axis(operation, axis, x.ndim)
    length, cuts = x.shape[axis], as_integers(operation, "indices_or_sections", sections)
    if not isinstance(sections, Sequence) and not getattr(sections, "ndim", 0):
        (count,) = cuts
        if count < 1 or (operation == "split" and length % count):
            raise ShapeError(
                f"{operation} cannot cut a length of {length} into {count} equal pieces",
                hint="The number counts pieces, not their length; array_split allows unequal ones.",
            )
        cuts = tuple(i * (length // count) + min(i, length % count) for i in range(1, count))
    ranges = [range(length)[a:b] for a, b in zip((0, *cuts), (*cuts, length), strict=True)]
    return [narrowed(x, axis, piece.start, len(piece)) for piece in ranges]


@spelled
def split(x: Operand, /, indices_or_sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    """Views of that many equal pieces, or of the pieces between those positions.

    >>> [piece.tolist() for piece in rl.split(rl.arange(5), [1, 3])]
    [[0], [1, 2], [3, 4]]
    """
    return _split("split", x, indices_or_sections, axis)


@spelled
def array_split(x: Operand, /, indices_or_sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    """`split`, where the first pieces are one longer if the length does not divide."""
    return _split("array_split", x, indices_or_sections, axis)


@spelled
def roll(x: Operand, /, shift: ShapeLike, axis: AxisLike = None) -> Tensor:
    """Move elements `shift` places along `axis`; those that fall off come back at the start."""
    x = as_tensor("roll", x)
    node, shifts = x._node, as_integers("roll", "shift", shift)
    if axis is None:
        node, axis = movement.reshape(node, (node.size,)), 0
    axes = as_integers("roll", "axis", axis)
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError("roll needs one shift for each axis", got={"shift": shift, "axis": axis})
    for turn in range(len(axes) if len(shifts) == 1 else len(shifts)):
        along = normalize_axis("roll", axes[turn % len(axes)], node.ndim)
        length = node.shape[along]
        if tail := length and shifts[turn % len(shifts)] % length:
            back = movement.narrow(node, along, length - tail, tail)
            node = joined([back, movement.narrow(node, along, 0, length - tail)], along)
    return wrap(movement.reshape(node, x.shape))


class AxisIterator:
    """Views of each position along an axis, which they keep at length 1.

    It can be consumed from both ends, which share one range.

    >>> pieces = rl.arange(3).iter_dim(0)
    >>> pieces.next_back().tolist(), next(pieces).tolist(), len(pieces)
    ([2], [0], 1)
    """

    def __init__(self, x: Tensor, axis: int) -> None:
        self._x, self._axis = x, normalize_axis("iter_dim", axis, x.ndim)
        self._left = range(x.shape[self._axis])

    def __iter__(self) -> AxisIterator:
        return self

    def __len__(self) -> int:
        return len(self._left)

    def __next__(self) -> Tensor:
        if not self._left:
            raise StopIteration
        position, self._left = self._left[0], self._left[1:]
        return narrowed(self._x, self._axis, position, 1)

    def next_back(self) -> Tensor:
        """The last piece that is left."""
        if not self._left:
            raise StopIteration
        position, self._left = self._left[-1], self._left[:-1]
        return narrowed(self._x, self._axis, position, 1)

    def __reversed__(self) -> Iterator[Tensor]:
        while self._left:
            yield self.next_back()
