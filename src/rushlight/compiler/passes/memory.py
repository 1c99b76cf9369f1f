"""A place for every block: over a value that is no longer needed, in a result, or in the arena."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce

from rushlight.compiler.ir.blocks import Access, Block
from rushlight.compiler.ir.kernels import Kernel, LoopKernel
from rushlight.compiler.ir.plan import Memory
from rushlight.ir.shapes import Shape
from rushlight.ir.symbols import example, larger

# Blocks in the arena start on a cache line.
ALIGNMENT = 64


def blocks_used(kernel: Kernel) -> Iterator[Block]:
    for access in (*kernel.reads, *kernel.writes):
        yield access.block
        yield from (shift.block for shift in access.shifts)


def assign_memory(
    kernels: Sequence[Kernel], overwritable: set[Block], results: set[Block]
) -> tuple[list[Kernel], Memory]:
    """Place the blocks, and give the kernels without the copies that this makes needless."""
    last_use = {block: at for at, kernel in enumerate(kernels) for block in blocks_used(kernel)}
    # A call that can raise must find the arguments as they were.
    last_fallible = max((at for at, kernel in enumerate(kernels) if kernel.may_raise), default=-1)
    memory, seen = Memory(), set()
    kept: list[Kernel] = []
    reversible = None
    for at, kernel in enumerate(kernels):
        reused = False
        for written, read in _pairs(kernel):
            new, old, home = written.block, read.block, memory.home(read.block)
            if new in seen or last_use[old] != at or old in results:
                continue
            if home.kind == "argument":
                is_worthwhile = new in results or (
                    isinstance(kernel, LoopKernel) and kernel.is_copy
                )
                if home not in overwritable or at < last_fallible or not is_worthwhile:
                    continue
            # Last, since this may ask about symbols.
            if not _is_same_place(written, read, kernel.shape):
                continue
            if home.kind == "argument" and reversible is None:
                reversible = len(kept)
            memory.homes[new], last_use[old], reused = home, -1, True
            seen.add(new)
        seen.update(access.block for access in kernel.writes)
        if not (reused and isinstance(kernel, LoopKernel) and kernel.is_copy):
            kept.append(kernel)
    memory.reversible = len(kept) if reversible is None else reversible
    _pack_arena(kept, {memory.home(block) for block in results}, memory)
    return kept, memory


def _pairs(kernel: Kernel) -> Iterator[tuple[Access, Access]]:
    """Each write of a map, with each read that is the only use of a block of that dtype."""
    if not isinstance(kernel, LoopKernel) or kernel.inner:
        return
    reads, writes = kernel.reads, kernel.writes
    uses = Counter(x.block for x in reads)
    uses.update(shift.block for access in (*reads, *writes) for shift in access.shifts)
    # Arguments first, since taking over their memory also saves allocating a result.
    only = sorted(
        (x for x in reads if uses[x.block] == 1), key=lambda x: x.block.kind != "argument"
    )
    yield from ((new, old) for new in writes for old in only if old.block.dtype is new.block.dtype)


def _is_same_place(written: Access, read: Access, shape: Shape) -> bool:
    """Whether both visit all of their blocks, and in the same order."""
    return read.is_whole(shape) and read.strides == written.strides and written.is_whole(shape)


def _pack_arena(kernels: Sequence[Kernel], outside: set[Block], memory: Memory) -> None:
    """First fit in order of use, so that memory which is still in cache is used again soon.

    That decides which blocks lie below which, and each then starts where the highest of those ends.
    So the offsets are right for any sizes that symbols turn out to have.
    """
    users = [dict.fromkeys(map(memory.home, blocks_used(kernel))) for kernel in kernels]
    last_use = {block: at for at, blocks in enumerate(users) for block in blocks}
    taken: list[tuple[int, int, Block]] = []
    spans: dict[Block, tuple[int, int, Block]] = {}
    below: dict[Block, list[Block]] = {}
    for at, blocks in enumerate(users):
        local = [block for block in blocks if block.kind == "computed" and block not in outside]
        for block in local:
            if block not in spans:
                size, start, gap = _padded(max(example(block.nbytes), 1)), 0, 0
                while gap < len(taken) and taken[gap][0] - start < size:
                    start, gap = taken[gap][1], gap + 1
                below[block] = [taken[gap - 1][2]] if gap else []
                if gap < len(taken):
                    below[taken[gap][2]].append(block)
                taken.insert(gap, spans.setdefault(block, (start, start + size, block)))
        for block in local:
            if last_use[block] == at:
                del taken[bisect_left(taken, spans[block][:1])]

    ends: dict[Block, int] = {}
    for block in sorted(spans, key=lambda block: spans[block][0]):
        start = reduce(larger, {ends[x]: None for x in below[block]} or [0])
        memory.arena_offsets[block], ends[block] = start, start + _padded(block.nbytes)
    covered = {block for blocks in below.values() for block in blocks}
    memory.arena_bytes = reduce(larger, {ends[x]: None for x in ends if x not in covered}, 0)


def _padded(nbytes: int) -> int:
    return (nbytes + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT
