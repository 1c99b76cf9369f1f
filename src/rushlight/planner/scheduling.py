"""The order in which groups run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heapify, heappop, heappush

from rushlight.planner.access import Block
from rushlight.planner.fusion import Group
from rushlight.planner.stages import Map


def schedule(
    groups: Sequence[Group], overwritable: set[Block], results: set[Block]
) -> Iterator[Group]:
    """The program's order, except that whatever might write in place waits as long as it can.

    That lets the other readers of the old value go first, and puts off the point of no return.
    """

    def may_overwrite(group: Group) -> bool:
        maps = [stage for stage in group.members if type(stage) is Map]
        if len(maps) < len(group.members):
            return False
        sizes = {x.block.size for stage in maps for x in stage.reads if x.block in overwritable}
        kept = (stage.target.block for stage in maps if stage.target.block in results)
        return any(stage.is_copy for stage in maps) or any(block.size in sizes for block in kept)

    def entry(group: Group) -> tuple[bool, int, Group]:
        return may_overwrite(group), group.position, group

    waiting = {group: len(group.producers) for group in groups}
    ready = [entry(group) for group in groups if not group.producers]
    heapify(ready)
    while ready:
        group = heappop(ready)[-1]
        yield group
        for consumer in group.consumers:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heappush(ready, entry(consumer))
