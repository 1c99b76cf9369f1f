"""Complex arithmetic as real arithmetic on the two parts, which fuses like any other.

Kernels only move complex numbers, take them apart and put them together. A primitive that does
more and has no formula here stays a host call. Infinities and NaNs come out as NumPy's do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rushlight.ir.dtypes import real_of
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.contractions import Contract
from rushlight.ir.ops.indexing import Gather, Scatter
from rushlight.ir.ops.movement import Concat, Pad, SliceUpdate
from rushlight.ir.ops.reductions import CumulativeSum, Sum
from rushlight.ir.ops.sources import Constant, constant
from rushlight.ir.ops.windows import Fold
from rushlight.ir.primitive import Primitive

# The operations that undo `make_complex`, in the order of its inputs.
PARTS = (pw.real, pw.imag)


class Parts(NamedTuple):
    real: Node
    imag: Node


Formula = Callable[..., Parts | Node]


def only_moves(op: Primitive) -> bool:
    """Whether `op` does no arithmetic, so that a kernel can run it on complex numbers."""
    if isinstance(op, Scatter):
        return op.mode == "set"
    return isinstance(op, Concat | SliceUpdate | Gather) or op in (*PARTS, pw.make_complex)


def has_formula(op: Primitive, inputs: Sequence[Node]) -> bool:
    """Whether `op` takes or gives complex numbers, and `in_parts` can restate it."""
    gives_complex = isinstance(op, Constant | pw.Cast) and op.dtype.is_complex
    return (gives_complex or any(x.dtype.is_complex for x in inputs)) and bool(_formula_of(op))


def in_parts(op: Primitive, *inputs: Node) -> Sequence[Node]:
    formula = _formula_of(op)
    assert formula is not None
    result = formula(*(Parts(pw.real(x), pw.imag(x)) if x.dtype.is_complex else x for x in inputs))
    return (pw.make_complex(*result) if isinstance(result, Parts) else result,)


def _formula_of(op: Primitive) -> Formula | None:
    if op in _PART_BY_PART or isinstance(op, Sum | CumulativeSum | Fold):
        return _on_each_part(op)
    match op:
        case Scatter(mode="add"):
            return _on_each_part(op)
        case Contract():
            return lambda a, b: _product(a, b, op)
        case Pad():
            return lambda z: Parts(op(z.real), Pad(op.widths, 0)(z.imag))
        case Constant():
            value, dtype = complex(op.value), real_of(op.dtype)
            return lambda: Parts(*(constant(x, dtype, op.device) for x in (value.real, value.imag)))
        case pw.Cast():
            return lambda z: _converted(z, op)
    return _FORMULAS.get(op)


def _on_each_part(op: Primitive) -> Formula:
    """A condition or an index is given to both."""
    return lambda *given: Parts(
        *(op(*(x[part] if isinstance(x, Parts) else x for x in given)) for part in range(2))
    )


def _converted(z: Parts | Node, op: pw.Cast) -> Parts:
    dtype = real_of(op.dtype)
    if isinstance(z, Parts):
        return Parts(pw.cast(z.real, dtype), pw.cast(z.imag, dtype))
    return Parts(pw.cast(z, dtype), constant(0, dtype, z.device))


def _choice(condition: Node, a: Parts, b: Parts) -> Parts:
    return Parts(pw.where(condition, a.real, b.real), pw.where(condition, a.imag, b.imag))


def _is_zero(z: Parts) -> Node:
    return pw.equal(z.real, 0) & pw.equal(z.imag, 0)


def _is_infinite(x: Node) -> Node:
    return pw.equal(pw.absolute(x), math.inf)


def _product(a: Parts, b: Parts, times: Primitive = pw.multiply) -> Parts:
    return Parts(
        times(a.real, b.real) - times(a.imag, b.imag), times(a.real, b.imag) + times(a.imag, b.real)
    )


def _quotient(a: Parts, b: Parts) -> Parts:
    """Smith's method, which squares nothing and so keeps the whole range."""
    by_zero = _is_zero(b)
    # A quarter turn of both makes the divisor's real part the larger.
    turns = pw.less(pw.absolute(b.real), pw.absolute(b.imag))
    a, b = (_choice(turns, Parts(z.imag, -z.real), z) for z in (a, b))
    ratio = b.imag / b.real
    top = _choice(by_zero, a, Parts(a.real + a.imag * ratio, a.imag - a.real * ratio))
    bottom = pw.where(by_zero, 0, b.real + b.imag * ratio)
    return Parts(top.real / bottom, top.imag / bottom)


def _sign(z: Parts) -> Parts:
    size, has_no_direction = pw.hypot(*z), _is_infinite(z.real) & _is_infinite(z.imag)
    is_on_an_axis = pw.equal(size, 0) | pw.equal(size, math.inf)

    def part(x: Node) -> Node:
        limit = pw.where(has_no_direction, math.nan, pw.where(_is_infinite(x), pw.sign(x), 0))
        return pw.where(is_on_an_axis, limit, x / size)

    return Parts(*map(part, z))


def _exp(z: Parts) -> Parts:
    x, y = z
    # `exp(x)` may overflow where its product with a sine does not, so it is then two factors.
    is_large = pw.less(math.floor(math.log(np.finfo(x.dtype.numpy).max)), x)
    first = pw.exp(pw.where(is_large, x * 0.5, x))
    second = pw.where(is_large, first, 1)
    # At an infinite `x`, the size is known even if the angle is not.
    has_no_angle = _is_infinite(x) & pw.not_equal(y - y, 0)
    real = pw.where(has_no_angle, first, first * pw.cos(y) * second)
    imag = pw.where(has_no_angle, first - first, first * pw.sin(y) * second)
    return Parts(real, pw.where(pw.equal(y, 0), y, imag))


_PART_BY_PART = frozenset({pw.add, pw.subtract, pw.negative, pw.rint, pw.where})
_FORMULAS: dict[Primitive, Formula] = {
    pw.conj: lambda z: Parts(z.real, -z.imag),
    pw.multiply: _product,
    pw.scale: lambda a, b: _choice(_is_zero(a), a, _product(a, b)),
    pw.divide: _quotient,
    pw.absolute: lambda z: pw.hypot(*z),
    pw.sign: _sign,
    pw.exp: _exp,
    pw.equal: lambda a, b: pw.equal(a.real, b.real) & pw.equal(a.imag, b.imag),
    pw.not_equal: lambda a, b: pw.not_equal(a.real, b.real) | pw.not_equal(a.imag, b.imag),
}
