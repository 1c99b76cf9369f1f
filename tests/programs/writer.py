"""Makes up a program one line at a time, keeping the lines that the model can follow."""

import math
import random
from enum import Enum, auto

import numpy as np

from tests.programs import layers, model
from tests.programs.bounds import UnfitError, need
from tests.programs.samples import DTYPES, FLOATS, INTEGERS, is_float, sample
from tests.programs.value import Value

# What the model raises for a line that is wrong or that it cannot follow.
REJECTIONS = (UnfitError, ValueError, IndexError, OverflowError, np.exceptions.AxisError)
# Lengths on either side of the vector widths and of the matmul tile.
AWKWARD = (7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 70)
# The most elements in a value of an ordinary program, and of one that is meant to use threads.
ORDINARY_SIZE, LARGE_SIZE = 6_000, 300_000
# Finite differences lose their digits on larger values.
SMOOTH_LIMIT = 1e3


class Style(Enum):
    ANY = auto()
    PURE = auto()  # Spares its inputs and has no data-dependent shape, so it can be traced.
    SMOOTH = auto()  # Also computes in float64 and avoids singularities.


class Writer:
    def __init__(self, seed, style):
        self.random = random.Random(seed)
        self.style, self.smooth = style, style is Style.SMOOTH
        self.lines, self.moves, self._names = [], [], 0
        self.scope = {"rl": model, "F": layers, "draw": self._draw, "check": lambda value: None}
        self.extents = [self._extent() for _ in range(self.random.randint(2, 4))]
        self.limit = ORDINARY_SIZE
        if self.chance(0.06):
            self.limit = LARGE_SIZE
            self.extents[0] = self.pick(*[self.random.randint(200, 5000)] * 3, 100_003)
        self.main_dtype = self.pick(*["float32"] * 4, self.pick(*FLOATS), self.pick(*INTEGERS))

    def _extent(self):
        small, any_length = self.random.randint(2, 6), self.random.randint(1, 70)
        return (
            0 if self.chance(0.015) else self.pick(1, small, small, self.pick(*AWKWARD), any_length)
        )

    def _draw(self, *arguments):
        value = Value.exactly(sample(*arguments))
        value.low.flags.writeable = value.high.flags.writeable = self.style is Style.ANY
        return value

    def pick(self, *options):
        need(options)
        return self.random.choice(options)

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self, rank=None):
        rank = self.pick(0, 1, 1, 2, 2, 2, 2, 3, 3, 4) if rank is None else rank
        shape = [self.pick(*self.extents) for _ in range(rank)]
        # Reducing an empty axis leaves all the others.
        while math.prod(filter(None, shape)) > self.limit:
            shape[self.random.randrange(rank)] = self.random.randint(1, 3)
        return tuple(shape)

    def dtype(self):
        if self.smooth:
            return "float64"
        return self.main_dtype if self.chance(0.7) else self.pick(*DTYPES)

    @property
    def variables(self):
        return [name for name, value in self.scope.items() if isinstance(value, Value)]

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

    def define(self, expression):
        """Add `name = expression`, and give the name."""
        value = eval(expression, self.scope)
        need(value.size <= self.limit and value.ndim <= 5)
        if self.smooth and is_float(value.dtype):
            need(value.dtype.name == "float64" and (np.abs(value.middle) < SMOOTH_LIMIT).all())
        name, self._names = f"v{self._names}", self._names + 1
        self.scope[name] = value
        self.lines.append(f"{name} = {expression}")
        return name

    def do(self, statement):
        exec(statement, self.scope)
        self.lines.append(statement)

    def attempt(self, move):
        """Make `move`, unless the model rejects it. Only its last line may write."""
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
