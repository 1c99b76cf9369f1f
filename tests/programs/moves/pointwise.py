"""Moves that create values and compute element by element."""

import math

from tests.programs import model
from tests.programs.bounds import need
from tests.programs.moves.choices import move, pick_operand
from tests.programs.samples import DTYPES, is_float

SMOOTH_UNARY = (
    *("-{}", "{} ** 2", "{} ** 3", "rl.abs({})", "rl.square({})", "F.relu({})"),
    *("rl.exp({})", "rl.expm1({})", "rl.tanh({})", "rl.sin({})", "rl.cos({})", "rl.atan({})"),
    *("rl.sinh({})", "rl.cosh({})", "rl.asinh({})", "rl.special.erf({})", "rl.special.expit({})"),
    *("rl.sqrt({0} * {0} + 0.5)", "rl.log(rl.abs({}) + 0.5)", "rl.log1p({0} * {0})"),
    *("rl.clip({}, 0, 2)", "rl.floor({})", "rl.asin(rl.tanh({}) * 0.9)"),
)
ROUGH_UNARY = (
    *("~{}", "rl.sign({})", "rl.ceil({})", "rl.trunc({})", "rl.round({})", "rl.sqrt({})"),
    *("rl.reciprocal({})", "rl.isnan({})", "rl.isinf({})", "rl.isfinite({})", "rl.signbit({})"),
    *(f"rl.{name}({{}})" for name in ("tan", *model.MONOTONE)),
)
SMOOTH_BINARY = (
    *("{} + {}", "{} - {}", "{} * {}") * 3,
    *("rl.maximum({}, {})", "rl.minimum({}, {})", "{0} / ({1} * {1} + 1)", "{0} * {1} + {0}"),
)
ROUGH_BINARY = (
    *(
        f"{{}} {sign} {{}}"
        for sign in ["/", "//", "%", "<", "<=", ">", ">=", "==", "!=", "&", "|", "^", "<<", ">>"]
    ),
    *(f"rl.{name}({{}}, {{}})" for name in ("copysign", "atan2", "hypot")),
)


@move(2)
def create(w):
    shape, dtype = w.shape(), w.dtype()
    if w.chance(0.6):
        w.fresh(shape, dtype)
    elif w.chance(0.5):
        w.define(f"rl.full({shape}, {dtype == 'bool' or w.pick(0, 1, 3)}, dtype=rl.{dtype})")
    else:
        w.define(f"rl.astype(rl.reshape(rl.arange({math.prod(shape)}), {shape}), rl.{dtype})")


@move(8)
def unary(w):
    w.define(w.pick(*SMOOTH_UNARY, *(() if w.smooth else ROUGH_UNARY)).format(w.number()[0]))


@move(14)
def binary(w):
    name, x = w.number()
    shape = tuple(w.pick(*w.extents) if n == 1 and w.chance(0.4) else n for n in x.shape)
    need(math.prod(shape) <= w.limit)
    pair = [name, pick_operand(w, x, shape)]
    w.random.shuffle(pair)
    w.define(w.pick(*SMOOTH_BINARY, *(() if w.smooth else ROUGH_BINARY)).format(*pair))


@move(1)
def power(w):
    name, x = w.number(lambda x: is_float(x.dtype))
    w.define(f"rl.pow(rl.abs({name}) + 0.5, {w.partner(x.shape)})")


@move(3)
def select(w):
    name, x = w.number()
    condition = w.pick(
        f"{name} > 0.25", f"{name} < {w.partner(x.shape)}", w.partner(x.shape, "bool")
    )
    pair = [name, pick_operand(w, x, x.shape)]
    w.random.shuffle(pair)
    w.define(f"rl.where({condition}, {', '.join(pair)})")


@move(3)
def cast(w):
    w.define(f"rl.astype({w.variable()[0]}, rl.{'float64' if w.smooth else w.pick(*DTYPES)})")
