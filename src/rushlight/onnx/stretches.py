"""Runs of steps that need no tensor's value, each recorded once for all shapes and called as one.

Going through the steps in Python takes longer than their kernels do. So they are recorded with
symbols for lengths, and what ONNX computes from shapes goes on the same tape.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from math import prod
from typing import Any, NamedTuple

from rushlight.ir.dtypes import DType
from rushlight.ir.errors import IndexingError, TraceError
from rushlight.ir.generalize import Note, Recordings
from rushlight.ir.graph import Graph, cut
from rushlight.ir.modes import grad_enabled, product_precision, setting
from rushlight.ir.node import Node
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.sources import ARGUMENT, DATA, argument
from rushlight.ir.shapes import Shape
from rushlight.ir.tracer import tracked_type
from rushlight.onnx.steps import Step
from rushlight.onnx.values import Known, Value, Varying
from rushlight.tensors.laziness import materialize
from rushlight.tensors.operands import wrap
from rushlight.tensors.recording import Pure
from rushlight.tensors.tensor import Tensor

# So many kinds of inputs are remembered, and so many shapes.
_REMEMBERED = 32


class _Outline(NamedTuple):
    """A varying array apart from its items."""

    shape: Shape
    dtype: DType

    def filled(self, items: Iterator[Any]) -> Varying:
        return Varying(islice(items, prod(self.shape)), self.shape, self.dtype)


class Stretch:
    """`steps`, of which only the results that are `needed` are kept."""

    def __init__(
        self, steps: Sequence[Step], needed: Collection[str], constants: Mapping[str, Known]
    ) -> None:
        defined = dict.fromkeys(name for step in steps for name in step.outputs)
        read = dict.fromkeys(name for step in steps for name in step.reads)
        self._steps, self._outputs = steps, [name for name in defined if name in needed]
        self._inputs = [name for name in read if name not in defined and name not in constants]
        self._spent = [name for name in self._inputs if name not in needed]
        self._constants = {name: constants[name] for name in read if name in constants}
        self._recordings = lru_cache(_REMEMBERED)(lambda *kind: Recordings())
        self._call = lru_cache(_REMEMBERED)(self._prepared)

    def run(self, scope: dict[str, Value], device: str) -> bool:
        """Add the results to `scope`, or else say that the steps must be run one by one."""
        kinds, extents, nodes = list[Any](), list[Any](), list[Node]()
        for x in map(scope.__getitem__, self._inputs):
            if isinstance(x, Tensor):
                nodes.append(node := x._node)
                extents += node.shape
                kinds.append((len(node.shape), node.dtype, node.device))
            elif not isinstance(x, Known):
                return False  # A sequence, or an optional value that is absent.
            elif x.is_small or type(x) is Varying:
                extents += x.items
                kinds.append(_Outline(x.shape, x.dtype))
            else:
                kinds.append(x)
        found = self._call(tuple(kinds), tuple(extents), device, product_precision.get())
        if found is None:
            return False
        call, extras, outputs = found
        nodes += extras
        results = [*map(wrap, (call.results if nodes else call.graph)(*nodes))]
        if call.graph.may_raise:
            try:
                materialize(*results)
            except IndexingError:
                return False  # The steps will raise it again, and name the node.
        for name in self._spent:
            del scope[name]
        remaining = iter(results)
        scope.update(zip(self._outputs, [x or next(remaining) for x in outputs], strict=True))
        return True

    def _prepared(
        self, kinds: tuple[Any, ...], extents: tuple[Any, ...], device: str, precision: DType | None
    ) -> tuple[Call, Sequence[Node], list[Known | None]] | None:
        """The call, its further arguments, and the outputs that are not its results."""
        try:
            graph, note = self._recordings(kinds, device, precision).find(
                [*extents], lambda given: self._record(kinds, iter(given), device)
            )
        except TraceError:  # A setting was too large to be worked out on the host.
            return None
        (extras, outputs), items = note[0], iter(note[1:])
        outputs = [x.filled(items) if type(x) is _Outline else x for x in outputs]
        return Call(graph, "onnx"), extras, outputs

    def _record(
        self, kinds: tuple[Any, ...], extents: Iterator[Any], device: str
    ) -> tuple[Graph, Note]:
        """The graph, and a note of its further arguments, its known outputs and their items."""
        scope, arguments = dict[str, Value](self._constants), []
        for name, kind in zip(self._inputs, kinds, strict=True):
            if type(kind) is tuple:
                rank, *rest = kind
                arguments.append(argument(*tracked_type(tuple(islice(extents, rank)), *rest)))
                scope[name] = wrap(arguments[-1])
            else:
                scope[name] = kind.filled(extents) if type(kind) is _Outline else kind
        with Pure("an ONNX model").running(), setting(grad_enabled, True):
            for step in self._steps:
                step.run(scope, device)
            nodes, outputs, items = list[Node](), list[Any](), list[Any]()
            for x in map(scope.__getitem__, self._outputs):
                if isinstance(x, Tensor):
                    nodes.append(x._node)
                    outputs.append(None)
                elif isinstance(x, Varying):
                    items += x.items
                    outputs.append(_Outline(x.shape, x.dtype))
                else:
                    outputs.append(x)
        part = cut(nodes, arguments, lambda node: node.op not in (ARGUMENT, DATA))
        return part.freeze(), ((part.arguments[len(arguments) :], outputs), *items)
