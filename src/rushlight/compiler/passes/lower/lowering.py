"""Nodes to stages. This decides which values stay recipes, and how the others are laid out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, TypeVar

from rushlight.compiler.ir.blocks import POSITIONS, Access, Block, memory_order
from rushlight.compiler.ir.expressions import (
    Expression,
    Load,
    converted,
    moved,
    natural_order,
    plain_access,
    restrided,
)
from rushlight.compiler.ir.kernels import HostKernel, NodeKernel
from rushlight.compiler.ir.plan import Plan, Signature
from rushlight.compiler.ir.stages import Contraction, Map, Ready, Stage
from rushlight.compiler.passes.complex_parts import only_moves
from rushlight.compiler.passes.lower.storage import (
    CHEAP,
    holds_many_blocks,
    is_cast_of_memory,
    is_worth_repeating,
    wanted_in_memory,
)
from rushlight.compiler.passes.prepack import Packing
from rushlight.compiler.passes.vectorize import can_be_copied, is_worth_copying, short_runs
from rushlight.compiler.target import Target
from rushlight.ir import dtypes
from rushlight.ir.dtypes import DType, Number
from rushlight.ir.graph import Graph, Subgraph
from rushlight.ir.node import Node
from rushlight.ir.ops.identities import copy
from rushlight.ir.ops.indexing import Gather
from rushlight.ir.ops.movement import Broadcast, Slice, SliceUpdate
from rushlight.ir.ops.pointwise import Pointwise
from rushlight.ir.ops.sources import argument
from rushlight.ir.ops.windows import remainders
from rushlight.ir.primitive import Fusion, MultiPrimitive, Primitive, types_of
from rushlight.ir.shapes import Axes, Shape, are_same, dense_strides
from rushlight.ir.symbols import decision

# A recipe is cut at this many terms, which bounds the time to plan and to compile one kernel.
MAX_TERMS = 96

Rule = Callable[["Lowering", Any, Node], Expression | list[Expression]]
RULES: dict[type[Primitive], Rule] = {}
R = TypeVar("R", bound=Rule)


def rule(kind: type[Primitive]) -> Callable[[R], R]:
    """Register how a kind of primitive is lowered: `(lowering, op, node) -> recipe`."""

    def register(function: R) -> R:
        RULES[kind] = function
        return function

    return register


def number_form(dtype: DType) -> DType:
    """The 8-byte dtype in which a Python number for `dtype` is passed."""
    return dtypes.float64 if dtype.is_float else dtype if dtype is dtypes.uint64 else dtypes.int64


class Lowering:
    """Walks an inlined graph, keeping a recipe for each node and emitting stages."""

    def __init__(
        self,
        graph: Subgraph,
        signature: Signature,
        target: Target,
        plan: Callable[[Graph, Signature, Target], Plan],
    ) -> None:
        # A recurrence asks `plan` for its step.
        self.target, self.plan = target, plan
        self.stages: list[Stage] = []
        self.arguments: list[Block] = []
        self.recipes: dict[Node, Expression] = {}
        self.tuples: dict[Node, list[Expression]] = {}
        self.writers: dict[Block, list[Stage]] = {}
        # What a run is given besides the graph's arguments.
        self.numbers: dict[Block, Number] = {}
        self.packings: dict[Packing, Access] = {}
        self._conversions: dict[tuple[Block, tuple[DType, ...]], Block] = {}
        # The arguments that contractions have to rearrange in each run, unless they are constant.
        self.packable: set[int] = set()
        # Whether some length is no multiple of its stride. Then nothing relies on any being one,
        # or there would be a plan for each pattern of odd and even lengths.
        self.is_uneven = _has_any(tuple(filter(None, map(remainders, graph.nodes))))
        self._donated = signature.donated
        self._constant = {at for at, x in enumerate(signature.layouts) if x and x.is_constant}
        # The nodes whose work each recipe holds, and those behind the next stage.
        self._work: dict[Node, tuple[Node, ...]] = {}
        self._current: tuple[Node, ...] = ()
        for index, (node, layout) in enumerate(
            zip(graph.arguments, signature.layouts, strict=True)
        ):
            strides = () if layout is None else layout.strides
            if layout is None:
                block = Block("number", number_form(node.dtype), 1, index)
            else:
                block = Block("argument", node.dtype, node.size, index)
            self.arguments.append(block)
            walk = (0 if n == 1 else step for n, step in zip(node.shape, strides, strict=True))
            self.recipes[node] = converted(Load(Access(block, tuple(walk))), node.dtype)
        self._lower(graph)

    def _lower(self, graph: Subgraph) -> None:
        uses = Counter(source for node in graph.nodes for source in set(node.inputs))
        uses.update(graph.outputs)
        in_memory = wanted_in_memory(graph, uses, self.target)
        updated = {node.inputs[0] for node in graph.nodes if isinstance(node.op, SliceUpdate)}
        for node in graph.nodes:
            self.begin(node, node.inputs)
            result = self._rule_for(node)(self, node.op, node)
            if isinstance(result, list):
                self.tuples[node] = result
                continue
            self.recipes[node] = result
            if not isinstance(result, Load) or result.args:
                self._work[node] = self._current[-MAX_TERMS:]
            if isinstance(node.op, Slice | Gather) and node.inputs[0] in updated:
                self._save_from_update(node)
            elif (
                (node in in_memory and not (in_memory[node] and is_cast_of_memory(result)))
                or result.size > MAX_TERMS
                or holds_many_blocks(result)
                or self._is_compact_mask(node, in_memory)
                or (uses[node] > 1 and not is_worth_repeating(result, node.shape))
            ):
                self.stored(node)

    def begin(self, node: Node, inputs: Sequence[Node] = ()) -> None:
        """Credit the stages that follow to `node`, and to the work in the recipes of `inputs`."""
        held = [work for source in inputs for work in self._work.get(source, ())]
        self._current = (*(dict.fromkeys(held) if len(inputs) > 1 else held), node)

    def _rule_for(self, node: Node) -> Rule:
        if node.size == 0:
            return _nothing
        is_complex = node.dtype.is_complex or any(x.dtype.is_complex for x in node.inputs)
        if is_complex and not (
            node.op.fusion in (Fusion.VIEW, Fusion.IDENTITY, Fusion.OPAQUE)
            or (self.target.has_complex and only_moves(node.op))
        ):
            return host_call
        return next(RULES[kind] for kind in type(node.op).__mro__ if kind in RULES)

    def _is_compact_mask(self, node: Node, in_memory: Container[Node]) -> bool:
        """Whether `node` compares a contraction's result that nothing else keeps for long.

        Its epilogue can then leave a byte for each element, as ReLU's gradient needs, and the
        result itself can go as soon as its other readers are done.
        """
        if node.dtype is not dtypes.bool_ or not isinstance(node.op, Pointwise):
            return False
        x, *others = node.inputs
        if (
            x in in_memory
            or not x.dtype.is_float
            or any(other.shape for other in others)
            or x in others
        ):
            return False
        large = [a for a in self.recipes[x].accesses if a.footprint(x.shape) == x.size]
        writers = [stage for access in large for stage in self.writers.get(access.block, ())]
        return len(large) == len(writers) == 1 and isinstance(writers[0], Contraction)

    def _save_from_update(self, node: Node) -> None:
        """Copy a small piece of a value now, so that the value can be updated in place."""
        if 0 < 2 * node.size <= node.inputs[0].size:
            access = self.store(self.recipes[node], node.shape, alone="it is read before a write")
            self.recipes[node] = Load(access)
            self._work.pop(node, None)

    def allocate(self, shape: Shape, dtype: DType, order: Axes | None = None) -> Access:
        """A new block, laid out in `order`."""
        walk = zip(shape, dense_strides(shape, order), strict=True)
        return Access(
            Block("computed", dtype, prod(shape)),
            tuple([0 if n == 1 else step for n, step in walk]),
        )

    def emit(self, stage: Stage, *, after: Iterable[Stage] = ()) -> Stage:
        stage.nodes = stage.nodes or self._current
        needs = list(after)
        for access in stage.reads:
            for block in blocks_needed(access):
                needs += self.writers.get(block, ())
        if isinstance(stage, Map):
            for shift in stage.target.shifts:
                needs += self.writers.get(shift.block, ())
        stage.needs = dict.fromkeys(needs)
        for block in stage.writes:
            self.writers.setdefault(block, []).append(stage)
        self.stages.append(stage)
        return stage

    def order_for(self, x: Expression, shape: Shape) -> Axes:
        """The layout for `x`. A tensor that is being overwritten keeps its own."""

        def preference(access: Access) -> int:
            return 2 if access.block.index in self._donated else access.block.kind == "computed"

        return natural_order(x, shape, preference)

    def store(
        self, x: Expression, shape: Shape, order: Axes | None = None, *, alone: str | None = None
    ) -> Access:
        """Compute `x` into a new block."""
        target = self.allocate(shape, x.dtype, self.order_for(x, shape) if order is None else order)
        self.write(x, shape, target, alone=alone)
        return target

    def write(
        self,
        x: Expression,
        shape: Shape,
        target: Access,
        *,
        after: Iterable[Stage] = (),
        alone: str | None = None,
    ) -> None:
        if 0 in shape:
            return
        if x.dtype.is_complex and not self.target.has_complex:
            assert isinstance(x, Load)
            node = copy(argument(shape, x.dtype, ""))
            self.emit(Ready(HostKernel(node, (x.access,), (target,))), after=after)
        else:
            has_repeats = any(can_be_copied(a) and any(a.strides) for a in x.accesses)
            axes = short_runs(x, shape, self.target.lanes) if has_repeats else None
            if axes and target.strides[axes[1]] == 1:
                x = self.merging(x, shape, axes)
            elif 1 in target.strides:
                x = self.contiguous_along(x, shape, target.strides.index(1))
            self.emit(Map(shape, target, x, alone=alone), after=after)

    def merging(self, x: Expression, shape: Shape, axes: Axes) -> Expression:
        """`x`, with copies of the operands that would keep two `axes` from being one loop."""
        outer, inner = axes

        def copy_of(access: Access) -> Access:
            others = (other for other in memory_order(shape, access.strides) if other not in axes)
            whole = access.visited(shape, axes)
            copy = self.allocate(whole, access.block.dtype, (*others, *axes))
            self.emit(Map(whole, copy, Load(access), alone="it is repeated to fill vectors"))
            return copy

        copies = {
            a: copy_of(a)
            for a in x.accesses
            if a.strides[outer] != a.strides[inner] * shape[inner] or a.strides[inner] not in (0, 1)
        }
        return moved(x, lambda access: copies.get(access, access))

    def contiguous_along(self, x: Expression, shape: Shape, axis: int) -> Expression:
        """`x`, with small operands that it reads many times copied so that `axis` is innermost."""

        def is_strided(access: Access) -> bool:
            if not can_be_copied(access) or abs(access.strides[axis]) <= 1:
                return False
            return is_worth_copying(access.strides, shape, axis, self.target.lanes)

        def copy_of(access: Access) -> Access:
            others = (other for other in memory_order(shape, access.strides) if other != axis)
            return self.store(Load(access), access.visited(shape), (*others, axis))

        copies = {access: copy_of(access) for access in x.accesses if is_strided(access)}
        return moved(x, lambda access: copies.get(access, access)) if copies else x

    def stored(self, node: Node, order: Axes | None = None) -> Access:
        """Where `node` is in memory. It is put there now if need be, or if `order` is given."""
        access = plain_access(self.recipes[node])
        if access is None or order is not None:
            before, self._current = self._current, self._work.pop(node, (node,))
            access = self.store(self.recipes[node], node.shape, order)
            self.recipes[node], self._current = Load(access), before
        return access

    def in_memory(self, node: Node, recipe: Expression) -> Access:
        """Where `recipe` is in memory, which gives `node` or else what that is cast from."""
        if recipe is self.recipes[node]:
            return self.stored(node)
        return plain_access(recipe) or self.store(recipe, node.shape)

    def converted(self, block: Block, casts: tuple[DType, ...]) -> Block:
        """A copy of all of `block` after `casts`."""
        if (block, casts) not in self._conversions:
            whole = converted(Load(Access(block, (1,))), *casts)
            self._conversions[block, casts] = self.store(whole, (block.size,)).block
        return self._conversions[block, casts]

    def number(self, value: Number, dtype: DType) -> Access:
        """A number that kernels read as they run, so that their code does not depend on it."""
        self.numbers[block := Block("number", number_form(dtype), 1)] = value
        return Access(block, ())

    def is_constant(self, access: Access) -> bool:
        return access.block.index in self._constant and not (access.shifts or access.after)

    def packed(self, packing: Packing) -> Access:
        """A copy of a constant argument that is made once, outside the plan."""
        if packing not in self.packings:
            copy = self.allocate(packing.packed_shape, packing.dtypes[-1])
            block = Block("argument", copy.block.dtype, copy.block.size)
            self.packings[packing] = Access(block, copy.strides)
        return self.packings[packing]

    def computed(self, graph: Subgraph, access: Access) -> Access:
        """The result of a graph of one argument, which `access` shows, in a C-ordered block."""
        (result,) = graph.outputs
        self.recipes[graph.arguments[0]] = Load(access)
        for node in graph.nodes:
            recipe = self._rule_for(node)(self, node.op, node)
            assert isinstance(recipe, Expression)
            self.recipes[node] = recipe
        return self.store(self.recipes[result], result.shape, tuple(range(result.ndim)))

    def strided(self, x: Expression, stride: Shape) -> Expression:
        """A recipe that goes along its axes in strides, and so may leave out their ends."""
        if not self.is_uneven or prod(stride) == 1:
            return x
        return moved(
            x, lambda a: a if a.block is POSITIONS else replace(a, after=(*a.after, a.block))
        )

    def repeated(self, node: Node) -> Expression:
        """A recipe for `node` that is fit to be read many times over."""
        if self.recipes[node].cost > CHEAP:
            self.stored(node)
        return self.recipes[node]

    def stretched(self, node: Node, shape: Shape) -> Expression:
        """The recipe for `node`, broadcast to `shape`."""
        if are_same(node.shape, shape):
            return self.recipes[node]
        x = self.recipes[node] if node.size == prod(shape) else self.repeated(node)
        return restrided(x, lambda strides: Broadcast(shape).strides(node.shape, strides))

    def results_of(self, node: Node) -> list[Access]:
        """New C-ordered blocks for the results of `node`."""
        return [self.allocate(*declared) for declared in types_of(node)]

    def emit_whole(self, kernel: NodeKernel) -> Expression | list[Expression]:
        """Emit a kernel that computes all of one node, and give that node's recipe."""
        self.emit(Ready(kernel))
        loads: list[Expression] = [Load(access) for access in kernel.outputs]
        return loads if isinstance(kernel.node.op, MultiPrimitive) else loads[0]


@decision
def _has_any(numbers: tuple[Shape, ...]) -> bool:
    return any(map(any, numbers))


def blocks_needed(access: Access) -> Sequence[Block]:
    return (access.block, *[shift.block for shift in access.shifts], *access.after)


def host_call(lowering: Lowering, op: Primitive, node: Node) -> Expression | list[Expression]:
    inputs = tuple(lowering.stored(source) for source in node.inputs)
    return lowering.emit_whole(HostKernel(node, inputs, tuple(lowering.results_of(node))))


def _nothing(lowering: Lowering, op: Primitive, node: Node) -> Expression:
    return Load(lowering.allocate(node.shape, node.dtype))
