"""What a back end provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from typing import Any

from numpy.typing import NDArray

from rushlight.compiler import Job, Plan, Target
from rushlight.compiler.ir.kernels import Kernel
from rushlight.ir.dtypes import Number
from rushlight.ir.node import Buffer

Commit = Callable[[Sequence[Buffer]], None]

# While set, plans run kernel by kernel and report `(kernel, start, seconds)` for each.
kernel_timer: ContextVar[Callable[[Kernel, float, float], None] | None] = ContextVar(
    "kernel_timer", default=None
)


class Executable(ABC):
    """A job that is ready to run."""

    # What it runs, if its back end plans.
    plan: Plan | None = None

    @abstractmethod
    def run(self, arguments: Sequence[Buffer | Number], commit: Commit) -> None:
        """Compute the outputs and pass them to `commit`, which may be called more than once.

        If this raises before `commit` has returned, every argument is unchanged. An output may be
        an argument's buffer: one with the same value, or a donated one.
        """


class Backend(ABC):
    """A device: its memory, and a way to run graphs."""

    # Whether `download` shows the buffer's own memory, at no cost.
    is_host: bool

    @property
    def target(self) -> Target | None:
        """What it plans for, if it plans."""
        return None

    @abstractmethod
    def could_hold(self, nbytes: int) -> bool:
        """Whether a buffer of this size is possible at all. Nothing stays allocated."""

    @abstractmethod
    def upload(self, array: NDArray[Any], *, share: bool = False) -> Buffer:
        """A buffer with the array's values. With `share`, it may be the array's own memory."""

    @abstractmethod
    def download(self, buffer: Buffer) -> NDArray[Any]:
        """The buffer's values as a read-only array, which no later write changes."""

    def item(self, buffer: Buffer) -> Any:
        """The buffer's only element, as a Python number."""
        return self.download(buffer).item()

    @abstractmethod
    def prepare(self, job: Job) -> Executable: ...


def uninterrupted(action: Callable[[], None]) -> None:
    """Finish `action`, which must be safe to start again, and only then let Ctrl-C through.

    A signal handler can raise any error, so only one that comes again is taken for `action`'s own.
    """
    interrupt: BaseException | None = None
    while True:
        try:
            copy_context().run(action)  # Each attempt starts in the caller's modes.
            break
        except BaseException as caught:
            if isinstance(caught, Exception) and isinstance(interrupt, Exception):
                raise
            interrupt = caught
    if interrupt is not None:
        raise interrupt
