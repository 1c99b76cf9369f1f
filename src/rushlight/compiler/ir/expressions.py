"""Recipes for the elements of a value: pointwise arithmetic on strided loads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from rushlight.compiler.ir.blocks import POSITIONS, Access, memory_order
from rushlight.ir.dtypes import DType, Number, holds
from rushlight.ir.ops.pointwise import Cast, Elementwise
from rushlight.ir.shapes import Axes, Shape, Strides


class Expression:
    """`size` counts its terms as a tree, and `cost` the instructions that vary by element."""

    __slots__ = ("accesses", "args", "cost", "dtype", "is_uniform", "size")
    accesses: tuple[Access, ...]
    size: int

    def __init__(self, dtype: DType, args: tuple[Expression, ...], cost: int) -> None:
        accesses: tuple[Access, ...] = ()
        size, is_uniform = 1, True
        for arg in args:
            size += arg.size
            if not arg.is_uniform:
                cost, is_uniform = cost + arg.cost, False
            if arg.accesses is not accesses and (more := arg.accesses):
                accesses = tuple(dict.fromkeys(accesses + more)) if accesses else more
        self.dtype, self.args, self.accesses, self.size = dtype, args, accesses, size
        # Whether all of its elements are the same.
        self.is_uniform: bool = is_uniform
        self.cost: int = 0 if is_uniform else cost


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
        self.accesses += (access,)
        self.is_uniform = self.is_uniform and not any(access.strides)


class Apply(Expression):
    __slots__ = ("op",)

    def __init__(self, op: Elementwise, dtype: DType, *args: Expression) -> None:
        super().__init__(dtype, args, op.cost)
        self.op = op


def converted(x: Expression, *dtypes: DType) -> Expression:
    """`x` cast to each of `dtypes` in turn."""
    for dtype in dtypes:
        x = x if x.dtype is dtype else Apply(Cast(dtype), dtype, x)
    return x


def unwidened(x: Expression) -> Expression:
    """`x` without a last cast that changes no value."""
    is_cast = isinstance(x, Apply) and isinstance(x.op, Cast)
    return unwidened(x.args[0]) if is_cast and holds(x.dtype, x.args[0].dtype) else x


def plain_access(x: Expression) -> Access | None:
    """The memory that `x` shows, if it does no more than that."""
    if isinstance(x, Load) and not x.args and x.access.block.kind in ("argument", "computed"):
        return x.access
    return None


def moved(x: Expression, move: Callable[[Access], Access]) -> Expression:
    """`x` with `move` applied to each access: a view of a recipe is a recipe of views."""
    return _moved(x, move, {})


def _moved(x: Expression, move: Callable[[Access], Access], done: dict[Any, Any]) -> Expression:
    if not x.accesses:
        return x
    if (new := done.get(x)) is None:
        args = [_moved(arg, move, done) for arg in x.args] if x.args else ()
        if isinstance(x, Load):
            new = done[x] = Load(move(x.access), *args)
        else:
            assert isinstance(x, Apply)
            new = done[x] = Apply(x.op, x.dtype, *args)
    return new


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
