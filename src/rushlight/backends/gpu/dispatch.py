"""How a schedule reaches its code: a `Form` that is compiled in, and words that are passed.

Extents, strides and places are words, so one compiled kernel serves many shapes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

from rushlight.backends.gpu.builder import Address, GpuBuilder
from rushlight.backends.gpu.loops import VECTOR_BYTES, Loops, PlacedOperand, alignment, reach
from rushlight.codegen.body import clamped
from rushlight.codegen.loops import ceil_div
from rushlight.codegen.parameters import filled, fixed, leaves, outline
from rushlight.codegen.pointers import dot
from rushlight.codegen.values import I32, I64, U32, U64, Int, Value, ValueType, type_of
from rushlight.compiler.ir.kernels import Body
from rushlight.compiler.passes.link import ZERO, Place
from rushlight.ir.dtypes import DType
from rushlight.ir.shapes import Shape

# Below this, counts and offsets are 32-bit, with room for the threads that overshoot the end.
NARROW_BELOW = 1 << 30
# About as many threads as a large GPU needs to hide the latency of its memory.
ENOUGH_THREADS = 1 << 17
USUAL_BLOCK = 256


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

    def text(self, k: GpuBuilder) -> str:
        self.emit(Scope(k, self), self.options)
        return k.text()


class Dispatch(NamedTuple):
    form: Form
    blocks: int
    # The parameters: where each of these starts, and then the words.
    places: list[Place]
    words: list[int]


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
    kinds = outline(tree, lambda word: int)
    form = Form(emit, options, threads, lanes, loops.body, len(places), kinds, is_narrow)
    return Dispatch(form, blocks, places, list(leaves(tree)))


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
        starts = iter(enumerate(k.starts(form.places)))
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

    def point(self, flat: Value) -> tuple[list[Value], Value]:
        """Point number `flat`, and whether there is one.

        Past the end it is the last point, so that loads need no branch and can all be under way
        at once.
        """
        exists, rest = flat < self.count, self._k.smaller(flat, self.count - 1)
        index: list[Value] = []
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


def _start(
    k: GpuBuilder, place: _PlaceParameters, starts: Iterator[tuple[int, Value]]
) -> tuple[int, Value]:
    """The number of a place, and where it is once shifted."""
    number, start = next(starts)
    for source, scale in place.shifts:
        other, found = _start(k, source, starts)
        if not source.is_number:
            (found,) = k.load(Address(other, found.to(k.address_type)), I64)
        start += found * scale
    return number, start


class Walk:
    """An operand in a kernel."""

    def __init__(
        self,
        k: GpuBuilder,
        p: _OperandParameters,
        starts: Iterator[tuple[int, Value]],
        type: ValueType,
    ) -> None:
        self.k, self.dtype, self.is_vector = k, p.dtype, p.is_vector
        self._is_number, self._is_position = p.place.is_number, p.is_position
        self._place, start = _start(k, p.place, starts)
        self._start = start if p.place.is_number or p.is_position else start.to(k.address_type)
        self._strides = [x.to(type) if isinstance(x, Value) else x for x in p.strides]
        self._indexed = p.indexed
        self.moves_with_lanes = isinstance(p.strides[-1], Value) or p.strides[-1] != 0

    def is_contiguous(self, axis: int) -> bool:
        return isinstance(stride := self._strides[axis], int) and stride == 1

    def chosen(self, choice: Value) -> Value:
        """The place on the indexed axis that `choice` names, which cannot be outside it."""
        assert self._indexed is not None
        return clamped(choice, self._indexed[0])

    def offset(self, index: Sequence[Int], axis: int = 0) -> Int:
        """In elements, of a point that is `index` on the axes from `axis` on."""
        return dot(index, self._strides[axis:][: len(index)])

    def address(self, offset: Int, choice: Value | None = None) -> Address:
        type = self._start.type
        elements = offset if isinstance(offset, int) else offset.to(type)
        if choice is not None and self._indexed is not None:
            elements = self.chosen(choice).to(type) * self._indexed[1].to(type) + elements
        unit = 1 if self._is_position else self.dtype.itemsize
        return Address(self._place, self._start + elements * unit)

    def load(self, address: Address, count: int = 1) -> list[Value]:
        if self._is_position or self._is_number:
            return [address.byte.bits_as(type_of(self.dtype))]
        return self.k.load(address, type_of(self.dtype), count)

    def at(self, offset: Int) -> Value:
        return self.load(self.address(offset))[0]


def power_of_two(least: int) -> int:
    """The smallest that is at least `least`."""
    return 1 << max(least - 1, 0).bit_length()
