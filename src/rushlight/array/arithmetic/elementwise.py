"""Functions of each element. Their operands broadcast together and are promoted to one dtype."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, TypeGuard, TypeVar

from rushlight.array.arguments import as_integer
from rushlight.array.arrangement.manipulation import read_only
from rushlight.array.creation import promoted_with_lists
from rushlight.array.datatypes import finfo
from rushlight.compat.options import checked
from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import INTEGER_RANGES, Number, bool_, float32, float64, uint64, widened
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.movement import broadcast, zeros
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import constant, scalar
from rushlight.tensors.operands import Operand, as_number, node_of, number_node, promoted, wrap
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "abs", "acos", "acosh", "add", "allclose", "asin", "asinh", "atan", "atan2", "atanh",
    "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "ceil", "clip", "conj", "copysign", "cos", "cosh", "divide", "equal", "exp",
    "expm1", "floor", "floor_divide", "greater", "greater_equal", "hypot", "imag", "isclose",
    "isfinite", "isinf", "isnan", "less", "less_equal", "log", "log1p", "log2", "log10",
    "logaddexp", "logical_and", "logical_not", "logical_or", "logical_xor", "maximum", "minimum",
    "multiply", "nan_to_num", "negative", "nextafter", "not_equal", "positive", "pow", "real",
    "reciprocal", "relu", "remainder", "round", "rsqrt", "sign", "signbit", "sin", "sinh", "sqrt",
    "square", "subtract", "tan", "tanh", "trunc",
]
# fmt: on

Unary: TypeAlias = Callable[[Operand], Tensor]
Binary: TypeAlias = Callable[[Operand, Operand], Tensor]
Formula: TypeAlias = Callable[..., Node]
Function = TypeVar("Function", bound=Callable[..., Any])


def _named(function: Function, name: str, doc: str) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, formula: Formula, doc: str, *, inexact: bool = False) -> Unary:
    def function(x: Operand, /) -> Tensor:
        node = node_of(name, x)
        return wrap(formula(cast(node, float32) if inexact and not node.dtype.is_inexact else node))

    return _named(function, name, doc)


def _floating(op: pw.Pointwise, doc: str) -> Unary:
    """A function that takes integers and booleans as float32."""
    return _unary(op.name, op, doc, inexact=True)


def _binary(name: str, formula: Formula, doc: str, *, inexact: bool = False) -> Binary:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        return wrap(formula(*promoted(name, x1, x2, inexact=inexact)))

    return _named(function, name, doc)


def _arithmetic(op: pw.Pointwise, on_booleans: pw.Pointwise, doc: str) -> Binary:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        a, b = promoted(op.name, x1, x2)
        return wrap(on_booleans(a, b) if a.dtype is bool_ else op(a, b))

    return _named(function, op.name, doc)


def _scaling(function: Binary, *, either_side: bool = True) -> Binary:
    """`function`, where a number beside a 16-bit float keeps the range and precision of float32.

    These are the operations in which PyTorch does so. The others round the number first.
    """

    @wraps(function)
    def call(x1: Operand, x2: Operand, /) -> Tensor:
        if _is_half(x1) and as_number(x2) is not None:
            half = x1
            result = function(wrap(cast(x1._node, float32)), x2)
        elif either_side and _is_half(x2) and as_number(x1) is not None:
            half = x2
            result = function(x1, wrap(cast(x2._node, float32)))
        else:
            return function(x1, x2)
        return wrap(cast(result._node, half.dtype)) if result.dtype.is_float else result

    return call


def _is_half(x: Operand) -> TypeGuard[Tensor]:
    return isinstance(x, Tensor) and x.dtype.is_half


def _comparison(name: str, formula: Formula, doc: str) -> Binary:
    def function(x1: Operand, x2: Operand, /) -> Tensor:
        try:
            a, b = promoted(name, x1, x2)
        except OverflowError:
            # A number outside an integer dtype compares with all of it as an infinity would.
            a, b = promoted(name, *(_beyond_range(x) for x in (x1, x2)))
        if a.dtype is float64 and all(_holds_integers(x) for x in (x1, x2)):
            a, b = _signed_and_unsigned(node_of(name, x1), node_of(name, x2))
        return wrap(formula(a, b))

    return _named(function, name, doc)


def _beyond_range(x: Operand) -> Operand:
    number = as_number(x)
    return (math.inf if number > 0 else -math.inf) if isinstance(number, int) else x


def _holds_integers(x: Operand) -> bool:
    return isinstance(x, Tensor) and x.dtype.is_integer


def _signed_and_unsigned(a: Node, b: Node) -> tuple[Node, Node]:
    """Stand-ins that compare as a signed integer and a uint64 do, which float64 would round."""
    if a.dtype is uint64:
        return _signed_and_unsigned(b, a)[::-1]
    negative = pw.less(a, 0)
    return pw.where(negative, 0, cast(a, uint64)), pw.where(negative, 1, b)


def _logical(name: str, op: pw.Pointwise, doc: str) -> Binary:
    return _binary(name, lambda a, b: op(cast(a, bool_), cast(b, bool_)), doc)


def _rounding(op: pw.Pointwise, doc: str) -> Unary:
    return _unary(op.name, lambda x: op(x) if x.dtype.is_inexact else x, doc)


def _everywhere(truth: bool, x: Node) -> Node:
    return broadcast(constant(truth, bool_, x.device), x.shape)


def _is_nan(x: Node) -> Node:
    return pw.not_equal(x, x)


def _is_infinite(x: Node) -> Node:
    if x.dtype.is_complex:
        return _is_infinite(pw.real(x)) | _is_infinite(pw.imag(x))
    return pw.equal(pw.absolute(x), math.inf) if x.dtype.is_float else _everywhere(False, x)


def _is_finite(x: Node) -> Node:
    if x.dtype.is_complex:
        return _is_finite(pw.real(x)) & _is_finite(pw.imag(x))
    return pw.less(pw.absolute(x), math.inf) if x.dtype.is_float else _everywhere(True, x)


def _exp_minus_one(x: Node) -> Node:
    if not x.dtype.is_complex:
        return pw.expm1(x)
    # NumPy's complex `expm1` lacks the special values of its `exp`.
    return pw.where(_is_finite(x) & pw.not_equal(x, 0), pw.expm1(x), pw.exp(x) - 1)


def _log_add_exp(a: Node, b: Node) -> Node:
    dtype = a.dtype
    a, b = cast(a, widened(dtype)), cast(b, widened(dtype))
    # Unlike `maximum`, `where` keeps the second derivative right at a tie.
    rising = pw.less(a, b)
    low, high = pw.where(rising, a, b), pw.where(rising, b, a)
    gap = pw.where(pw.equal(a, b) & _is_infinite(a), 0, low - high)
    return cast(high + pw.log1p(pw.exp(gap)), dtype)


add: Binary = _arithmetic(pw.add, pw.bitwise_or, "`x1 + x2`.")
multiply: Binary = _scaling(_arithmetic(pw.multiply, pw.bitwise_and, "`x1 * x2`."))
subtract: Binary = _binary("subtract", pw.subtract, "`x1 - x2`.")
divide: Binary = _scaling(
    _binary("divide", pw.divide, "`x1 / x2`. Integers give float32.", inexact=True)
)
floor_divide: Binary = _scaling(
    _binary("floor_divide", pw.floor_divide, "`x1 // x2`. An integer over 0 gives 0."),
    either_side=False,
)
remainder: Binary = _binary("remainder", pw.remainder, "`x1 % x2`, which has the sign of `x2`.")
maximum: Binary = _binary("maximum", pw.maximum, "The larger of each pair. NaN wins.")
minimum: Binary = _binary("minimum", pw.minimum, "The smaller of each pair. NaN wins.")
atan2: Binary = _binary("atan2", pw.atan2, "The angle of the point `(x2, x1)`.", inexact=True)
hypot: Binary = _binary("hypot", pw.hypot, "`sqrt(x1**2 + x2**2)`, without overflow.", inexact=True)
copysign: Binary = _binary(
    "copysign", pw.copysign, "`abs(x1)` with the sign of `x2`.", inexact=True
)
nextafter: Binary = _binary(
    "nextafter", pw.nextafter, "The float next to `x1` towards `x2`.", inexact=True
)
logaddexp: Binary = _binary(
    "logaddexp", _log_add_exp, "`log(exp(x1) + exp(x2))`, without overflow.", inexact=True
)

equal: Binary = _comparison("equal", pw.equal, "`x1 == x2`.")
not_equal: Binary = _comparison("not_equal", pw.not_equal, "`x1 != x2`.")
less: Binary = _comparison("less", pw.less, "`x1 < x2`.")
less_equal: Binary = _comparison("less_equal", pw.less_equal, "`x1 <= x2`.")
greater: Binary = _comparison("greater", lambda a, b: pw.less(b, a), "`x1 > x2`.")
greater_equal: Binary = _comparison(
    "greater_equal", lambda a, b: pw.less_equal(b, a), "`x1 >= x2`."
)

logical_and: Binary = _logical("logical_and", pw.bitwise_and, "Whether both are nonzero.")
logical_or: Binary = _logical("logical_or", pw.bitwise_or, "Whether either is nonzero.")
logical_xor: Binary = _logical("logical_xor", pw.bitwise_xor, "Whether exactly one is nonzero.")
logical_not: Unary = _unary("logical_not", lambda x: ~cast(x, bool_), "Whether it is zero.")
bitwise_and: Binary = _binary("bitwise_and", pw.bitwise_and, "`x1 & x2`.")
bitwise_or: Binary = _binary("bitwise_or", pw.bitwise_or, "`x1 | x2`.")
bitwise_xor: Binary = _binary("bitwise_xor", pw.bitwise_xor, "`x1 ^ x2`.")
bitwise_invert: Unary = _unary("bitwise_invert", pw.bitwise_invert, "`~x`.")
bitwise_left_shift: Binary = _binary("bitwise_left_shift", pw.shift_left, "`x1 << x2`.")
bitwise_right_shift: Binary = _binary("bitwise_right_shift", pw.shift_right, "`x1 >> x2`.")

positive: Unary = _unary("positive", lambda x: x, "`+x`.")
negative: Unary = _unary("negative", pw.negative, "`-x`.")
abs: Unary = _unary("abs", lambda x: x if x.dtype is bool_ else pw.absolute(x), "The magnitude.")
sign: Unary = _unary("sign", pw.sign, "`x / abs(x)`, and 0 at 0.")
square: Unary = _unary("square", lambda x: x * x, "`x * x`.")
reciprocal: Unary = _unary("reciprocal", lambda x: 1 / x, "`1 / x`.", inexact=True)
rsqrt: Unary = _unary("rsqrt", lambda x: 1 / pw.sqrt(x), "`1 / sqrt(x)`.", inexact=True)
relu: Unary = _unary("relu", pw.relu, "`maximum(x, 0)`, with gradient 0 at 0.")
conj: Unary = _unary("conj", pw.conjugate, "The complex conjugate.")
floor: Unary = _rounding(pw.floor, "Round down.")
ceil: Unary = _rounding(pw.ceil, "Round up.")
trunc: Unary = _rounding(pw.trunc, "Round towards zero.")

isnan: Unary = _unary("isnan", _is_nan, "Whether it is NaN.")
isinf: Unary = _unary("isinf", _is_infinite, "Whether it is infinite.")
isfinite: Unary = _unary("isfinite", _is_finite, "Whether it is neither infinite nor NaN.")
signbit: Unary = _floating(pw.signbit, "Whether the sign bit is set, as it is in -0.0.")

sqrt: Unary = _floating(pw.sqrt, "The square root.")
exp: Unary = _floating(pw.exp, "`e ** x`.")
expm1: Unary = _unary("expm1", _exp_minus_one, "`exp(x) - 1`, accurate near 0.", inexact=True)
log: Unary = _floating(pw.log, "The natural logarithm.")
log1p: Unary = _floating(pw.log1p, "`log(1 + x)`, accurate near 0.")
log2: Unary = _floating(pw.log2, "The logarithm to base 2.")
log10: Unary = _floating(pw.log10, "The logarithm to base 10.")
sin: Unary = _floating(pw.sin, "The sine of an angle in radians.")
cos: Unary = _floating(pw.cos, "The cosine of an angle in radians.")
tan: Unary = _floating(pw.tan, "The tangent of an angle in radians.")
asin: Unary = _floating(pw.asin, "The inverse sine.")
acos: Unary = _floating(pw.acos, "The inverse cosine.")
atan: Unary = _floating(pw.atan, "The inverse tangent.")
sinh: Unary = _floating(pw.sinh, "The hyperbolic sine.")
cosh: Unary = _floating(pw.cosh, "The hyperbolic cosine.")
tanh: Unary = _floating(pw.tanh, "The hyperbolic tangent.")
asinh: Unary = _floating(pw.asinh, "The inverse hyperbolic sine.")
acosh: Unary = _floating(pw.acosh, "The inverse hyperbolic cosine.")
atanh: Unary = _floating(pw.atanh, "The inverse hyperbolic tangent.")

# Plans never see a Python number's value, so the exponents worth a formula get it here.
_LOWERED_POWERS: dict[Number | None, Formula] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: pw.sqrt,
    -1: lambda x: 1 / x if x.dtype.is_inexact else pw.power(x, -1),
}


def pow(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 ** x2`. An integer to a negative power is truncated towards zero."""
    base, exponent = promoted("pow", x1, x2)
    lowered = None if isinstance(x2, Tensor) else _LOWERED_POWERS.get(as_number(x2))
    return wrap(pw.power(base, exponent) if lowered is None else lowered(base))


def round(x: Operand, /, decimals: int = 0) -> Tensor:
    """Round to `decimals` places. Halves go to the even neighbour.

    >>> rl.round(rl.tensor([0.5, 1.5, 2.5])).tolist()
    [0.0, 2.0, 2.0]
    """
    node, decimals = node_of("round", x), as_integer("round", "decimals", decimals)
    dtype = node.dtype
    if decimals >= 0 and not dtype.is_inexact:
        return wrap(node)
    if decimals == 0:
        return wrap(pw.rint(node))
    wide = node if dtype.is_complex else cast(node, float64)
    unit = number_node("round", 10.0 ** max(decimals, -decimals), wide.dtype, node.device)
    rounded = pw.rint(wide * unit) / unit if decimals > 0 else pw.rint(wide / unit) * unit
    return wrap(cast(pw.where(_is_finite(rounded), rounded, wide), dtype))


@spelled
def clip(x: Operand, /, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`x` limited to `[min, max]`. NaN wins, and an element on a bound keeps its gradient.

    >>> rl.clip(rl.tensor([-2, 1, 5]), 0, 3).tolist()
    [0, 1, 3]
    """
    node = node_of("clip", x)
    dtype = node.dtype
    for bound, beyond in ((min, pw.less), (max, lambda a, b: pw.less(b, a))):
        if bound is None:
            continue
        number = as_number(bound)
        if isinstance(number, int) and node.dtype.is_integer:
            bound = sorted((*INTEGER_RANGES[node.dtype], number))[1]
        node, limit = promoted("clip", wrap(node), bound)
        replaced = beyond(node, limit)
        if node.dtype.is_float and (number is None or number != number):
            replaced = replaced | _is_nan(limit)
        node = pw.where(replaced, limit, node)
    same_kind = (dtype.is_float, dtype.is_integer) == (node.dtype.is_float, node.dtype.is_integer)
    return wrap(cast(node, dtype) if same_kind else node)


@checked
def isclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """`abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    x, y = promoted_with_lists("isclose", a, b)
    x, y = (cast(v, widened(v.dtype) if v.dtype.is_inexact else float64) for v in (x, y))
    gap, size = pw.absolute(x - y), pw.absolute(y)
    absolute, relative = (scalar(float(v), gap.dtype, gap.device) for v in (atol, rtol))
    close = (pw.less_equal(gap, absolute + relative * size) & _is_finite(y)) | pw.equal(x, y)
    return wrap(close | (_is_nan(x) & _is_nan(y)) if equal_nan else close)


@checked
def allclose(
    a: Any, b: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def nan_to_num(
    x: Operand, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """`x` with NaN and the infinities replaced, by default with 0 and the dtype's extremes."""
    node = node_of("nan_to_num", x)
    if not node.dtype.is_inexact:
        return wrap(node)
    limits = finfo(node.dtype)

    def replaced(part: Node) -> Node:
        result = part
        for found, number in (
            (_is_nan(part), nan),
            (pw.equal(part, math.inf), limits.max if posinf is None else posinf),
            (pw.equal(part, -math.inf), limits.min if neginf is None else neginf),
        ):
            result = pw.where(found, scalar(float(number), part.dtype, part.device), result)
        return result

    if node.dtype.is_complex:
        return wrap(pw.make_complex(replaced(pw.real(node)), replaced(pw.imag(node))))
    return wrap(replaced(node))


def real(x: Operand, /) -> Tensor:
    """The real part, which is read-only: a write to it could not reach `x`."""
    z = node_of("real", x)
    return read_only(wrap(pw.real(z) if z.dtype.is_complex else z))


def imag(x: Operand, /) -> Tensor:
    """The imaginary part, which is read-only: a write to it could not reach `x`."""
    z = node_of("imag", x)
    return read_only(wrap(pw.imag(z) if z.dtype.is_complex else zeros(z.shape, z)))


def from_parts(re: Tensor, im: Tensor) -> Tensor:
    """`re + 1j * im` for parts of one shape and dtype, where infinities make no NaN."""
    return wrap(pw.make_complex(re._node, im._node))
