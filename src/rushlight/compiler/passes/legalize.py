"""Keeping the compiler's own choice of dtypes to those that the target has instructions for.

A dtype that the user chose is never changed. A back end emulates what its device lacks.
"""

from __future__ import annotations

from rushlight.compiler.ir.kernels import FOR_TOTAL, Body, steps_of
from rushlight.compiler.target import Target
from rushlight.ir.dtypes import float32, float64


def legalized(body: Body, target: Target) -> Body:
    """`body`, with float32 for the totals of narrower sums if float64 would be emulated.

    A back end must compensate the rounding of such a total. Products, scans and scatters keep their
    float64, since they are seldom where the time goes.
    """
    if target.has_float64:
        return body
    steps = list(body)
    for at in steps_of(body, "reduce"):
        (term,) = body[at].args
        is_ours = body[term].detail == FOR_TOTAL and body[term].dtype is float64
        readers = [x for x in body if term in x.args]
        is_read_narrow = all(x.op == "cast" for x in body if at in x.args)
        if is_ours and is_read_narrow and readers == [body[at]] and body[at].detail == "add":
            steps[term], steps[at] = (body[n]._replace(dtype=float32) for n in (term, at))
    return tuple(steps)
