"""A plan's memory as whole buffers, which are all that a shader can be given.

No two bindings of a dispatch may overlap if either is written, and none may be very large. So
there is no arena: a temporary has a buffer to itself while it lives.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from rushlight.backends.gpu.dispatch import Dispatch
from rushlight.backends.gpu.linking import Linked
from rushlight.backends.gpu.loops import PlacedOperand, copying
from rushlight.backends.gpu.templates import maps
from rushlight.codegen.loops import ceil_div, round_up
from rushlight.compiler import Plan, Target
from rushlight.compiler.ir.blocks import Block
from rushlight.compiler.ir.plan import Memory
from rushlight.compiler.passes.link import ARENA, FIRST_GIVEN, ZERO, Linker, Place
from rushlight.compiler.passes.memory import ALIGNMENT, blocks_used
from rushlight.ir.dtypes import uint32


class Bound(NamedTuple):
    """`slots` has the base of each binding, and `bindings` the binding of each place."""

    dispatch: Dispatch
    slots: tuple[int, ...]
    bindings: tuple[int | None, ...]

    @classmethod
    def of(cls, dispatch: Dispatch) -> Bound:
        wanted = [None if x.is_number or x.slot == ZERO else x.slot for x in dispatch.places]
        slots = tuple(slot for slot in dict.fromkeys(wanted) if slot is not None)
        return cls(dispatch, slots, tuple(x and slots.index(x) for x in wanted))


class Buffers:
    """`sizes` has the bytes of each base. After those that a run is given come its own."""

    def __init__(self, plan: Plan, target: Target) -> None:
        self.sizes = [0] * FIRST_GIVEN + [block.nbytes for block in plan.given]
        slots = {block: FIRST_GIVEN + at for block, at in plan.given.items()}
        slots.update(self._for_temporaries(plan))

        def place(block: Block) -> Place:
            return Place(slots[block], is_number=block.kind == "number")

        unpacked = replace(plan, memory=Memory(plan.memory.homes))
        self.linked = Linked(plan, target, Linker(unpacked, Place(ARENA), place, Place(ARENA)))
        self.sizes[ARENA] = self.linked.workspace_bytes
        self._staging = len(self.sizes)
        self.sizes.append(0)

    def _for_temporaries(self, plan: Plan) -> dict[Block, int]:
        """Each takes over the closest idle buffer that is within a factor of two of its size."""
        memory, sizes, slots, idle = plan.memory, self.sizes, dict[Block, int](), set[int]()
        users = [
            [
                x
                for x in dict.fromkeys(map(memory.home, blocks_used(y)))
                if x in memory.arena_offsets
            ]
            for y in plan.kernels
        ]
        last_use = {block: at for at, blocks in enumerate(users) for block in blocks}
        for at, blocks in enumerate(users):
            for block in (x for x in blocks if x not in slots):
                size = round_up(block.nbytes or 1, ALIGNMENT)
                fits = ((abs(sizes[x] - size), x) for x in idle if size <= 2 * sizes[x] <= 4 * size)
                slot = slots[block] = min(fits, default=(0, len(sizes)))[1]
                idle.discard(slot)
                sizes[slot : slot + 1] = [max([size, *sizes[slot : slot + 1]])]
            idle.update(slots[block] for block in blocks if last_use[block] == at)
        return slots

    def within(self, dispatch: Dispatch, most: int) -> tuple[Bound, dict[int, Place]]:
        """`dispatch` with at `most` so many bindings, and where its smallest must be staged."""
        bound, staged, end = Bound.of(dispatch), dict[int, Place](), 0
        if len(bound.slots) <= most:
            return bound, staged
        for slot in sorted(bound.slots, key=self.sizes.__getitem__)[: 1 - most]:
            staged[slot] = Place(self._staging, end)
            end += round_up(self.sizes[slot], ALIGNMENT)
        self.sizes[self._staging] = max(self.sizes[self._staging], end, 1)
        places = [
            staged[x.slot].moved(x.offset) if x.slot in staged else x for x in dispatch.places
        ]
        return Bound.of(dispatch._replace(places=places)), staged

    def copy(self, slot: int, source: Place, target: Place) -> Bound:
        """Of as many words as the buffer at `slot` has."""
        ends = (PlacedOperand(place, uint32, (1,)) for place in (source, target))
        return Bound.of(maps.schedule(copying((ceil_div(self.sizes[slot] or 1, 4),), *ends)))
