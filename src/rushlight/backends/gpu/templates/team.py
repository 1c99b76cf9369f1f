"""Threads that work on one row together. They always combine their values in the same order."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce

from rushlight.backends.gpu.builder import WARP, GpuBuilder
from rushlight.codegen.values import Value

Combine = Callable[[Value, Value], Value]


class Team:
    """This thread is `member` of the `size` that share `row` of its block. `size` is a power of 2.

    Members are neighbours if `along`, and otherwise rows are. Those in one warp are a *group*,
    and talk by shuffles; groups talk through shared memory.
    """

    def __init__(self, k: GpuBuilder, size: int, along: bool) -> None:
        self._k, self.rows = k, k.threads // size
        thread = self._thread = k.thread()
        self.member = thread % size if along else thread // self.rows
        self.row = thread // size if along else thread % self.rows
        self._spacing = 1 if along else self.rows
        self._group_size = min(size, max(WARP // self._spacing, 1))
        self._groups = size // self._group_size
        self._group, self._rank = self.member // self._group_size, self.member % self._group_size
        self._board = k.shared(self._groups * self.rows)

    def total(self, x: Value, combine: Combine) -> Value:
        """All the members' `x` combined. Each of them gets the same bits."""
        for distance in self._distances():
            x = combine(x, self._k.from_lane(x, self._thread ^ distance * self._spacing))
        with self._of_each_group(x, 0) as totals:
            return reduce(combine, totals)

    def running_total(self, x: Value, before: Value, combine: Combine) -> tuple[Value, Value]:
        """`before` combined with the `x` of members up to this one, and with that of them all."""
        k = self._k
        for distance in self._distances():
            earlier = k.from_lane(x, self._thread - distance * self._spacing)
            x = k.select(self._rank >= distance, combine(earlier, x), x)
        start = before
        with self._of_each_group(x, self._group_size - 1) as totals:
            for group, total in enumerate(totals, 1):
                before = combine(before, total)
                start = k.select(self._group.equals(group), before, start)
        return combine(start, x), before

    def _distances(self) -> list[int]:
        return [1 << power for power in range(self._group_size.bit_length() - 1)]

    @contextmanager
    def _of_each_group(self, x: Value, rank: int) -> Iterator[list[Value]]:
        """The `x` that one member of each group has."""
        k = self._k
        if self._groups == 1:
            speaker = self._thread + (rank - self._rank) * self._spacing
            yield [k.from_lane(x, speaker) if self._group_size > 1 else x]
            return
        with k.when(self._rank.equals(rank)):
            self._board.set(self._group * self.rows + self.row, x)
        k.barrier()
        yield [self._board.get(self.row + n * self.rows, x.type) for n in range(self._groups)]
        k.barrier()
