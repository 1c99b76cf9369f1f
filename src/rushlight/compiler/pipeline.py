"""The compiler's passes, in order."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from itertools import chain
from typing import Any

from rushlight.compiler.ir.blocks import Access, Block, memory_order
from rushlight.compiler.ir.expressions import plain_access
from rushlight.compiler.ir.kernels import Body, BodyKernel, Kernel, RecurrenceKernel
from rushlight.compiler.ir.plan import Plan, Result, Signature
from rushlight.compiler.ir.stages import Looped, Stage
from rushlight.compiler.passes.flatten import flatten
from rushlight.compiler.passes.fuse import Group, fuse
from rushlight.compiler.passes.inline import inline
from rushlight.compiler.passes.legalize import legalized
from rushlight.compiler.passes.lower import Lowering, blocks_needed
from rushlight.compiler.passes.memory import assign_memory
from rushlight.compiler.passes.prepack import Packing
from rushlight.compiler.passes.schedule import schedule
from rushlight.compiler.program import Backend, Packer, Program
from rushlight.compiler.target import Target
from rushlight.ir.buffer import Layout
from rushlight.ir.generalize import Generalizer
from rushlight.ir.graph import Graph, cut
from rushlight.ir.modes import sparing_modes
from rushlight.ir.node import Node
from rushlight.ir.primitive import Fusion, flattened
from rushlight.ir.shapes import dense_strides
from rushlight.ir.symbols import Symbol, Values, concrete

# A kernel is known by its last operation that is none of these, if it has one.
_MINOR = (Fusion.SOURCE, Fusion.IDENTITY, Fusion.VIEW, Fusion.POINTWISE)


Binder = Callable[[Values], Program]


@sparing_modes
def compile_graph(
    graph: Graph, signature: Signature, backend: Backend, family: Generalizer[Binder] | None = None
) -> Program:
    """The program that computes `graph` on `backend`, for arguments like those of `signature`.

    `family` has the plans that were made for other shapes. If one fits, it is only bound to these.
    """
    if backend.target is None:
        return _interpreted(graph, backend)
    if family is None:
        return _binder(backend, graph, signature)(())
    strides = chain.from_iterable([x.strides for x in signature.layouts if x])
    extents = [*graph.extents, *strides]

    def make(given: list[Any]) -> Binder:
        if given is extents:
            return _binder(backend, graph, signature)
        generic, rest = graph.at(given[: len(graph.extents)]), iter(given[len(graph.extents) :])
        layouts = (
            x and x._replace(shape=y.shape, strides=tuple([next(rest) for _ in y.shape]))
            for x, y in zip(signature.layouts, generic.arguments, strict=True)
        )
        return _binder(backend, generic, signature._replace(layouts=tuple(layouts)))

    bind, values = family.find(extents, make)
    return bind(values)


def family_of(graph: Graph, signature: Signature) -> Hashable:
    """What is the same for a graph and its signature at any shapes."""
    return graph.family, tuple([x and x.is_constant for x in signature.layouts]), *signature[1:]


def _binder(backend: Backend, graph: Graph, signature: Signature) -> Binder:
    """Plan `graph`, and give what makes a program of that from the values of any symbols."""
    assert backend.target is not None
    planned = plan(graph, signature, backend.target)
    homes = [planned.memory.home(result.block) for result in planned.results]
    layouts = {home: result.layout for home, result in zip(homes, planned.results, strict=True)}
    moved = {home for home, x in zip(homes, planned.results, strict=True) if home is not x.block}
    new = [layouts[block] for block in planned.given if block.kind == "computed"]
    takeovers = [(x.index, layouts[x]) for x in planned.arguments if x in moved]
    varying = {x for x in layouts.values() if Symbol in map(type, x.shape + x.strides)}
    new_bytes, load = sum(x.nbytes for x in new), backend.load(planned)
    results = tuple(planned.given[home] for home in homes)

    @cache
    def packer(packing: Packing, device: str) -> Program:
        view = Layout(packing.shape, packing.dtypes[0], packing.strides)
        return compile_graph(
            packing.graph(device).freeze(), Signature((view,), fresh_outputs=True), backend
        )

    packers = tuple(
        Packer(
            x, x.key, packer(x._replace(argument=0, offset=0), graph.arguments[x.argument].device)
        )
        for x in map(Packing.pinned, planned.packings)
    )
    # Repeated layers have equal layouts, which are then bound once.
    distinct = {layout: at for at, layout in enumerate(varying)}
    new_at = [(at, distinct[x]) for at, x in enumerate(new) if x in distinct]
    taken_at = [(at, distinct[x]) for at, (_, x) in enumerate(takeovers) if x in distinct]

    def bind(values: Values) -> Program:
        def numbers(given: Sequence[Any]) -> tuple[Any, ...]:
            return tuple([values[x.slot] if type(x) is Symbol else x for x in given])

        found = [Layout(numbers(x.shape), x.dtype, numbers(x.strides)) for x in distinct]
        new_layouts, taken = new.copy(), takeovers.copy()
        for at, number in new_at:
            new_layouts[at] = found[number]
        for at, number in taken_at:
            taken[at] = taken[at][0], found[number]
        return Program(
            backend,
            load(values),
            new_layouts,
            concrete(new_bytes, values),
            results,
            planned.nesting,
            numbers(planned.numbers),
            taken,
            packers,
            planned.packable,
        )

    return bind


def _interpreted(graph: Graph, backend: Backend) -> Program:
    arguments, _, outputs = graph.instance()
    results, nesting = flattened(outputs)
    layouts = tuple(Layout(y.shape, y.dtype, dense_strides(y.shape)) for y in results)
    positions = tuple(range(len(arguments), len(arguments) + len(results)))
    code = backend.interpret(cut(results, arguments))
    return Program(backend, code, layouts, sum(x.nbytes for x in layouts), positions, nesting)


def plan(
    graph: Graph,
    signature: Signature,
    target: Target,
    show: Callable[[Sequence[Stage]], None] = lambda stages: None,
) -> Plan:
    """How to run `graph` on `target`. It depends on nothing else, so runs repeat.

    `show` is given the stages, which a plan does not keep.
    """
    inlined = inline(graph, target)
    lowering = Lowering(inlined.graph, signature, target, plan)
    results = _results(lowering, signature, inlined.graph.outputs)
    result_blocks = {result.block for result in results}
    overwritable = {lowering.arguments[index] for index in signature.donated} - result_blocks
    stages = _live(lowering.stages, result_blocks)
    show(stages)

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
    groups = list(schedule(fuse(stages, target, overwritable), overwritable, result_blocks))
    kernels = [flatten(group, positions.__getitem__, is_needed, target) for group in groups]
    bodies: dict[Body, Body] = {}
    for kernel, group in zip(kernels, groups, strict=True):
        if isinstance(kernel, BodyKernel):  # Repeated layers keep one copy between them.
            body = legalized(kernel.body, target)
            kernel.body = bodies.setdefault(body, body)
        origins = (inlined.origins.get(node) for stage in group.members for node in stage.nodes)
        ranked = [(graph.ops[at].fusion not in _MINOR, at) for at in origins if at is not None]
        _credit(kernel, max(ranked)[1] if ranked else None)
        group.consumers.clear()  # With no cycle left, all that led here is freed at once.
    kernels, memory = assign_memory(kernels, overwritable, result_blocks)
    return Plan(
        kernels,
        [*lowering.arguments, *lowering.numbers, *(x.block for x in lowering.packings.values())],
        results,
        memory,
        inlined.nesting,
        tuple(lowering.numbers.values()),
        tuple(lowering.packings),
        tuple(sorted(lowering.packable - signature.donated)),
    )


def _credit(kernel: Kernel, origin: int | None) -> None:
    kernel.origin = origin
    for member in kernel.body.kernels if isinstance(kernel, RecurrenceKernel) else ():
        _credit(member, origin)


def _results(lowering: Lowering, signature: Signature, outputs: Sequence[Node]) -> list[Result]:
    """A block for each output. Two share one only if they have the same layout too."""
    owners = {
        block: Result(block, layout._replace(is_constant=False))
        for block, layout in zip(lowering.arguments, signature.layouts, strict=False)
        if layout is not None
    }

    def result_in(access: Access, node: Node) -> Result:
        strides = dense_strides(node.shape, memory_order(node.shape, access.strides))
        return Result(access.block, Layout(node.shape, node.dtype, strides))

    results = []
    for node in outputs:
        recipe = lowering.recipes[node]
        access = plain_access(recipe)
        result = result_in(access, node) if access and access.is_whole(node.shape) else None
        if signature.fresh_outputs:
            is_usable = (
                result
                and result.block not in owners
                and result.layout.strides == dense_strides(node.shape)
            )
        else:
            is_usable = result and owners.get(result.block, result) == result
        if not is_usable:
            order = tuple(range(node.ndim)) if signature.fresh_outputs else None
            lowering.begin(node)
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
