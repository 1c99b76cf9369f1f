"""Walking a range of the points of a loop space whose extents are known at run time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.values import Int, N, Value


def unravel(k: KernelBuilder, flat: Int, extents: Sequence[Int]) -> list[Value]:
    """The C-order point number `flat`."""
    (rest,) = k.alike(flat)
    index = []
    for extent in reversed(extents[1:]):
        index.append(rest % extent)
        rest = rest // extent
    return [rest, *reversed(index)] if extents else []


class Cursor:
    """A point that steps through a loop space like an odometer, without dividing."""

    def __init__(self, k: KernelBuilder, extents: Sequence[Int], start: Int) -> None:
        self._k, self._extents = k, extents
        self._digits = [k.variable(digit) for digit in unravel(k, start, extents)]

    def _point(self) -> list[Value]:
        return [digit.get() for digit in self._digits]

    def _advance(self, steps: Int) -> None:
        """Move on, by no more than reaches the end of the last axis."""
        with ExitStack() as carries:
            for axis in reversed(range(len(self._digits))):
                digit = self._digits[axis]
                digit.set(digit.get() + steps)
                if axis:
                    carries.enter_context(self._k.when(digit.get().equals(self._extents[axis])))
                    digit.set(0)
                    steps = 1

    @contextmanager
    def walk(self, count: Int) -> Iterator[tuple[Value, list[Value]]]:
        """A loop over the next `count` points, each with its number among them.

        The last axis is a plain counted loop, so work on the others is done outside it.
        """
        k = self._k
        if len(self._digits) < 2:
            start = self._point()
            with k.loop(count) as number:
                yield number, [first + number for first in start]
            self._advance(count)
            return
        done = k.variable(0)
        with k.repeat() as leave_if:
            (*outer, first), before = self._point(), done.get()
            run = k.smaller(self._extents[-1] - first, count - before)
            with k.loop(run) as step:
                yield before + step, [*outer, first + step]
            self._advance(run)
            done.set(before + run)
            leave_if(before + run >= count)


@contextmanager
def each_point(
    k: KernelBuilder, extents: Sequence[Int], start: Int, stop: Int
) -> Iterator[list[Value]]:
    """A loop over points `start` to `stop`."""
    with Cursor(k, extents, start).walk(stop - start) as (_, point):
        yield point


@contextmanager
def nested(k: KernelBuilder, extents: Sequence[Int]) -> Iterator[list[Value]]:
    """A loop over each of `extents`, one inside the other."""
    with ExitStack() as loops:
        yield [loops.enter_context(k.loop(extent)) for extent in extents]


def ceil_div(a: N, b: N | int) -> N:
    return (a + b - 1) // b


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple
