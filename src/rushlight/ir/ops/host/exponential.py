"""The matrix exponential, by scaling, a Padé approximant and squaring."""

from __future__ import annotations

from math import comb, perm

import numpy as np

from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.host.solvers import Array, Stacked
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.movement import Concat, narrow, transpose, zeros
from rushlight.ir.ops.reductions import Sum
from rushlight.ir.primitive import Gradients, ResultType, Saves, primitive

# The approximant of this degree has all the digits of float64 up to this 1-norm (Higham, 2005).
_DEGREE, _REACH = 13, 5.37
_PADE = [comb(_DEGREE, k) / perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]


@primitive
class MatrixExponential(Stacked):
    """A matrix that is not finite gives NaN."""

    saves = Saves.INPUTS

    def result_type(self, a: Node) -> ResultType:
        return a.shape, a.dtype

    def compute(self, a: Array) -> Array:
        a = a.astype(np.promote_types(a.dtype, np.float64))
        norms = abs(a).sum(-2, keepdims=True).max(-1, keepdims=True, initial=0)
        is_finite = np.isfinite(norms)
        squarings = np.maximum(np.frexp(np.where(is_finite, norms, 0) / _REACH)[1], 0)
        a = np.where(is_finite, a, 0) * 0.5**squarings

        square, power = a @ a, np.eye(a.shape[-1])
        even, odd = _PADE[0] * power, _PADE[1] * power
        for k in range(2, _DEGREE, 2):
            power = power @ square if k > 2 else square
            even, odd = even + _PADE[k] * power, odd + _PADE[k + 1] * power
        odd = a @ odd
        result = np.linalg.solve(even - odd, even + odd)
        for done in range(squarings.max(initial=0)):
            result = np.where(done < squarings, result @ result, result)
        return np.where(is_finite, result, np.nan)

    def pullback(self, grad: Node, result: Node, a: Node) -> Gradients:
        # The exponential of `[[a, e], [0, a]]` has the derivative along `e` at its top right. That
        # is linear in `e`, which is scaled so that it causes no more squarings.
        rows, columns, order = a.ndim - 2, a.ndim - 1, a.shape[-1]
        size = Sum((rows, columns))(pw.absolute(detached(grad)))
        size = pw.cast(pw.where(pw.equal(size, 0), 1, size), grad.dtype)
        top = Concat(columns)(transpose(a), grad / size)
        bottom = Concat(columns)(zeros(a.shape, a), transpose(a))
        block = self(Concat(rows)(top, bottom))
        return (narrow(narrow(block, rows, 0, order), columns, order, order) * size,)
