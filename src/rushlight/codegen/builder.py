"""`KernelBuilder` writes one function, hiding blocks, phis and masks behind Python's own forms.

It writes text, which LLVM has to parse in any case and which the disk cache is keyed by.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, zip_longest
from operator import attrgetter
from typing import TypeVar

from rushlight.codegen.machine import Machine
from rushlight.codegen.values import BOOL, I32, I64, POINTER, Int, Value, ValueType

ENTRY = "entry"
T = TypeVar("T")
_lanes = attrgetter("lanes")


class Local:
    """A value that can be set again. LLVM turns it into registers and phis."""

    def __init__(self, k: KernelBuilder, initial: Value) -> None:
        self._k, self._type = k, initial.type
        self._slot = k.stack(initial.type, 1)
        self.set(initial)

    def get(self) -> Value:
        return self._k.value(self._type, f"load {self._type}, {self._slot}")

    def set(self, value: Value | float) -> None:
        self._k.emit(f"store {self._k.as_type(value, self._type)}, {self._slot}")


class Tail(Value):
    """The mask of the first `count` lanes, of which there is at least one."""

    __slots__ = ("count",)

    def __init__(self, count: Value, lanes: int) -> None:
        mask = count.k.lanes_below(count, lanes)
        super().__init__(mask.k, mask.type, mask.name)
        self.count = count


class KernelBuilder:
    def __init__(self, machine: Machine, parameters: Sequence[ValueType]) -> None:
        self.machine = machine
        self.arguments = [Value(self, type, f"%a{n}") for n, type in enumerate(parameters)]
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._globals: dict[str, str] = {}
        self._count = 0

    def text(self) -> str:
        """The whole module."""
        width = 8 * self.machine.vector_bytes
        return "\n".join([
            f'target triple = "{self.machine.triple}"',
            *self._globals.values(),
            f"define void @{ENTRY}({', '.join(map(str, self.arguments))}) #0 {{",
            *self._allocations,
            *self._lines,
            "ret void",
            "}",
            # A jump table would be a constant that holds addresses, which `coff` cannot move.
            f'attributes #0 = {{ nounwind "no-builtins" "no-jump-tables"="true" '
            f'"prefer-vector-width"="{width}" "min-legal-vector-width"="{width}" }}',
        ])  # fmt: skip

    # Instructions.

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def _fresh(self, prefix: str) -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def value(self, type: ValueType, instruction: str) -> Value:
        name = self._fresh("%v")
        self._lines.append(f"{name} = {instruction}")
        return Value(self, type, name)

    def binary(self, opcode: str, a: Value, b: Value, result: ValueType) -> Value:
        return self.value(result, f"{opcode} {a}, {b.name}")

    def negated(self, x: Value) -> Value:
        return self.value(x.type, f"fneg {x}")

    def converted(self, opcode: str, x: Value, result: ValueType) -> Value:
        return self.value(result, f"{opcode} {x} to {result}")

    def constant(self, type: ValueType, number: float) -> Value:
        text = type.spell(number)
        return Value(self, type, text if type.lanes == 1 else f"splat ({type.times(1)} {text})")

    def vector(self, element: ValueType, numbers: Sequence[float]) -> Value:
        items = ", ".join(f"{element} {element.spell(number)}" for number in numbers)
        return Value(self, element.times(len(numbers)), f"<{items}>")

    def table(self, element: ValueType, numbers: Sequence[float]) -> Value:
        """The address of constant `numbers`."""
        name, items = self._fresh("@table"), self.vector(element, numbers)
        self._globals[name] = f"{name} = private constant {items}"
        return Value(self, POINTER, name)

    def as_type(self, x: Value | float, type: ValueType) -> Value:
        """A number as a constant, or a scalar in every lane."""
        if not isinstance(x, Value):
            return self.constant(type, x)
        if x.type == type:
            return x
        assert str(x.type.times(1)) == str(type.times(1)), f"{x} is no {type}"
        return self.splat(x, type.lanes)

    def alike(self, *operands: Value | float) -> list[Value]:
        types = [x.type for x in operands if isinstance(x, Value)] or [I64]
        type = types[0].times(max(map(_lanes, types)))
        return [self.as_type(x, type) for x in operands]

    def splat(self, x: Value, lanes: int) -> Value:
        if x.type.lanes == lanes:
            return x
        type = x.type.times(lanes)
        first = self.value(type, f"insertelement {type} poison, {x}, i32 0")
        return self.shuffle(first, first, [0] * lanes)

    def gather_lanes(self, scalars: Sequence[Value]) -> Value:
        type = scalars[0].type.times(len(scalars))
        result = Value(self, type, "poison")
        for lane, x in enumerate(scalars):
            result = self.value(type, f"insertelement {result}, {x}, i32 {lane}")
        return result

    def shuffle(self, a: Value, b: Value, picks: Sequence[int]) -> Value:
        order = self.vector(I32, picks)
        return self.value(a.type.times(len(picks)), f"shufflevector {a}, {b}, {order}")

    def select(self, condition: Value, a: Value | float, b: Value | float) -> Value:
        a, b = self.alike(a, b)
        lanes = max(a.type.lanes, condition.type.lanes)
        a, b = self.splat(a, lanes), self.splat(b, lanes)
        return self.value(a.type, f"select {condition}, {a}, {b}")

    def smaller(self, a: Value | float, b: Value | float) -> Value:
        """The smaller of two; `b` if either is NaN."""
        a, b = self.alike(a, b)
        return self.select(a < b, a, b)

    def larger(self, a: Value | float, b: Value | float) -> Value:
        """The larger of two; `b` if either is NaN."""
        a, b = self.alike(a, b)
        return self.select(a > b, a, b)

    def fma(self, a: Value | float, b: Value | float, c: Value | float) -> Value:
        """`a * b + c`, rounded once where the machine can."""
        a, b, c = self.alike(a, b, c)
        return self.intrinsic("fma", a, b, c) if self.machine.has_fma else a * b + c

    def any(self, mask: Value) -> Value:
        if mask.type.lanes == 1:
            return mask
        return self.call(f"llvm.vector.reduce.or.{mask.type.suffix}", BOOL, mask)

    def fold_lanes(self, x: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes of `x` pairwise."""
        while (half := x.type.lanes // 2) > 1:
            x = combine(self.shuffle(x, x, range(half)), self.shuffle(x, x, range(half, 2 * half)))
        return combine(x.lane(0), x.lane(1)) if half else x

    def intrinsic(self, name: str, *operands: Value | float) -> Value:
        """An LLVM intrinsic whose operands and result have one type."""
        values = self.alike(*operands)
        return self.call(f"llvm.{name}.{values[0].type.suffix}", values[0].type, *values)

    def call(self, function: str | Value, result: ValueType, *arguments: Value | str) -> Value:
        """Call a function by name or by address. A `str` argument is spelled out already."""
        return self.value(result, self._call(function, result, arguments))

    def run(self, function: str | Value, *arguments: Value | str) -> None:
        """Call a function that has no result."""
        self.emit(self._call(function, "void", arguments))

    def _call(
        self, function: str | Value, result: ValueType | str, arguments: Sequence[Value | str]
    ) -> str:
        listed = ", ".join(map(str, arguments))
        if isinstance(function, str):
            types = (x.type if isinstance(x, Value) else x.rsplit(" ", 1)[0] for x in arguments)
            self._globals[function] = f"declare {result} @{function}({', '.join(map(str, types))})"
        callee = f"@{function}" if isinstance(function, str) else function.name
        return f"call {result} {callee}({listed})"

    # Mutable state.

    def stack(self, type: ValueType, count: int) -> Value:
        name = self._fresh("%s")
        self._allocations.append(f"{name} = alloca [{count} x {type}]")
        return Value(self, POINTER, name)

    def variable(self, initial: Value | int) -> Local:
        return Local(self, *self.alike(initial))

    # Control flow.

    def _begin(self, label: str) -> None:
        self._lines.append(f"{label}:")

    def _branch(self, condition: Value, then: str, otherwise: str) -> None:
        self.emit(f"br {condition}, label %{then}, label %{otherwise}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, after = self._fresh("then"), self._fresh("after")
        self._branch(condition, then, after)
        self._begin(then)
        yield
        self.emit(f"br label %{after}")
        self._begin(after)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. It yields `leave_if(condition)`."""
        top, after = self._fresh("top"), self._fresh("after")

        def leave_if(condition: Value) -> None:
            stay = self._fresh("stay")
            self._branch(condition, after, stay)
            self._begin(stay)

        self.emit(f"br label %{top}")
        self._begin(top)
        yield leave_if
        self.emit(f"br label %{top}")
        self._begin(after)

    @contextmanager
    def loop(self, start: Int, stop: Int | None = None, step: Int = 1) -> Iterator[Value]:
        """A loop over `range(start, stop, step)`, for a positive `step`."""
        first, end = self.alike(0, start) if stop is None else self.alike(start, stop)
        counter = self.variable(first)
        with self.when(first < end), self.repeat() as leave_if:
            index = counter.get()
            yield index
            following = index + step
            counter.set(following)
            leave_if(following >= end)

    def side_by_side(self, parts: Sequence[Callable[[], T]]) -> list[T]:
        """Emit independent pieces of like code, taking an instruction from each in turn.

        A processor looks only so far ahead, so it needs this to overlap long chains of arithmetic.
        """
        before, listings, results = self._lines, [], []
        for part in parts:
            self._lines = []
            results.append(part())
            listings.append(self._lines)
        has_branches = any(line.endswith(":") for line in listings[0])
        before += filter(None, chain(*(listings if has_branches else zip_longest(*listings))))
        self._lines = before
        return results

    def lanes_below(self, count: Int, lanes: int) -> Value:
        """A mask of the first `count` lanes."""
        few = self.smaller(count, lanes).to(I32)
        return self.vector(I32, range(lanes)) < few

    def vector_loop(
        self,
        start: Int,
        stop: Int,
        lanes: int,
        body: Callable[[Value, Value | None], None],
        *,
        always_masked: bool = False,
    ) -> None:
        """Call `body(index, mask)` for each vector of a range. Whole vectors need no mask.

        `always_masked` emits the body once instead of twice, for a little work in each turn.
        """
        first, end = self.alike(start, stop)
        if lanes == 1 or always_masked:
            with self.loop(first, end, lanes) as index:
                body(index, None if lanes == 1 else Tail(end - index, lanes))
            return
        left_over = (end - first) & (lanes - 1)
        with self.loop(first, end - left_over, lanes) as index:
            body(index, None)
        with self.when(left_over.differs(0)):
            body(end - left_over, Tail(left_over, lanes))
