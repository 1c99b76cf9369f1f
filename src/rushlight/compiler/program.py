"""`Program`, and what a back end provides so that there can be one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rushlight.compiler.ir.kernels import Kernel
from rushlight.compiler.ir.plan import Plan
from rushlight.compiler.passes.prepack import Packing
from rushlight.compiler.target import Target
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.dtypes import Number
from rushlight.ir.graph import Subgraph
from rushlight.ir.symbols import Values

# Is told `(kernel, start, seconds)` for each kernel that runs.
Timer = Callable[[Kernel, float, float], None]


class Frame(ABC):
    """All the state of one run, so that one program can run in many threads at once."""

    __slots__ = ()

    @abstractmethod
    def run(self, timer: Timer | None) -> None:
        """Go on from where the run stands to its end."""

    @property
    @abstractmethod
    def is_irreversible(self) -> bool:
        """Whether the run has ended, or may have overwritten an argument."""

    def close(self) -> None:  # noqa: B027
        """Offer its memory to later runs."""


class Code(ABC):
    """A back end's form of a program."""

    @property
    def plan(self) -> Plan | None:
        """What it does, if its back end plans."""
        return None

    @abstractmethod
    def start(self, given: Sequence[Buffer | Number]) -> Frame:
        """A run on the arguments, which are followed by the buffers for the new results."""


class Peaks(NamedTuple):
    """What a device can do in a second: float32 multiply-adds, and bytes read or written."""

    multiply_adds: float
    bandwidth: float


class Backend(ABC):
    """A device: its memory, and a way to run plans."""

    # Whether `download` shows the buffer's own memory, at no cost.
    is_host: bool
    # Whether other libraries can be given its memory. If not, they get a copy in main memory.
    has_dlpack = True
    # What it is planned for. With none, it interprets graphs as they were recorded.
    target: Target | None = None

    def load(self, plan: Plan) -> Callable[[Values], Code]:
        """What gives the code for `plan`, from the values of any symbols in it."""
        raise NotImplementedError

    def llvm_ir(self, plan: Plan) -> Iterator[tuple[int, str]]:
        """Each function that loading `plan` would compile, after the number of its kernel."""
        raise NotImplementedError

    def peaks(self, nbytes: int) -> Peaks | None:
        """Those for a kernel that moves so many bytes, if it can measure them."""
        return None

    def interpret(self, graph: Subgraph) -> Code:
        raise NotImplementedError

    @abstractmethod
    def could_hold(self, nbytes: int) -> bool:
        """Whether a buffer of this size is possible at all. Nothing stays allocated."""

    @abstractmethod
    def empty(self, layout: Layout) -> Buffer:
        """A new buffer. The strides must be dense."""

    @abstractmethod
    def upload(self, array: NDArray[Any], *, share: bool = False) -> Buffer:
        """A buffer with the array's values. With `share`, it may be the array's own memory."""

    @abstractmethod
    def download(self, buffer: Buffer) -> NDArray[Any]:
        """The buffer's values as a read-only array, which no later write changes."""

    def item(self, buffer: Buffer) -> Any:
        """The buffer's only element, as a Python number."""
        return self.download(buffer).item()


class Packer(NamedTuple):
    """The program that makes a copy, with the `key` of its `packing`."""

    packing: Packing
    key: str
    program: Program


class Program(NamedTuple):
    """A graph that is ready to run.

    A run is *given* its arguments, `numbers`, a copy from each of `packers`, and a new buffer for
    each of `new_layouts`.
    """

    backend: Backend
    code: Code
    new_layouts: Sequence[Layout]
    new_bytes: int
    # The position of each result among what is given, and which results each output is.
    results: tuple[int, ...]
    nesting: tuple[int | slice, ...]
    numbers: Sequence[Number] = ()
    # The donated arguments that results take over, and the layouts that they then have.
    takeovers: Sequence[tuple[int, Layout]] = ()
    packers: tuple[Packer, ...] = ()
    packable: tuple[int, ...] = ()

    @property
    def plan(self) -> Plan | None:
        return self.code.plan
