"""The planner's passes, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rushlight.compiler.ir.blocks import Access, Block, memory_order
from rushlight.compiler.ir.expressions import plain_access
from rushlight.compiler.ir.kernels import Kernel
from rushlight.compiler.ir.stages import Looped, Stage
from rushlight.compiler.passes import lower as rules
from rushlight.compiler.passes.flatten import assemble
from rushlight.compiler.passes.fuse import Group, fuse
from rushlight.compiler.passes.inline import simplify
from rushlight.compiler.passes.lower.lowering import Lowering, blocks_needed
from rushlight.compiler.passes.memory import Memory, assign_memory
from rushlight.compiler.passes.prepack import Packing
from rushlight.compiler.passes.schedule import schedule
from rushlight.compiler.signature import Job
from rushlight.compiler.target import Target
from rushlight.ir.dtypes import DType
from rushlight.ir.modes import grad_enabled, setting, sparing_modes
from rushlight.ir.node import Node
from rushlight.ir.shapes import Shape, Strides, dense_strides


@dataclass(frozen=True)
class Result:
    """One output of a plan: all of `block`, seen with `layout`."""

    block: Block
    layout: tuple[Shape, DType, Strides]


@dataclass(frozen=True)
class Plan:
    kernels: list[Kernel]
    arguments: list[Block]
    results: list[Result]
    memory: Memory
    # The copies that follow the job's own arguments, and those that would have one if steady.
    packings: tuple[Packing, ...] = ()
    packable: tuple[int, ...] = ()

    @property
    def arena_bytes(self) -> int:
        """The memory for temporaries."""
        return self.memory.arena_bytes

    @property
    def peak_bytes(self) -> int:
        """All that a run needs beyond its arguments: the arena and the new results."""
        homes = {self.memory.home(result.block) for result in self.results}
        return self.arena_bytes + sum(home.nbytes for home in homes if home.kind == "computed")


@sparing_modes
def plan(job: Job, target: Target) -> Plan:
    """How to run `job` on `target`. It depends on nothing else, so runs repeat."""
    with setting(grad_enabled, False):
        graph, origins = simplify(job.graph, target)
        lowering = Lowering(job, graph, target)
        results = _results(lowering, job, graph.outputs)
    result_blocks = {result.block for result in results}
    overwritable = {lowering.arguments[index] for index in job.donated} - result_blocks
    stages = _live(lowering.stages, result_blocks)

    readers: dict[Block, list[Stage]] = {}
    for stage in stages:
        offsets = stage.target.shifts if isinstance(stage, Looped) else ()
        blocks = [block for access in stage.reads for block in blocks_needed(access)]
        for block in (*blocks, *(shift.block for shift in offsets)):
            readers.setdefault(block, []).append(stage)

    def is_needed(block: Block, group: Group) -> bool:
        if block in result_blocks or len(lowering.writers[block]) > 1:
            return True
        return any(reader not in group.members for reader in readers.get(block, ()))

    positions = {stage: position for position, stage in enumerate(stages)}
    groups = schedule(fuse(stages, target, overwritable), overwritable, result_blocks)
    kernels = [assemble(group, positions.__getitem__, is_needed, target) for group in groups]
    for kernel in kernels:
        kernel.nodes = tuple(dict.fromkeys(origins.get(node, node) for node in kernel.nodes))
    kernels, memory = assign_memory(kernels, overwritable, result_blocks)
    return Plan(
        kernels,
        lowering.arguments,
        results,
        memory,
        tuple(lowering.packings),
        tuple(sorted(lowering.packable - job.donated)),
    )


def _results(lowering: Lowering, job: Job, outputs: Sequence[Node]) -> list[Result]:
    """A block for each output. Two share one only if they have the same layout too."""
    owners = {
        block: Result(block, (node.shape, node.dtype, strides))
        for block, node, strides in zip(
            lowering.arguments, job.graph.arguments, job.strides, strict=False
        )
        if strides is not None
    }

    def result_in(access: Access, node: Node) -> Result:
        strides = dense_strides(node.shape, memory_order(node.shape, access.strides))
        return Result(access.block, (node.shape, node.dtype, strides))

    results = []
    for node in outputs:
        recipe = lowering.recipes[node]
        access = plain_access(recipe)
        result = result_in(access, node) if access and access.is_whole(node.shape) else None
        if job.fresh_outputs:
            is_usable = (
                result
                and result.block not in owners
                and result.layout[2] == dense_strides(node.shape)
            )
        else:
            is_usable = result and owners.get(result.block, result) == result
        if not is_usable:
            order = tuple(range(node.ndim)) if job.fresh_outputs else None
            lowering.begin((node,))
            result = result_in(lowering.store(recipe, node.shape, order), node)
        assert result is not None
        owners[result.block] = result
        results.append(result)
    return results


def _live(stages: Sequence[Stage], results: set[Block]) -> list[Stage]:
    """The stages that the results need."""
    live = {stage for stage in stages if not results.isdisjoint(stage.writes)}
    for stage in reversed(stages):
        if stage in live:
            live.update(stage.needs)
    return [stage for stage in stages if stage in live]
