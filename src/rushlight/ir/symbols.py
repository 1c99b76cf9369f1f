"""Numbers that record what is done with them, so that one plan can serve many shapes.

A `Symbol` acts as the number that it stands for. Its `Tape` notes the arithmetic on it, and each
comparison as a *condition*. On other numbers that meet the conditions, the code that was recorded
would take the same path, so replaying the arithmetic gives all that running it again would.

Whatever needs a real `int`, such as `range`, *pins* a symbol: it adds the condition that the value
is the same. The one difference from a number is that a symbol hashes by identity.

>>> tape = Tape()
>>> (n,) = tape.symbols([6])
>>> size = 4 * n if n < 10 else 0
>>> concrete(size, tape.replay([7])), tape.replay([12])
(28, None)
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from math import floor, inf, isnan
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
# The values of all of a tape's slots, for one set of numbers.
Values = Sequence[Any]


class Tape:
    """Each line gives a slot the result of a function of two others, or requires that result."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._lines: list[tuple[Callable[[Any, Any], Any], int, int, int, bool | None]] = []
        self._known: dict[Any, Any] = {}

    def symbols(self, numbers: Sequence[Any]) -> list[Any]:
        """The tape's inputs. Code treats 0 and 1 apart in any case, so those are pinned."""
        self.values += numbers
        inputs = [Symbol(self, slot, number) for slot, number in enumerate(numbers)]
        for x in inputs:
            if type(x.value) is int and x > 1:
                x.least = 2
        return [pinned(x) if x.value in (0, 1) else x for x in inputs]

    def slot_of(self, x: Any) -> int:
        if type(x) is Symbol:
            return x.slot
        kind = type(x)
        key = x if kind is int else (kind, x) if kind in (float, bool, tuple) else (id(x),)
        slot: int | None = self._known.get(key)
        if slot is None:
            slot = self._known[key] = len(self.values)
            self.values.append(x)
        return slot

    def record(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Symbol:
        """`function(a, b)`, which is the same symbol each time."""
        key = function, self.slot_of(a), self.slot_of(b)
        result: Symbol | None = self._known.get(key)
        if result is None:
            value = function(self.values[key[1]], self.values[key[2]])
            result = self._known[key] = Symbol(self, len(self.values), value)
            self.values.append(value)
            self._lines.append((*key, result.slot, None))
        return result

    def require(self, test: Callable[[Any, Any], bool], a: Any, b: Any) -> bool:
        """`test(a, b)`, which a replay must find the same."""
        key = test, self.slot_of(a), self.slot_of(b)
        result: bool | None = self._known.get(key)
        if result is None:
            result = self._known[key] = test(self.values[key[1]], self.values[key[2]])
            self._lines.append((*key, -1, result))
        return result

    def close(self) -> None:
        """End the recording."""
        del self._known

    def replay(self, numbers: Sequence[Any]) -> Values | None:
        """The values for other inputs, unless those break a condition."""
        values = self.values.copy()
        values[: len(numbers)] = numbers
        for function, a, b, slot, required in self._lines:
            if required is None:
                values[slot] = function(values[a], values[b])
            elif function(values[a], values[b]) is not required:
                return None
        return values


def _arithmetic(function: Callable[[Any, Any], Any], *, is_reflected: bool = False) -> Any:
    def apply(self: Symbol, other: Any) -> Any:
        if not isinstance(other, _NUMBERS):
            return NotImplemented
        return self.tape.record(function, *((other, self) if is_reflected else (self, other)))

    return apply


def _comparison(test: Callable[[Any, Any], bool]) -> Any:
    def compare(self: Symbol, other: Any) -> Any:
        if type(other) is Symbol:
            if self.unit is other.unit and self.unit.least > 0:
                return test(self.scale, other.scale)
        elif not isinstance(other, int | float):
            return NotImplemented
        elif other < self.least:
            return test(self.least, other)
        return self.tape.require(test, self, other)

    return compare


class Symbol:
    """A number that is `value` now. It is `scale` times `unit`, and never below `least`.

    Those three facts settle most of what is asked about strides, which keeps a tape short.
    """

    __slots__ = ("_call", "_multiples", "_unit", "least", "scale", "slot", "tape", "value")

    def __init__(self, tape: Tape, slot: int, value: Any) -> None:
        self.tape, self.slot, self.value = tape, slot, value
        self.least: float = -inf
        self.scale = 1
        self._unit: Symbol | None = None
        self._call: Callable[..., Any]
        self._multiples: dict[int, Any] = {0: 0}

    @property
    def unit(self) -> Symbol:
        return self if self._unit is None else self._unit

    def callable_as(self, function: Callable[..., Any]) -> Symbol:
        """The same number, which can also be called, as a tensor's `size` can."""
        twin = Symbol(self.tape, self.slot, self.value)
        twin.least, twin.scale, twin._unit, twin._call = self.least, self.scale, self.unit, function
        return twin

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def _times(self, scale: int) -> Any:
        """`scale` times the unit."""
        unit = self if self._unit is None else self._unit
        if scale == 1:
            return unit
        if (result := unit._multiples.get(scale)) is None:
            result = unit._multiples[scale] = self.tape.record(operator.mul, unit, scale)
            result._unit, result.scale = unit, scale
            result.least = unit.least * scale if scale > 0 else -inf
        return result

    def __mul__(self, other: Any) -> Any:
        if type(self.value) is int and isinstance(other, int):
            return self._times(self.scale * other)
        if type(other) is not Symbol or type(self.value) is not int or type(other.value) is not int:
            return self._multiply(other)
        a, b = sorted((self.unit, other.unit), key=_by_slot)
        product = self.tape.record(operator.mul, a, b)
        if a.least > 0 and b.least > 0:
            product.least = a.least * b.least
        return product * (self.scale * other.scale)

    def __add__(self, other: Any) -> Any:
        if type(other) is int and other == 0:
            return self
        if type(other) is Symbol and other.unit is self.unit and type(self.value) is int:
            return self._times(self.scale + other.scale)
        total = self._add(other)
        if total is not NotImplemented:
            total.least = self.least + (other.least if type(other) is Symbol else other)
        return total

    def __floordiv__(self, other: Any) -> Any:
        if type(self.value) is int and type(other) is int and self.scale % other == 0:
            return self._times(self.scale // other)
        if type(other) is Symbol and other.unit is self.unit and other != 0:
            return self.scale // other.scale
        return self._floor_divide(other)

    def __mod__(self, other: Any) -> Any:
        if type(other) is Symbol and other.unit is self.unit and other != 0:
            return self._times(self.scale % other.scale)
        if type(self.value) is int and type(other) is int and self.scale % other == 0:
            return 0
        return self._remainder(other)

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, _NUMBERS) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __neg__(self) -> Any:
        return self * -1

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    _add, _multiply = _arithmetic(operator.add), _arithmetic(operator.mul)
    _floor_divide, _remainder = _arithmetic(operator.floordiv), _arithmetic(operator.mod)
    __radd__, __rmul__ = __add__, __mul__
    __rfloordiv__ = _arithmetic(operator.floordiv, is_reflected=True)
    __rmod__ = _arithmetic(operator.mod, is_reflected=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, is_reflected=True)
    __pow__ = _arithmetic(operator.pow)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)
    __hash__ = object.__hash__

    def __floor__(self) -> Any:
        return self if type(self.value) is int else self.tape.record(floored, self, None)

    def __ceil__(self) -> Any:
        return -floor(-self)

    def __bool__(self) -> bool:
        return self.least > 0 or bool(self != 0)

    def __index__(self) -> int:
        return operator.index(pinned(self))

    def __int__(self) -> int:
        return int(pinned(self))

    def __float__(self) -> float:
        return float(pinned(self))

    def __repr__(self) -> str:
        return f"<{self.value!r}>"


_NUMBERS = (int, float, Symbol)
_PLAIN = frozenset({int, float, bool, type(None)})
_by_slot = operator.attrgetter("slot")


def floored(x: float, _: None) -> int:
    return floor(x)


def pinned(x: Any) -> Any:
    """The value of `x`, to which all replays are then held."""
    if type(x) is not Symbol:
        return x
    x.tape.require(operator.eq if x.value == x.value else _are_both_nan, x, x.value)
    return x.value


def _are_both_nan(a: float, b: float) -> bool:
    return isnan(a) and isnan(b)


def example(x: Any) -> Any:
    """The value that `x` has now. What is decided from it must be right for any other too."""
    return x.value if type(x) is Symbol else x


def concrete(x: Any, values: Any) -> Any:
    """The value of `x` in a replay."""
    return values[x.slot] if type(x) is Symbol else x


def opaque(function: F) -> F:
    """A pure function that replays call again, so that its own branches are no conditions.

    Its arguments go by position, and may be tuples. Where it gives a tuple, each item is a symbol.
    """

    def call(args: tuple[Any, ...], _: None) -> Any:
        return function(*args)

    @wraps(function)
    def recorded(*args: Any) -> Any:
        is_plain = _PLAIN.issuperset(map(type, args))
        if is_plain or type(given := _gathered(args)) is not Symbol:
            return function(*args)
        tape = given.tape
        result = tape.record(call, given, None)
        if type(result.value) is not tuple:
            return result
        return tuple(tape.record(operator.getitem, result, at) for at in range(len(result.value)))

    return cast(F, recorded)


def decision(function: F) -> F:
    """Like `opaque`, for a choice: the one condition is that it comes out the same."""
    recorded = opaque(function)
    return cast(F, wraps(function)(lambda *args: pinned(recorded(*args))))


def _gathered(items: tuple[Any, ...]) -> Any:
    """One symbol for a tuple that has any in it."""
    result: Any = ()
    for given in items:
        x = _gathered(given) if type(given) is tuple else given
        symbol = result if type(result) is Symbol else x
        is_known = type(symbol) is not Symbol
        result = (*result, x) if is_known else symbol.tape.record(_extended, result, x)
    return result


def _extended(items: tuple[Any, ...], item: Any) -> tuple[Any, ...]:
    return *items, item


def smaller(a: Any, b: Any) -> Any:
    """`min`, with no condition on which one that is."""
    return _either(min, a, b)


def larger(a: Any, b: Any) -> Any:
    return _either(max, a, b)


def _either(choose: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    symbol = a if type(a) is Symbol else b
    return (
        choose(a, b) if a is b or type(symbol) is not Symbol else symbol.tape.record(choose, a, b)
    )


class Variants(Generic[T]):
    """What some code has given, once for each path that it has taken. The latest comes first."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._recorded: list[tuple[Tape, T]] = []

    def __iter__(self) -> Iterator[tuple[Tape, T]]:
        return iter(self._recorded)

    def __len__(self) -> int:
        return len(self._recorded)

    def put_first(self, tape: Tape, result: T) -> None:
        # Other threads may be reading the old list.
        if not self._recorded or self._recorded[0][0] is not tape:
            others = [x for x in self._recorded if x[0] is not tape]
            self._recorded = [(tape, result), *others[: self._limit - 1]]
