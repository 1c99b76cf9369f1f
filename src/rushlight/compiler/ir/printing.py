"""Stages and kernels as text. Memory is flat, so an access reads as `block[offset]`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from rushlight.compiler.ir.blocks import POSITIONS, Access, Block
from rushlight.compiler.ir.expressions import Apply, Expression, Literal, Load
from rushlight.compiler.ir.kernels import (
    ACCUMULATIONS,
    WRITES,
    BodyKernel,
    ContractionKernel,
    Instruction,
    Kernel,
    LoopKernel,
    Moving,
    NodeKernel,
    RecurrenceKernel,
    SumOfProducts,
)
from rushlight.compiler.ir.plan import Plan
from rushlight.compiler.ir.stages import Contraction, Map, Ready, Reduce, Stage
from rushlight.ir.ops.pointwise import Pointwise
from rushlight.ir.printing import format_primitive
from rushlight.ir.shapes import Shape, dense_strides

# The extent of each loop, by the name of its variable.
Loops = dict[str, int]


class Printer:
    """Prints a plan and the stages that it was made from, with the same name for a block in both.

    Blocks are `arg0` and so on, `out0` for the results, and `t0` for the others.
    """

    def __init__(self, plan: Plan, stages: Sequence[Stage] = ()) -> None:
        self._plan, self._stages = plan, stages
        self._names = {block: f"arg{at}" for at, block in enumerate(plan.arguments)}
        self._names[POSITIONS] = "position"
        for at, result in enumerate(plan.results):
            self._names.setdefault(result.block, f"out{at}")
        self._first_temporary = len(self._names)
        written = [block for stage in stages for block in stage.writes]
        for block in (*written, *(x.block for kernel in plan.kernels for x in kernel.writes)):
            self._name(block)

    def stages(self) -> str:
        """One statement for each stage, in the order of lowering."""
        return self._function("stages", (line for x in self._stages for line in self._stage(x)))

    def kernels(self) -> str:
        """Where each block lives, and then the loops and the body of each kernel."""
        lines = [*self._homes()]
        for number, kernel in enumerate(self._plan.kernels):
            lines.append(f"kernel {number}: {kernel.kind}")
            lines += _indented(self._kernel(kernel))
        return self._function("plan", lines)

    def _function(self, keyword: str, body: Iterable[str]) -> str:
        plan = self._plan
        own = plan.arguments[: len(plan.arguments) - len(plan.packings)]
        packed = [
            f"{self._declared(block)} = prepacked(arg{packing.argument}, panel={packing.panel})"
            for block, packing in zip(plan.arguments[len(own) :], plan.packings, strict=True)
        ]
        results = ", ".join(self._name(result.block) for result in plan.results)
        lines = _indented([*packed, *body, f"return {results}"])
        return "\n".join([f"{keyword}({', '.join(map(self._declared, own))}) {{", *lines, "}"])

    def _name(self, block: Block) -> str:
        return self._names.setdefault(block, f"t{len(self._names) - self._first_temporary}")

    def _declared(self, block: Block) -> str:
        size = "" if block.kind == "number" else f"[{block.size}]"
        return f"{self._name(block)}: {block.dtype}{size}"

    def _homes(self) -> Iterator[str]:
        memory = self._plan.memory
        for block in self._names:
            if block in memory.homes:
                yield f"{self._declared(block)} over {self._names[memory.home(block)]}"
            elif block in memory.arena_offsets:
                yield f"{self._declared(block)} at arena+{memory.arena_offsets[block]}"
            elif block.kind == "computed" and block in self._plan.given:
                yield f"{self._declared(block)} returned"

    def _element(self, access: Access, loops: Loops, index: str = "", *more: str) -> str:
        walk = zip(loops.items(), access.strides, strict=True)
        terms = [_times(stride, name) for (name, extent), stride in walk if stride and extent > 1]
        terms += [_times(x.stride, self._at(x.block, x.offset)) for x in access.shifts]
        terms += [_times(access.indexed[1], index)] if access.indexed and index else []
        terms += [*more, str(access.offset)] if access.offset else more
        return self._at(access.block, " + ".join(terms).replace("+ -", "- ") or 0)

    def _at(self, block: Block, offset: str | int) -> str:
        return self._name(block) + ("" if block.kind == "number" else f"[{offset}]")

    def _expression(self, x: Expression, loops: Loops) -> str:
        args = [self._expression(arg, loops) for arg in x.args]
        if isinstance(x, Literal):
            return repr(x.value)
        if isinstance(x, Load):
            return self._element(x.access, loops, *args)
        assert isinstance(x, Apply)
        name = x.op.name if isinstance(x.op, Pointwise) else f"{x.op.name}<{x.dtype}>"
        return f"{name}({', '.join(args)})"

    def _product(self, product: SumOfProducts, loops: Loops) -> str:
        depth, step = _loops(product.depth, "k"), product.right_step
        left, right, in_panel = product.left, product.right, []
        if product.is_in_panels:
            column, (*strides, stride) = [*loops][-1], right.strides
            in_panel = [_times(stride * step, f"({column}/{step})"), f"{column}%{step}"]
            right = right.with_strides((*strides, 0))
        left = left.with_strides((*left.strides, *product.left_steps))
        right = right.with_strides(
            (*right.strides, *(step * n for n in dense_strides(product.depth)))
        )
        a, b = (
            self._element(left, loops | depth),
            self._element(right, loops | depth, "", *in_panel),
        )
        return f"sum({_ranges(depth)}) {a} * {b}"

    def _stage(self, stage: Stage) -> Iterator[str]:
        if isinstance(stage, Ready):
            yield from self._kernel(stage.kernel)
            return
        assert isinstance(stage, Map | Contraction)
        loops, index, sign = _loops(stage.shape), "", "="
        if isinstance(stage, Contraction):
            value = self._product(stage.product, loops)
        else:
            value = self._expression(stage.value, loops)
        outer = loops
        if isinstance(stage, Reduce) and stage.index is not None:
            index, sign = (
                self._expression(stage.index, loops),
                _assigning(stage.combine.name if stage.combine else None),
            )
        elif isinstance(stage, Reduce) and stage.combine is not None:
            inner = {f"i{axis}": stage.shape[axis] for axis in stage.axes}
            value = f"{stage.mode}<{stage.combine.name}>({_ranges(inner)}) {value}"
            if stage.mode == "reduce":
                outer = {name: extent for name, extent in loops.items() if name not in inner}
        yield f"for ({_ranges(outer)}) {self._element(stage.target, loops, index)} {sign} {value}"

    def _kernel(self, kernel: Kernel) -> Iterator[str]:
        if isinstance(kernel, NodeKernel):
            outputs, inputs = map(self._whole, (kernel.outputs, kernel.inputs))
            yield f"{outputs} = {format_primitive(kernel.node.op, [])}({inputs})"
        elif isinstance(kernel, RecurrenceKernel):
            results, arguments = map(self._moving, (kernel.results, kernel.arguments))
            yield f"for (turn<{kernel.length}) {results} = step({arguments})"
            body = Printer(kernel.body).kernels().replace("plan", "step", 1)
            yield from _indented(body.splitlines())
        else:
            assert isinstance(kernel, LoopKernel | ContractionKernel)
            loops = _loops(kernel.shape)
            names, count = [*loops], len(kernel.outer if isinstance(kernel, LoopKernel) else loops)
            outer, inner = ({x: loops[x] for x in side} for side in (names[:count], names[count:]))
            yield f"for ({_ranges(outer)})" + f" along ({_ranges(inner)})" * bool(inner)
            for number, step in enumerate(kernel.body):
                yield f"  {self._step(kernel, number, step, loops)}{', per row' * step.per_row}"

    def _step(self, kernel: BodyKernel, number: int, step: Instruction, loops: Loops) -> str:
        args = [f"%{arg}" for arg in step.args]
        if step.op in WRITES:
            place = self._element(kernel.operands[int(step.detail)], loops, *args[1:])
            return f"{place} {_assigning(ACCUMULATIONS.get(step.op))} {args[0]}"
        if step.op in ("load", "position"):
            value = self._element(kernel.operands[int(step.detail)], loops, *args)
        elif step.op == "literal":
            value = str(step.detail)
        elif isinstance(kernel, ContractionKernel) and step.op == "product":
            value = self._product(kernel.product, loops)
        else:
            combine = f"<{step.detail}>" if step.op in ("reduce", "scan") else ""
            value = f"{step.op}{combine}({', '.join(args)})"
        return f"%{number} = {value} : {step.dtype}"

    def _start(self, access: Access, *more: str) -> str:
        return "&" + self._element(access.with_strides(()), {}, "", *more)

    def _whole(self, accesses: Iterable[Access]) -> str:
        return ", ".join(f"{self._start(x)} by {x.strides}" for x in accesses)

    def _moving(self, values: Iterable[Moving]) -> str:
        return ", ".join(self._start(x, *[_times(step, "turn")] * bool(step)) for x, step in values)


def _loops(shape: Shape, letter: str = "i") -> Loops:
    return {f"{letter}{axis}": extent for axis, extent in enumerate(shape)}


def _ranges(loops: Loops) -> str:
    return ", ".join(f"{name}<{extent}" for name, extent in loops.items() if extent != 1)


def _times(stride: int, name: str) -> str:
    return {1: name, -1: f"-{name}"}.get(stride, f"{stride}*{name}")


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _assigning(combine: str | None) -> str:
    return {None: "=", "add": "+="}.get(combine, f"{combine}=")
