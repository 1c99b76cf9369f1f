"""What the passes are asked for, and what they give."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from rushlight.compiler.ir.blocks import Block
from rushlight.ir.buffer import Layout
from rushlight.ir.dtypes import Number

if TYPE_CHECKING:
    from rushlight.compiler.ir.kernels import Kernel
    from rushlight.compiler.passes.prepack import Packing


class Signature(NamedTuple):
    """How a graph's arguments will be passed, at each of many runs."""

    # For each argument its buffer's layout, or `None` if it is a Python number.
    layouts: tuple[Layout | None, ...]
    # The arguments that nothing reads afterwards, so that results may take over their memory.
    donated: frozenset[int] = frozenset()
    # Whether each output must be C-ordered and in memory of its own, which the caller may supply.
    fresh_outputs: bool = False


class Result(NamedTuple):
    """One output of a plan: all of `block`, seen with `layout`."""

    block: Block
    layout: Layout


@dataclass
class Memory:
    """Each computed block has a `home`: a donated argument, a result or part of the arena."""

    homes: dict[Block, Block] = field(default_factory=dict)
    arena_offsets: dict[Block, int] = field(default_factory=dict)
    arena_bytes: int = 0
    # How many kernels run before the first that overwrites an argument.
    reversible: int = 0

    def home(self, block: Block) -> Block:
        return self.homes.get(block, block)


@dataclass(frozen=True)
class Plan:
    """Kernels in order, and the memory that they use."""

    kernels: list[Kernel]
    # The graph's own arguments, then `numbers`, then a prepacked copy for each of `packings`.
    arguments: list[Block]
    results: list[Result]
    memory: Memory
    # Which of the results each output of the graph is. A tuple is several.
    nesting: tuple[int | slice, ...]
    numbers: tuple[Number, ...] = ()
    packings: tuple[Packing, ...] = ()
    # The arguments that would be prepacked if they were constant.
    packable: tuple[int, ...] = ()

    @cached_property
    def given(self) -> dict[Block, int]:
        """The position of each block that a run is given: the arguments, then the new results."""
        homes = (self.memory.home(result.block) for result in self.results)
        return {block: at for at, block in enumerate(dict.fromkeys((*self.arguments, *homes)))}

    @property
    def arena_bytes(self) -> int:
        """The memory for temporaries."""
        return self.memory.arena_bytes

    @property
    def peak_bytes(self) -> int:
        """All that a run needs beyond its arguments: the arena and the new results."""
        return self.arena_bytes + sum(x.nbytes for x in self.given if x.kind == "computed")
