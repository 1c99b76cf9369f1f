"""A group as a kernel: one body, and its loops in the order that suits memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from rushlight.compiler.ir.blocks import POSITIONS, Access, Block, memory_order
from rushlight.compiler.ir.expressions import Apply, Expression, Literal, Load
from rushlight.compiler.ir.kernels import (
    ACCUMULATIONS,
    FOR_TOTAL,
    WRITES,
    ContractionKernel,
    Instruction,
    Kernel,
    LoopKernel,
)
from rushlight.compiler.ir.stages import Contraction, Looped, Map, Ready, Reduce, Stage
from rushlight.compiler.passes.fuse import Group, LoopMaps, strides_under
from rushlight.compiler.passes.lower.reduction import accumulator
from rushlight.compiler.passes.settle import ONCE, extents_of, over, settled_if_known
from rushlight.compiler.target import Target
from rushlight.ir.dtypes import DType
from rushlight.ir.node import Node
from rushlight.ir.ops.pointwise import Bitcast, Cast
from rushlight.ir.primitive import Fusion

_ACCUMULATING = {combine: write for write, combine in ACCUMULATIONS.items()}


def flatten(
    group: Group,
    order: Callable[[Stage], int],
    is_needed: Callable[[Block, Group], bool],
    target: Target,
) -> Kernel:
    """`is_needed` says whether anything outside a group reads a block."""
    stages = sorted(group.members, key=order)
    kernel: Kernel
    if isinstance(stages[0], Ready):
        kernel = stages[0].kernel
    else:
        body = _BodyBuilder(group)
        for stage in stages:
            assert isinstance(stage, Looped)
            body.add(stage, stored=is_needed(stage.target.block, group))
        if group.contraction:
            kernel = _contraction_kernel(group, group.contraction, body, target)
        else:
            kernel = _loop_kernel(group, body, target)
            kernel.is_copy = isinstance(stages[0], Map) and stages[0].is_copy
        kernel = settled_if_known(kernel)
    nodes = dict.fromkeys(node for stage in stages for node in stage.nodes)
    kernel.operations = tuple(node.op.name for node in nodes if _does_work(node)) or ("copy",)
    kernel.reason = group.reason or "it is a result"
    return kernel


def _does_work(node: Node) -> bool:
    return node.op.fusion not in (Fusion.SOURCE, Fusion.VIEW, Fusion.IDENTITY)


class _BodyBuilder:
    """Flattens stages into instructions, in which equal steps appear once."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._steps: dict[Instruction, int] = {}
        self._per_row: list[bool] = []
        self._values: dict[Block, int] = {}
        self._operands: dict[Access, int] = {}

    @property
    def body(self) -> tuple[Instruction, ...]:
        return tuple(self._steps)

    @property
    def operands(self) -> list[Access]:
        return list(self._operands)

    def add(self, stage: Looped, *, stored: bool) -> None:
        mapping, dtype = self._group.members[stage], stage.target.block.dtype
        write, index = "store", []
        if isinstance(stage, Contraction):
            value = self._step("product", dtype, per_row=False)
        else:
            assert isinstance(stage, Map)
            value = self._expression(stage.value, mapping, {})
        if isinstance(stage, Reduce) and stage.index is not None:
            write = _ACCUMULATING[stage.combine.name] if stage.combine else "store"
            index = [self._expression(stage.index, mapping, {})]
        elif isinstance(stage, Reduce) and self._group.inner:
            assert stage.combine is not None
            wide = accumulator(stage.combine, stage.value.dtype)
            value = self._cast(value, stage.value.dtype, wide, FOR_TOTAL)
            per_row = stage.mode == "reduce"
            value = self._step(stage.mode, wide, (value,), stage.combine.name, per_row=per_row)
            value = self._cast(value, wide, dtype)
        elif isinstance(stage, Reduce):
            value = self._cast(value, stage.value.dtype, dtype)
        self._values[stage.target.block] = value
        if stored:
            operand, per_row = self._operand(stage.target, mapping)
            self._step(write, dtype, (value, *index), operand, per_row=per_row and not index)

    def _expression(self, x: Expression, mapping: LoopMaps, done: dict[Expression, int]) -> int:
        if x not in done:
            args = tuple([self._expression(arg, mapping, done) for arg in x.args])
            per_row = all(self._per_row[arg] for arg in args)
            if isinstance(x, Literal):
                value = float(x.value) if x.dtype.is_float else int(x.value)  # type: ignore[arg-type]
                done[x] = self._step("literal", x.dtype, (), repr(value), per_row=True)
            elif isinstance(x, Apply):
                name = (
                    "cast"
                    if isinstance(x.op, Cast)
                    else "bitcast"
                    if isinstance(x.op, Bitcast)
                    else x.op.name
                )
                done[x] = self._step(name, x.dtype, args, per_row=per_row)
            elif isinstance(x, Load) and x.access.block in self._values:
                done[x] = self._values[x.access.block]
            else:
                assert isinstance(x, Load)
                operand, is_fixed = self._operand(x.access, mapping)
                op = "position" if x.access.block is POSITIONS else "load"
                done[x] = self._step(op, x.dtype, args, operand, per_row=per_row and is_fixed)
        return done[x]

    def _operand(self, access: Access, mapping: LoopMaps) -> tuple[int, bool]:
        """The operand's number, and whether it stays put within a row."""
        access = access.with_strides(strides_under(mapping, access.strides))
        number = self._operands.setdefault(access, len(self._operands))
        return number, not any(access.strides[loop] for loop in self._group.inner)

    def _cast(self, value: int, source: DType, dtype: DType, detail: int | str = 0) -> int:
        if source is dtype:
            return value
        return self._step("cast", dtype, (value,), detail, per_row=self._per_row[value])

    def _step(
        self,
        op: str,
        dtype: DType,
        args: tuple[int, ...] = (),
        detail: int | str = 0,
        *,
        per_row: bool,
    ) -> int:
        step = Instruction(op, dtype, args, detail, per_row and bool(self._group.inner))
        if step not in self._steps:
            self._steps[step] = len(self._steps)
            self._per_row.append(step.per_row)
        return self._steps[step]


def _loop_kernel(group: Group, builder: _BodyBuilder, target: Target) -> LoopKernel:
    operands, body, shape = builder.operands, builder.body, group.shape
    written = {int(step.detail) for step in body if step.op in WRITES}
    memory = [(n, x) for n, x in enumerate(operands) if x.block is not POSITIONS]
    _, leader = max(memory, key=lambda item: (item[1].footprint(shape), item[0] in written))
    order = memory_order(shape, leader.strides)
    outer = [(axis, shape[axis]) for axis in order if axis not in group.inner]
    inner = [(axis, shape[axis]) for axis in order if axis in group.inner]
    along = bool(inner) and (group.reductions[0].along or not outer)
    outer = outer or [ONCE]
    return LoopKernel(
        body,
        tuple([over(outer + inner, access) for access in operands]),
        extents_of(outer),
        extents_of(inner),
        along,
        unsettled_lanes=target.lanes,
    )


def _contraction_kernel(
    group: Group, stage: Contraction, builder: _BodyBuilder, target: Target
) -> ContractionKernel:
    mapping, shape = group.members[stage], group.shape
    left, right, result = (
        access.with_strides(strides_under(mapping, access.strides))
        for access in (stage.product.left, stage.product.right, stage.target)
    )
    *order, column = memory_order(shape, result.strides)
    batch = [(axis, shape[axis]) for axis in order if right.strides[axis]] or [ONCE]
    rows = [(axis, shape[axis]) for axis in order if not right.strides[axis]] or [ONCE]
    loops = [*batch, *rows, (column, shape[column])]
    return ContractionKernel(
        builder.body,
        tuple([over(loops, access) for access in builder.operands]),
        replace(stage.product, left=over(loops, left), right=over(loops, right)),
        extents_of(batch),
        extents_of(rows),
        shape[column],
        unsettled_lanes=target.lanes,
    )
