"""A run of lowered nodes as one native program, called on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import fx

from rushlight.compiler import Program, Signature
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.errors import RushlightError
from rushlight.ir.generalize import Note, Recordings
from rushlight.ir.graph import Graph, cut
from rushlight.ir.modes import sparing_modes
from rushlight.ir.ops.movement import permute, reshape
from rushlight.ir.ops.sources import ARGUMENT, DATA
from rushlight.pytorch import memory
from rushlight.pytorch.freezing import Weights, constant_buffer
from rushlight.pytorch.lowering import lower, stand_in, traced_value
from rushlight.pytorch.options import Options
from rushlight.runtime import cache
from rushlight.runtime.execution import execute
from rushlight.tensors.recording import Pure

# Programs are kept for so many shapes. Others are bound again, which takes milliseconds.
_REMEMBERED = 128


class _Bound(NamedTuple):
    """All that a call needs, for inputs of one set of shapes and strides."""

    program: Program
    layouts: list[Layout]
    # Tables that the lowering made, which the program takes after the inputs.
    tables: list[Buffer]
    # The tensors to allocate for the program's new results.
    new: list[Layout]
    # For each output, its place among those. If the compiler found it equal to an input or to
    # another output, this is the layout of a copy instead.
    outputs: list[int | Layout]


class Segment:
    """Computes what `graph` does. It takes tensors and numbers, and gives tensors.

    Outputs have the strides that eager mode gives, except that the compiler chooses for those at
    `saved`. The inputs at `frozen` have fixed layouts, and are constant for the call's `weights`.
    """

    __name__ = "rushlight"

    def __init__(
        self,
        graph: fx.Graph,
        options: Options,
        saved: Collection[int] = (),
        frozen: Collection[int] = (),
    ) -> None:
        self._graph, self._options, self._saved = graph, options, saved
        *nodes, end = graph.nodes
        self._inputs = [x for x in nodes if x.op == "placeholder"]
        self._nodes, self._outputs = nodes[len(self._inputs) :], end.args[0]
        traced = [*map(traced_value, self._inputs)]
        tensors = [at for at, x in enumerate(traced) if isinstance(x, torch.Tensor)]
        self._numbers = [at for at, x in enumerate(traced) if not isinstance(x, torch.Tensor)]
        self._varying = [at for at in tensors if at not in frozen]
        self._frozen, self._frozen_layouts = sorted(frozen), list[Layout]()
        self._tensors = self._varying + self._frozen
        self._dtypes = [memory.DTYPES[traced[at].dtype] for at in self._tensors]
        self._ranks = [traced[at].ndim for at in self._tensors]
        self._orders = [memory.stride_order(traced_value(x)) for x in self._outputs]
        self._recordings = Recordings()
        self._bound = lru_cache(_REMEMBERED)(self._bind)

    def __call__(self, *args: Any, weights: Weights | None = None) -> Sequence[Any]:
        try:
            return self._run(args, [] if weights is None else self._constants(args, weights))
        except (RushlightError, ValueError) as error:
            reason = str(error)
        # A check has failed. Nothing was written, so PyTorch can raise its own error in our place.
        results: Sequence[Any] = fx.GraphModule({}, self._graph).forward(*args)
        self._options.fall_back(f"a graph on these inputs ({reason})")
        return results

    def _constants(self, args: Sequence[Any], weights: Weights) -> list[Buffer]:
        if self not in weights.buffers:
            buffers = [constant_buffer(args[at]) for at in self._frozen]
            self._frozen_layouts = [x.layout for x in buffers]
            weights.buffers[self] = buffers
        return weights.buffers[self]

    def _run(self, args: Sequence[Any], constants: list[Buffer]) -> Sequence[Any]:
        tensors = [args[at] for at in self._varying]
        bound = self._bound(
            tuple([x.shape for x in tensors]),
            tuple([x.stride() for x in tensors]),
            tuple([args[at] for at in self._numbers]),
        )
        given = [*map(memory.buffer, tensors, bound.layouts), *constants, *bound.tables]
        new = [*map(memory.empty, bound.new)]
        into = [*map(memory.buffer, new, bound.program.new_layouts)]
        results: list[Buffer] = []
        execute(bound.program, given, results.extend, into=into)
        pairs = zip(bound.outputs, results, strict=True)
        return [new[x] if isinstance(x, int) else memory.copied(y, x) for x, y in pairs]

    @sparing_modes
    def _bind(self, shapes: Any, strides: Any, numbers: tuple[Any, ...]) -> _Bound:
        layouts = [*map(Layout, map(tuple, shapes), self._dtypes, strides), *self._frozen_layouts]
        extents = [*[n for x in layouts for n in x.shape], *numbers]
        graph, note = self._recordings.find(extents, self._record)
        count = len(graph.arguments) - len(layouts)
        tables = [x.data for x in note[:count]]
        signature = Signature((*layouts, *[x.layout._replace(is_constant=False) for x in tables]))
        key = graph, signature
        program = cache.find(key) or cache.add(key, graph, signature, "cpu")
        # Whether weights are constant is the user's to say, so their uses are not counted.
        program = program._replace(packable=())
        first_new = len(graph.arguments) + len(program.numbers) + len(program.packers)
        new, outputs = self._placed(program, first_new, iter(note[count:]))
        return _Bound(program, layouts, tables, new, outputs)

    def _record(self, extents: list[Any]) -> tuple[Graph, Note]:
        """The graph, with a note of its tables, and then of each output's shape."""
        given, values = iter(extents), {}
        with Pure("torch.compile").running():
            for at, rank, dtype in zip(self._tensors, self._ranks, self._dtypes, strict=True):
                values[self._inputs[at]] = stand_in(
                    tuple([next(given) for _ in range(rank)]), dtype
                )
            arguments = [x._node for x in values.values()]
            values.update(zip([self._inputs[at] for at in self._numbers], given, strict=True))
            for node in self._nodes:
                values[node] = lower(node, values)
            results, note = [], list[Any]()
            for at, (node, order) in enumerate(zip(self._outputs, self._orders, strict=True)):
                note += (y := values[node]._node).shape
                # A vector has only one layout.
                results.append(y if at in self._saved else reshape(permute(y, order), (y.size,)))
        part = cut(results, arguments, lambda node: node.op not in (ARGUMENT, DATA))
        return part.freeze(), (*part.arguments[len(arguments) :], *note)

    def _placed(
        self, program: Program, first_new: int, lengths: Iterator[int]
    ) -> tuple[list[Layout], list[int | Layout]]:
        new, outputs = [*program.new_layouts], list[int | Layout]()
        unclaimed = set(range(len(new)))
        for at, (node, order) in enumerate(zip(self._outputs, self._orders, strict=True)):
            shape = tuple([next(lengths) for _ in order])
            layout = memory.eager_layout(traced_value(node), shape, order)
            place = program.results[at] - first_new
            outputs.append(place if place in unclaimed else layout)
            if place in unclaimed and at not in self._saved:
                new[place] = layout
            unclaimed.discard(place)
        return new, outputs
