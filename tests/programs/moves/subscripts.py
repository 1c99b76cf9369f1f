"""Moves that read and write through indices."""

import math

from tests.programs.bounds import need
from tests.programs.extents import each
from tests.programs.moves.choices import move, pick_axis, pick_operand
from tests.programs.samples import INTEGERS
from tests.programs.writer import Style, Variable


def _slice(w, length):
    ends = w.between(0, length), w.between(0, length)
    start, stop = each(min, *ends), each(max, *ends)
    stop += start == stop and w.chance(0.9)
    return w.pick(
        ":", ":", "1:", ":-1", "::2", "::-1", f"{start}:{stop}", f"{start}::3", f"{stop}::-2"
    )


def _basic_key(w, x):
    parts = []
    skipped = w.random.randint(0, x.ndim) if w.chance(0.25) else None
    for length in x.shape[: w.random.randint(1, 4)] if skipped is None else x.shape[skipped:]:
        parts += ["None"] * w.chance(0.1)
        if w.chance(0.25):
            parts.append(str(w.between(0, length - 1) - w.pick(0, length)))
        else:
            parts.append(_slice(w, length))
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
    return w.number(lambda x: x.is_writable)


@move(6)
def index(w):
    name, x = w.variable()
    w.define(f"{name}[{_basic_key(w, x)}]")


@move(3)
def gather(w):
    name, x = w.variable()
    w.define(f"{name}[{_advanced_key(w, x, masks=w.style is Style.ANY)}]")


@move(2)
def take(w):
    name, x = w.variable()
    axis, count = pick_axis(w, x), w.pick(w.random.randint(1, 9), w.pick(*w.extents))
    shape = list(x.shape)
    shape[axis] = count
    function, shape = w.pick(("take", (count,)), ("take_along_axis", shape))
    w.define(f"rl.{function}({name}, {_indices(w, shape, x.shape[axis])}, axis={axis})")


@move(1)
def index_add(w):
    name, x = w.number()
    axis, shape = pick_axis(w, x), list(x.shape)
    shape[axis] = w.pick(*w.extents)
    indices, values = _indices(w, (shape[axis],), x.shape[axis]), w.fresh(shape, x.dtype.name)
    w.define(f"rl.index_add({name}, {axis}, {indices}, {values})")


@move(7)
def assign(w):
    name, x = _writable(w)
    advanced = w.chance(0.3)
    key = _advanced_key(w, x, masks=w.style is Style.ANY) if advanced else _basic_key(w, x)
    shape = Variable.of(w.evaluate(f"{name}[{key}]")).shape
    value = pick_operand(w, x, shape, x.dtype.name)
    if w.chance(0.2):
        value = f"{name}[{key}]" + w.pick("[::-1]", " * 2")
    w.do(f"{name}[{key}] {w.pick('=', '=', '=', '+=', '*=')} {value}")


@move(3)
def shift(w):
    name, x = _writable(w)
    before = ":, " * (pick_axis(w, x) % x.ndim)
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
        f"rl.flip({name}, axis=None)"
        if w.chance(0.15)
        else pick_operand(w, x, x.shape, x.dtype.name)
    )
    w.do(f"{name} {w.pick(*signs)} {value}")


@move(1)
def scatter(w):
    name, x = w.number()
    axis, shape = pick_axis(w, x), list(x.shape)
    shape[axis] = w.pick(*w.extents)
    indices, values = _indices(w, shape, x.shape[axis]), w.fresh(shape, x.dtype.name)
    w.define(f"rl.scatter({name}, {axis}, {indices}, {values})")


@move(1)
def window(w):
    name, x = w.variable(lambda x: x.size)
    axis = pick_axis(w, x)
    length = w.between(1, x.shape[axis])
    start = f"{w.fresh((), 'int64', 'normal')} % {x.shape[axis] - length + 1}"
    w.define(f"rl.dynamic_slice({name}, {start}, {length}, axis={axis})")
