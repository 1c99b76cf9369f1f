"""`x[key]` and `x[key] = value`, for every kind of key that NumPy takes."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from rushlight.array.arrangement.bounds import checked_along, from_front, host_indices, index_node
from rushlight.array.arrangement.manipulation import selected
from rushlight.array.creation import fill_node
from rushlight.ir.dtypes import bool_
from rushlight.ir.errors import IndexingError, ShapeError, TraceError
from rushlight.ir.modes import active_trace, grad_enabled
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.indexing import Gather, Scatter
from rushlight.ir.ops.movement import broadcast, permute, reshape
from rushlight.ir.shapes import Axes, Shape, broadcast_shapes, inverse
from rushlight.ir.symbols import opaque, pinned
from rushlight.ir.tracer import substitutable
from rushlight.lazy.evaluation import evaluate
from rushlight.lazy.exchange import read, stored_base, upload
from rushlight.runtime.devices import backend
from rushlight.tensors.operands import common_device, wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import Selection


@dataclass(slots=True)
class _Key:
    """A key taken apart: first `selection`, then the arrays, each on some of its axes."""

    selection: Selection
    # Checked int64 indices into one axis, or a mask over as many axes as it has.
    arrays: list[tuple[Node, Axes]]
    # Where the axes of the arrays' common shape go in the result.
    place: int
    is_element: bool


def _parts(key: Any, device: str) -> list[Any]:
    """Each part of `key` as an int, a slice, `None`, `...` or a node."""
    parts: list[Any] = []
    for part in key if isinstance(key, tuple) else (key,):
        if type(part) is int or type(part) is slice or part is None or part is ...:
            parts.append(part)
        elif isinstance(part, Tensor):
            is_mask = part.dtype is bool_ and part.device == device
            parts.append(detached(part._node) if is_mask else index_node("indexing", part, device))
        elif hasattr(part, "__index__") and not isinstance(part, bool) and np.ndim(part) == 0:
            is_array = isinstance(part, np.ndarray)
            parts.append(upload(host_indices("indexing", part), device) if is_array else int(part))
        else:
            parts.append(upload(host_indices("indexing", part), device))
    return parts


def _axes_used(part: Any) -> int:
    if type(part) is Node:
        return len(part.shape) if part.dtype is bool_ else 1
    return 0 if part is None or part is ... else 1


def _parse(x: Tensor, key: Any) -> _Key:
    source, parts = x.shape, _parts(key, x.device)
    spare = len(source) - sum(map(_axes_used, parts))
    ellipses = parts.count(...)
    if spare < 0:
        raise IndexingError(
            f"too many indices for shape {source}", got={"axes": len(source) - spare}
        )
    if ellipses > 1:
        raise IndexingError("an index can have only one ellipsis")
    is_element = not spare and all(type(part) is int for part in parts)

    walks: list[tuple[int | None, int, int]] = []  # The source axis, length and step of each axis.
    starts, arrays = [0] * len(source), []
    advanced: list[int] = []
    place = axis = 0
    for turn, part in enumerate(parts if ellipses else (*parts, ...)):
        if type(part) is slice:
            starts[axis], length, step = _walk(part, source[axis])
            walks.append((axis, length, step))
            axis += 1
        elif part is ...:
            walks += [(each, source[each], 1) for each in range(axis, axis + spare)]
            axis += spare
        elif part is None:
            walks.append((None, 1, 1))
        else:
            # Beside an array, an integer counts as one when the result's axes are ordered.
            place = place if advanced else len(walks)
            advanced.append(turn)
            used = _axes_used(part)
            if type(part) is int:
                starts[axis] = _position(part, axis, source[axis])
            else:
                part = _checked(part, axis, source)
                covered = [(each, source[each], 1) for each in range(axis, axis + used)]
                arrays.append((part, tuple(range(len(walks), len(walks) + max(used, 1)))))
                walks += covered or [(None, 1, 1)]
            axis += used
    if advanced and advanced[-1] - advanced[0] >= len(advanced):
        place = 0
    axes, shape, steps = zip(*walks, strict=True) if walks else ((), (), ())
    return _Key(Selection(source, shape, axes, steps, tuple(starts)), arrays, place, is_element)


def _walk(part: slice, length: int) -> tuple[int, int, int]:
    """The start, the length and the step of a slice."""
    if part.start is None and part.stop is None and part.step is None:
        return 0, length, 1
    start, count, step = _clipped(part.start, part.stop, part.step, length)
    return start, count, pinned(step)


@substitutable
@opaque
def _clipped(start: Any, stop: Any, step: Any, length: int) -> tuple[int, int, int]:
    walk = range(*_bounds(slice(start, stop, step), length))
    return walk.start if walk else 0, len(walk), walk.step if len(walk) > 1 else 1


def _bounds(part: slice, length: int) -> tuple[int, int, int]:
    try:
        return part.indices(length)
    except TypeError:
        raise TypeError(f"slice bounds must be integers or None; got {part}") from None
    except TraceError as error:
        raise TraceError(
            f"{error} For a slice that starts at a tensor, use rl.dynamic_slice."
        ) from None


def _position(index: int, axis: int, length: int) -> int:
    if not -length <= index < length:
        raise IndexingError(f"index {index} is out of range for axis {axis} of length {length}")
    return index % length


def _checked(array: Node, axis: int, source: Shape) -> Node:
    if array.dtype is not bool_:
        return checked_along(array, axis, source[axis])
    covered = source[axis : axis + array.ndim]
    if any(length not in (0, wanted) for length, wanted in zip(array.shape, covered, strict=True)):
        raise IndexingError(
            "a boolean index needs the lengths of the axes that it covers",
            got={"index": array.shape, "axes": covered},
        )
    return array


class _Table:
    """A selection as `(*before, rows, *after)`, where all the axes with an array make the rows."""

    def __init__(self, key: _Key) -> None:
        shape = key.selection.shape
        indexed = [axis for _, axes in key.arrays for axis in axes]
        others = [axis for axis in range(len(shape)) if axis not in indexed]
        self.key, self.axis = key, key.place
        self.order = (*others[: self.axis], *indexed, *others[self.axis :])
        self.before = tuple([shape[axis] for axis in others[: self.axis]])
        self.after = tuple([shape[axis] for axis in others[self.axis :]])
        self.rows = prod([shape[axis] for axis in indexed])

    def around(self, *middle: int) -> Shape:
        return (*self.before, *middle, *self.after)

    def of(self, selection: Node) -> Node:
        return reshape(permute(selection, self.order), self.around(self.rows))

    def undo(self, table: Node) -> Node:
        permuted = tuple([self.key.selection.shape[axis] for axis in self.order])
        return permute(reshape(table, permuted), inverse(self.order))

    def along_rows(self, values: Node) -> Node:
        return reshape(values, (*(1,) * len(self.before), values.size, *(1,) * len(self.after)))

    def row_indices(self) -> Node:
        """The row that the arrays pick, in their common shape."""
        arrays = [
            upload(np.flatnonzero(read(x)), x.device, share=True) if x.dtype is bool_ else x
            for x, _ in self.key.arrays
        ]
        if len(arrays) == 1:
            return arrays[0]
        try:
            broadcast_shapes("indexing", *(array.shape for array in arrays))
        except ShapeError as error:
            raise IndexingError(str(error)) from None
        rows = None
        for array, (_, axes) in zip(arrays, self.key.arrays, strict=True):
            length = prod([self.key.selection.shape[axis] for axis in axes])
            array = from_front(array, length)
            rows = array if rows is None else rows * length + array
        assert rows is not None
        return rows


def get_item(x: Tensor, key: Any) -> Tensor:
    parsed = _parse(x, key)
    if parsed.is_element:
        element = wrap(_snapshot(parsed.selection.read(x._node)))
        element._is_element = True
        return element
    if not parsed.arrays:
        return selected(x, parsed.selection)
    table = _Table(parsed)
    rows = table.row_indices()
    picked = Gather(table.axis)(table.of(parsed.selection.read(x._node)), table.along_rows(rows))
    return wrap(reshape(picked, table.around(*rows.shape)))


def _snapshot(element: Node) -> Node:
    """An element of stored data is copied now, so that it keeps no large buffer from reuse."""
    if active_trace.get() is None and not element.tracked and stored_base(element):
        if backend(element.device).is_host:
            return upload(read(element), element.device)
        evaluate([element])  # This only queues the copy, where a read would wait for the device.
    return element


def refuse_snapshot(x: Tensor) -> None:
    """An element takes no assignment, as in NumPy, unless it has been made a leaf of its own."""
    if not x.shape and getattr(x, "_is_element", False) and not x._cell.is_variable:
        raise TypeError(
            "an element such as x[i] is a snapshot, so a write to it would not reach x. "
            "Write to the view x[i, ...], or to x[i].copy()."
        )


def set_item(x: Tensor, key: Any, value: Any) -> None:
    refuse_snapshot(x)
    parsed = _parse(x, key)
    target = Tensor._on(x._cell, x._full_view().then(parsed.selection))
    if isinstance(value, Tensor):
        if not parsed.arrays and _shows_same_place(value, target):
            return  # The second half of `x[key] += y`, whose first half wrote through the view.
        if value.device != x.device:
            common_device("assignment", x, value)
    given = fill_node("assignment", value, x.dtype, x.device)
    if not parsed.arrays:
        target._write(_fitted(given, parsed.selection.shape))
        return

    table = _Table(parsed)
    old, (first, _) = table.of(parsed.selection.read(x._node)), parsed.arrays[0]
    along_rows = given.shape[: max(given.ndim - len(table.after), 0)][-1:]
    if (
        len(parsed.arrays) == 1
        and first.size == table.rows
        and first.dtype is bool_
        and along_rows in ((), (1,))
    ):
        # One value for all the chosen rows needs no count of them, so the mask stays unread.
        new = pw.where(table.along_rows(first), _fitted(given, table.around(1)), old)
    else:
        rows = table.row_indices()
        updates = reshape(_fitted(given, table.around(*rows.shape)), table.around(rows.size))
        new = Scatter(table.axis, "set")(old, table.along_rows(rows), updates)
    target._write(table.undo(new), given)


def _fitted(value: Node, shape: Shape) -> Node:
    """`value` broadcast to `shape`, after dropping extra leading axes of length 1."""
    if value.shape == shape:
        return value
    extra = max(value.ndim - len(shape), 0)
    pairs = zip(reversed(value.shape), reversed(shape), strict=False)
    if prod(value.shape[:extra]) != 1 or any(old not in (1, new) for old, new in pairs):
        raise ShapeError(
            "assignment needs a value that broadcasts to the selection",
            got={"value": value.shape, "selection": shape},
        )
    return broadcast(reshape(value, value.shape[extra:]), shape)


def _shows_same_place(value: Tensor, target: Tensor) -> bool:
    # An alias has another history, which an assignment would have to record.
    is_comparable = value._cell is target._cell or not grad_enabled.get()
    return is_comparable and target._shows_same_values(value)
