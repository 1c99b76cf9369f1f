"""Dividing a graph between PyTorch and Rushlight, in as few turns as its dependencies allow.

Each node gets a *turn*: PyTorch has the even ones, and each odd one becomes a `Segment`. Views and
constants are *free*: they get no turn, and are repeated on each side that reads them. So an output
that is a view shares memory with just the tensors that it does in eager mode.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch._prims.rng_prims import run_with_rng_state
from torch.fx.experimental.symbolic_shapes import has_free_symbols

from rushlight.pytorch import memory
from rushlight.pytorch.decompositions import is_draw
from rushlight.pytorch.freezing import Frozen
from rushlight.pytorch.lengths import LENGTHS, from_inputs, is_number
from rushlight.pytorch.lowering import obstacle, operator_of, traced_value
from rushlight.pytorch.options import Options
from rushlight.pytorch.segment import Segment

aten = torch.ops.aten

# These assert, give a shape, or address storage.
_LEFT_TO_PYTORCH = {
    *(aten._assert_async, aten._assert_scalar, aten.nonzero),
    *(aten.as_strided_copy, aten.as_strided_scatter, aten.resize, aten.resize_),
    *(aten._linalg_check_errors, aten.sym_constrain_range, aten.sym_constrain_range_for_size),
}
# What depends on frozen weights alone comes before all else, and is run only once.
_FOLDED = -1


def partitioned(
    module: fx.GraphModule,
    options: Options,
    *,
    visible_outputs: int | None = None,
    frozen: Collection[int] = (),
    reads_saved: bool = False,
) -> fx.GraphModule:
    """An equivalent of `module` that calls segments.

    Outputs after the first `visible_outputs` are saved for a graph that `reads_saved`, and may have
    any strides. The inputs at `frozen` are constant.
    """
    graph = module.graph
    for node in graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        graph.erase_node(node)  # Dynamo's guards hold the same.
    _trace_repeated_draws(graph)
    from_inputs(graph)
    inputs = graph.find_nodes(op="placeholder")
    schedule = _Schedule(graph, options, {inputs[at] for at in frozen if _is_fixed(inputs[at])})
    for reason in schedule.lacking:
        options.fall_back(reason)
    outputs = graph.output_node().args[0]
    saved = None
    if visible_outputs is not None:
        saved = {*outputs[visible_outputs:]} - {*outputs[:visible_outputs]}
    return fx.GraphModule(module, _Assembly(module, schedule, saved, reads_saved).graph)


def _is_fixed(node: fx.Node) -> bool:
    """Whether Dynamo's guards hold its layout to the traced one, and its memory has its values."""
    x = traced_value(node)
    return isinstance(x, torch.Tensor) and not has_free_symbols(x) and memory.holds_its_values(x)


def _trace_repeated_draws(graph: fx.Graph) -> None:
    """Under checkpointing, the partitioner adds draws that have no traced value."""
    for node in graph.find_nodes(op="call_function", target=run_with_rng_state):
        (_, draw, *args), kwargs = fx.node.map_arg((node.args, node.kwargs), traced_value)
        with detect_fake_mode([*map(traced_value, graph.find_nodes(op="placeholder"))]):
            node.meta["val"] = draw(*args, **kwargs)


def _is_pytorchs(node: fx.Node) -> bool:
    """Whether PyTorch runs it by design, which is no fallback."""
    packet = getattr(operator_of(node), "overloadpacket", None)
    if packet in (aten.sort, aten.topk):
        # Only PyTorch's own code gives its order of equal elements.
        return not node.kwargs.get("stable")
    return packet in _LEFT_TO_PYTORCH or is_draw(operator_of(node)) or is_number(node)


def _is_view(node: fx.Node) -> bool:
    return getattr(node.target, "is_view", False)


def _tensor_inputs(node: fx.Node) -> list[fx.Node]:
    return [x for x in node.all_input_nodes if isinstance(traced_value(x), torch.Tensor)]


class _Schedule:
    """Each node's turn. For one that is `free`, it is the first in which its inputs are ready."""

    def __init__(self, graph: fx.Graph, options: Options, frozen: set[fx.Node]) -> None:
        self.options, self.turns, self.free = options, dict[fx.Node, int](), set[fx.Node]()
        self.lacking: dict[str, None] = {}
        # Weights, and what is made of them alone.
        self.constant = frozen
        self._last_effect = 0
        for node in graph.nodes:
            is_call = node.op == "call_function"
            self.turns[node] = self._turn_of(node) if is_call else 0

    def _turn_of(self, node: fx.Node) -> int:
        inputs = node.all_input_nodes
        ready = max([0, *[self.turns[x] for x in inputs]])
        if node.target is operator.getitem:
            for kind in (self.free, self.constant):
                kind.update([node] if inputs[0] in kind else [])
            return self.turns[inputs[0]]
        is_theirs = _is_pytorchs(node)
        if not is_theirs and (reason := obstacle(node)) is not None:
            is_theirs = True
            if not _is_view(node):
                self.lacking[reason] = None
        if is_theirs:
            turn = ready + ready % 2
            if node.is_impure() or is_draw(operator_of(node)):  # These keep their order.
                turn = self._last_effect = max(turn, self._last_effect)
            return turn
        if inputs and self.constant.issuperset(inputs):
            self.constant.add(node)
        if _is_view(node) or not _tensor_inputs(node):
            self.free.add(node)
            return ready
        return _FOLDED if node in self.constant else ready | 1

    def behind(self, readers: Iterable[fx.Node]) -> set[fx.Node]:
        """What `readers` read, and what that reads in turn for as long as it is free."""
        found, pending = set(), [x for node in readers for x in node.all_input_nodes]
        while pending:
            if (node := pending.pop()) not in found:
                found.add(node)
                pending += node.all_input_nodes if node in self.free else ()
        return found


class _Assembly:
    """Builds the `graph` that PyTorch runs."""

    def __init__(
        self,
        module: fx.GraphModule,
        schedule: _Schedule,
        saved: set[fx.Node] | None,
        reads_saved: bool,
    ) -> None:
        self.graph, self._schedule, self._reads_saved = fx.Graph(), schedule, reads_saved
        self._saved, saved = saved, saved or set()
        self._copies: dict[fx.Node, fx.Node] = {}
        self._conformed: dict[fx.Node, fx.Node] = {}
        *self._nodes, end = module.graph.nodes
        members: dict[int, list[fx.Node]] = {}
        for node in self._nodes:
            if node.op != "call_function":
                self._copies[node] = self.graph.node_copy(node)
            elif node not in schedule.free:
                members.setdefault(schedule.turns[node], []).append(node)
        theirs = [x for turn, nodes in members.items() if turn % 2 == 0 for x in nodes]
        # PyTorch's operators may rely on strides, even of what is also saved.
        shown = [x for x in end.all_input_nodes if x not in saved or x in schedule.free]
        self._laid_out = schedule.behind([*theirs, *[x for x in shown if x in schedule.free]])
        self._laid_out.update(shown)
        self._read_in = {turn: schedule.behind(nodes) for turn, nodes in members.items()}
        self._returned = schedule.behind([end])

        self._weights = self._add_weights(members.pop(_FOLDED, []))
        for turn, nodes in sorted(members.items()):
            if turn % 2:
                self._add_segment(turn, nodes)
            else:
                for node in nodes:
                    is_length = node.target in LENGTHS and node.args[0] in self._copies
                    argument = self._copies.__getitem__ if is_length else self._for_pytorch
                    self._copies[node] = self.graph.node_copy(node, argument)
        self.graph.node_copy(end, self._as_output)

    def _as_output(self, node: fx.Node) -> fx.Node:
        """Autograd refuses writes to a view made in a `Function`, as a decomposition may make."""
        result = self._for_pytorch(node)
        is_seen = self._saved is not None and node not in self._saved
        return self._call(torch.detach, result) if is_seen and _is_view(node) else result

    def _for_pytorch(self, node: fx.Node) -> fx.Node:
        if node not in self._copies:
            self._copies[node] = self.graph.node_copy(node, self._for_pytorch)
        traced = traced_value(node)
        if not (self._reads_saved and node.op == "placeholder" and memory.is_dense(traced)):
            return self._copies[node]
        if node not in self._conformed:
            order = memory.stride_order(traced)
            self._conformed[node] = self._call(memory.in_order, self._copies[node], order)
        return self._conformed[node]

    def _for_segment(self, node: fx.Node) -> fx.Node:
        traced = traced_value(node)
        if isinstance(traced, torch.Tensor) and not memory.holds_its_values(traced):
            return self._call(aten.clone.default, self._copies[node])
        return self._copies[node]

    def _is_kept(self, node: fx.Node) -> bool:
        """Whether every call has the same tensor for `node`, with the same values."""
        is_copied = node.op != "placeholder" and node in self._laid_out
        return node in self._schedule.constant and not is_copied

    def _call(self, function: Callable[..., Any], *args: Any) -> fx.Node:
        return self.graph.call_function(function, args)

    def _add_weights(self, folded: Sequence[fx.Node]) -> fx.Node | None:
        """One check of all the frozen inputs that segments read, and what is `folded` from them."""
        fold, inputs, outputs = self._segment(_FOLDED, folded) if folded else (tuple, [], [])
        read = {x for turn, nodes in self._read_in.items() if turn % 2 for x in nodes} - {*inputs}
        others = [
            x for x in self._nodes if x in read and x.op == "placeholder" and self._is_kept(x)
        ]
        if not inputs + others:
            return None
        weights = self._call(Frozen(fold, len(inputs)), *map(self._for_segment, inputs + others))
        results = self._call(getattr, weights, "folded")
        for at, node in enumerate(outputs):
            self._copies[node] = self._call(operator.getitem, results, at)
            if node in self._laid_out:  # The caller may write to what it is given.
                self._copies[node] = self._call(aten.clone.default, self._copies[node])
        return weights

    def _add_segment(self, turn: int, members: Sequence[fx.Node]) -> None:
        segment, inputs, outputs = self._segment(turn, members)
        arguments = tuple(map(self._for_segment, inputs))
        results = self.graph.call_function(segment, arguments, {"weights": self._weights})
        for at, node in enumerate(outputs):
            self._copies[node] = self._call(operator.getitem, results, at)

    def _segment(
        self, turn: int, members: Sequence[fx.Node]
    ) -> tuple[Callable[..., Sequence[Any]], list[fx.Node], list[fx.Node]]:
        """The function for a turn, its inputs and its outputs."""
        schedule, read = self._schedule, self._read_in[turn]
        inside = {*members} | (read & schedule.free)
        inputs = [x for x in self._nodes if x in read and x not in inside]
        wanted = self._returned.union(*[x for other, x in self._read_in.items() if other != turn])
        outputs = [x for x in members if x in wanted]

        graph, copies = fx.Graph(), {}
        for node in inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta["val"] = traced_value(node)
        for node in self._nodes:
            if node in inside:
                copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[x] for x in outputs])
        segment = Segment(
            graph,
            schedule.options,
            saved={at for at, x in enumerate(outputs) if x not in self._laid_out},
            frozen={at for at, x in enumerate(inputs) if self._is_kept(x) and turn > 0},
        )
        return segment, inputs, outputs
