"""The memory of a GPU. Work is queued, and runs in the order in which it was."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Device(ABC):
    name: str
    # The most bytes that one allocation could have.
    capacity: int

    @abstractmethod
    def attach(self) -> None:
        """Make it the calling thread's GPU. This comes before any of the other methods."""

    @abstractmethod
    def allocate(self, nbytes: int) -> tuple[object, int]:
        """An object that keeps memory alive, and its address, which is a multiple of 256."""

    @abstractmethod
    def write(self, address: int, source: NDArray[Any]) -> None:
        """Queue a copy of contiguous `source`, which the caller may change straight away."""

    @abstractmethod
    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        """Wait for all that is queued, and copy memory to the host."""

    @abstractmethod
    def seconds_for(self, queue: Callable[[], None]) -> float:
        """How long the work takes that `queue` queues."""
