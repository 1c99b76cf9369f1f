"""A whole graph as one node."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from rushlight.ir.errors import GradientError
from rushlight.ir.graph import Composite, Graph
from rushlight.ir.modes import Trace, active_trace, grad_enabled, setting
from rushlight.ir.node import LIVE, Node, ancestors
from rushlight.ir.ops.pointwise import conjugate
from rushlight.ir.ops.sources import argument
from rushlight.ir.passes.autodiff import gradients
from rushlight.ir.passes.batching import PartlyBatched, batch_function
from rushlight.ir.primitive import (
    GetItem,
    Gradients,
    MultiPrimitive,
    ResultType,
    Saves,
    _Interned,
    untuple,
)


class Uninterned(_Interned):
    """For primitives that hold whole graphs, which only their makers should keep alive."""

    __call__ = type.__call__


class Call(Composite, MultiPrimitive, PartlyBatched, metaclass=Uninterned):
    """Stands for `graph`, whose differentiable arguments were tracked when it was recorded.

    Its pullback is another call, which computes the intermediates again. Where both end up in one
    plan, the planner removes the repeats. With `reuses_results`, the pullback reads the results
    instead of computing them, so an intermediate is kept by making it a result.
    """

    name = ""
    saves = Saves.INPUTS

    def __init__(self, graph: Graph, name: str, reuses_results: bool = False) -> None:
        self.graph, self.name = graph, name
        self.saves = Saves.EVERYTHING if reuses_results else Saves.INPUTS
        self._types = [(output.shape, output.dtype) for output in graph.outputs]
        # The results through which no gradient can flow, and the history that each has instead.
        self._ended = [(i, y.history) for i, y in enumerate(graph.outputs) if y.history is not LIVE]
        self._pullbacks: dict[tuple[bool, ...], tuple[Call, list[int]]] = {}

    def result_types(self, *inputs: Node) -> Sequence[ResultType]:
        return self._types

    def results(self, *inputs: Node) -> tuple[Node, ...]:
        return self._with_histories(untuple(self(*inputs)))

    @cached_property
    def leading_results(self) -> set[int]:
        """The results that others are computed from. Gradients for those others bypass them."""
        inner = ancestors(self.graph.outputs, lambda node: node.history is LIVE)
        read = {x for node in inner for x in node.inputs if x.history is LIVE}
        return {position for position, y in enumerate(self.graph.outputs) if y in read}

    def _with_histories(self, results: tuple[Node, ...]) -> tuple[Node, ...]:
        for position, history in self._ended:
            results[position].history = history
        return results

    def expand(self, *inputs: Node) -> Sequence[Node]:
        return self.graph(*inputs)

    def partly_batched(self, inputs: Sequence[Node], varies: Sequence[bool]) -> Sequence[Node]:
        return batch_function(self.graph, *inputs, varies=varies)

    def pullback(
        self, grads: Sequence[Node | None], results: Sequence[Node], *inputs: Node
    ) -> Gradients:
        pattern = (*[grad is not None for grad in grads], *[x.tracked for x in inputs])
        if pattern not in self._pullbacks:
            self._pullbacks[pattern] = self._record_pullback(pattern)
        call, receivers = self._pullbacks[pattern]
        shares: list[Node | None] = [None] * len(inputs)
        if receivers:
            reused = () if self.saves is Saves.INPUTS else self._with_histories(tuple(results))
            found = call.results(*inputs, *reused, *[grad for grad in grads if grad is not None])
            for position, share in zip(receivers, found, strict=True):
                shares[position] = share
        return shares

    def _record_pullback(self, pattern: tuple[bool, ...]) -> tuple[Call, list[int]]:
        """`(*inputs, [*results], *grads) -> gradients`, and the input that each belongs to."""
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
            backward = Graph((*graph.arguments, *seeds), shares)
            if self.saves is not Saves.INPUTS:
                backward = self._reading_results(backward, seeds)
        return Call(backward, f"{self.name}_gradient"), receivers

    def _reading_results(self, backward: Graph, seeds: Sequence[Node]) -> Graph:
        """`backward` with an argument in place of each forward result."""
        results = self.graph.outputs
        stand_ins = [argument(y.shape, y.dtype, y.device) for y in results]
        for stand_in, result in zip(stand_ins, results, strict=True):
            stand_in.history = result.history
        replacements = dict(zip(map(_identity, results), stand_ins, strict=True))
        copies = {x: x for x in backward.arguments}
        for node in backward.nodes:
            if (copy := replacements.get(_identity(node))) is None:
                copy = node.with_inputs([copies[x] for x in node.inputs])
                copy.data, copy.history = node.data, node.history
            copies[node] = copy
        arguments = (*self.graph.arguments, *stand_ins, *seeds)
        return Graph(arguments, tuple([copies[share] for share in backward.outputs]))


def require_whole_gradient(node: Node) -> None:
    """Raise if `node` is a result of a call, and gets only a part of its gradient for that."""
    if isinstance(node.op, GetItem) and node.inputs:
        call = node.inputs[0].op
        if isinstance(call, Call) and node.op.index in call.leading_results:
            raise GradientError(
                f"this result of {call.name} leads to its other results, but compile and "
                "checkpoint hide that part of its gradient",
                hint="Split the function in two at this tensor, or leave it unwrapped.",
            )


def _identity(node: Node) -> object:
    """What a node is the value of. Each reverse pass picks a bundle's results afresh."""
    return (node.inputs[0], node.op.index) if isinstance(node.op, GetItem) else node
