"""Numbers, pointwise arithmetic, reductions and sorting."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.ir.dtypes import bool_, int32, int64
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.sorting import Argsort, Sort
from rushlight.ir.ops.identities import Identity
from rushlight.ir.ops.movement import Transfer
from rushlight.ir.ops.reductions import Reduction, Scan
from rushlight.ir.ops.sources import Constant, Iota
from rushlight.ir.primitive import Check
from rushlight.onnx.exporting.writer import Value, Writer, rule

# fmt: off
_OPERATORS = {
    pw.subtract: "Sub", pw.negative: "Neg", pw.multiply: "Mul", pw.divide: "Div",
    pw.power: "Pow", pw.absolute: "Abs", pw.sign: "Sign", pw.maximum: "Max", pw.minimum: "Min",
    pw.relu: "Relu", pw.where: "Where", pw.floor: "Floor", pw.ceil: "Ceil", pw.rint: "Round",
    pw.sqrt: "Sqrt", pw.exp: "Exp", pw.log: "Log", pw.sin: "Sin", pw.cos: "Cos", pw.tan: "Tan",
    pw.asin: "Asin", pw.acos: "Acos", pw.atan: "Atan", pw.sinh: "Sinh", pw.cosh: "Cosh",
    pw.tanh: "Tanh", pw.asinh: "Asinh", pw.acosh: "Acosh", pw.atanh: "Atanh", pw.erf: "Erf",
    pw.sigmoid: "Sigmoid", pw.equal: "Equal", pw.less: "Less", pw.less_equal: "LessOrEqual",
    pw.bitwise_and: "BitwiseAnd", pw.bitwise_or: "BitwiseOr", pw.bitwise_xor: "BitwiseXor",
    pw.bitwise_invert: "BitwiseNot",
}
_LOGIC = {
    pw.bitwise_and: "And", pw.bitwise_or: "Or", pw.bitwise_xor: "Xor", pw.bitwise_invert: "Not",
    pw.minimum: "And", pw.maximum: "Or", pw.equal: "Equal",
}
_REDUCTIONS = {pw.add: "Sum", pw.multiply: "Prod", pw.maximum: "Max", pw.minimum: "Min"}
# fmt: on


def _log1p(x: Node) -> Node:
    """The rounding of `1 + x` cancels in the quotient."""
    total = x + 1
    is_plain = pw.equal(total, 1) | pw.equal(x, math.inf)
    return pw.where(is_plain, x, pw.log(total) * (x / (total - 1)))


def _atan2(y: Node, x: Node) -> Node:
    angle = pw.where(pw.equal(y, 0), y, pw.atan(y / x))
    return pw.where(pw.signbit(x), angle + pw.copysign(math.pi, y), angle)


def _expm1(x: Node) -> Node:
    near_zero = pw.sinh(x * 0.5) * 2 * pw.exp(x * 0.5)
    return pw.where(pw.less(pw.absolute(x), 1), near_zero, pw.exp(x) - 1)


# Those that ONNX lacks, in terms of those that it has.
_FORMULAS: dict[pw.Pointwise, Callable[..., Node]] = {
    pw.scale: lambda a, b: pw.where(pw.equal(a, 0), a, a * b),
    pw.not_equal: lambda a, b: ~pw.equal(a, b),
    pw.signbit: lambda x: pw.less(x, 0) | pw.less(1 / x, 0),
    pw.copysign: lambda a, b: pw.where(pw.signbit(b), -pw.absolute(a), pw.absolute(a)),
    pw.trunc: lambda x: pw.where(pw.less(x, 0), pw.ceil(x), pw.floor(x)),
    pw.hypot: lambda a, b: pw.sqrt(a * a + b * b),
    pw.expm1: _expm1,
    pw.log1p: _log1p,
    pw.log2: lambda x: pw.log(x) / math.log(2),
    pw.log10: lambda x: pw.log(x) / math.log(10),
    pw.erfc: lambda x: 1 - pw.erf(x),
    pw.atan2: _atan2,
}


@rule(Constant)
def _constant(w: Writer, y: Any) -> Value:
    return w.number(y.op.value, y.dtype)


@rule(Iota)
def _iota(w: Writer, y: Node) -> Value:
    return w.add("Range", *[w.number(n, int64) for n in (0, y.shape[0], 1)])


@rule(Identity, Transfer, Check)
def _same(w: Writer, y: Node, x: Node, *others: Node) -> Value:
    """Checking indices is left to the runtime."""
    return x


@rule(pw.Cast)
def _cast(w: Writer, y: Node, x: Node) -> Value:
    return w.cast(x, y.dtype)


@rule(pw.Pointwise)
def _pointwise(w: Writer, y: Any, *inputs: Node) -> Value | None:
    op, dtype = y.op, inputs[-1].dtype
    if dtype is bool_ and op in _LOGIC:
        return w.add(_LOGIC[op], *inputs)
    if op in _FORMULAS:
        return _FORMULAS[op](*inputs)
    if op in (pw.where, pw.less, pw.less_equal) and not dtype.is_float and dtype.itemsize < 4:
        # Runtimes have these only for wider types.
        wide = op(*inputs[:-2], *[pw.cast(x, int32) for x in inputs[-2:]])
        return pw.cast(wide, y.dtype)
    return w.add(_OPERATORS[op], *inputs) if op in _OPERATORS else None


@rule(pw.remainder)
def _remainder(w: Writer, y: Node, a: Node, b: Node) -> Value:
    if not y.dtype.is_float:
        return w.add("Mod", a, b)
    rest, zero = w.add("Mod", a, b, fmod=1), w.constant(0, y.dtype)
    is_opposite = w.add("Less", w.add("Mul", rest, pw.sign(b)), zero)
    return w.add("Where", is_opposite, w.add("Add", rest, b), rest)


@rule(pw.floor_divide)
def _quotient(w: Writer, y: Node, a: Node, b: Node) -> Value:
    exact = a - pw.remainder(a, b)
    return pw.rint(exact / b) if y.dtype.is_float else w.add("Div", exact, b)


@rule(pw.shift_left, pw.shift_right)
def _shift(w: Writer, y: Node, x: Node, count: Node) -> Value | None:
    """ONNX shifts only unsigned integers. The powers of two that narrow ones need fit in int64."""
    if y.dtype.kind == "unsigned" and y.dtype.itemsize != 2:
        return w.add("BitShift", x, count, direction="LEFT" if y.op is pw.shift_left else "RIGHT")
    if y.dtype is int64:
        return None
    wide, power = pw.cast(x, int64), pw.power(2, pw.minimum(pw.cast(count, int64), 32))
    return pw.cast(wide * power if y.op is pw.shift_left else pw.floor_divide(wide, power), y.dtype)


@rule(Reduction)
def _reduction(w: Writer, y: Any, x: Node) -> Value:
    if not y.op.axes:
        return x
    if not x.dtype.is_float and x.dtype.itemsize < 4:
        return pw.cast(y.op(pw.cast(x, int32)), y.dtype)
    return w.add(f"Reduce{_REDUCTIONS[y.op.combine]}", x, w.vector(y.op.axes))


@rule(Scan)
def _scan(w: Writer, y: Any, x: Node) -> Value | None:
    if y.op.combine not in (pw.add, pw.multiply):
        return None
    return w.add(f"Cum{_REDUCTIONS[y.op.combine]}", x, w.constant(y.op.axis, int64))


@rule(Sort, Argsort)
def _sort(w: Writer, y: Any, x: Node) -> Value:
    axis, largest = y.op.axis, int(y.op.descending)
    both = w.several("TopK", 2, x, w.vector([y.shape[axis]]), axis=axis, largest=largest)
    return both[isinstance(y.op, Argsort)]
