"""`Node`: one value of a program that is being recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ref

from rushlight.ir.buffer import Buffer
from rushlight.ir.dtypes import DType, Number
from rushlight.ir.modes import grad_enabled
from rushlight.ir.shapes import Shape

if TYPE_CHECKING:
    from rushlight.ir.primitive import Primitive


class History(NamedTuple):
    """That a node depends on something which requires gradients."""

    # What keeps gradients from flowing back through it any more, such as "the write at a.py:7".
    ended_by: str | None


LIVE = History(None)

# The pointwise primitives by name.
POINTWISE: dict[str, Any] = {}

# A serial number that is above that of each node so far, and below that of each later one.
now = count(1).__next__

# A list of readers is swept of the dead when it has doubled, but never below this length.
_FEW_READERS = 32


def _operator(name: str, *, is_reflected: bool = False) -> Callable[[Node, Node | Number], Node]:
    if is_reflected:
        return lambda self, other: POINTWISE[name](other, self)
    return lambda self, other: POINTWISE[name](self, other)


class Node:
    """The result of `op` on `inputs`. Its value never changes.

    `history` and `hooks` are for the reverse pass. The other fields belong to `lazy`: a node is
    *pending* until it has `data`, which is a `Buffer`, a tuple of them or a Python number.
    """

    __slots__ = (
        "__weakref__",
        "_sweep_at",
        "data",
        "device",
        "dtype",
        "history",
        "holder",
        "hooks",
        "inputs",
        "is_cached",
        "is_overwritten",
        "op",
        "readers",
        "serial",
        "shape",
    )

    def __init__(
        self,
        op: Primitive,
        inputs: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        device: str,
        data: Any = None,
    ) -> None:
        self.serial: int = now()
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.data = data
        self.readers: list[ref[Node]] = []
        self._sweep_at = _FEW_READERS
        self.holder: ref[Any] | None = None  # The tensor's cell that it is, or was, the value of.
        self.is_cached = self.is_overwritten = False
        self.hooks: list[Callable[[Node], Node]] | None = None  # They see its gradient.
        self.history: History | None = None
        if not inputs:
            return
        history: History | None = None
        for source in inputs:
            if source.history is not None and history is not LIVE:
                history = source.history
        if history is not None and op.differentiable and grad_enabled.get():
            self.history = history
        # Last, since other threads can find it from here on.
        weak = ref(self)
        for source in inputs:
            readers = source.readers
            readers.append(weak)
            if len(readers) > source._sweep_at:
                source._forget_dead_readers()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def tracked(self) -> bool:
        """Whether it depends on something that requires gradients."""
        return self.history is not None

    def store(self, data: Buffer | tuple[Buffer, ...]) -> None:
        """Give the node its value. It keeps its inputs only for a history that passes through."""
        self.data = data
        if self.history is not LIVE or self.op.starts_history:
            self.inputs = ()

    def live_readers(self) -> list[Node]:
        """The nodes that have this one among their inputs."""
        return [x for weak in self.readers[:] if (x := weak()) is not None and x.inputs]

    def _forget_dead_readers(self) -> None:
        # Other threads may append meanwhile, but none comes in here until the threshold is back.
        self._sweep_at, seen = 1 << 62, self.readers[:]
        self.readers[: len(seen)] = [r for r in seen if (x := r()) is not None and x.inputs]
        self._sweep_at = 2 * len(self.readers) + _FEW_READERS

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.dtype}{list(self.shape)}>"

    # Operators make derivative rules read as formulas. Operands must already share a dtype.

    __add__, __radd__ = _operator("add"), _operator("add", is_reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", is_reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", is_reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", is_reflected=True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")

    def __neg__(self) -> Node:
        return POINTWISE["negative"](self)  # type: ignore[no-any-return]

    def __invert__(self) -> Node:
        return POINTWISE["bitwise_invert"](self)  # type: ignore[no-any-return]


by_age = attrgetter("serial")


def ancestors(roots: Iterable[Node], follow: Callable[[Node], object]) -> list[Node]:
    """`roots` and what they depend on, oldest first, going only through nodes that `follow`."""
    order = [root for root in dict.fromkeys(roots) if follow(root)]
    seen = set(order)
    for node in order:
        for source in node.inputs:
            if source not in seen and follow(source):
                seen.add(source)
                order.append(source)
    order.sort(key=by_age)
    return order


def is_pending(node: Node) -> bool:
    return node.data is None
