"""A whole graph as one node."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from rushlight.ir.errors import GradientError
from rushlight.ir.generalize import Note, Recordings
from rushlight.ir.graph import Graph, cut
from rushlight.ir.modes import grad_enabled, setting
from rushlight.ir.node import LIVE, Node, ancestors
from rushlight.ir.ops.composites.sparse import SparseRows
from rushlight.ir.ops.pointwise import conjugate
from rushlight.ir.passes.autodiff import gradients
from rushlight.ir.passes.batching import PartlyBatched, batch_function
from rushlight.ir.primitive import (
    Composite,
    GetItem,
    Gradients,
    MultiPrimitive,
    ResultType,
    Saves,
    WeaklyInterned,
)
from rushlight.ir.tracer import Trace, stand_ins_for


class Call(Composite, MultiPrimitive, PartlyBatched, metaclass=WeaklyInterned):
    """Stands for `graph`, whose differentiable arguments were tracked when it was recorded.

    Its pullback is another call, which computes the intermediates again. Where both end up in one
    plan, the compiler removes the repeats. With `reuses_results`, the pullback reads the results
    instead of computing them, so an intermediate is kept by making it a result.
    """

    __match_args__, varying = ("graph", "name", "reuses_results"), ("graph",)
    name = ""
    saves = Saves.INPUTS

    def __init__(self, graph: Graph, name: str, reuses_results: bool = False) -> None:
        self.graph, self.name, self.reuses_results = graph, name, reuses_results
        self.saves = Saves.EVERYTHING if reuses_results else Saves.INPUTS
        self._types = [y[:2] for y in graph.results]
        self.own_histories = {
            index: y.history for index, y in enumerate(graph.results) if y.history is not LIVE
        }
        self._pullbacks: dict[tuple[bool, ...], tuple[Call, Note]] = {}

    def result_types(self, *inputs: Node) -> Sequence[ResultType]:
        return self._types

    @cached_property
    def leading_results(self) -> set[int]:
        """The results that others are computed from. Gradients for those others bypass them."""
        outputs = self.graph.instance().outputs
        inner = ancestors(outputs, lambda node: node.history is LIVE)
        read = {x for node in inner for x in node.inputs if x.history is LIVE}
        return {position for position, y in enumerate(outputs) if y in read}

    @cached_property
    def has_sparse_rows(self) -> bool:
        """Whether it holds a sparse gradient, which `backward` would not find inside a call."""
        return SparseRows in set(map(type, self.graph.ops))

    def expand(self, *inputs: Node) -> Sequence[Node]:
        return self.graph(*inputs)

    def partly_batched(self, inputs: Sequence[Node], varies: Sequence[bool]) -> Sequence[Node]:
        return batch_function(self.graph, *inputs, varies=varies)

    def pullback(
        self, grads: Sequence[Node | None], results: Sequence[Node], *inputs: Node
    ) -> Gradients:
        pattern = (*[grad is not None for grad in grads], *[x.tracked for x in inputs])
        if pattern not in self._pullbacks:
            kind = pattern, self.reuses_results
            known = self.graph.family.notes.setdefault(kind, Recordings())
            with Trace(self.name).running(), setting(grad_enabled, True):
                graph, receivers = known.find(
                    [*self.graph.extents], partial(self._record_pullback, pattern)
                )
            self._pullbacks[pattern] = Call(graph, f"{self.name}_gradient"), receivers
        call, receivers = self._pullbacks[pattern]
        shares: list[Node | None] = [None] * len(inputs)
        if receivers:
            reused = results if self.reuses_results else ()
            given = *inputs, *reused, *[grad for grad in grads if grad is not None]
            found = call.graph(*given) if call.has_sparse_rows else call.results(*given)
            for position, share in zip(receivers, found, strict=True):
                shares[position] = share
        return shares

    def _record_pullback(self, pattern: tuple[bool, ...], extents: list[Any]) -> tuple[Graph, Note]:
        """`(*inputs, [*results], *grads) -> gradients`, and the input that each belongs to."""
        arguments, _, results = self.graph.at(extents).instance()
        outputs = [y for y, has_grad in zip(results, pattern, strict=False) if has_grad]
        seeds, tracked = stand_ins_for(outputs), pattern[len(results) :]
        targets = {x for x, is_tracked in zip(arguments, tracked, strict=True) if is_tracked}
        found = gradients(outputs, [conjugate(seed) for seed in seeds], targets)
        receivers = [position for position, x in enumerate(arguments) if x in found]
        shares = [conjugate(found[arguments[position]]) for position in receivers]

        reused = results if self.reuses_results else ()
        # The reverse pass takes each tuple apart afresh, and those items are results too.
        twins = {
            twin: y
            for y in reused
            if isinstance(y.op, GetItem)
            for twin in y.inputs[0].live_readers()
            if twin.op is y.op
        }
        given = [*arguments, *reused, *seeds]
        backward = cut(shares, given, lambda node: node not in twins)._replace(arguments=given)
        return backward.freeze(twins), tuple(receivers)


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
