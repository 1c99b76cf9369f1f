"""Sparse gradients: rows of a table, each with its index, where those at one index add up.

A table keeps the two as the gradients of two cells beside its own, so that traces follow them as
they follow any `.grad`. It is in one of these states:

| Its own gradient | `indices` | `values` | |
|---|---|---|---|
| or `None` | | | Dense |
| | yes | yes | Sparse |
| yes | yes | | Sparse, but written to as a whole, so only the indices are left |
"""

from __future__ import annotations

from typing import NamedTuple
from weakref import ref

from rushlight.ir.dtypes import bool_, int64
from rushlight.ir.modes import grad_enabled, setting
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.composites.sparse import Lookup, SparseRows
from rushlight.ir.ops.host.sorting import Argsort
from rushlight.ir.ops.identities import Copy, Detach, detached
from rushlight.ir.ops.indexing import Gather, Scatter
from rushlight.ir.ops.movement import Concat, narrow, pad, positions, reshape, zeros
from rushlight.ir.ops.reductions import CumulativeSum, Max
from rushlight.ir.ops.sources import constant
from rushlight.tensors.cell import Cell, RowCells
from rushlight.tensors.grads import cell_grad, set_cell_grad
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import ViewChain


class Rows(NamedTuple):
    """A sparse gradient: `indices` of shape `(n, 1)`, and `values` of shape `(n, width)`."""

    indices: Tensor
    values: Tensor


class SparseGradient(Tensor):
    """What `.grad` gives for a sparse gradient. Using it as a tensor costs the whole table."""

    __slots__ = ()
    is_sparse = True

    def to_dense(self) -> Tensor:
        """The same values as an ordinary tensor."""
        return wrap(self._node)


class _Shown(Cell):
    """The cell of a `SparseGradient`. It becomes the table's own if a write may follow."""

    __slots__ = ("rows", "table")
    rows: Rows
    table: ref[Cell]

    def replace(self, node: Node) -> None:
        self._take_over()
        super().replace(node)

    def alias(self, view: ViewChain) -> Cell:
        self._take_over()
        return super().alias(view)

    def _take_over(self) -> None:
        table = self.table()
        if table and table.sparse and cell_grad(table.sparse.values) is self.rows.values:
            set_cell_grad(table.sparse.values, None)
            set_cell_grad(table, Tensor._on(self, None))


def _row_cells(table: Cell) -> RowCells:
    if table.sparse is None:
        nodes = [constant(0, int64, table.node.device) for _ in RowCells._fields]
        for node in nodes:
            node.serial = 0  # The cells outlast any trace that is running.
        table.sparse = RowCells(*map(Cell, nodes))
    return table.sparse


def look_up(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]` for indices that are in range, with a sparse gradient."""
    if table._cell.is_variable:
        _row_cells(table._cell)
    rows = Lookup()(table._node, reshape(indices._node, (indices._node.size, 1)))
    return wrap(reshape(rows, (*indices.shape, table.shape[1])))


def is_sparse(x: Tensor) -> bool:
    """Whether the gradient of `x` is sparse."""
    return x._cell.sparse is not None and cell_grad(x._cell.sparse.indices) is not None


def rows_of(x: Tensor) -> Rows | None:
    """The gradient of `x` if it is sparse. Writing to its values changes the gradient."""
    if not is_sparse(x):
        return None
    table = x._cell
    if (dense := cell_grad(table)) is not None:
        _store(table, *_in_full(_indices(table), dense._node))
    return _held(table)


def set_rows(x: Tensor, indices: Tensor, values: Tensor) -> None:
    """Give `x` a sparse gradient."""
    _store(x._cell, indices._node, values._node)


def _held(table: Cell) -> Rows | None:
    indices, values = map(cell_grad, table.sparse) if table.sparse else (None, None)
    return None if indices is None or values is None else Rows(indices, values)


def _indices(table: Cell) -> Node:
    indices = cell_grad(_row_cells(table).indices)
    assert indices is not None
    return indices._node


def _store(table: Cell, indices: Node, values: Node) -> None:
    set_cell_grad(table, None)
    for cell, node in zip(_row_cells(table), (indices, values), strict=True):
        set_cell_grad(cell, wrap(node))


def _in_full(indices: Node, dense: Node) -> tuple[Node, Node]:
    """`dense` as rows. Each that is neither among `indices` nor nonzero adds 0 to one that is."""
    column = (dense.shape[0], 1)
    named = Scatter(0, "set")(zeros(column, dense, bool_), indices, pw.equal(indices, indices))
    touched = named | Max((1,))(pw.not_equal(dense, 0))
    own = positions(column, 0, dense.device)
    return pw.where(touched, own, Max((0,))(pw.where(touched, own, 0))), dense


def shown(table: Cell) -> Tensor | None:
    """The `.grad` of a table that has no dense one."""
    if (rows := _held(table)) is None:
        return None
    with setting(grad_enabled, rows.values.requires_grad):
        cell = _Shown(SparseRows(table.node.shape[0])(rows.indices._node, rows.values._node))
    cell.rows, cell.table = rows, ref(table)
    return SparseGradient._on(cell, None)


def assign(table: Cell, value: Tensor | None) -> None:
    """`table.grad = value`, for a table that has had sparse gradients or is given one."""
    source = None if value is None or value._view is not None else value._cell
    if isinstance(source, _Shown):
        if (own := cell_grad(table)) is not None and own._cell is source:
            return  # As `table.grad *= 2` ends.
        if isinstance(source.node.op, SparseRows) and source.node.inputs:
            return _store(table, *source.node.inputs)
    set_cell_grad(table, value)
    for cell in table.sparse or ():
        set_cell_grad(cell, None)


def clear_rows(table: Cell) -> None:
    """Make a sparse gradient zero."""
    node = table.node
    _store(table, zeros((0, 1), node, int64), zeros((0, node.shape[1]), node))


def add_rows(table: Cell, grad: Node) -> bool:
    """Add `grad` to the gradient of `table`, if the sum is sparse. If not, make that one dense."""
    parts, dense, rows = _parts_of(grad), cell_grad(table), _held(table)
    has_indices = cell_grad(_row_cells(table).indices) is not None
    if parts is None or (dense is not None and not has_indices):
        if has_indices:
            dense = shown(table) if dense is None else dense
            assign(table, None if dense is None else wrap(dense._node))
        return False
    if rows is not None:
        parts.insert(0, (rows.indices._node, rows.values._node))
    elif dense is not None:
        parts.insert(0, _in_full(_indices(table), dense._node))
    indices, values = (x[0] if len(x) == 1 else Concat(0)(*x) for x in zip(*parts, strict=True))
    if has_indices and values.shape[0] > (count := table.node.shape[0]):
        # Gradients that go on adding up need no more room than the table.
        indices, values = _in_full(indices, SparseRows(count)(indices, values))
    _store(table, indices, values if grad_enabled.get() else detached(values))
    return True


def _parts_of(grad: Node) -> list[tuple[Node, ...]] | None:
    """The indices and values of each term of `grad`, if all are sparse."""
    parts, terms = [], [grad]
    for term in terms:
        if not term.inputs:
            return None
        if isinstance(term.op, SparseRows):
            parts.append(term.inputs)
        elif term.op is pw.add or isinstance(term.op, Copy | Detach):
            terms += term.inputs
        else:
            return None
    return parts


def summed(rows: Rows) -> tuple[Rows, Tensor]:
    """`rows` by rising index, each with the total of its index, and which are the first of theirs.

    The shapes do not depend on how many indices repeat, so this can be traced.
    """
    indices, values = rows.indices._node, rows.values._node
    count = indices.shape[0]
    if count < 2:
        return rows, wrap(pw.equal(indices, indices))
    order = reshape(Argsort(0, False, count)(reshape(indices, (count,))), (count, 1))
    indices = Gather(0)(indices, order)
    is_first = pw.not_equal(indices, pad(narrow(indices, 0, 0, count - 1), [(1, 0), (0, 0)], -1))
    slots = CumulativeSum(0)(pw.cast(is_first, int64)) - 1
    totals = Scatter(0, "add")(zeros(values.shape, values), slots, Gather(0)(values, order))
    return Rows(wrap(indices), wrap(Gather(0)(totals, slots))), wrap(is_first)


def take_rows(table: Tensor, indices: Tensor) -> Tensor:
    """The rows of `table` at the indices of a sparse gradient, which need no check."""
    return wrap(Gather(0)(table._node, indices._node))


def with_rows(table: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    """`table` with `values` in place of those rows."""
    return wrap(Scatter(0, "set")(table._node, indices._node, values._node))
