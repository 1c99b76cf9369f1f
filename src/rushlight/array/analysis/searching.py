"""Finding elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from rushlight.array.analysis.statistics import node_and_axes, reduced
from rushlight.array.arguments import require_choice, require_real
from rushlight.array.arrangement.indexing import take_along_axis
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import bool_, int64
from rushlight.ir.errors import ShapeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.sorting import SearchSorted
from rushlight.ir.ops.identities import InRange, detached
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import zeros
from rushlight.ir.ops.reductions import Extremum, Max, Min, arg_extremum
from rushlight.ir.shapes import Shape
from rushlight.lazy.exchange import read, upload
from rushlight.tensors.operands import Operand, common_device, node_of, promoted, wrap
from rushlight.tensors.tensor import Tensor

__all__ = ["argmax", "argmin", "argwhere", "nonzero", "searchsorted", "where"]


def _position_of(
    operation: str, kind: type[Extremum], x: Operand, axis: int | None, keepdims: bool
) -> Tensor:
    node, axes = node_and_axes(operation, x, axis)
    node = detached(require_real(operation, node))
    if any(node.shape[each] == 0 for each in axes):
        raise ShapeError(
            f"{operation} needs at least one element", got={"shape": node.shape, "axis": axis}
        )
    found = arg_extremum(kind(axes), node) if axes else zeros(node.shape, node, int64)
    return reduced(found, axes, keepdims)


@spelled
def argmax(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element, or of the first NaN. With no axis it is flat."""
    return _position_of("argmax", Max, x, axis, keepdims)


@spelled
def argmin(x: Operand, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element, or of the first NaN. With no axis it is flat."""
    return _position_of("argmin", Min, x, axis, keepdims)


@spelled
def where(condition: Operand, x1: Operand, x2: Operand, /) -> Tensor:
    """`x1` where `condition` holds, and `x2` elsewhere. The other sends no NaN to the gradient.

    >>> x = rl.tensor([-1.0, 4.0])
    >>> rl.where(x > 0, x, 0).tolist()
    [0.0, 4.0]
    """
    if isinstance(x1, Tensor) or isinstance(x2, Tensor):
        a, b = promoted("where", x1, x2)
    else:
        # A boolean changes no dtype, but takes the numbers to its device.
        a, b, _ = promoted("where", x1, x2, wrap(pw.cast(node_of("where", condition), bool_)))
    if isinstance(condition, Tensor):
        chosen = condition._node
        if chosen.device != a.device:
            common_device("where", chosen, a)
    else:
        chosen = upload(np.asarray(condition), a.device)
    return wrap(pw.where(detached(pw.cast(chosen, bool_)), a, b))


@spelled
def nonzero(x: Operand, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the nonzero elements. It reads `x` at once."""
    node = node_of("nonzero", x)
    if not node.shape:
        raise ShapeError("nonzero needs at least one axis", hint="Reshape it to (1,).")
    found = np.nonzero(read(pw.cast(node, bool_)))
    return tuple(
        wrap(InRange(length)(upload(indices, node.device)))
        for length, indices in zip(node.shape, found, strict=True)
    )


def argwhere(x: Operand, /) -> Tensor:
    """`(count, x.ndim)`: the index of each nonzero element. It reads `x` at once."""
    node = node_of("argwhere", x)
    return wrap(upload(np.argwhere(read(pw.cast(node, bool_))).astype(np.int64), node.device))


def bisect(rows: Node, shape: Shape, is_before: Callable[[Node], Node], answers: int) -> Node:
    """For each element of `shape`, how many of its row come before it: fewer than `answers`."""
    passed, undecided = zeros(shape, rows, int64), answers
    while undecided > 1:
        half = undecided // 2
        beyond = is_before(Gather(rows.ndim - 1)(rows, passed + (half - 1)))
        passed, undecided = pw.where(beyond, passed + half, passed), undecided - half
    return passed


@spelled
def searchsorted(
    x1: Operand, x2: Operand, /, side: Literal["left", "right"] = "left", sorter: Any = None
) -> Tensor:
    """Where each of `x2` would go in the sorted vector `x1`: before equal elements, or after.

    With more axes, `(*batch, n), (*batch, m) -> (*batch, m)` searches each row for its own values.
    If `x1` is not sorted, `sorter` holds the indices that sort it.

    >>> rl.searchsorted(rl.tensor([[1, 3, 5], [2, 4, 6]]), rl.tensor([[4], [4]])).tolist()
    [[2], [1]]
    """
    require_choice("searchsorted", "side", side, ("left", "right"))
    shape = node_of("searchsorted", x1).shape
    if sorter is not None and shape:
        x1 = take_along_axis(x1, sorter)
    rows, values = (detached(x) for x in promoted("searchsorted", x1, x2))
    require_real("searchsorted", rows)
    if not shape or rows.shape != shape or (rows.ndim > 1 and values.shape[:-1] != shape[:-1]):
        raise ShapeError(
            "searchsorted needs a vector, or a row for each row of values, and any sorter alike",
            got={"x1": shape, "sorted": rows.shape, "x2": values.shape},
        )
    answers = shape[-1] + 1
    if rows.ndim == 1:
        return wrap(InRange(answers)(SearchSorted(side)(rows, values)))

    def is_before(x: Node) -> Node:
        low, high = (x, values) if side == "left" else (values, x)
        is_less = pw.less(low, high) | (pw.equal(low, low) & pw.not_equal(high, high))
        return is_less if side == "left" else ~is_less

    return wrap(InRange(answers)(bisect(rows, values.shape, is_before, answers)))
