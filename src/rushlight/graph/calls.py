"""A whole graph as one node."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.graph.batching import batch_function
from rushlight.graph.functions import Composite, Graph
from rushlight.graph.modes import Trace, active_trace, grad_enabled, setting
from rushlight.graph.node import LIVE, Node
from rushlight.graph.pointwise import conjugate
from rushlight.graph.primitive import Gradients, MultiPrimitive, ResultType, Saves, unbundle
from rushlight.graph.reverse import gradients
from rushlight.graph.sources import argument


class Call(Composite, MultiPrimitive):
    """Stands for `graph`, whose differentiable arguments were tracked when it was recorded.

    Its pullback is another call, which computes the intermediates again. Where both end up in one
    plan, the planner removes the repeats.
    """

    name = ""
    saves = Saves.INPUTS

    def __init__(self, graph: Graph, name: str) -> None:
        self.graph, self.name = graph, name
        self._types = [(output.shape, output.dtype) for output in graph.outputs]
        self._pullbacks: dict[tuple[bool, ...], tuple[Call, list[int]]] = {}

    def result_types(self, *inputs: Node) -> Sequence[ResultType]:
        return self._types

    def results(self, *inputs: Node) -> tuple[Node, ...]:
        results = unbundle(self(*inputs))
        for result, output in zip(results, self.graph.outputs, strict=True):
            if output.history is None:
                result.history = None
        return results

    def expand(self, *inputs: Node) -> Sequence[Node]:
        return self.graph(*inputs)

    def batched(self, *inputs: Node) -> Sequence[Node]:
        return batch_function(self.graph, *inputs)

    def pullback(
        self, grads: Sequence[Node | None], results: Sequence[Node], *inputs: Node
    ) -> Gradients:
        pattern = (*[grad is not None for grad in grads], *[x.tracked for x in inputs])
        if pattern not in self._pullbacks:
            self._pullbacks[pattern] = self._record_pullback(pattern)
        call, receivers = self._pullbacks[pattern]
        shares: list[Node | None] = [None] * len(inputs)
        if receivers:
            found = call.results(*inputs, *[grad for grad in grads if grad is not None])
            for position, share in zip(receivers, found, strict=True):
                shares[position] = share
        return shares

    def _record_pullback(self, pattern: tuple[bool, ...]) -> tuple[Call, list[int]]:
        """`(*inputs, *grads) -> gradients`, and the position of the input that each belongs to."""
        graph, count = self.graph, len(self.graph.outputs)
        outputs = [y for y, has_grad in zip(graph.outputs, pattern, strict=False) if has_grad]
        seeds = [argument(y.shape, y.dtype, y.device) for y in outputs]
        for seed in seeds:
            seed.history = LIVE
        targets = {
            x for x, tracked in zip(graph.arguments, pattern[count:], strict=True) if tracked
        }
        with setting(grad_enabled, True), setting(active_trace, Trace(self.name)):
            found = gradients(outputs, [conjugate(seed) for seed in seeds], targets)
            receivers = [position for position, x in enumerate(graph.arguments) if x in found]
            shares = tuple(conjugate(found[graph.arguments[position]]) for position in receivers)
        return Call(Graph((*graph.arguments, *seeds), shares), f"{self.name}_gradient"), receivers
