"""Makes up a program one line at a time, keeping the lines that the model can follow."""

import math
import random
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from tests.programs import layers, model
from tests.programs.bounds import UnfitError, need
from tests.programs.extents import (
    CASES,
    by_case,
    choose_extents,
    common_shape,
    each,
    extent,
    with_cases,
)
from tests.programs.samples import DTYPES, FLOATS, INTEGERS, is_float, sample
from tests.programs.value import Value

# What the model raises for a line that is wrong or that it cannot follow.
REJECTIONS = (UnfitError, ValueError, IndexError, OverflowError, np.exceptions.AxisError)
# The most elements in a value of an ordinary program, and of one that is meant to use threads.
ORDINARY_SIZE, LARGE_SIZE = 6_000, 300_000
# Where its long extents come from, so that sums are split in several ways.
LONG_RANGES = (*[(200, 1100), (1000, 5000)] * 5, (30_000, 100_003))
# Finite differences lose their digits on larger values.
SMOOTH_LIMIT = 1e3


class Style(Enum):
    ANY = auto()
    PURE = auto()  # Spares its inputs and has no data-dependent shape, so it can be traced.
    SMOOTH = auto()  # Also computes in float64 and avoids singularities.


@dataclass(frozen=True)
class Variable:
    """What a move may know of a value: that which holds in every case."""

    shape: tuple
    dtype: np.dtype
    is_writable: bool

    ndim = property(lambda self: len(self.shape))
    size = property(lambda self: math.prod(self.shape))

    @classmethod
    def of(cls, values):
        is_writable = all(x.low.flags.writeable for x in values)
        return cls(common_shape(x.shape for x in values), values[0].dtype, is_writable)


class Writer:
    def __init__(self, seed, style):
        self.random = random.Random(seed)
        self.style, self.smooth = style, style is Style.SMOOTH
        self.lines, self.moves, self._names = [], [], 0
        self.scope, self._cases = {}, [self._namespace() for _ in range(CASES)]
        self.extents, self.limit = choose_extents(self.random), ORDINARY_SIZE
        if self.chance(0.08):
            self.limit, lengths = LARGE_SIZE, list(by_case(self.extents[0]))
            for case in self.random.sample(range(CASES), self.pick(1, 2, 2, 4)):
                lengths[case] = self.random.randint(*self.pick(*LONG_RANGES))
            self.extents[0] = extent(lengths)
        self.main_dtype = self.pick(*["float32"] * 4, self.pick(*FLOATS), self.pick(*INTEGERS))

    def _namespace(self):
        return {"rl": model, "F": layers, "draw": self._draw, "check": lambda value: None}

    def _draw(self, *arguments):
        value = Value.exactly(sample(*arguments))
        value.low.flags.writeable = value.high.flags.writeable = self.style is Style.ANY
        return value

    def pick(self, *options):
        need(options)
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def between(self, low, high):
        """An integer from `low` to `high`: fixed, a fixed way from `high`, or in proportion."""
        room = min(by_case(high - low))
        need(room >= 0)
        offset, fraction = self.random.randint(0, room), self.random.random()
        share = each(lambda span: int(fraction * (span + 1)), high - low)
        return self.pick(low + offset, high - offset, low + share)

    def shape(self, rank=None, *, including=()):
        rank = self.pick(0, 1, 1, 2, 2, 2, 2, 3, 3, 4) if rank is None else rank
        shape = [self.pick(*self.extents) for _ in range(rank - len(including))]
        # Reducing an empty axis leaves all the others.
        while not math.prod(each(max, n, 1) for n in (*shape, *including)) <= self.limit:
            shape[self.random.randrange(len(shape))] = self.random.randint(1, 3)
        for length in including:
            shape.insert(self.random.randint(0, len(shape)), length)
        return tuple(shape)

    def dtype(self):
        if self.smooth:
            return "float64"
        return self.main_dtype if self.chance(0.7) else self.pick(*DTYPES)

    @property
    def variables(self):
        return list(self.scope)

    def variable(self, fits=lambda value: True):
        """A variable's name and value. Recent ones are favoured, which makes chains."""
        names = [name for name in self.variables if fits(self.scope[name])]
        name = names[-1] if names and self.chance(0.5) else self.pick(*names)
        return name, self.scope[name]

    def number(self, fits=lambda value: True):
        """`variable`, but never a mask or an index in a smooth program."""
        return self.variable(lambda x: fits(x) and (is_float(x.dtype) or not self.smooth))

    def fresh(self, shape, dtype=None, style=None):
        """The name of new input data."""
        need(math.prod(shape) <= self.limit)
        dtype = dtype or self.dtype()
        if style is None:
            style = (
                "normal" if self.smooth else self.pick("small", "small", "normal", "normal", "wild")
            )
        return self.define(
            f"draw({self.random.randrange(10**6)}, {tuple(shape)}, {dtype!r}, {style!r})"
        )

    def partner(self, shape, dtype=None):
        """A variable, old or new, that broadcasts to `shape`."""

        def fits(x):
            pairs = zip(x.shape[::-1], shape[::-1], strict=False)
            is_right = x.dtype.name == dtype if dtype else is_float(x.dtype) or not self.smooth
            return is_right and x.ndim <= len(shape) and all(a in (1, b) for a, b in pairs)

        if self.chance(0.6) and (names := [n for n in self.variables if fits(self.scope[n])]):
            return self.pick(*names)
        if self.chance(0.5):
            shape = [
                1 if self.chance(0.3) else n for n in shape[self.random.randint(0, len(shape)) :]
            ]
        return self.fresh(shape, dtype)

    def evaluate(self, expression):
        """The model's value in each case."""
        values = []
        for case, names in enumerate(self._cases):
            values.append(value := eval(with_cases(expression, [case]), names))
            need(value.size <= self.limit and value.ndim <= 5)
        return values

    def define(self, expression):
        """Add `name = expression`, and give the name."""
        values = self.evaluate(expression)
        if self.smooth and is_float(values[0].dtype):
            need(values[0].dtype.name == "float64")
            need(all((np.abs(x.middle) < SMOOTH_LIMIT).all() for x in values))
        name, self._names = f"v{self._names}", self._names + 1
        self.scope[name] = Variable.of(values)
        for names, value in zip(self._cases, values, strict=True):
            names[name] = value
        self.lines.append(f"{name} = {expression}")
        return name

    def do(self, statement):
        for case, names in enumerate(self._cases):
            try:
                exec(with_cases(statement, [case]), names)
            except REJECTIONS:
                # The earlier cases have made a write that the program will not have.
                for earlier in range(case):
                    exec(with_cases("\n".join(self.lines), [earlier]), self._cases[earlier])
                raise
        self.scope = {name: x for name, x in self.scope.items() if name in self._cases[0]}
        self.lines.append(statement)

    def attempt(self, move):
        """Make `move`, unless the model rejects it in some case. Only its last line may write."""
        length, scope = len(self.lines), dict(self.scope)
        try:
            with np.errstate(all="ignore"):
                move(self)
        except REJECTIONS:
            del self.lines[length:]
            self.scope = scope
        else:
            self.moves.append(move)

    def finish(self):
        """Read the latest variable and some of the others, in any order, and drop some unread."""
        *earlier, latest = self.variables
        read = [latest, *(name for name in earlier if self.chance(0.4))]
        self.random.shuffle(read)
        if unread := [name for name in earlier if name not in read and self.chance(0.7)]:
            self.do(f"del {', '.join(unread)}")
        if len(read) > 1 and self.chance(0.5):
            self.do(f"rl.materialize({', '.join(read)})")
        for name in read:
            self.do(f"check({name})")
