"""Views: how a handle reads part of a cell's value, and how it writes that part back."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from rushlight.ir.dtypes import int64
from rushlight.ir.node import Node
from rushlight.ir.ops import movement
from rushlight.ir.ops.sources import scalar
from rushlight.ir.ops.windows import Windows
from rushlight.ir.shapes import (
    Shape,
    Strides,
    dense_strides,
    inverse,
    reshaped_strides,
    with_extent,
)


@dataclass(frozen=True)
class Selection:
    """Basic indexing and transposing of a value of shape `source`.

    Axis `i` has length `shape[i]` and walks source axis `axes[i]` in steps of `steps[i]`; `None`
    is a new axis. Each source axis begins at its entry in `starts`, which must be in range.
    """

    source: Shape
    shape: Shape
    axes: tuple[int | None, ...]
    steps: tuple[int, ...]
    starts: tuple[int | Node, ...]

    @classmethod
    def of_axes(cls, source: Shape, axes: tuple[int | None, ...]) -> Selection:
        """All of `axes`, in that order. Those left out must have length 1."""
        shape = tuple([1 if axis is None else source[axis] for axis in axes])
        return cls(source, shape, axes, (1,) * len(axes), (0,) * len(source))

    @cached_property
    def _region(self) -> movement.Slice:
        # Which axes have an offset must not depend on its value, or `x[i]` would plan twice.
        whole = {
            axis
            for axis, length, step in zip(self.axes, self.shape, self.steps, strict=True)
            if axis is not None and step == 1 and length == self.source[axis]
        }
        moved = tuple([a for a, length in enumerate(self.source) if a not in whole and length > 1])
        return movement.Slice(self.shape, self.axes, self.steps, moved)

    def _offsets(self, device: str) -> list[Node]:
        starts = [self.starts[axis] for axis in self._region.offset_axes]
        return [at if isinstance(at, Node) else scalar(at, int64, device) for at in starts]

    def _order(self) -> tuple[int, ...] | None:
        """The permutation that this is, if it is no more than that."""
        if len(self.axes) != len(self.source) or None in self.axes or self._region.offset_axes:
            return None
        order: tuple[int, ...] = self.axes  # type: ignore[assignment]
        return order if self.shape == tuple([self.source[axis] for axis in order]) else None

    def read(self, source: Node) -> Node:
        if (order := self._order()) is not None:
            return movement.permute(source, order)
        return self._region(source, *self._offsets(source.device))

    def write(self, source: Node, value: Node) -> Node:
        if (order := self._order()) is not None:
            return movement.permute(value, inverse(order))
        return movement.SliceUpdate(self._region)(source, value, *self._offsets(source.device))

    def strides(self, strides: Strides) -> Strides:
        return self._region.strides(self.source, strides)

    def then(self, later: Step) -> Step | None:
        """One step that does both, if there is one."""
        if not isinstance(later, Selection) or 0 in later.shape:
            return None
        starts = list(self.starts)
        for axis, step, at in zip(self.axes, self.steps, later.starts, strict=True):
            if isinstance(at, Node):
                return None
            if axis is not None and at:
                old, ahead = starts[axis], at * step
                starts[axis] = old + ahead
        axes = tuple([None if axis is None else self.axes[axis] for axis in later.axes])
        walks = zip(later.axes, later.steps, later.shape, strict=True)
        steps = tuple([1 if a is None or n == 1 else self.steps[a] * step for a, step, n in walks])
        return Selection(self.source, later.shape, axes, steps, tuple(starts))


@dataclass(frozen=True)
class Reshaping:
    source: Shape
    shape: Shape

    def read(self, source: Node) -> Node:
        return movement.reshape(source, self.shape)

    def write(self, source: Node, value: Node) -> Node:
        return movement.reshape(value, self.source)

    def strides(self, strides: Strides) -> Strides | None:
        return reshaped_strides(self.source, strides, self.shape)

    def then(self, later: Step) -> Step | None:
        return Reshaping(self.source, later.shape) if isinstance(later, Reshaping) else None


class Regrouping(Reshaping):
    """A reshape that is a view whatever the layout, where NumPy's would be a copy."""

    def strides(self, strides: Strides) -> Strides:
        return dense_strides(self.shape)


@dataclass(frozen=True)
class Broadcasting:
    source: Shape
    shape: Shape

    def read(self, source: Node) -> Node:
        return movement.broadcast(source, self.shape)

    def write(self, source: Node, value: Node) -> Node:
        raise ValueError("a broadcast view is read-only. Write to its .copy() instead.")

    def strides(self, strides: Strides) -> Strides:
        return movement.Broadcast(self.shape).strides(self.source, strides)

    def then(self, later: Step) -> Step | None:
        return Broadcasting(self.source, later.shape) if isinstance(later, Broadcasting) else None


@dataclass(frozen=True)
class Windowing:
    """Windows of `size` along `axis`, which counts them. A new last axis walks each one."""

    source: Shape
    axis: int
    size: int
    step: int

    @cached_property
    def shape(self) -> Shape:
        count = (self.source[self.axis] - self.size) // self.step + 1
        return (*with_extent(self.source, self.axis, count), self.size)

    def read(self, source: Node) -> Node:
        if not self.size:
            none = movement.reshape(movement.narrow(source, self.axis, 0, 0), (0,))
            return movement.reshape(none, self.shape)
        order = (*(axis for axis in range(source.ndim) if axis != self.axis), self.axis)
        windows = Windows((self.size,), (self.step,), (1,))(movement.permute(source, order))
        return movement.permute(windows, (*inverse(order), source.ndim))

    def write(self, source: Node, value: Node) -> Node:
        raise ValueError("a view of windows is read-only. Write to its .copy() instead.")

    def strides(self, strides: Strides) -> Strides:
        return (
            *with_extent(strides, self.axis, strides[self.axis] * self.step),
            strides[self.axis],
        )

    def then(self, later: Step) -> Step | None:
        return None


@dataclass(frozen=True)
class Diagonal:
    """The elements at `(i, i + offset)` of two axes, which give way to a new last axis."""

    source: Shape
    first: int
    second: int
    offset: int

    @cached_property
    def _steps(self) -> tuple[Selection, Reshaping, Selection]:
        """It is a slice with a long step, once those axes are last and have been merged."""
        others = [axis for axis in range(len(self.source)) if axis not in (self.first, self.second)]
        turned = Selection.of_axes(self.source, (*others, self.first, self.second))
        *lead, rows, columns = turned.shape
        row, column = max(-self.offset, 0), max(self.offset, 0)
        length = max(min(rows - row, columns - column), 0)
        flat, start = (*lead, rows * columns), row * columns + column if length else 0
        steps, starts = (*[1] * len(lead), columns + 1), (*[0] * len(lead), start)
        walk = Selection(flat, (*lead, length), tuple(range(len(flat))), steps, starts)
        return turned, Reshaping(turned.shape, flat), walk

    @property
    def shape(self) -> Shape:
        return self._steps[-1].shape

    def read(self, source: Node) -> Node:
        return ViewChain(self._steps, self.shape, ()).read(source)

    def write(self, source: Node, value: Node) -> Node:
        return ViewChain(self._steps, self.shape, ()).write(source, value)

    def strides(self, strides: Strides) -> Strides:
        *lead, down, across = self._steps[0].strides(strides)
        return (*lead, down + across)

    def then(self, later: Step) -> Step | None:
        return None


Step = Selection | Reshaping | Broadcasting | Windowing | Diagonal


class ViewChain:
    """The steps from a cell's value to a handle's.

    `strides` are the ones NumPy would report. They alone decide between a view and a copy.
    """

    __slots__ = ("shape", "steps", "strides")

    def __init__(self, steps: tuple[Step, ...], shape: Shape, strides: Strides) -> None:
        self.steps, self.shape, self.strides = steps, shape, strides

    @classmethod
    def whole(cls, shape: Shape) -> ViewChain:
        return cls((), shape, dense_strides(shape))

    @property
    def is_c_ordered(self) -> bool:
        walks = zip(self.shape, self.strides, dense_strides(self.shape), strict=True)
        return all(extent == 1 or stride == dense for extent, stride, dense in walks)

    def then(self, step: Step) -> ViewChain | None:
        """This view followed by `step`, or `None` if that needs a copy."""
        strides = step.strides(self.strides)
        if strides is None:
            return None
        merged = self.steps[-1].then(step) if self.steps else None
        steps = (*self.steps, step) if merged is None else (*self.steps[:-1], merged)
        return ViewChain(steps, step.shape, strides)

    def read(self, base: Node) -> Node:
        for step in self.steps:
            base = step.read(base)
        return base

    def write(self, base: Node, value: Node) -> Node:
        """`base` with `value` in the place that this view shows."""
        sources = [base]
        for step in self.steps[:-1]:
            sources.append(step.read(sources[-1]))
        for step, source in zip(reversed(self.steps), reversed(sources), strict=False):
            value = step.write(source, value)
        return value
