"""The sets that parameters and draws lie in. `check(x)` says which events of `x` do."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from rushlight.array import api as rl

__all__ = [
    "Constraint",
    "boolean",
    "greater_than",
    "independent",
    "integer_interval",
    "interval",
    "nonnegative",
    "nonnegative_integer",
    "positive",
    "real",
    "real_vector",
    "simplex",
    "unit_interval",
]

# Shares that were rounded to bfloat16 still add up to 1 within this.
_SIMPLEX_TOLERANCE = 1e-2


class Constraint:
    """A set of numbers, or with an `event_dim` of arrays with so many axes."""

    is_discrete, event_dim = False, 0

    def check(self, value: Any) -> Any:
        raise NotImplementedError


@dataclass(repr=False, eq=False)
class _Interval(Constraint):
    lower_bound: Any
    upper_bound: Any
    is_discrete: bool = False
    is_open_below: bool = False

    def spans(self, value: Any) -> Any:
        """Whether `value` is within the bounds, be it a whole number or not."""
        above = value > self.lower_bound if self.is_open_below else value >= self.lower_bound
        return above & (value <= self.upper_bound)

    def check(self, value: Any) -> Any:
        return self.spans(value) & (value % 1 == 0) if self.is_discrete else self.spans(value)

    def __repr__(self) -> str:
        bounds = self.lower_bound, self.upper_bound
        low, high = ("..." if isinstance(x, rl.Tensor) else x for x in bounds)
        kind = "whole numbers" if self.is_discrete else "numbers"
        start = f"above {low}" if self.is_open_below else f"from {low}"
        return f"{kind} {start}" + ("" if high == math.inf else f" to {high}")


@dataclass(eq=False)
class _Independent(Constraint):
    base_constraint: Constraint
    reinterpreted_batch_ndims: int

    def __post_init__(self) -> None:
        self.is_discrete = self.base_constraint.is_discrete
        self.event_dim = self.base_constraint.event_dim + self.reinterpreted_batch_ndims

    def check(self, value: Any) -> Any:
        axes = tuple(range(-self.reinterpreted_batch_ndims, 0))
        return rl.all(self.base_constraint.check(value), axis=axes)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Any) -> Any:
        return rl.all(value >= 0, axis=-1) & (abs(rl.sum(value, axis=-1) - 1) < _SIMPLEX_TOLERANCE)

    def __repr__(self) -> str:
        return "shares that add up to 1"


def interval(lower_bound: Any, upper_bound: Any) -> _Interval:
    """The numbers from one bound to the other."""
    return _Interval(lower_bound, upper_bound)


def integer_interval(lower_bound: Any, upper_bound: Any) -> _Interval:
    """The whole numbers from one bound to the other."""
    return _Interval(lower_bound, upper_bound, is_discrete=True)


def greater_than(lower_bound: Any) -> _Interval:
    """The numbers above a bound."""
    return _Interval(lower_bound, math.inf, is_open_below=True)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """Arrays with so many more axes, all of whose parts satisfy `base_constraint`."""
    return _Independent(base_constraint, reinterpreted_batch_ndims)


real, nonnegative, positive = interval(-math.inf, math.inf), interval(0, math.inf), greater_than(0)
unit_interval, simplex, real_vector = interval(0, 1), _Simplex(), independent(real, 1)
boolean, nonnegative_integer = integer_interval(0, 1), integer_interval(0, math.inf)
