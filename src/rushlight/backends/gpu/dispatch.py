"""How a schedule reaches its code: a `Form` that is compiled in, and words that are passed.

Extents, strides and places are words, so one compiled kernel serves many shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from rushlight.backends.gpu.builder import GpuBuilder
from rushlight.backends.gpu.loops import VECTOR_BYTES, Loops, PlacedOperand, alignment, reach
from rushlight.codegen.body import clamped
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.parameters import filled, fixed, leaves, outline
from rushlight.codegen.values import I32, I64, U32, U64, Int, Value, ValueType
from rushlight.compiler.ir.kernels import Body
from rushlight.compiler.passes.link import ZERO, Place
from rushlight.ir.dtypes import DType
from rushlight.ir.shapes import Shape

# Below this, counts and offsets are 32-bit, with room for the threads that overshoot the end.
NARROW_BELOW = 1 << 30
# About as many threads as a large GPU needs to hide the latency of its memory.
ENOUGH_THREADS = 1 << 17
USUAL_BLOCK, LARGEST_BLOCK = 256, 1024


class _PlaceParameters(NamedTuple):
    is_number: bool
    shifts: tuple[tuple[_PlaceParameters, Any], ...]


class _OperandParameters(NamedTuple):
    place: _PlaceParameters
    dtype: DType
    strides: tuple[Any, ...]
    indexed: tuple[Any, Any] | None
    is_position: bool
    # Whether one instruction can move all of a thread's lanes.
    is_vector: bool


class Form(NamedTuple):
    """All that a kernel's code depends on."""

    emit: Callable[[Scope, Any], None]
    options: Any
    threads: int
    # How many neighbours on the last axis a thread takes at once.
    lanes: int
    body: Body
    # How many places the operands have, and the outline of the other parameters.
    places: int
    outline: Any
    is_narrow: bool

    def text(self, builder: Callable[[int], GpuBuilder]) -> str:
        k = builder(self.threads)
        self.emit(Scope(k, self), self.options)
        return k.text()


class Dispatch(NamedTuple):
    form: Form
    blocks: int
    # The parameters that follow the table's address. They begin with an offset for each of `slots`.
    words: list[int]
    slots: list[int]


def dispatch_of(
    emit: Callable[[Scope, Any], None],
    options: Any,
    loops: Loops,
    spaces: Sequence[Shape],
    *,
    blocks: int,
    threads: int,
    lanes: int = 1,
) -> Dispatch:
    """A dispatch of what `emit(scope, options)` writes, in which `scope.spaces` are `spaces`."""
    shape = loops.outer + loops.inner
    distances = (abs(end) for x in loops.operands for end in reach(shape, x.strides))
    is_narrow = max(*map(prod, spaces), *distances) < NARROW_BELOW
    operands = tuple(
        _OperandParameters(
            place=_place_parameters(x.place),
            dtype=fixed(x.dtype),
            strides=tuple(fixed(stride) if stride in (0, 1) else stride for stride in x.strides),
            indexed=x.indexed,
            is_position=fixed(x.place.slot == ZERO),
            is_vector=fixed(lanes > 1 and is_vector(x, lanes)),
        )
        for x in loops.operands
    )
    tree = tuple(_space_parameters(extents, is_narrow) for extents in spaces), operands
    places = [place for x in loops.operands for place in _with_sources(x.place)]
    offsets, slots = [place.offset for place in places], [place.slot for place in places]
    kinds = outline(tree, lambda word: int)
    form = Form(emit, options, threads, lanes, loops.body, len(places), kinds, is_narrow)
    return Dispatch(form, blocks, [*offsets, *(8 * slot for slot in slots), *leaves(tree)], slots)


def is_vector(x: PlacedOperand, lanes: int) -> bool:
    """Whether each run of `lanes` elements on the last axis is contiguous and aligned."""
    if x.strides[-1] != 1 or x.place.slot == ZERO or x.indexed:
        return False
    nbytes = min(lanes * x.dtype.itemsize, VECTOR_BYTES)
    steps = (stride * x.dtype.itemsize for stride in x.strides[:-1])
    return all(step % nbytes == 0 for step in (alignment(x.place), *steps))


class Scope:
    """A kernel's parameters, as its code sees them."""

    def __init__(self, k: GpuBuilder, form: Form) -> None:
        self.k, self.body, self.lanes = k, form.body, form.lanes
        self.index_type = I32 if form.is_narrow else I64
        starts = iter(_starts(k, form.places))
        spaces, operands = filled(form.outline, lambda kind: k.word())
        self.spaces = [Space(count.to(self.index_type), divisors) for count, *divisors in spaces]
        self.operands = [Walk(k, x, starts, self.index_type) for x in operands]

    def first_of_block(self, per_block: int) -> Value:
        return self.k.block().to(self.index_type) * per_block


def _space_parameters(extents: Shape, is_narrow: bool) -> tuple[Any, ...]:
    def divisor(extent: int) -> tuple[int, ...]:
        # `n // extent` is `n * factor >> shift` for all `n < 2**31`, and the factor is 32-bit.
        shift = 31 + (extent - 1).bit_length()
        return (extent, ceil_div(1 << shift, extent), shift) if is_narrow else (extent,)

    return prod(extents), *map(divisor, reversed(extents[1:]))


class Space:
    """`count` points in C order."""

    def __init__(self, count: Value, divisors: Sequence[tuple[Value, ...]]) -> None:
        self._k, self.rank, self.count, self._divisors = count.k, len(divisors) + 1, count, divisors

    def point(self, flat: Value) -> tuple[list[Int], Value]:
        """Point number `flat`, and whether there is one.

        Past the end it is the last point, so that loads need no branch and can all be under way
        at once.
        """
        exists, rest = flat < self.count, self._k.smaller(flat, self.count - 1)
        index: list[Int] = []
        for word, *reciprocal in self._divisors:
            extent = word.to(rest.type)
            if reciprocal:
                factor, shift = (x.to(U32).to(U64) for x in reciprocal)
                quotient = (rest.to(U32).to(U64) * factor >> shift).to(I32)
            else:
                quotient = rest // extent
            index.append(rest - quotient * extent)
            rest = quotient
        return [rest, *reversed(index)], exists


def _place_parameters(place: Place) -> _PlaceParameters:
    shifts = tuple((_place_parameters(source), scale) for source, scale in place.shifts)
    return _PlaceParameters(fixed(place.is_number), shifts)


def _with_sources(place: Place) -> Iterator[Place]:
    yield place
    for source, _ in place.shifts:
        yield from _with_sources(source)


def _starts(k: GpuBuilder, count: int) -> list[Value]:
    """Each place's offset plus its base, which has been added already unless there is a table."""
    table = k.word()
    offsets, entries = ([k.word() for _ in range(count)] for _ in range(2))
    starts = [k.variable(offset) for offset in offsets]
    with k.when(table.differs(0)):
        for start, offset, entry in zip(starts, offsets, entries, strict=True):
            start.set(offset + k.load(table + entry, I64)[0])
    return [start.get() for start in starts]


def _address(k: GpuBuilder, place: _PlaceParameters, starts: Iterator[Value]) -> Value:
    address = next(starts)
    for source, scale in place.shifts:
        found = _address(k, source, starts)
        address += (found if source.is_number else k.load(found, I64)[0]) * scale
    return address


class Walk:
    """An operand in a kernel."""

    def __init__(
        self, k: GpuBuilder, p: _OperandParameters, starts: Iterator[Value], type: ValueType
    ) -> None:
        self.dtype, self.is_vector = p.dtype, p.is_vector
        self._start = _address(k, p.place, starts)
        self.is_number = p.place.is_number
        self._unit = 1 if p.is_position else p.dtype.itemsize
        self._strides = [x.to(type) if isinstance(x, Value) else x for x in p.strides]
        self._indexed = p.indexed
        self.moves_with_lanes = isinstance(p.strides[-1], Value) or p.strides[-1] != 0

    def chosen(self, choice: Value) -> Value:
        """The place on the indexed axis that `choice` names, which cannot be outside it."""
        assert self._indexed is not None
        return clamped(choice, self._indexed[0])

    def address(self, index: Sequence[Int], lane: int = 0, choice: Value | None = None) -> Value:
        offset: Int = 0
        for position, stride in zip(
            (*index, lane), (*self._strides, self._strides[-1]), strict=True
        ):
            if not any(isinstance(x, int) and x == 0 for x in (position, stride)):
                offset = offset + position * stride
        elements = offset if isinstance(offset, int) else offset.to(I64)
        if choice is not None and self._indexed is not None:
            elements = self.chosen(choice) * self._indexed[1] + elements
        return self._start + elements * self._unit


def power_of_two(least: int) -> int:
    """The smallest that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()
