"""What a trace assumed about the lengths of the free axes, and which of that can fail."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rushlight.array.arguments import require_room
from rushlight.array.arithmetic.einsum import cheapest_pair
from rushlight.array.arrangement.manipulation import joined, roll, unit_axes
from rushlight.ir import symbols
from rushlight.ir.errors import user_line
from rushlight.ir.ops.movement import crop, pad
from rushlight.ir.ops.sources import constant
from rushlight.ir.shapes import dense_strides, reshape_groups, reshaped_strides
from rushlight.ir.symbols import Symbol, Tape, floored, pinned
from rushlight.onnx.exporting.errors import refusal
from rushlight.onnx.folding import folded
from rushlight.tensors.views import Selection

Lengths = tuple[int, ...]
Function = Callable[[Any, Any], Any]


def _path(function: Any) -> str:
    return f"{function.__module__}.{function.__name__}"


# Each function that a tape may hold: how it reads, and how it applies to arrays.
_FUNCTIONS: dict[Function, tuple[str, Function]] = {
    operator.add: ("({} + {})", np.add),
    operator.mul: ("{} * {}", np.multiply),
    operator.truediv: ("({} / {})", np.divide),
    operator.floordiv: ("({} // {})", np.floor_divide),
    operator.mod: ("({} % {})", np.remainder),
    operator.pow: ("({}) ** {}", np.power),
    min: ("min({}, {})", np.minimum),
    max: ("max({}, {})", np.maximum),
    floored: ("floor({})", lambda x, _: np.floor(x).astype(np.int64)),
}
# Each comparison, and its opposite.
_SIGNS = {
    operator.eq: ("==", "!="),
    operator.ne: ("!=", "=="),
    operator.lt: ("<", ">="),
    operator.le: ("<=", ">"),
    operator.gt: (">", "<="),
    operator.ge: (">=", "<"),
}
# What these ask about lengths bears only on layout, memory and the order of work.
_INDIFFERENT = {
    _path(x)
    for x in (
        reshape_groups,
        reshaped_strides,
        dense_strides,
        require_room,
        constant,
        cheapest_pair,
    )
}
# These ask if a length is 0, 1 or another only to leave out needless work. They are told it is not.
_ELIDING = {_path(x) for x in (Selection, crop, pad, joined, roll)}
# What these ask is no short cut, but a part of what the model means.
_DECIDING = {_path(unit_axes), _path(folded)}
# Conditions are tried on each length up to here, on some far longer, and on so many combinations.
_EVERY_LENGTH, _LONGEST, _COMBINATIONS = 4096, 1 << 20, 4096
# No input has more elements, and products of lengths then stay well within int64.
_MOST_ELEMENTS = 2.0**40
# Of a long formula, a message shows this many characters.
_SHOWN = 80


class Condition(NamedTuple):
    """That `test` gives `outcome` for the values in two slots."""

    test: Function
    left: int
    right: int
    outcome: bool
    line: str
    # Whether the code took a plain number for a length, and so holds for that one alone.
    is_pin: bool

    @property
    def sign(self) -> str:
        return _SIGNS[self.test][not self.outcome]


class Guard(NamedTuple):
    """A condition that some lengths break, and the nearest of those."""

    condition: Condition
    witness: Lengths
    # The axis that it leaves a single length, if it does.
    fixes: int | None


class LengthTape(Tape):
    """Its first slots are the lengths of the free axes."""

    def __init__(self, names: Sequence[str], lengths: Lengths) -> None:
        super().__init__()
        self.formulas: dict[int, tuple[Function, int, int]] = {}
        self._conditions: dict[tuple[Function, int, int], Condition] = {}
        self._axes = {slot: frozenset([slot]) for slot in range(len(lengths))}
        self._texts = dict(enumerate(names))
        self._traced, self.lengths = lengths, self.symbols(lengths)
        for x in self.lengths:
            x.least = 1

    def record(self, function: Function, a: Any, b: Any) -> Symbol:
        if function not in _FUNCTIONS:
            raise refusal(
                f"{user_line()} works on the length of a free axis in a way that ONNX lacks"
            )
        result = super().record(function, a, b)
        if result.slot not in self.formulas:
            slots = self.slot_of(a), self.slot_of(b)
            self.formulas[result.slot] = function, *slots
            self._axes[result.slot] = self._axes_behind(*slots)
            text = _FUNCTIONS[function][0].format(*map(self.text, slots))
            self._texts[result.slot] = text if len(text) <= _SHOWN else f"length_{result.slot}"
        return result

    def require(self, test: Callable[[Any, Any], bool], a: Any, b: Any) -> bool:
        frame: Any = sys._getframe(1)
        is_pin = frame.f_code is pinned.__code__
        while frame.f_globals is vars(symbols):
            frame = frame.f_back
        asker = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname.partition('.')[0]}"
        is_above_one = test is operator.gt and type(b) is int and b == 1
        if (
            asker in _ELIDING
            and (is_above_one or test in (operator.eq, operator.ne))
            and not is_pin
        ):
            return test is not operator.eq
        outcome, key = super().require(test, a, b), (test, self.slot_of(a), self.slot_of(b))
        condition = Condition(*key, outcome, "", is_pin)
        if (is_pin or key not in self._conditions) and not self._is_harmless(condition, asker):
            self._conditions[key] = condition._replace(line=user_line())
        return outcome

    def _is_harmless(self, condition: Condition, asker: str) -> bool:
        """The library has short cuts for lengths that are equal, 0 or 1. Its general way is right
        for those too, so a graph that took it needs no guard against them."""
        if asker in _INDIFFERENT:
            return True
        if not asker.startswith("rushlight.") or asker in _DECIDING:
            return False
        if condition.sign == ">":
            return condition.right not in self._axes and bool(self.values[condition.right] == 1)
        is_remainder = self.formulas.get(condition.left, (None,))[0] is operator.mod
        return condition.sign == "!=" and not is_remainder

    def text(self, slot: int) -> str:
        return self._texts.get(slot) or str(self.values[slot])

    def stated(self, condition: Condition) -> str:
        return f"{self.text(condition.left)} {condition.sign} {self.text(condition.right)}"

    def _axes_behind(self, *slots: int) -> frozenset[int]:
        return frozenset().union(*(self._axes.get(slot, ()) for slot in slots))

    def holds(self, conditions: Sequence[Condition], rows: NDArray[Any]) -> list[NDArray[Any]]:
        """For each condition, which rows of lengths meet it."""
        values, needed = [*rows.T, *self.values[rows.shape[1] :]], set[int]()
        for condition in conditions:
            needed.update((condition.left, condition.right))
        for slot in reversed(self.formulas):
            needed.update(self.formulas[slot][1:] if slot in needed else ())
        with np.errstate(all="ignore"):
            for slot, (function, a, b) in self.formulas.items():
                if slot in needed:
                    values[slot] = _FUNCTIONS[function][1](values[a], values[b])
        return [x.test(values[x.left], values[x.right]) == x.outcome for x in conditions]

    def guards(self) -> list[Guard]:
        """The conditions that can fail, less those on one axis that others imply."""
        conditions = list(self._conditions.values())
        if not conditions:
            return []
        sweeps, kept, allowed, fixes = self._sweeps(), [], [], {}
        for axis, rows in enumerate(sweeps):
            own = [x for x in conditions if self._axes_behind(x.left, x.right) == {axis}]
            is_allowed = np.ones(len(rows), bool)
            pairs = zip(own, self.holds(own, rows), strict=True)
            for condition, met in sorted(pairs, key=lambda pair: (pair[1].sum(), pair[0].is_pin)):
                if (is_allowed & ~met).any():
                    is_allowed &= met
                    kept.append(condition)
                    fixes[condition] = axis if met.sum() == 1 else None
            allowed.append(rows[is_allowed, axis])

        rows = np.concatenate([*sweeps, _combinations(allowed)])
        breaks = [~met for met in self.holds(kept, rows)]
        is_valid, seen = ~np.any(breaks, axis=0) if kept else True, set()
        shared = [x for x in conditions if len(self._axes_behind(x.left, x.right)) > 1]
        for condition, met in zip(shared, self.holds(shared, rows), strict=True):
            if (broken := is_valid & ~met).any() and broken.tobytes() not in seen:
                seen.add(broken.tobytes())
                kept.append(condition)
                breaks.append(broken)

        # A witness breaks as few others as it can, has no 1 if it need not, and is near.
        distance = np.abs(np.log(rows / self._traced)).sum(axis=1)
        order = np.lexsort((distance, (rows == 1).any(axis=1), sum(breaks, np.zeros(len(rows)))))
        return [
            Guard(
                condition, tuple(rows[order[broken[order].argmax()]].tolist()), fixes.get(condition)
            )
            for condition, broken in zip(kept, breaks, strict=True)
        ]

    def _sweeps(self) -> list[NDArray[Any]]:
        """For each axis, rows of lengths in which only that one differs from those traced."""
        named = [abs(x) for x in self.values if type(x) is int and abs(x) < _LONGEST]
        far = np.geomspace(_EVERY_LENGTH, _LONGEST, 65).astype(np.int64)
        landmarks = np.array([*named, *far, *(far - far % _EVERY_LENGTH), *self._traced], np.int64)
        lengths = np.union1d(np.arange(1, _EVERY_LENGTH), landmarks[:, None] + np.arange(-1, 2))
        sweeps = [np.tile(self._traced, ((lengths > 0).sum(), 1)) for _ in self._traced]
        for axis, rows in enumerate(sweeps):
            rows[:, axis] = lengths[lengths > 0]
        return sweeps


def _combinations(allowed: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Rows with one of the allowed lengths of each axis, more often a short one."""
    powers = np.random.default_rng(0).random((len(allowed), _COMBINATIONS))
    columns = [x[(len(x) ** p).astype(int) - 1] for x, p in zip(allowed, powers, strict=True)]
    rows = np.stack(columns, axis=1)
    return np.asarray(rows[rows.prod(axis=1, dtype=float) <= _MOST_ELEMENTS])
