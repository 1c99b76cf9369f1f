"""Recipes for the elements of a value: pointwise arithmetic on strided loads."""

from __future__ import annotations

from collections.abc import Callable

from rushlight.compiler.ir.blocks import POSITIONS, Access, memory_order
from rushlight.ir.dtypes import DType, Number
from rushlight.ir.ops.pointwise import Cast, Elementwise
from rushlight.ir.shapes import Axes, Shape, Strides


class Expression:
    """`size` counts its terms as a tree, and `cost` the instructions that vary by element."""

    __slots__ = ("accesses", "args", "cost", "dtype", "size")

    def __init__(self, dtype: DType, args: tuple[Expression, ...], cost: int) -> None:
        self.dtype, self.args = dtype, args
        self.accesses: tuple[Access, ...] = tuple(
            dict.fromkeys([access for arg in args for access in arg.accesses])
        )
        self.size: int = 1 + sum([arg.size for arg in args])
        self.cost: int = 0 if self.is_uniform else cost + sum([arg.cost for arg in args])

    @property
    def is_uniform(self) -> bool:
        """Whether all of its elements are the same."""
        return not any(any(access.strides) for access in self.accesses)


class Literal(Expression):
    __slots__ = ("value",)

    def __init__(self, value: Number, dtype: DType) -> None:
        super().__init__(dtype, (), 0)
        self.value = value


class Load(Expression):
    """What `access` visits. An indexed access takes its index as the one argument."""

    __slots__ = ("access",)

    def __init__(self, access: Access, *index: Expression) -> None:
        super().__init__(access.block.dtype, index, 2)
        self.access = access
        self.accesses = (*self.accesses, access)


class Apply(Expression):
    __slots__ = ("op",)

    def __init__(self, op: Elementwise, dtype: DType, *args: Expression) -> None:
        super().__init__(dtype, args, op.cost)
        self.op = op


def converted(x: Expression, dtype: DType) -> Expression:
    return x if x.dtype is dtype else Apply(Cast(dtype), dtype, x)


def plain_access(x: Expression) -> Access | None:
    """The memory that `x` shows, if it does no more than that."""
    if isinstance(x, Load) and not x.args and x.access.block.kind in ("argument", "computed"):
        return x.access
    return None


def moved(x: Expression, move: Callable[[Access], Access]) -> Expression:
    """`x` with `move` applied to each access: a view of a recipe is a recipe of views."""
    done: dict[Expression, Expression] = {}

    def visit(term: Expression) -> Expression:
        if not term.accesses:
            return term
        if term not in done:
            args = map(visit, term.args)
            if isinstance(term, Load):
                done[term] = Load(move(term.access), *args)
            else:
                assert isinstance(term, Apply)
                done[term] = Apply(term.op, term.dtype, *args)
        return done[term]

    return visit(x)


def restrided(x: Expression, change: Callable[[Strides], Strides]) -> Expression:
    return moved(x, lambda access: access.with_strides(change(access.strides)))


def natural_order(
    x: Expression, shape: Shape, prefer: Callable[[Access], int] = lambda _: 0
) -> Axes:
    """The layout in which storing `x` walks memory as its largest operand does."""
    loads = [access for access in x.accesses if access.block is not POSITIONS]
    if not loads:
        return tuple(range(len(shape)))
    largest = max(loads, key=lambda access: (access.footprint(shape), prefer(access)))
    return memory_order(shape, largest.strides)
