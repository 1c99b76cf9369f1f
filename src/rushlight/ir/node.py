"""`Node`, one value of a program, and the record of who can still read it."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator
from math import prod
from operator import attrgetter
from typing import TYPE_CHECKING, Any
from weakref import ref

from rushlight.ir.dtypes import DType, Number
from rushlight.ir.modes import grad_enabled
from rushlight.ir.shapes import Shape, Strides

if TYPE_CHECKING:
    from rushlight.ir.primitive import Primitive

# `Node.history` while gradients can flow. Once they cannot, it names the write that ended that.
LIVE = "live"

# The clock ticks once for each node and once for this many stored bytes, so the ticks since a
# pending node's oldest ancestor bound both the nodes and the fresh memory that it keeps alive.
BYTES_PER_TICK = 1 << 16
_clock = 0

# A list of readers is swept of the dead when it has doubled, but never below this length.
_FEW_READERS = 32
_sweeping = threading.Lock()


def now() -> int:
    """The serial number of the newest node."""
    return _clock


class Buffer:
    """The elements of one value in a device's memory. Back ends add where they are."""

    __slots__ = ("holders", "layout")

    def __init__(self, layout: tuple[Shape, DType, Strides]) -> None:
        self.layout = layout
        # Weak references to the nodes and the exported arrays that read this memory.
        self.holders: list[Callable[[], object]] = []

    def hold(self, holder: object) -> None:
        if len(self.holders) % _FEW_READERS == _FEW_READERS - 1:
            _sweep(self.holders, lambda live: True)
        self.holders.append(ref(holder))

    def mark_volatile(self) -> None:
        """Note that someone else may write to this memory, so no copy of it stays true."""

    def is_private_to(self, node: Node) -> bool:
        return all(holder() is node or holder() is None for holder in self.holders)


class Holder:
    """Something outside the graph that keeps a node readable."""

    __slots__ = ("__weakref__", "node")

    def __init__(self, node: Node) -> None:
        self.node = node
        node.readers.append(ref(self))

    def hold(self, node: Node) -> None:
        node.readers.append(ref(self))
        self.node = node


class Node:
    """The result of a primitive. Its value never changes.

    A node is *pending* until it has `data`: a `Buffer`, a tuple of them for a primitive with
    several results, or a Python number. It then lets go of its inputs, unless it has a live
    gradient history.
    """

    __slots__ = (
        "__weakref__",
        "_sweep_at",
        "data",
        "device",
        "dtype",
        "history",
        "hooks",
        "inputs",
        "keep",
        "oldest",
        "op",
        "readers",
        "serial",
        "shape",
        "superseded",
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
        global _clock
        self.serial = oldest = _clock = _clock + 1
        self.op = op
        self.inputs = inputs
        self.shape = shape
        self.dtype = dtype
        self.device = device
        self.data = data
        self.readers: list[ref[Any]] = []
        self._sweep_at = _FEW_READERS
        self.keep = False  # Store it whenever a plan passes through it.
        self.superseded = False  # A write replaced it, so its memory may be up for reuse.
        self.hooks: list[Callable[[Node], Node]] | None = None  # They see its gradient.
        history: str | None = None
        for source in inputs:
            readers = source.readers
            readers.append(ref(self))
            if len(readers) > source._sweep_at:
                source._forget_dead_readers()
            if source.data is None and source.oldest < oldest:
                oldest = source.oldest
            if source.history is not None and history is not LIVE:
                history = source.history
        if history is not None and not (op.differentiable and grad_enabled.get()):
            history = None
        self.history: str | None = history
        self.oldest: int = oldest  # The serial number of its oldest pending ancestor.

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

    def with_inputs(self, inputs: Iterable[Node]) -> Node:
        """The same operation on other inputs of the same shapes and dtypes."""
        return Node(self.op, tuple(inputs), self.shape, self.dtype, self.device)

    def store(self, data: Buffer | tuple[Buffer, ...]) -> None:
        """Give the node its computed value."""
        global _clock
        for buffer in data if isinstance(data, tuple) else (data,):
            if not buffer.holders:
                ticks = prod(buffer.layout[0]) * buffer.layout[1].itemsize // BYTES_PER_TICK
                _clock += ticks  # With a call in this line, another thread's ticks could be undone.
            buffer.hold(self)
        self.data = data
        if self.history is not LIVE or self.op.starts_history:
            self.inputs = ()

    def live_readers(self) -> Iterator[Node | Holder]:
        """The nodes and holders that point at this node now."""
        for weak in tuple(self.readers):
            reader = weak()
            if reader is not None and self._is_read_by(reader):
                yield reader

    def _is_read_by(self, reader: Node | Holder) -> bool:
        return bool(reader.inputs) if isinstance(reader, Node) else reader.node is self

    def _forget_dead_readers(self) -> None:
        _sweep(self.readers, self._is_read_by)
        self._sweep_at = 2 * len(self.readers) + _FEW_READERS

    def __repr__(self) -> str:
        return f"<{self.op.name} {self.dtype}{list(self.shape)}>"

    # Operators make derivative rules read as formulas. Operands must already share a dtype.

    def __add__(self, other: Node | Number) -> Node:
        return pointwise.add(self, other)

    def __radd__(self, other: Number) -> Node:
        return pointwise.add(other, self)

    def __sub__(self, other: Node | Number) -> Node:
        return pointwise.subtract(self, other)

    def __rsub__(self, other: Number) -> Node:
        return pointwise.subtract(other, self)

    def __mul__(self, other: Node | Number) -> Node:
        return pointwise.multiply(self, other)

    def __rmul__(self, other: Number) -> Node:
        return pointwise.multiply(other, self)

    def __truediv__(self, other: Node | Number) -> Node:
        return pointwise.divide(self, other)

    def __rtruediv__(self, other: Number) -> Node:
        return pointwise.divide(other, self)

    def __neg__(self) -> Node:
        return pointwise.negative(self)

    def __and__(self, other: Node | Number) -> Node:
        return pointwise.bitwise_and(self, other)

    def __or__(self, other: Node | Number) -> Node:
        return pointwise.bitwise_or(self, other)

    def __invert__(self) -> Node:
        return pointwise.bitwise_invert(self)


def _sweep(references: list[Any], wanted: Callable[[Any], bool]) -> None:
    """Drop the dead from a list of weak references that other threads may be appending to."""
    if _sweeping.locked():
        return
    with _sweeping:
        seen = references[:]
        references[: len(seen)] = [r for r in seen if (live := r()) is not None and wanted(live)]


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


# The operators above need the primitives, which need `Node`.
from rushlight.ir.ops import pointwise  # noqa: E402
