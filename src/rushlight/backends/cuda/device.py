"""What the back end needs of an NVIDIA GPU, besides its memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from operator import call
from typing import Any

from rushlight.backends.cuda.products import Gemm
from rushlight.backends.gpu.device import Device
from rushlight.backends.gpu.places import Array
from rushlight.ir.errors import DeviceError

# Queues some work, and returns nothing or else cuBLAS's status. No Python code runs in one.
Command = Callable[[], int | None]


class Batch:
    """Commands that are each queued once, however often it is called. A failure is final."""

    __slots__ = ("_errors", "_failure", "_remaining")

    def __init__(self, gpu: Gpu, commands: Iterable[Command]) -> None:
        self._errors, self._remaining = gpu.errors, iter(commands)
        self._failure: Exception | None = None

    def __call__(self) -> None:
        if self._failure is None:
            try:
                # This loop is in C, so Ctrl-C cannot come between taking a command and calling it.
                if status := next(filter(None, map(call, self._remaining)), None):
                    self._failure = DeviceError(f"cuBLAS failed with status {status}")
            except self._errors as error:
                self._failure = error
        if self._failure is not None:
            raise self._failure


class Queue(ABC):
    """Makes the commands for one stream."""

    @abstractmethod
    def launch(self, kernel: Any, blocks: int, threads: int, parameters: int) -> Command:
        """`parameters` is the host address of a pointer to the kernel's words."""

    @abstractmethod
    def multiply(self, gemm: Gemm, left: int, right: int, result: int) -> Command: ...


class Gpu(Device):
    queue: Queue
    # What a command raises when it fails.
    errors: tuple[type[Exception], ...]
    # DLPack's code for its kind of memory, and its number.
    dlpack_device: tuple[int, int]

    @abstractmethod
    def load(self, ir: str) -> Any:
        """A kernel, which is unloaded when nothing refers to it any more."""

    @abstractmethod
    def record(self, make: Callable[[Queue], Iterable[Command]]) -> Command:
        """One command that does all those that `make` creates with the queue that it is given."""

    @abstractmethod
    def array_library(self) -> AbstractContextManager[Any]:
        """Gives a namespace like NumPy's, whose work joins the queue meanwhile."""

    @abstractmethod
    def shown(self, x: Array, owner: object = None) -> Any:
        """`x` as that library's array, which keeps `owner` alive. bfloat16 shows as uint16."""

    @abstractmethod
    def address_of(self, array: Any) -> int:
        """Where one of that library's arrays begins."""
