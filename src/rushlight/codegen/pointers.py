"""Typed addresses, and the loads and stores through them."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.codegen.builder import KernelBuilder, Tail
from rushlight.codegen.values import BOOL, I32, I64, POINTER, U8, Int, Value, ValueType

LINE_BYTES = 64


def dot(indices: Sequence[Int], strides: Sequence[Int]) -> Int:
    """An element's offset, without the terms that are known to be zero."""
    terms = zip(indices, strides, strict=True)
    return sum(
        (
            i * stride
            for i, stride in terms
            if not any(isinstance(x, int) and x == 0 for x in (i, stride))
        ),
        0,
    )


def _clamped(lane: int, tail: Tail | None) -> Int:
    return lane if tail is None or lane == 0 else tail.k.smaller(tail.count - 1, lane)


def _doubled(mask: Value | None) -> Value | None:
    """The mask for the two halves of each element. No vector instruction has wider lanes."""
    if mask is None:
        return None
    lanes = 2 * mask.type.lanes
    if isinstance(mask, Tail):
        return Tail(mask.count * 2, lanes)
    return mask.k.shuffle(mask, mask, [lane // 2 for lane in range(lanes)])


class Pointer:
    """The address of an `element`, or a vector of addresses. A bool takes a byte in memory."""

    def __init__(self, address: Value, element: ValueType) -> None:
        self.k = address.k
        self.address = address if address.type.kind == "pointer" else address.to(POINTER)
        self.element = element
        self._stored = U8 if element is BOOL else element
        # A complex128 is aligned only as its parts are.
        self._alignment = min(self._stored.bits // 8, 8)
        self._aligned = f"align {self._alignment}"

    @classmethod
    def on_stack(cls, k: KernelBuilder, element: ValueType, count: int) -> Pointer:
        return cls(k.stack(U8 if element is BOOL else element, count), element)

    @property
    def per_line(self) -> int:
        """How many elements a cache line holds."""
        return 8 * LINE_BYTES // self._stored.bits

    def cast(self, element: ValueType) -> Pointer:
        return Pointer(self.address, element)

    def __add__(self, count: Int) -> Pointer:
        if isinstance(count, int) and count == 0:
            return self
        (offset,) = self.k.alike(count)
        type = POINTER.times(max(self.address.type.lanes, offset.type.lanes))
        moved = self.k.value(type, f"getelementptr {self._stored}, {self.address}, {offset}")
        return Pointer(moved, self.element)

    def __getitem__(self, index: Int) -> Value:
        return (self + index).load()

    def __setitem__(self, index: Int, value: Value | float) -> None:
        (self + index).store(self.k.as_type(value, self.element))

    def load(self, lanes: int = 1, mask: Value | None = None, stride: Int = 1) -> Value:
        """`lanes` elements, `stride` apart. Lanes outside `mask` touch no further memory."""
        k, is_dense = self.k, lanes == 1 or (isinstance(stride, int) and stride == 1)
        type = self._stored.times(lanes)
        if self.address.type.lanes > 1:
            value = self._masked("gather", type, mask)
        elif not is_dense and (mask is None or isinstance(mask, Tail)):
            # Loading lane by lane is faster than a gather instruction on most processors.
            return k.gather_lanes([self[stride * _clamped(lane, mask)] for lane in range(lanes)])
        elif not is_dense:
            return self._spread(lanes, stride).load(lanes, mask)
        elif type.bits > 64:
            return self.cast(I64).load(2 * lanes, _doubled(mask)).regrouped(type)
        elif mask is not None:
            value = self._masked("load", type, mask)
        else:
            value = k.value(type, f"load {type}, {self.address}, {self._aligned}")
        return value.differs(0) if self.element is BOOL else value

    def store(self, value: Value, mask: Value | None = None, stride: Int = 1) -> None:
        """The reverse of `load`."""
        lanes = value.type.lanes
        is_dense = lanes == 1 or (isinstance(stride, int) and stride == 1)
        if self.address.type.lanes > 1:
            self._masked("scatter", value.to(self._stored), mask)
        elif not is_dense and (mask is None or isinstance(mask, Tail)):
            # Backwards, so that the last real lane overwrites those beyond it.
            for lane in reversed(range(lanes)):
                (self + stride * _clamped(lane, mask)).store(value.lane(lane))
        elif not is_dense:
            self._spread(lanes, stride).store(value, mask)
        elif value.type.bits > 64:
            self.cast(I64).store(value.regrouped(I64), _doubled(mask))
        elif isinstance(mask, Tail) and not self.k.machine.has_masks:
            self._store_in_pieces(value.to(self._stored), mask.count)
        elif mask is not None:
            self._masked("store", value.to(self._stored), mask)
        else:
            self.k.emit(f"store {value.to(self._stored)}, {self.address}, {self._aligned}")

    def _store_in_pieces(self, value: Value, count: Value) -> None:
        """Store the first `count` lanes, as a sum of powers of two. A masked store is slower."""
        k, lanes = self.k, value.type.lanes
        spare, count = Pointer.on_stack(k, self._stored, lanes), k.smaller(count, lanes)
        spare.store(value)
        for size in (1 << power for power in range(lanes.bit_length())):
            with k.when((count & size).differs(0)):
                first = count & -2 * size
                (self + first).cast(self._stored).store((spare + first).load(size))

    def _spread(self, lanes: int, stride: Int) -> Pointer:
        return self + self.k.vector(I64, range(lanes)) * stride

    def _masked(self, verb: str, data: ValueType | Value, mask: Value | None) -> Value:
        k, type = self.k, data if isinstance(data, ValueType) else data.type
        name = f"llvm.masked.{verb}.{type.suffix}.{self.address.type.suffix}"
        place = self.address, k.constant(I32, self._alignment)
        mask = k.constant(BOOL.times(type.lanes), 1) if mask is None else mask
        if isinstance(data, ValueType):
            return k.call(name, type, *place, mask, k.constant(type, 0))
        k.run(name, data, *place, mask)
        return data

    def prefetch(self, level: int = 1) -> None:
        """Ask for this line in the cache of that level. The address need not be valid."""
        self.k.run("llvm.prefetch.p0", self.address, "i32 0", f"i32 {4 - level}", "i32 1")

    def load_acquire(self) -> Value:
        return self.k.value(
            self.element, f"load atomic {self.element}, {self.address} acquire, align 8"
        )

    def store_release(self, value: Value | int) -> None:
        self.k.emit(
            f"store atomic {self.k.as_type(value, self.element)}, {self.address} release, align 8"
        )

    def atomically(self, operation: str, operand: Value | int) -> Value:
        """Apply `add`, `sub` or `xchg`, and give what was there before."""
        given = self.k.as_type(operand, self.element)
        return self.k.value(self.element, f"atomicrmw {operation} {self.address}, {given} seq_cst")
