"""The kinds of line that a program is made of."""

from tests.programs.moves import arrangement, pointwise, subscripts, sums
from tests.programs.moves.choices import MOVES
from tests.programs.writer import Writer

__all__ = ["MOVES", "arrangement", "compose", "pointwise", "subscripts", "sums"]


def compose(seed, style):
    """The writer of program number `seed`, with its lines done."""
    w = Writer(seed, style)
    w.fresh(w.shape(w.pick(1, 1, 2, 2, 2, 2, 3, 3, 4), including=w.extents[:1]))
    # Leaving some moves out makes programs that are dense in the others.
    weights = [weight * w.pick(0.05, 1, 1, 3) for weight in MOVES.values()]
    length = w.pick(2, 3, 4, 5, 6, 8, 10, 14)
    for chosen in w.random.choices(list(MOVES), weights, k=10 * length):
        w.attempt(chosen)
        if len(w.moves) == length:
            break
    w.finish()
    return w
