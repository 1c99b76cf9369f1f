"""The register of moves, and the random choices that several of them make."""

from tests.programs.bounds import need
from tests.programs.samples import is_float

MOVES = {}


def move(weight):
    def register(function):
        MOVES[function] = weight
        return function

    return register


def pick_scalar(w, x):
    if x.dtype.kind == "b" and w.chance(0.7):
        return w.pick(True, False)
    if is_float(x.dtype) or w.chance(0.1):
        return w.pick(0.5, 2, -1.5, 0.1, 3.0, 1, *(() if w.smooth else (0.0, -0.0, 1e30)))
    return w.pick(0, 1, 2, 3, 7, -1, 64, 100)


def pick_operand(w, x, shape, dtype=None):
    return f"{pick_scalar(w, x)}" if w.chance(0.25) else w.partner(shape, dtype)


def pick_axis(w, x):
    need(x.ndim)
    return w.random.randrange(-x.ndim, x.ndim)


def pick_axes(w, x):
    if not x.ndim or w.chance(0.15):
        return None
    if w.chance(0.7):
        return w.pick(-1, pick_axis(w, x))
    return tuple(w.random.sample(range(x.ndim), w.random.randint(1, x.ndim)))
