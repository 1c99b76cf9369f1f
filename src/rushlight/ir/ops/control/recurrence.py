"""A loop as one primitive. Its derivative is another that runs the other way."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from rushlight.ir.graph import Graph, cut
from rushlight.ir.modes import grad_enabled, setting
from rushlight.ir.node import Node, ancestors
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.movement import Permute, Reshape, broadcast, narrow, permute, reshape, zeros
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.passes.autodiff import gradients
from rushlight.ir.passes.batching import PartlyBatched, batch_function
from rushlight.ir.primitive import Fusion, Gradients, MultiPrimitive, ResultType, WeaklyInterned
from rushlight.ir.tracer import Trace, stand_ins_for, traced, tracked_type

T = TypeVar("T")


class Recurrence(MultiPrimitive, PartlyBatched, metaclass=WeaklyInterned):
    """`(*initial, *sequences, *constants) -> (*states, *outputs)`, over axis 0 of the sequences.

    `step` takes `(*carries, *slices, *constants)` to `(*carries, *outputs)`, and its float
    arguments were tracked when it was recorded. Step `t` goes from state `t` to state `t + 1`, or
    with `reverse` the other way, so there is one state more than there are steps.
    """

    __match_args__, varying = ("step", "carries", "sequences", "reverse"), ("step",)
    fusion = Fusion.OPAQUE

    def __init__(self, step: Graph, carries: int, sequences: int, reverse: bool) -> None:
        self.step, self.carries, self.sequences, self.reverse = step, carries, sequences, reverse
        self._reversals: dict[tuple[bool, ...], _Reversal] = {}

    def split(self, items: Sequence[T]) -> tuple[Sequence[T], Sequence[T], Sequence[T]]:
        """Inputs, or arguments of the step, as carries, sequences and constants."""
        middle = self.carries + self.sequences
        return items[: self.carries], items[self.carries : middle], items[middle:]

    def result_types(self, *inputs: Node) -> Sequence[ResultType]:
        length = inputs[self.carries].shape[0]
        return [
            ((length + (at < self.carries), *y.shape), y.dtype)
            for at, y in enumerate(self.step.results)
        ]

    def before(self, states: Node) -> Node:
        """The state that each step starts from."""
        return narrow(states, 0, int(self.reverse), states.shape[0] - 1)

    def after(self, states: Node) -> Node:
        """The state that each step ends in."""
        return narrow(states, 0, int(not self.reverse), states.shape[0] - 1)

    def final(self, states: Node) -> Node:
        return reshape(
            narrow(states, 0, 0 if self.reverse else states.shape[0] - 1, 1), states.shape[1:]
        )

    def pullback(
        self, grads: Sequence[Node | None], results: Sequence[Node], *inputs: Node
    ) -> Gradients:
        pattern = (*[grad is not None for grad in grads], *[x.tracked for x in inputs])
        if pattern not in self._reversals:
            with Trace(self.name).running(), setting(grad_enabled, True):
                self._reversals[pattern] = _reversal(self, pattern)
        reversal, count = self._reversals[pattern], self.carries
        _, sequences, constants = self.split(inputs)
        pairs = list(zip(grads, results, strict=True))
        of_states = [grad or zeros(y.shape, y) for grad, y in pairs[:count] if y.dtype.is_float]
        known = [
            *map(self.before, results[:count]),
            *sequences,
            *map(self.after, results[:count]),
            *results[count:],
            *(grad for grad in grads[count:] if grad is not None),
            *map(self.before, of_states),
        ]
        shares: list[Node | None] = [None] * len(inputs)
        if (loop := reversal.loop) is not None:
            looped = loop.results(
                *map(self.final, of_states), *(known[at] for at in reversal.loop_reads), *constants
            )
            floats = [at for at, y in enumerate(results[:count]) if y.dtype.is_float]
            for at, states in zip(floats, looped, strict=False):
                shares[at] = loop.final(states)
            known += [*map(loop.before, looped[: loop.carries]), *looped[loop.carries :]]
        if reversal.receivers:
            varies = [True] * len(known) + [False] * len(constants)
            per_step = batch_function(reversal.rest, *known, *constants, varies=varies)
            for at, share in zip(reversal.receivers, per_step, strict=True):
                shares[at] = share if at < count + self.sequences else _total(share)
        return shares

    def partly_batched(self, inputs: Sequence[Node], varies: Sequence[bool]) -> Sequence[Node]:
        size = inputs[list(varies).index(True)].shape[0]
        middle = self.carries + self.sequences
        batched = [True] * self.carries + list(varies[self.carries :])
        given = list(inputs)
        for at, x in enumerate(inputs[:middle]):
            if at < self.carries and not varies[at]:
                given[at] = broadcast(x, (size, *x.shape))
            elif at >= self.carries and varies[at]:
                given[at] = _swapped(x)
        types = [
            tracked_type((size, *x.shape) if own else x.shape, x.dtype, x.device)
            for x, own in zip(self.step.arguments, batched, strict=True)
        ]
        step = traced(Trace(self.name), partial(batch_function, self.step, varies=batched), types)
        op = Recurrence(step.freeze(), self.carries, self.sequences, self.reverse)
        return [_swapped(y) for y in op.results(*given)]


def _swapped(x: Node) -> Node:
    return permute(x, (1, 0, *range(2, x.ndim)))


def _total(per_step: Node) -> Node:
    """The sum over the steps, taken next to any matmul so that the compiler makes the two one."""
    if per_step.inputs and per_step.inputs[0].shape[:1] == per_step.shape[:1]:
        op, x = per_step.op, per_step.inputs[0]
        if isinstance(op, Permute) and op.order[0] == 0:
            return permute(_total(x), tuple(axis - 1 for axis in op.order[1:]))
        if isinstance(op, Reshape):
            return reshape(_total(x), per_step.shape[1:])
        if op is pw.add and x.shape == per_step.inputs[1].shape:
            return _total(x) + _total(per_step.inputs[1])
    return reshape(Sum((0,))(per_step), per_step.shape[1:])


@dataclass(frozen=True)
class _Reversal:
    """A recurrence's pullback. Only what one step hands to the next is computed in a loop.

    Both parts take *known* sequences: the states before each step, the sequences, the step's
    results and the gradients that arrive. `rest` also takes the loop's own, and works on all
    steps at once, so a weight's gradient is a single matmul.
    """

    loop: Recurrence | None
    loop_reads: list[int]
    rest: Graph
    # The input that each output of `rest` is for.
    receivers: list[int]


def _reversal(forward: Recurrence, pattern: tuple[bool, ...]) -> _Reversal:
    step, count = forward.step.instance(), forward.carries
    has_grad, tracked = pattern[: len(step.outputs)], pattern[len(step.outputs) :]
    carries, slices, constants = forward.split(step.arguments)
    floats = [at for at, x in enumerate(carries) if x.dtype.is_float]
    seeded = [*floats, *(at for at in range(count, len(step.outputs)) if has_grad[at])]
    seeds = stand_ins_for([step.outputs[at] for at in seeded])
    direct = stand_ins_for([carries[at] for at in floats])
    wanted = [at for at in range(count, len(step.arguments)) if tracked[at]]
    targets = {step.arguments[at] for at in (*floats, *wanted)}
    found = gradients([step.outputs[at] for at in seeded], seeds, targets)

    handed_on = [
        own + found[carries[at]] if carries[at] in found else own
        for at, own in zip(floats, direct, strict=True)
    ]
    receivers = [at for at in wanted if step.arguments[at] in found]
    shares = [found[step.arguments[at]] for at in receivers]
    incoming = seeds[: len(floats)]
    known = [*carries, *slices, *step.outputs, *seeds[len(floats) :], *direct]
    if not floats:
        return _Reversal(None, [], cut(shares, [*known, *constants]).freeze(), receivers)

    # The loop exports what it computes from its carries and the rest needs too.
    given = {*known, *incoming, *constants}
    looped: set[Node] = set(incoming)
    inside = ancestors(handed_on, lambda node: node not in given)
    for node in inside:
        if not looped.isdisjoint(node.inputs):
            looped.add(node)
    kept = {node for node in looped if not isinstance(node.op, MultiPrimitive)} - given
    outside = ancestors(shares, lambda node: node not in given and node not in kept)
    read = (*shares, *(x for node in outside for x in node.inputs))
    exported = [x for x in dict.fromkeys(read) if x in kept]

    used = {*handed_on, *(x for node in inside for x in node.inputs)}
    reads = [at for at, x in enumerate(known) if x in used]
    body = cut([*handed_on, *exported], [*incoming, *(known[at] for at in reads), *constants])
    loop = Recurrence(body.freeze(), len(floats), len(reads), not forward.reverse)
    rest = cut(shares, [*known, *incoming, *exported, *constants])
    return _Reversal(loop, reads, rest.freeze(), receivers)
