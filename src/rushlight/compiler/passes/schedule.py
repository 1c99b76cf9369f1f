"""The order in which groups run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush

from rushlight.compiler.ir.blocks import Block
from rushlight.compiler.ir.stages import Map, Ready
from rushlight.compiler.passes.fuse import Group


def schedule(
    groups: Sequence[Group], overwritable: set[Block], results: set[Block]
) -> Iterator[Group]:
    """The program's order, with two exceptions.

    Whatever might write in place waits as long as it can. That lets the other readers of the old
    value go first, and puts off the point of no return. And what only prepares arguments for
    another group runs right before it, so that its result is neither kept for long nor cold.
    """

    def may_overwrite(group: Group) -> bool:
        maps = [stage for stage in group.members if type(stage) is Map]
        if len(maps) < len(group.members):
            return False
        sizes = [x.block.size for stage in maps for x in stage.reads if x.block in overwritable]
        kept = (stage.target.block for stage in maps if stage.target.block in results)
        return any(stage.is_copy for stage in maps) or any(block.size in sizes for block in kept)

    def only_prepares(group: Group) -> bool:
        if group.producers or not group.consumers or may_overwrite(group):
            return False
        return not any(
            isinstance(stage, Ready) or any(x.block in overwritable for x in stage.reads)
            for stage in group.members
        )

    def entry(group: Group) -> tuple[bool, int, Group]:
        return may_overwrite(group), group.position, group

    preparing = set(filter(only_prepares, groups))
    waiting = {
        group: len(group.producers.keys() - preparing) for group in groups if group not in preparing
    }
    ready = [entry(group) for group, count in waiting.items() if not count]
    heapify(ready)
    while ready:
        group = heappop(ready)[-1]
        yield from (producer for producer in group.producers if producer in preparing)
        preparing.difference_update(group.producers)
        yield group
        for consumer in group.consumers:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heappush(ready, entry(consumer))
