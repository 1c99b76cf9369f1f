"""The kinds of line that a program is made of."""

import math

from tests.programs import model
from tests.programs.bounds import need
from tests.programs.samples import DTYPES, INTEGERS, is_float
from tests.programs.writer import Style, Writer

MOVES = {}

SMOOTH_UNARY = (
    *("-{}", "{} ** 2", "{} ** 3", "rl.abs({})", "rl.square({})", "rl.maximum({}, 0)"),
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
# Reductions between their producers and consumers, which is what a row kernel holds.
ROWS = (
    "{x} - rl.mean({x}, {over})",
    "{x} - rl.max({x}, {over})",
    "{x} * rl.sum({x} * {y}, {over})",
    "{x} / (rl.sum(rl.abs({x}), {over}) + 1)",
    "rl.exp({x} - rl.max({x}, {over})) / rl.sum(rl.exp({x} - rl.max({x}, {over})), {over})",
    "rl.log(rl.sum(rl.exp({x} - rl.max({x}, {over})), {over}))",
    "({x} - rl.mean({x}, {over})) / rl.sqrt(rl.mean(({x} - rl.mean({x}, {over})) ** 2, {over}) + 0.1) * {y}",  # noqa: E501
    "rl.sum({x}, {over}) + rl.min({x} + {y}, {over})",
)


def move(weight):
    def register(function):
        MOVES[function] = weight
        return function

    return register


def compose(seed, style):
    """The writer of program number `seed`, with its lines done."""
    w = Writer(seed, style)
    w.fresh(w.shape())
    # Leaving some moves out makes programs that are dense in the others.
    weights = [weight * w.pick(0.05, 1, 1, 3) for weight in MOVES.values()]
    length = w.pick(2, 3, 4, 5, 6, 8, 10, 14)
    for chosen in w.random.choices(list(MOVES), weights, k=10 * length):
        w.attempt(chosen)
        if len(w.moves) == length:
            break
    w.finish()
    return w


def _scalar(w, x):
    if x.dtype.kind == "b" and w.chance(0.7):
        return w.pick(True, False)
    if is_float(x.dtype) or w.chance(0.1):
        return w.pick(0.5, 2, -1.5, 0.1, 3.0, 1, *(() if w.smooth else (0.0, -0.0, 1e30)))
    return w.pick(0, 1, 2, 3, 7, -1, 64, 100)


def _operand(w, x, shape, dtype=None):
    return f"{_scalar(w, x)}" if w.chance(0.25) else w.partner(shape, dtype)


def _axis(w, x):
    need(x.ndim)
    return w.random.randrange(-x.ndim, x.ndim)


def _axes(w, x):
    if not x.ndim or w.chance(0.15):
        return None
    if w.chance(0.7):
        return w.pick(-1, _axis(w, x))
    return tuple(w.random.sample(range(x.ndim), w.random.randint(1, x.ndim)))


def _slice(w, length):
    start, stop = sorted(w.random.randint(0, length) for _ in range(2))
    stop += start == stop and w.chance(0.9)
    return w.pick(
        ":", ":", "1:", ":-1", "::2", "::-1", f"{start}:{stop}", f"{start}::3", f"{stop}::-2"
    )


def _basic_key(w, x):
    parts = []
    skipped = w.random.randint(0, x.ndim) if w.chance(0.25) else None
    for length in x.shape[: w.random.randint(1, 4)] if skipped is None else x.shape[skipped:]:
        parts += ["None"] * w.chance(0.1)
        parts.append(
            str(w.random.randrange(-length, length)) if w.chance(0.25) else _slice(w, length)
        )
    return ", ".join(parts if parts and skipped is None else ["...", *parts])


def _indices(w, shape, length):
    """An expression for valid indices: stored, or still to be computed."""
    need(length)
    if w.chance(0.7):
        return w.fresh(shape, w.pick("int64", "int64", "int32"), length)
    return f"{w.fresh(shape, 'int64', 'normal')} * 3 % {length}"


def _advanced_key(w, x, *, masks):
    need(x.ndim)
    if masks and w.chance(0.3):
        return w.fresh(x.shape[: w.random.randint(1, x.ndim)], "bool")
    shape = w.shape(w.pick(1, 1, 2))
    chosen = w.random.sample(range(x.ndim), min(x.ndim, w.pick(1, 1, 2)))
    others = [n for axis, n in enumerate(x.shape) if axis not in chosen]
    need(math.prod(others) * math.prod(shape) <= w.limit)
    return ", ".join(
        _indices(w, shape[w.chance(0.2) :], n) if axis in chosen else w.pick(":", _slice(w, n), "0")
        for axis, n in enumerate(x.shape[: max(chosen) + 1])
    )


def _writable(w):
    return w.number(lambda x: x.low.flags.writeable)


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
    pair = [name, _operand(w, x, shape)]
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
    pair = [name, _operand(w, x, x.shape)]
    w.random.shuffle(pair)
    w.define(f"rl.where({condition}, {', '.join(pair)})")


@move(3)
def cast(w):
    w.define(f"rl.astype({w.variable()[0]}, rl.{'float64' if w.smooth else w.pick(*DTYPES)})")


@move(6)
def index(w):
    name, x = w.variable()
    w.define(f"{name}[{_basic_key(w, x)}]")


@move(5)
def rearrange(w):
    name, x = w.variable(lambda x: x.ndim)
    options = [
        f"permute_dims({name}, {tuple(w.random.sample(range(x.ndim), x.ndim))})",
        f"moveaxis({name}, {_axis(w, x)}, {_axis(w, x)})",
        f"flip({name}, axis={_axes(w, x)})",
        f"expand_dims({name}, axis={_axis(w, x)})",
        *(f"squeeze({name}, axis={axis})" for axis, n in enumerate(x.shape) if n == 1),
    ]
    w.define(f"rl.{w.pick(options[0], *options)}")


@move(4)
def reshape(w):
    name, x = w.variable()
    shape = list(x.shape) or [1]
    for _ in range(w.pick(1, 1, 2)):
        at = w.random.randrange(len(shape))
        if w.chance(0.45):
            shape[at : at + 2] = [math.prod(shape[at : at + 2])]
        elif w.chance(0.7) and shape[at]:
            part = w.pick(*(n for n in range(1, 71) if shape[at] % n == 0))
            shape[at : at + 1] = w.random.sample([part, shape[at] // part], 2)
        else:
            w.random.shuffle(shape)
    w.define(f"rl.reshape({name}, {tuple(shape)})")


@move(2)
def broadcast(w):
    name, x = w.variable()
    shape = w.shape(w.pick(0, 1)) + tuple(w.pick(*w.extents) if n == 1 else n for n in x.shape)
    w.define(f"rl.broadcast_to({name}, {shape})")


@move(2)
def duplicate(w):
    w.define(f"{w.variable()[0]}.{'copy' if w.smooth else w.pick('copy', 'detach')}()")


@move(4)
def join(w):
    name, x = w.number(lambda x: x.ndim)
    axis = _axis(w, x)
    same = [other for other in w.variables if w.scope[other].shape == x.shape]
    pieces = [name, *(w.pick(*same) for _ in range(w.pick(0, 1, 1, 2)))]
    pieces[-1] += w.pick("", "", " * 2", "[::-1]")
    function = w.pick("concat", "concat", "stack")
    if function == "concat" and w.chance(0.6):
        shape = list(x.shape)
        shape[axis] = w.pick(0, 1, *w.extents)
        pieces.insert(w.random.randint(0, len(pieces)), w.fresh(shape))
    w.define(f"rl.{function}([{', '.join(pieces)}], axis={axis})")


@move(2)
def pad(w):
    name, x = w.variable(lambda x: x.ndim)
    widths = tuple((w.pick(0, 0, 1, 2, 5), w.pick(0, 0, 1, 3)) for _ in x.shape)
    mode = w.pick(
        "", "", ", constant_values=1", ", mode='edge'", ", mode='reflect'", ", mode='wrap'"
    )
    w.define(f"rl.pad({name}, {widths}{mode})")


@move(2)
def replicate(w):
    name, x = w.variable(lambda x: x.ndim)
    options = [
        f"roll({name}, {w.random.randint(-9, 9)}, axis={_axis(w, x)})",
        f"tile({name}, {tuple(w.pick(1, 2) for _ in x.shape)})",
        f"repeat({name}, {w.pick(2, 3)}, axis={_axis(w, x)})",
        *(f"{half}({name}, k={w.pick(-1, 0, 2)})" for half in ("tril", "triu") if x.ndim > 1),
    ]
    w.define(f"rl.{w.pick(*options)}")


@move(3)
def gather(w):
    name, x = w.variable()
    w.define(f"{name}[{_advanced_key(w, x, masks=w.style is Style.ANY)}]")


@move(2)
def take(w):
    name, x = w.variable()
    axis, count = _axis(w, x), w.random.randint(1, 9)
    shape = list(x.shape)
    shape[axis] = count
    function, shape = w.pick(("take", (count,)), ("take_along_axis", shape))
    w.define(f"rl.{function}({name}, {_indices(w, shape, x.shape[axis])}, axis={axis})")


@move(1)
def index_add(w):
    name, x = w.number()
    axis, shape = _axis(w, x), list(x.shape)
    shape[axis] = w.pick(*w.extents)
    indices, values = _indices(w, (shape[axis],), x.shape[axis]), w.fresh(shape, x.dtype.name)
    w.define(f"rl.index_add({name}, {axis}, {indices}, {values})")


@move(7)
def assign(w):
    name, x = _writable(w)
    advanced = w.chance(0.3)
    key = _advanced_key(w, x, masks=w.style is Style.ANY) if advanced else _basic_key(w, x)
    shape = eval(f"{name}[{key}]", w.scope).shape
    value = _operand(w, x, shape, x.dtype.name)
    if w.chance(0.2):
        value = f"{name}[{key}]" + w.pick("[::-1]", " * 2")
    w.do(f"{name}[{key}] {w.pick('=', '=', '=', '+=', '*=')} {value}")


@move(1)
def shift(w):
    name, x = _writable(w)
    before = ":, " * (_axis(w, x) % x.ndim)
    target, source = w.random.sample(["1:", ":-1"], 2)
    w.do(f"{name}[{before}{target}] {w.pick('=', '-=')} {name}[{before}{source}]")


@move(4)
def update(w):
    name, x = _writable(w)
    signs = ["+=", "-=", "*="] + ([] if w.smooth else ["/="])
    signs += (
        ["//=", "%=", "&=", "|=", "^=", "<<=", ">>="] if x.dtype.name in (*INTEGERS, "bool") else []
    )
    value = (
        f"rl.flip({name}, axis=None)" if w.chance(0.15) else _operand(w, x, x.shape, x.dtype.name)
    )
    w.do(f"{name} {w.pick(*signs)} {value}")


@move(8)
def reduce(w):
    name, x = w.number()
    function = w.pick("sum", "sum", "sum", "mean", "max", "min", "prod")
    axes = _axes(w, x)
    if not w.smooth and w.chance(0.25):
        function = w.pick("any", "all", *(() if isinstance(axes, tuple) else ("argmax", "argmin")))
    w.define(f"rl.{function}({name}, axis={axes}, keepdims={w.chance(0.5)})")


@move(4)
def normalise(w):
    name, x = w.number(lambda x: x.ndim)
    formula = w.pick(*ROWS)
    other = w.partner(x.shape) if "{y}" in formula else None
    w.define(formula.format(x=name, y=other, over=f"axis={_axes(w, x)}, keepdims=True"))


@move(2)
def cumulate(w):
    name, x = w.number()
    function = w.pick("cumulative_sum", "cumulative_sum", "cumulative_prod")
    w.define(f"rl.{function}({name}, axis={_axis(w, x)}, include_initial={w.chance(0.2)})")


@move(1)
def sort(w):
    name, x = w.number(lambda x: x.dtype.kind != "b")
    w.define(f"rl.{'sort' if w.smooth else w.pick('sort', 'argsort')}({name}, axis={_axis(w, x)})")


@move(6)
def matmul(w):
    name, x = w.number(lambda x: x.ndim)
    on_left, width = w.chance(0.6), w.pick(*w.extents, w.random.randint(1, 70))
    depth = x.shape[-1 if on_left or x.ndim == 1 else -2]
    need(x.size // max(depth, 1) * width <= w.limit)
    if x.ndim > 1 and w.chance(0.2):
        other = f"rl.moveaxis({name}, -1, -2)"
        need(x.size // max(depth, 1) * max(x.shape[-2:]) <= w.limit)
    elif w.chance(0.15):
        other = w.fresh((depth,))
    else:
        lead = tuple(w.pick(1, n) for n in x.shape[:-2]) if w.chance(0.5) else ()
        transposed = w.chance(0.3)
        other = w.fresh(lead + ((depth, width) if on_left != transposed else (width, depth)))
        other = f"rl.moveaxis({other}, -1, -2)" if transposed else other
    w.define(f"{name} @ {other}" if on_left else f"{other} @ {name}")


@move(3)
def einsum(w):
    name, x = w.number()
    lengths, term = {}, ""
    for label, length in zip("abcde", x.shape, strict=False):
        twins = [other for other in lengths if lengths[other] == length]
        label = w.pick(*twins) if twins and w.chance(0.3) else label
        lengths[label], term = length, term + label
    lengths |= {label: w.pick(*w.extents) for label in "xy"}
    terms, names = [term], [name]
    for _ in range(w.pick(0, 1, 1, 1, 2)):
        terms.append(
            "".join(w.random.sample(list(lengths), w.random.randint(1, min(3, len(lengths)))))
        )
        names.append(w.fresh([lengths[label] for label in terms[-1]]))
    used = sorted(set("".join(terms)))
    need(math.prod(lengths[label] for label in used) <= 30 * w.limit)
    output = "".join(w.random.sample(used, w.random.randint(0, len(used))))
    w.define(f"rl.einsum('{','.join(terms)}->{output}', {', '.join(names)})")


@move(3)
def read(w):
    w.do(f"check({w.variable()[0]})")


@move(3)
def store(w):
    first, second = w.variable()[0], w.variable()[0]
    w.do(w.pick(f"{first}.materialize()", f"{first}.cache()", f"rl.materialize({first}, {second})"))


@move(4)
def drop(w):
    w.do(f"del {w.pick(*w.variables[:-1])}")
