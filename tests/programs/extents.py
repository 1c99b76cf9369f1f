"""Lengths that vary. A program has several *cases*, and `n(3, 64, 0)` gives a length for each."""

import operator
import re
from dataclasses import dataclass

# Enough for the engine to generalise from two or three, and then to be tried on others.
CASES = 5
# Lengths on either side of the vector widths and of the matmul tile.
AWKWARD = (7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 70)
_WRITTEN = re.compile(r"\bn\(([-\d, ]+)\)")


def _arithmetic(function):
    return (lambda a, b: each(function, a, b)), (lambda a, b: each(function, b, a))


@dataclass(frozen=True)
class Extent:
    """An integer that differs between cases. A test of it is true if it is true in every case."""

    lengths: tuple

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)

    def __le__(self, limit):
        return max(self.lengths) <= limit

    def __bool__(self):
        return all(self.lengths)

    def __repr__(self):
        return f"n{self.lengths}"


def extent(lengths):
    """An `Extent`, or an integer if it is the same in every case."""
    lengths = tuple(lengths)
    return Extent(lengths) if len(set(lengths)) > 1 else lengths[0]


def by_case(x):
    return x.lengths if isinstance(x, Extent) else (x,) * CASES


def each(function, *operands):
    return extent(map(function, *map(by_case, operands)))


def common_shape(shapes):
    """The shape that has each of `shapes` in its case."""
    return tuple(map(extent, zip(*shapes, strict=True)))


def count_cases(text):
    return found[1].count(",") + 1 if (found := _WRITTEN.search(text)) else 1


def with_cases(text, cases):
    """`text` for only some of its cases. For one, that is plain Python."""
    return _WRITTEN.sub(lambda m: repr(extent(int(m[1].split(",")[k]) for k in cases)), text)


def choose_extents(random):
    """A few extents, with the coincidences from which an engine might learn a false rule."""

    def length():
        small = random.randint(2, 6)
        options = (1, small, small, *random.sample(AWKWARD, 2), random.randint(1, 70))
        return 0 if random.random() < 0.02 else random.choice(options)

    first = []
    while len(first) < CASES:
        first += {length()} - set(first)
    rows = [first]
    for _ in range(random.randint(1, 3)):
        own = [length() for _ in range(CASES)]
        # It stays fixed, or equals another extent, for the first cases or for scattered ones.
        habit = random.choice([own[:1] * CASES, own[:1] * CASES, random.choice(rows)])
        kept = range(random.randint(0, CASES))
        if random.random() < 0.3:
            kept = random.sample(range(CASES), 2)
        rows.append([habit[k] if k in kept else own[k] for k in range(CASES)])
    return [extent(row) for row in rows]
