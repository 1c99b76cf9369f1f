"""The memory for temporaries, which runs hand on to each other."""

from __future__ import annotations

from collections.abc import Callable

# An arena above this size is given up after so many runs in a row have needed less than half of it.
_LARGE, _PATIENCE = 1 << 26, 64


class Arena:
    __slots__ = ("address", "owner", "size", "underused")

    def __init__(self, size: int, owner: object, address: int) -> None:
        self.size, self.owner, self.address, self.underused = size, owner, address, 0


class Arenas:
    """There are as many as there have been runs at one time. Append a finished one to `idle`."""

    def __init__(self, allocate: Callable[[int], tuple[object, int]]) -> None:
        self._allocate = allocate
        self.idle: list[Arena] = []

    def take(self, size: int) -> Arena:
        try:
            arena = self.idle.pop()
        except IndexError:
            return Arena(size, *self._allocate(size))
        is_roomy = arena.size > _LARGE and arena.size > 2 * size
        arena.underused = arena.underused + 1 if is_roomy else 0
        if arena.size >= size and arena.underused < _PATIENCE:
            return arena
        del arena
        return Arena(size, *self._allocate(size))
