"""From blocks to addresses, in terms of the *bases* that each run provides.

The bases are zero, the arena, and then what the run is given. That of a buffer is its address, and
that of a Python number is the number itself.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import NamedTuple

from rushlight.compiler.ir.blocks import POSITIONS, Access, Block
from rushlight.compiler.ir.kernels import RecurrenceKernel
from rushlight.compiler.ir.plan import Plan

ZERO, ARENA, FIRST_GIVEN = range(3)
_NUMBER_FORMATS = {"float64": "d", "int64": "q", "uint64": "Q"}


class Place(NamedTuple):
    """`bases[slot] + offset` bytes, plus `scale` times the int64 at each of the `shifts`."""

    slot: int
    offset: int = 0
    shifts: tuple[tuple[Place, int], ...] = ()
    # Whether the base is no address but a Python number itself, in its 8-byte form.
    is_number: bool = False

    def moved(self, nbytes: int) -> Place:
        return self._replace(offset=self.offset + nbytes)


class Linker:
    """Knows where the blocks of `plan` are, given its `arena` and the places of those `outside`."""

    def __init__(
        self, plan: Plan, arena: Place, outside: Callable[[Block], Place], workspace: Place
    ) -> None:
        self.workspace = workspace
        self._memory, self._arena, self._outside = plan.memory, arena, outside

    @classmethod
    def of(cls, plan: Plan) -> Linker:
        def given(block: Block) -> Place:
            return Place(FIRST_GIVEN + plan.given[block], is_number=block.kind == "number")

        return cls(plan, Place(ARENA), given, Place(ARENA, plan.arena_bytes))

    def locate(self, block: Block) -> Place:
        home = self._memory.home(block)
        if home in self._memory.arena_offsets:
            return self._arena.moved(self._memory.arena_offsets[home])
        if block.kind == "workspace":
            return self.workspace
        return Place(ZERO) if block is POSITIONS else self._outside(home)

    def place_of(self, access: Access) -> Place:
        """Where the first element of `access` is."""
        size = 1 if access.block is POSITIONS else access.block.dtype.itemsize
        slot, offset, shifts, is_number = self.locate(access.block)
        for shift in access.shifts:
            shifts += ((self.place_of(Access(shift.block, (), shift.offset)), shift.stride * size),)
        return Place(slot, offset + access.offset * size, shifts, is_number)

    def inside(self, loop: RecurrenceKernel, turn: int | Place) -> Linker:
        """The linker for the body of `loop`, in a known `turn` or in the one counted there."""
        bound = dict(zip(loop.body.given, (*loop.arguments, *loop.results), strict=True))

        def outside(block: Block) -> Place:
            access, step = bound[block]
            start, nbytes = self.place_of(access), step * block.dtype.itemsize
            if not isinstance(turn, Place):
                return start.moved(turn * nbytes)
            return start._replace(shifts=(*start.shifts, (turn, nbytes))) if step else start

        return Linker(loop.body, self.place_of(loop.arena), outside, self.workspace)


def bases_format(plan: Plan, before: str = "") -> struct.Struct:
    """Packs the bases of a run into 8-byte words, after words of the formats `before`."""
    given = (_NUMBER_FORMATS[x.dtype.name] if x.kind == "number" else "Q" for x in plan.given)
    return struct.Struct(f"{before}QQ{''.join(given)}")
