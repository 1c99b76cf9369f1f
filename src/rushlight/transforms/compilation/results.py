"""The tensors that a compiled function returns, which share writes as the plain function's do."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rushlight.ir.node import Node
from rushlight.tensors.cell import Cell
from rushlight.tensors.operands import viewed, wrap
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.views import Selection, Step
from rushlight.transforms.compilation.tracing import NotReplayable, Recorder


class Returned(NamedTuple):
    """How to make a result from the one `at` a place in a call's results, cells or views.

    A start in `steps` that is negative stands for the computed result `~start`.
    """

    source: str
    at: Any
    steps: tuple[Step, ...] = ()
    is_detached: bool = False

    def rebuilt(
        self, results: Sequence[Tensor], cells: Sequence[Cell], views: Sequence[Tensor]
    ) -> Tensor:
        if self.source == "cells":
            x = Tensor._on(cells[self.at], None)
        else:
            x = (results if self.source == "results" else views)[self.at]
        for step in self.steps:
            if isinstance(step, Selection):
                starts = [results[~at]._node if at < 0 else at for at in step.starts]  # type: ignore[operator,index]
                step = replace(step, starts=tuple(starts))
            x = view if (view := viewed(x, step)) is not None else wrap(step.read(x._node))
        return x.detach() if self.is_detached else x


def described(
    leaves: list[Any], trace: Recorder, views: list[Node]
) -> tuple[list[Any], list[Node]]:
    """`leaves` with a `Returned` for each tensor, and the values that those need computed.

    Where the source is a cell, `at` is for now that cell. `views` mark the view arguments.
    """
    returned = list(dict.fromkeys([x._cell for x in leaves if isinstance(x, Tensor)]))
    bases = {cell: _base_of(cell, trace, returned) for cell in returned}
    sharers = Counter(bases[x._cell][0] for x in leaves if isinstance(x, Tensor))
    values: dict[Node, int] = {}

    def number(node: Node) -> int:
        return values.setdefault(node, len(values))

    def portable(step: Step) -> Step:
        if not isinstance(step, Selection):
            return step
        starts = [~number(at) if isinstance(at, Node) else at for at in step.starts]
        return replace(step, starts=tuple(starts))

    def describe(x: Tensor) -> Returned:
        base, steps = bases[x._cell]
        if not trace.is_older(base) and sharers[base] == 1:
            return Returned("results", number(x._node))
        steps, is_detached = steps + x._full_view().steps, base is not x._cell
        if steps and (marker := getattr(steps[0], "node", None)) in views:
            return Returned(
                "views", views.index(marker), tuple(map(portable, steps[1:])), is_detached
            )
        source, index = ("cells", base) if trace.is_older(base) else ("results", number(base.node))
        return Returned(source, index, tuple(map(portable, steps)), is_detached)

    return [describe(x) if isinstance(x, Tensor) else x for x in leaves], list(values)


def _base_of(cell: Cell, trace: Recorder, returned: list[Cell]) -> tuple[Cell, tuple[Step, ...]]:
    """The cell that `cell` was detached from, if the caller can see it, and the steps since."""
    if cell.aliases is None or trace.is_older(cell):
        return cell, ()
    regions = cell.aliases.regions
    steps = regions[cell].steps
    # Other aliases share these values in this call, but need not in the next.
    older = [x for x in regions if x in trace.used_directly and trace.is_older(x)]
    if len(older) > 1:
        raise NotReplayable("it returns a detached tensor that may come from either of two aliases")
    for base in older or [x for x in regions if x in returned]:
        if steps[: (count := len(regions[base].steps))] == regions[base].steps:
            return base, steps[count:]
    return cell, ()
