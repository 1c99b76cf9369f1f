"""Moves that rearrange elements, and moves that only read, store or drop a value."""

import math

from tests.programs.moves.choices import move, pick_axes, pick_axis


@move(5)
def rearrange(w):
    name, x = w.variable(lambda x: x.ndim)
    options = [
        f"permute_dims({name}, {tuple(w.random.sample(range(x.ndim), x.ndim))})",
        f"moveaxis({name}, {pick_axis(w, x)}, {pick_axis(w, x)})",
        f"flip({name}, axis={pick_axes(w, x)})",
        f"expand_dims({name}, axis={pick_axis(w, x)})",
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
            part = w.pick(*(n for n in (*range(1, 71), *w.extents) if n and shape[at] % n == 0))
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
    axis = pick_axis(w, x)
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
        f"roll({name}, {w.random.randint(-9, 9)}, axis={pick_axis(w, x)})",
        f"tile({name}, {tuple(w.pick(1, 2) for _ in x.shape)})",
        f"repeat({name}, {w.pick(2, 3)}, axis={pick_axis(w, x)})",
        *(f"{half}({name}, k={w.pick(-1, 0, 2)})" for half in ("tril", "triu") if x.ndim > 1),
    ]
    w.define(f"rl.{w.pick(*options)}")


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
