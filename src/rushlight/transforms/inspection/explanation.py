"""`explain`: the plan that would compute some tensors."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from threading import Lock

from rushlight.backends.host import format_bytes
from rushlight.compiler import Plan, plan
from rushlight.compiler.ir.kernels import Kernel
from rushlight.ir.buffer import Layout
from rushlight.ir.errors import DeviceError
from rushlight.ir.graph import Graph, Type
from rushlight.ir.ops.movement import Transfer
from rushlight.lazy import claims
from rushlight.lazy.capture import Capture
from rushlight.lazy.evaluation import refuse_in_trace
from rushlight.runtime.devices import backend
from rushlight.tensors.laziness import stored_node
from rushlight.tensors.operands import common_device
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.inspection.drawing import Box, draw
from rushlight.transforms.inspection.tables import as_html, as_text, counted, extents, summary

_HEADER = ("#", "kind", "loops", "operations", "flops", "bytes", "ends because")
_NUMERIC = ("#", "flops", "bytes")
_COLOURS = {"map": "#dbeafe", "row": "#dcfce7", "contraction": "#fde7c8", "library": "#f3e0f7"}
_VALUE_COLOUR, _OTHER_COLOUR = "#f6f6f6", "#fef9c3"


class Explanation:
    """A plan's `kernels` in the order that they run, and the memory that it needs.

    `arena_bytes` holds the temporaries, and `peak_bytes` adds the new results to that.
    """

    def __init__(self, planned: Plan | None, graph: Graph | None, names: Mapping[int, str]) -> None:
        self._planned, self._graph, self._names = planned, graph, names
        self.kernels: list[Kernel] = planned.kernels if planned else []
        self.arena_bytes: int = planned.arena_bytes if planned else 0
        self.peak_bytes: int = planned.peak_bytes if planned else 0

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (
                *(str(number), kernel.kind, extents(kernel.shape), summary(kernel.operations)),
                *(f"{kernel.flops:,}", format_bytes(kernel.bytes_moved), kernel.reason),
            )
            for number, kernel in enumerate(self.kernels)
        ]

    def _total(self) -> str:
        peak, arena = format_bytes(self.peak_bytes), format_bytes(self.arena_bytes)
        return f"{counted(len(self.kernels), 'kernel')}, peak memory {peak} ({arena} temporary)"

    def __repr__(self) -> str:
        if not self.kernels:
            return "0 kernels: there is nothing to compute"
        return f"{as_text(_HEADER, self._rows(), _NUMERIC)}\n{self._total()}"

    def _repr_html_(self) -> str:
        table = as_html(_HEADER, self._rows(), _NUMERIC)
        return f'{table}<p>{escape(self._total())}</p><div style="overflow:auto">{self.svg()}</div>'

    def svg(self) -> str:
        """A drawing of the kernels, the stored values that they read and those that they store."""
        if (planned := self._planned) is None or self._graph is None:
            return draw([])
        makers = {
            block: [Box([_type(node)], _VALUE_COLOUR, "a stored value")]
            for block, node in zip(planned.arguments, self._graph.arguments, strict=False)
            if block.kind != "number"
        }
        boxes = [box for (box,) in makers.values()]
        for number, kernel in enumerate(self.kernels):
            sources = dict.fromkeys(x for read in kernel.reads for x in makers.get(read.block, ()))
            lines = [f"{number}  {kernel.kind} {extents(kernel.shape)}", summary(kernel.operations)]
            colour = _COLOURS.get(kernel.kind, _OTHER_COLOUR)
            boxes.append(Box(lines, colour, kernel.reason, list(sources)))
            for write in kernel.writes:
                makers.setdefault(write.block, []).append(boxes[-1])
        for position, (block, layout) in enumerate(planned.results):
            sources = dict.fromkeys(makers.get(block, ()))
            lines = [self._names.get(position, "also stored"), _type(layout)]
            boxes.append(Box(lines, _VALUE_COLOUR, "a result", list(sources)))
        used = {source for box in boxes for source in box.sources}
        return draw([box for box in boxes if box.sources or box in used])


def _type(node: Type | Layout) -> str:
    return f"{node.dtype}{list(node.shape)}"


def explain(*tensors: Tensor, **named: Tensor) -> Explanation:
    """What `materialize(*tensors)` would do. It runs nothing, and compiles nothing.

    The result prints as a table, and a notebook also draws it, with the names of `named`.

    >>> x = rl.tensor([1.0, 2.0])
    >>> len(rl.explain(rl.exp(x * 2 + 1)).kernels)
    1
    """
    refuse_in_trace()
    labels = [f"result {position}" for position in range(len(tensors))]
    labels += [name if name.isprintable() else repr(name) for name in named]  # XML has no "\0".
    roots = dict(zip(map(stored_node, (*tensors, *named.values())), labels, strict=True))
    device = common_device("explain", *roots)
    with claims.lock:
        pending = [node for node in roots if node.data is None]
        if not pending:
            return Explanation(None, None, {})
        capture = Capture(pending, Lock())
    if any(isinstance(node.op, Transfer) for node in capture.nodes):
        raise DeviceError(
            "explain shows one plan, but this work is on several devices",
            hint="Materialize the tensor that was moved, and explain what follows.",
        )
    # A back end that does not plan is explained as the CPU would run it.
    target = backend(device).target or backend("cpu").target
    assert target is not None
    graph, signature, _ = capture.frozen()
    planned = plan(graph, signature, target)
    stored = zip(planned.nesting, capture.stored, strict=True)
    names = {at: roots[node] for at, node in stored if node in roots and isinstance(at, int)}
    return Explanation(planned, graph, names)
