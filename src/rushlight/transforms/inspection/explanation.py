"""`explain`: the plan that would compute some tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape
from typing import NamedTuple

from rushlight.backends.host import format_bytes
from rushlight.compiler import Backend, Plan, plan
from rushlight.compiler.ir.kernels import Kernel
from rushlight.compiler.ir.printing import Printer
from rushlight.compiler.ir.stages import Stage
from rushlight.ir.buffer import Layout
from rushlight.ir.errors import DeviceError
from rushlight.ir.graph import Graph, Type
from rushlight.ir.ops.movement import Transfer
from rushlight.ir.printing import format_graph
from rushlight.lazy import claims
from rushlight.lazy.capture import Capture
from rushlight.lazy.evaluation import refuse_in_trace, refuse_stand_ins
from rushlight.runtime.devices import backend
from rushlight.runtime.execution import packed_copy
from rushlight.tensors.laziness import stored_node
from rushlight.tensors.operands import common_device
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.inspection.drawing import Box, draw
from rushlight.transforms.inspection.tables import as_html, as_text, counted, extents, summary

_HEADER = ("#", "kind", "loops", "operations", "flops", "bytes", "ends because")
_NUMERIC = ("#", "flops", "bytes")
_COLOURS = {"map": "#dbeafe", "row": "#dcfce7", "contraction": "#fde7c8", "library": "#f3e0f7"}
_VALUE_COLOUR, _OTHER_COLOUR = "#f6f6f6", "#fef9c3"


class _Work(NamedTuple):
    """Pending work at each level. It keeps no tensor's value alive."""

    graph: Graph
    stages: Sequence[Stage]
    plan: Plan
    backend: Backend
    # The user's name for each of the plan's results that has one.
    names: Mapping[int, str]
    # How many of the plan's prepacked copies do not exist yet.
    to_pack: int


class Explanation:
    """A plan's `kernels` in the order that they run, and the memory that it needs.

    `arena_bytes` holds the temporaries, and `peak_bytes` adds the new results to that. `graph`,
    `stages`, `loops` and `llvm` are the work as text, at each level of the compiler.
    """

    def __init__(self, work: _Work | None) -> None:
        self._work = work
        self.kernels: list[Kernel] = work.plan.kernels if work else []
        self.arena_bytes: int = work.plan.arena_bytes if work else 0
        self.peak_bytes: int = work.plan.peak_bytes if work else 0

    @property
    def graph(self) -> str:
        """The operations as they were recorded."""
        return format_graph(self._work.graph) if self._work else ""

    @property
    def stages(self) -> str:
        """The loop nests that the operations are lowered to, before fusion."""
        return Printer(self._work.plan, self._work.stages).stages() if self._work else ""

    @property
    def loops(self) -> str:
        """The loops and the body of each kernel, and where each value is in memory."""
        return Printer(self._work.plan, self._work.stages).kernels() if self._work else ""

    @property
    def llvm(self) -> str:
        """The LLVM IR that the kernels are compiled from, with each module once."""
        users: dict[str, dict[str, None]] = {}
        for number, ir in self._work.backend.llvm_ir(self._work.plan) if self._work else ():
            users.setdefault(ir, {})[f"kernel {number}"] = None
        return "\n\n".join(f"; {', '.join(kernels)}\n{ir}" for ir, kernels in users.items())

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
        total = f"{counted(len(self.kernels), 'kernel')}, peak memory {peak} ({arena} temporary)"
        if (work := self._work) is None:
            return total
        if overwritten := set(work.plan.memory.homes.values()).intersection(work.plan.arguments):
            total += f", overwrites {counted(len(overwritten), 'tensor')}"
        if work.plan.packings:
            total += f", reads {counted(len(work.plan.packings), 'prepacked weight')}"
        return f"{total} ({work.to_pack} to be packed first)" if work.to_pack else total

    def __repr__(self) -> str:
        if not self.kernels:
            return "0 kernels: there is nothing to compute"
        return f"{as_text(_HEADER, self._rows(), _NUMERIC)}\n{self._total()}"

    def _repr_html_(self) -> str:
        table = as_html(_HEADER, self._rows(), _NUMERIC)
        return f'{table}<p>{escape(self._total())}</p><div style="overflow:auto">{self.svg()}</div>'

    def svg(self) -> str:
        """A drawing of the kernels, the stored values that they read and those that they store."""
        if self._work is None:
            return draw([])
        graph, planned, names = self._work.graph, self._work.plan, self._work.names
        makers = {
            block: [Box([_type(node)], _VALUE_COLOUR, "a stored value")]
            for block, node in zip(planned.arguments, graph.arguments, strict=False)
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
            lines = [names.get(position, "also stored"), _type(layout)]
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
            return Explanation(None)
        capture = Capture(pending, None)
    if any(isinstance(node.op, Transfer) for node in capture.nodes):
        raise DeviceError(
            "explain shows one plan, but this work is on several devices",
            hint="Materialize the tensor that was moved, and explain what follows.",
        )
    refuse_stand_ins(capture)
    # A back end that does not plan is explained as the CPU would run it.
    compiling = backend(device if backend(device).target else "cpu")
    assert compiling.target is not None
    graph, signature, _ = capture.frozen()
    stages: list[Stage] = []
    planned = plan(graph, signature, compiling.target, stages.extend)
    to_pack = sum(packed_copy(capture.data[x.argument], x.key) is None for x in planned.packings)
    stored = zip(planned.nesting, capture.stored, strict=True)
    names = {at: roots[node] for at, node in stored if node in roots and isinstance(at, int)}
    return Explanation(_Work(graph, stages, planned, compiling, names, to_pack))
