"""Moves that combine many elements: reductions, contractions and windows."""

import math

from tests.programs.bounds import need
from tests.programs.extents import by_case, each
from tests.programs.moves.choices import move, pick_axes, pick_axis
from tests.programs.samples import is_float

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


@move(8)
def reduce(w):
    name, x = w.number()
    function = w.pick("sum", "sum", "sum", "mean", "max", "min", "prod")
    axes = pick_axes(w, x)
    if not w.smooth and w.chance(0.25):
        function = w.pick("any", "all", *(() if isinstance(axes, tuple) else ("argmax", "argmin")))
    w.define(f"rl.{function}({name}, axis={axes}, keepdims={w.chance(0.5)})")


@move(4)
def normalise(w):
    name, x = w.number(lambda x: x.ndim)
    formula = w.pick(*ROWS)
    other = w.partner(x.shape) if "{y}" in formula else None
    w.define(formula.format(x=name, y=other, over=f"axis={pick_axes(w, x)}, keepdims=True"))


@move(2)
def cumulate(w):
    name, x = w.number()
    function = w.pick("cumulative_sum", "cumulative_sum", "cumulative_prod")
    w.define(f"rl.{function}({name}, axis={pick_axis(w, x)}, include_initial={w.chance(0.2)})")


@move(1)
def sort(w):
    name, x = w.number(lambda x: x.dtype.kind != "b")
    axis = pick_axis(w, x)
    count = each(min, x.shape[axis], 3)
    options = [
        f"sort({name}, axis={axis})",
        f"topk({name}, {count}, {axis})[0]",
    ]
    w.define("rl." + w.pick(*options, *([] if w.smooth else [f"argsort({name}, axis={axis})"])))


def _factor(w, shape, dtype=None):
    """An operand of exactly `shape`: new, or an old one, perhaps broadcast, reversed or stepped."""
    if w.chance(0.5):
        return w.fresh(shape, dtype)
    if w.chance(0.2):
        return w.fresh((*shape[:-1], 2 * shape[-1]), dtype) + w.pick("[..., ::2]", "[..., ::-2]")
    need(math.prod(shape) <= w.limit)
    return f"rl.broadcast_to({w.partner(shape, dtype)}, {shape})"


@move(6)
def matmul(w):
    name, x = w.number(lambda x: x.ndim)
    on_left, width = w.chance(0.6), w.pick(*w.extents, w.random.randint(1, 70))
    depth = x.shape[-1 if on_left or x.ndim == 1 else -2]
    need(x.size // each(max, depth, 1) * width <= w.limit)
    if x.ndim > 1 and w.chance(0.2):
        other = f"rl.moveaxis({name}, -1, -2)"
        need(x.size // each(max, depth, 1) * each(max, *x.shape[-2:]) <= w.limit)
    elif w.chance(0.15):
        other = w.fresh((depth,))
    else:
        lead = tuple(w.pick(1, n) for n in x.shape[:-2]) if w.chance(0.5) else ()
        transposed = w.chance(0.3)
        other = _factor(w, lead + ((depth, width) if on_left != transposed else (width, depth)))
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
        names.append(_factor(w, tuple(lengths[label] for label in terms[-1])))
    used = sorted(set("".join(terms)))
    need(math.prod(lengths[label] for label in used) <= 30 * w.limit)
    output = "".join(w.random.sample(used, w.random.randint(0, len(used))))
    w.define(f"rl.einsum('{','.join(terms)}->{output}', {', '.join(names)})")


def _images(w):
    name, x = w.number(lambda x: is_float(x.dtype) and x.ndim > 1 and x.size)
    if x.ndim != 4 and w.chance(0.6):
        channels = w.pick(1, 2, 3, 6, 16, 17, 40)
        shape = [w.pick(1, 2, 3), channels, w.random.randint(1, 9), w.random.randint(1, 14)]
        for axis in w.random.sample(range(4), w.pick(1, 1, 2)):
            shape[axis] = each(lambda n: n if n < 18 else n % 17 + 1, w.pick(*w.extents))
        name = w.fresh(shape, x.dtype.name)
    elif x.ndim < 4:
        name = w.define(f"{name}[{'None, ' * (4 - x.ndim)}...]")
    return name, w.scope[name]


def _pair(w, *options):
    return w.pick(*options), w.pick(*options)


@move(3)
def convolve(w):
    name, x = _images(w)
    channels = x.shape[1]
    need(0 not in by_case(channels))
    groups = w.pick(1, 1, w.pick(*(n for n in (*range(1, 71), channels) if channels % n == 0)))
    filters = groups * w.pick(1, 2, *((5, 16, 33) if groups <= 2 else ()))
    need(x.size // channels * filters <= w.limit)
    weight = _factor(w, (filters, channels // groups, *_pair(w, 1, 2, 3, 3)), x.dtype.name)
    w.define(
        f"F.conv2d({name}, {weight}, stride={_pair(w, 1, 1, 2, 3)}, "
        f"padding={_pair(w, 0, 1, 1, 2)}, dilation={_pair(w, 1, 1, 1, 2)}, groups={groups})"
    )


@move(2)
def pool(w):
    name, size = _images(w)[0], _pair(w, 1, 2, 2, 3)
    stride, padding = w.pick(size, _pair(w, 1, 2, 3)), w.pick((0, 0), _pair(w, 0, 1))
    w.define(f"F.{w.pick('max', 'avg')}_pool2d({name}, {size}, {stride}, {padding})")
