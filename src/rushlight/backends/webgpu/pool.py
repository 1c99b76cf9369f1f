"""Buffers that are used again, since making one, and a bind group for it, is slow.

The queue runs in order, so a buffer may have a new owner while work for its last one is waiting.
"""

from __future__ import annotations

import weakref
from collections import defaultdict, deque
from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from threading import RLock
from typing import Any

from rushlight.codegen.loops import round_up

# An address is a buffer's number, above this many bits of an offset in it.
OFFSET_BITS = 40
_SMALLEST = 256
# The pool lets go of its idle buffers rather than hold more than this beyond twice its peak use.
_SLACK = 1 << 26


class _Lease:
    """Keeps a buffer in use."""


class Pool:
    """`create(nbytes)` makes a buffer, and `forget()` drops all else that refers to any."""

    def __init__(
        self, create: Callable[[int], Any], forget: Callable[[], None], largest: int
    ) -> None:
        self._create, self._forget, self._largest = create, forget, largest
        self.buffers: dict[int, Any] = {}
        # No Python code runs when a lease ends, so Ctrl-C cannot get lost there.
        self._leases: dict[weakref.ref[_Lease], int] = {}
        self._ended: deque[weakref.ref[_Lease]] = deque()
        self._idle: defaultdict[int, list[int]] = defaultdict(list)
        self._numbers, self._lock = count(1), RLock()
        self.held = self.used = self._peak = 0

    def take(self, nbytes: int) -> tuple[object, int]:
        """Sizes go in quarters of an octave. The oldest buffer is first, so loops repeat theirs."""
        size = min(
            round_up(nbytes or 1, max(1 << nbytes.bit_length() >> 3, _SMALLEST)), self._largest
        )
        with self._lock:
            self._collect()
            if self._idle[size]:
                number = heappop(self._idle[size])
            else:
                if self.held + size > 2 * max(self._peak, self.used + size) + _SLACK:
                    self.trim()
                self.buffers[number := next(self._numbers)] = self._create(size)
                self.held += size
            self._leases[weakref.ref(lease := _Lease(), self._ended.append)] = number
            self.used += size
            self._peak = max(self._peak, self.used)
        return lease, number << OFFSET_BITS

    def trim(self) -> None:
        with self._lock:
            self._collect()
            self._idle.clear()
            self.buffers = {number: self.buffers[number] for number in self._leases.values()}
            self.held = self.used = sum(buffer.size for buffer in self.buffers.values())
            self._forget()

    def _collect(self) -> None:
        while self._ended:
            if number := self._leases.pop(self._ended.popleft(), 0):
                heappush(self._idle[size := self.buffers[number].size], number)
                self.used -= size
