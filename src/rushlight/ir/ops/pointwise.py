"""The table of pointwise primitives, with one derivative rule for each input.

Inputs broadcast against each other and must share a dtype; the array layer promotes them. A
rule takes the result's gradient `g`, the result `y` and the inputs. Rules multiply with `scale`,
so that a branch which `where` did not select sends back zero, never NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from rushlight.ir.dtypes import DType, Number, bool_, complex_of, real_of
from rushlight.ir.errors import DTypeError
from rushlight.ir.node import POINTWISE, Node
from rushlight.ir.ops.sources import constant
from rushlight.ir.primitive import Fusion, Gradients, Primitive, ResultType, Saves, primitive
from rushlight.ir.shapes import are_same, broadcast_shapes

# The constants of Threefry-2x32, which is what `random_bits` computes.
THREEFRY_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
THREEFRY_PARITY = 0x1BD11BDA

Rule = Callable[..., Node | None]
Kinds = frozenset[str]

FLOAT = frozenset({"float"})
COMPLEX = frozenset({"complex"})
INTEGER = frozenset({"signed", "unsigned"})
INEXACT = FLOAT | COMPLEX
REAL = INTEGER | FLOAT
NUMERIC = REAL | COMPLEX
BITS = INTEGER | {"bool"}
ORDERED = REAL | {"bool"}
ANY = NUMERIC | {"bool"}

TABLE: dict[str, Pointwise] = POINTWISE


class Elementwise(Primitive):
    """Each element of the result depends on the same element of each input."""

    fusion = Fusion.POINTWISE
    cost = 1

    def batched(self, *inputs: Node) -> Node:
        from rushlight.ir.ops.movement import reshape

        rank = max(x.ndim for x in inputs)
        return self(
            *(reshape(x, (x.shape[0], *(1,) * (rank - x.ndim), *x.shape[1:])) for x in inputs)
        )


class Pointwise(Elementwise):
    """A row of the table. With no `rules`, its result carries no gradient."""

    name = ""
    differentiable = True
    saves = Saves.INPUTS

    def __init__(
        self,
        name: str,
        kinds: Kinds,
        *rules: Rule,
        saves: Saves = Saves.INPUTS,
        gives: Callable[[DType], DType] | None = None,
        cost: int = 1,
    ) -> None:
        self.name, self.kinds, self.rules, self.gives = name, kinds, rules, gives
        self.differentiable, self.saves, self.cost = bool(rules), saves, cost
        TABLE[name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Node | Number) -> Node:
        """Apply it. A Python number becomes a constant of the last node's dtype."""
        inputs: tuple[Any, ...] = operands
        for x in operands:
            if type(x) is not Node:
                like = [x for x in operands if isinstance(x, Node)][-1]
                inputs = tuple(
                    x if isinstance(x, Node) else constant(x, like.dtype, like.device)
                    for x in operands
                )
                break
        shape, dtype = self.result_type(*inputs)
        return Node(self, inputs, shape, dtype, inputs[0].device)

    def result_type(self, *inputs: Node) -> ResultType:
        shape, dtype = inputs[0].shape, inputs[-1].dtype
        for x in inputs:
            if x.shape is not shape and x.shape and not are_same(x.shape, shape):
                shape = broadcast_shapes(self.name, shape, x.shape) if shape else x.shape
        if dtype.kind not in self.kinds:
            raise DTypeError(f"{self.name} is not defined for {dtype}", hint="Use astype first.")
        assert len(inputs) == 1 or inputs[-2].dtype is dtype, f"{self.name} of {inputs}"
        return shape, dtype if self.gives is None else self.gives(dtype)

    def pullback(self, grad: Node, result: Node, *inputs: Node) -> Gradients:
        return [
            None if x.history is None else rule(grad, result, *inputs)
            for rule, x in zip(self.rules, inputs, strict=True)
        ]


@primitive
class Cast(Elementwise):
    """Convert. Floats round to nearest. To an integer they truncate and saturate, NaN to 0."""

    dtype: DType
    saves = Saves.NOTHING

    def __call__(self, *inputs: Node) -> Node:
        result = super().__call__(*inputs)
        if inputs[0].dtype.is_inexact and not self.dtype.is_inexact:
            result.history = None
        return result

    def result_type(self, x: Node) -> ResultType:
        return x.shape, self.dtype

    def pullback(self, grad: Node, result: Node, x: Node) -> Gradients:
        return (grad,)


@primitive
class Bitcast(Elementwise):
    """Read the same bits as another dtype of the same size."""

    dtype: DType
    differentiable = False

    def result_type(self, x: Node) -> ResultType:
        assert x.dtype.itemsize == self.dtype.itemsize
        return x.shape, self.dtype


def cast(x: Node, dtype: DType) -> Node:
    """`x` as `dtype`. Complex to real drops the imaginary part."""
    if x.dtype is dtype:
        return x
    if x.dtype.is_complex and not dtype.is_complex:
        return not_equal(x, 0) if dtype is bool_ else cast(real(x), dtype)
    return Cast(dtype)(x)


def _same(g: Node, *_: Node) -> Node:
    """The rule of an input that passes into the result unscaled."""
    return g


def _flat(g: Node, *_: Node) -> Node:
    """The rule of an input that the result is a step function of."""
    return where(constant(False, bool_, g.device), g, 0)


def _discrete(*_: Node) -> None:
    """The rule of an input that is not a number."""


def _boolean(_: DType) -> DType:
    return bool_


def _both_ways(rule: Rule) -> tuple[Rule, Rule]:
    """The rules of a symmetric function, from that of its first input."""
    return rule, lambda g, y, a, b: rule(g, y, b, a)


def _share(g: Node, y: Node, mine: Node, other: Node) -> Node:
    """The gradient of an extremum: all of it to the winner, and half to each in a tie."""
    return where(equal(mine, other), g * 0.5, where(equal(other, y), 0, g))


def _power_base(g: Node, y: Node, x: Node, p: Node) -> Node:
    # `x**0` is flat even at 0, where the general formula gives `0 * inf`.
    return scale(g, p * power(x, where(equal(p, 0) & equal(x, 0), 1, p - 1)))


def _is_flat_power(x: Node, p: Node) -> Node:
    """Where `0**p` is finite, and so does not change with `p`."""
    return equal(x, 0) & less_equal(0, real(p) if p.dtype.is_complex else p)


def _power_exponent(g: Node, y: Node, x: Node, p: Node) -> Node:
    return scale(g, scale(y, log(where(_is_flat_power(x, p), 1, x))))


def _sign(g: Node, y: Node, z: Node) -> Node:
    if not z.dtype.is_complex:
        return _flat(g)
    turn = cast(imag(g * y), z.dtype) * 1j
    return where(equal(z, 0), 0, scale(turn, 1 / z))


def _unary(
    name: str, kinds: Kinds, slope: Callable[[Node, Node], Node], saves: Saves = Saves.INPUTS
) -> Pointwise:
    """A transcendental function, given by its slope `(y, x) -> dy/dx`."""
    return Pointwise(name, kinds, lambda g, y, x: scale(g, slope(y, x)), saves=saves, cost=20)


def _over_norm(x: Node, a: Node, b: Node) -> Node:
    """`x / (a**2 + b**2)`, without overflow, and 0 at the origin."""
    norm = hypot(a, b)
    return where(equal(norm, 0), 0, x / norm / norm)


_NONE, _RESULT, _OTHERS, _ALL = Saves.NOTHING, Saves.RESULT, Saves.OTHER_INPUTS, Saves.EVERYTHING
_ERF_SLOPE = 2 / math.sqrt(math.pi)
P = Pointwise

add: P = P("add", NUMERIC, _same, _same, saves=_NONE)
subtract: P = P("subtract", NUMERIC, _same, lambda g, y, a, b: -g, saves=_NONE)
negative: P = P("negative", NUMERIC, lambda g, y, x: -g, saves=_NONE)
_PRODUCT_RULE = (lambda g, y, a, b: scale(g, b), lambda g, y, a, b: scale(g, a))
multiply: P = P("multiply", NUMERIC, *_PRODUCT_RULE, saves=_OTHERS)
# `a * b`, but zero wherever `a` is zero.
scale: P = P("scale", NUMERIC, *_PRODUCT_RULE, saves=_OTHERS)
_QUOTIENT_RULE = (lambda g, y, a, b: scale(g, 1 / b), lambda g, y, a, b: scale(g, -(y / b)))
divide: P = P("divide", INEXACT, *_QUOTIENT_RULE, saves=_ALL, cost=4)
# Integer division by zero gives 0, and so does its remainder.
floor_divide: P = P("floor_divide", REAL, _flat, _flat, saves=_NONE, cost=20)
remainder: P = P(
    "remainder", REAL, _same, lambda g, y, a, b: scale(g, -floor_divide(a, b)), cost=20
)
# A negative integer exponent gives the truncated result: 0 unless the base is 1 or -1.
power: P = P("power", NUMERIC, _power_base, _power_exponent, saves=_ALL, cost=50)
absolute: P = P(
    "abs", NUMERIC, lambda g, y, x: scale(cast(g, x.dtype), conjugate(sign(x))), gives=real_of
)
sign: P = P("sign", NUMERIC, _sign, saves=_ALL)
maximum: P = P("maximum", ORDERED, *_both_ways(_share), saves=_ALL)
minimum: P = P("minimum", ORDERED, *_both_ways(_share), saves=_ALL)
relu: P = P("relu", REAL, lambda g, y, x: where(less_equal(y, 0), 0, g), saves=_RESULT)
_BRANCH_RULE = (lambda g, y, c, a, b: where(c, g, 0), lambda g, y, c, a, b: where(c, 0, g))
where: P = P("where", ANY, _discrete, *_BRANCH_RULE, saves=_OTHERS)
copysign: P = P(
    "copysign", FLOAT, lambda g, y, a, b: scale(g, sign(a) * sign(y)), _flat, saves=_ALL
)
nextafter: P = P("nextafter", FLOAT, _same, _flat, saves=_NONE, cost=8)
hypot: P = P(
    "hypot", FLOAT, *_both_ways(lambda g, y, a, b: scale(g, scale(a, 1 / y))), saves=_ALL, cost=20
)
_ANGLE_RULE = (
    lambda g, y, a, b: scale(g, _over_norm(b, a, b)),
    lambda g, y, a, b: scale(g, _over_norm(-a, a, b)),
)
atan2: P = P("atan2", FLOAT, *_ANGLE_RULE, cost=50)

floor: P = P("floor", FLOAT, _flat, saves=_NONE)
ceil: P = P("ceil", FLOAT, _flat, saves=_NONE)
trunc: P = P("trunc", FLOAT, _flat, saves=_NONE)
rint: P = P("rint", INEXACT, _flat, saves=_NONE)

sqrt: P = P("sqrt", INEXACT, lambda g, y, x: scale(g, 0.5 / y), saves=_RESULT, cost=4)
exp: P = _unary("exp", INEXACT, lambda y, x: y, _RESULT)
expm1: P = _unary("expm1", INEXACT, lambda y, x: exp(x))
log: P = _unary("log", INEXACT, lambda y, x: 1 / x)
log1p: P = _unary("log1p", INEXACT, lambda y, x: 1 / (1 + x))
log2: P = _unary("log2", INEXACT, lambda y, x: math.log2(math.e) / x)
log10: P = _unary("log10", INEXACT, lambda y, x: math.log10(math.e) / x)
sin: P = _unary("sin", INEXACT, lambda y, x: cos(x))
cos: P = _unary("cos", INEXACT, lambda y, x: -sin(x))
tan: P = _unary("tan", INEXACT, lambda y, x: 1 + y * y, _RESULT)
asin: P = _unary("asin", INEXACT, lambda y, x: 1 / sqrt((1 - x) * (1 + x)))
acos: P = _unary("acos", INEXACT, lambda y, x: -1 / sqrt((1 - x) * (1 + x)))
atan: P = _unary("atan", INEXACT, lambda y, x: 1 / (1 + x * x))
sinh: P = _unary("sinh", INEXACT, lambda y, x: cosh(x))
cosh: P = _unary("cosh", INEXACT, lambda y, x: sinh(x))
tanh: P = _unary("tanh", INEXACT, lambda y, x: 1 - y * y, _RESULT)
asinh: P = _unary("asinh", INEXACT, lambda y, x: 1 / cosh(y), _RESULT)
acosh: P = _unary("acosh", INEXACT, lambda y, x: 1 / sinh(y), _RESULT)
atanh: P = _unary("atanh", INEXACT, lambda y, x: 1 / ((1 - x) * (1 + x)))
erf: P = _unary("erf", FLOAT, lambda y, x: _ERF_SLOPE * exp(-(x * x)))
erfc: P = _unary("erfc", FLOAT, lambda y, x: -_ERF_SLOPE * exp(-(x * x)))
sigmoid: P = _unary("sigmoid", FLOAT, lambda y, x: y * (1 - y), _RESULT)

equal: P = P("equal", ANY, gives=_boolean)
not_equal: P = P("not_equal", ANY, gives=_boolean)
less: P = P("less", ORDERED, gives=_boolean)
less_equal: P = P("less_equal", ORDERED, gives=_boolean)
signbit: P = P("signbit", FLOAT, gives=_boolean)

bitwise_and: P = P("bitwise_and", BITS)
bitwise_or: P = P("bitwise_or", BITS)
bitwise_xor: P = P("bitwise_xor", BITS)
bitwise_invert: P = P("bitwise_invert", BITS)
# A shift by a negative count, or by the width or more, shifts everything out.
shift_left: P = P("shift_left", INTEGER)
shift_right: P = P("shift_right", INTEGER)
# Threefry-2x32 with 20 rounds, `(key, counter) -> bits`, all uint64 with word 0 in the low half.
random_bits: P = P("random_bits", frozenset({"unsigned"}), cost=80)

real: P = P("real", COMPLEX, lambda g, y, z: g, saves=_NONE, gives=real_of)
imag: P = P("imag", COMPLEX, lambda g, y, z: make_complex(0, -g), saves=_NONE, gives=real_of)
conj: P = P("conj", COMPLEX, lambda g, y, z: conj(g), saves=_NONE)
_PARTS_RULE = (lambda g, y, a, b: real(g), lambda g, y, a, b: -imag(g))
make_complex: P = P("complex", FLOAT, *_PARTS_RULE, saves=_NONE, gives=complex_of)


def conjugate(x: Node) -> Node:
    return conj(x) if x.dtype.is_complex else x


def attains(x: Node, extremum: Node) -> Node:
    """Whether `x` is that extremum, which any NaN is."""
    same = equal(x, extremum)
    return same | not_equal(x, x) if x.dtype.is_float else same
