"""Stages: the steps of a plan before they are grouped into kernels."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from rushlight.compiler.ir.blocks import Access, Block
from rushlight.compiler.ir.expressions import Expression
from rushlight.compiler.ir.kernels import Kernel, SumOfProducts
from rushlight.ir.node import Node
from rushlight.ir.ops.pointwise import Pointwise
from rushlight.ir.shapes import Axes, Shape


@dataclass(eq=False, kw_only=True)
class Stage:
    # The nodes whose work it does.
    nodes: tuple[Node, ...] = ()
    # The stages that must run first.
    needs: dict[Stage, None] = field(default_factory=dict)
    # Why it may not share a kernel, if it may not.
    alone: str | None = None

    @property
    def reads(self) -> tuple[Access, ...]:
        raise NotImplementedError

    @property
    def writes(self) -> tuple[Block, ...]:
        raise NotImplementedError


@dataclass(eq=False)
class Looped(Stage):
    """A stage that writes `target` for each point of `shape`."""

    shape: Shape
    target: Access

    @property
    def writes(self) -> tuple[Block, ...]:
        return (self.target.block,)


@dataclass(eq=False)
class Map(Looped):
    """`target = value`."""

    value: Expression
    # It copies a whole block, and is not needed if the copy can take the original's place.
    is_copy: bool = field(default=False, kw_only=True)

    @property
    def reads(self) -> tuple[Access, ...]:
        return self.value.accesses


@dataclass(eq=False)
class Reduce(Map):
    """Combines `value` along `axes`.

    A `reduce` writes the result, a `scan` each running result, and a `scatter` combines each value
    into the element of `target` that `index` chooses (or replaces it, if there is no `combine`).
    """

    mode: Literal["reduce", "scan", "scatter"]
    axes: Axes
    combine: Pointwise | None
    # Whether vectors run along one of `axes`, or across them.
    along: bool
    index: Expression | None = None

    @property
    def reads(self) -> tuple[Access, ...]:
        return self.value.accesses + (self.index.accesses if self.index else ())


@dataclass(eq=False)
class Contraction(Looped):
    """`target` is a sum of products. The last axis of `shape` is the columns."""

    product: SumOfProducts

    @property
    def reads(self) -> tuple[Access, ...]:
        return self.product.left, self.product.right


@dataclass(eq=False)
class Ready(Stage):
    """A stage that is a kernel as it stands."""

    kernel: Kernel

    @property
    def reads(self) -> tuple[Access, ...]:
        return self.kernel.reads

    @property
    def writes(self) -> tuple[Block, ...]:
        return tuple(access.block for access in self.kernel.writes)
