"""Special functions, with SciPy's names. Integers are taken as float32."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, overload

from rushlight.array.arguments import as_integer
from rushlight.compat.spellings import MisfitError, missing_function, spelled
from rushlight.ir.dtypes import DType, widened
from rushlight.ir.errors import DTypeError
from rushlight.ir.node import Node
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.composites.special import (
    BesselI,
    InverseErf,
    LogGamma,
    NormalQuantile,
    Polygamma,
)
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.movement import broadcast, reshape
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.reductions import Max, Sum
from rushlight.ir.shapes import broadcast_shapes, normalize_axes
from rushlight.tensors.operands import Operand, promoted, wrap
from rushlight.tensors.tensor import Tensor

# fmt: off
__all__ = [
    "digamma", "erf", "erfc", "erfinv", "expit", "gammaln", "i0", "i1", "logit", "logsumexp",
    "ndtr", "ndtri", "polygamma", "xlogy",
]
# fmt: on

# Beyond this, the powers in `polygamma` leave the range of float32 before its result does.
_HIGHEST_ORDER = 12

Axis = int | Sequence[int] | None


def _widened(operation: str, *operands: Operand) -> tuple[list[Node], DType]:
    """Real operands in the precision of their arithmetic, and the dtype of the result."""
    nodes = promoted(operation, *operands, inexact=True)
    dtype = nodes[0].dtype
    if dtype.is_complex:
        raise DTypeError(f"{operation} is not defined for {dtype}")
    return [cast(x, widened(dtype)) for x in nodes], dtype


def _of_each(operation: str, formula: Callable[[Node], Node], x: Operand) -> Tensor:
    (wide,), dtype = _widened(operation, x)
    return wrap(cast(formula(wide), dtype))


def erf(x: Operand, /) -> Tensor:
    """`2 / sqrt(pi)` times the integral of `exp(-t**2)` from 0 to `x`."""
    return wrap(pw.erf(*promoted("erf", x, inexact=True)))


def erfinv(x: Operand, /) -> Tensor:
    """The inverse of `erf`: infinite at -1 and 1, and NaN beyond them."""
    return _of_each("erfinv", InverseErf(), x)


def erfc(x: Operand, /) -> Tensor:
    """`1 - erf(x)`, accurate where that is small."""
    return wrap(pw.erfc(*promoted("erfc", x, inexact=True)))


def ndtr(x: Operand, /) -> Tensor:
    """The probability that a standard normal is below `x`."""
    return _of_each("ndtr", lambda wide: pw.erfc(wide * -math.sqrt(0.5)) * 0.5, x)


def ndtri(p: Operand, /) -> Tensor:
    """The inverse of `ndtr`: infinite at 0 and 1, and NaN beyond them."""
    return _of_each("ndtri", NormalQuantile(), p)


def gammaln(x: Operand, /) -> Tensor:
    """`log(abs(gamma(x)))`, where `gamma(n + 1)` is the factorial of `n`.

    >>> rl.special.gammaln(rl.tensor([1.0, 2.0, 0.0])).tolist()
    [0.0, 0.0, inf]
    """
    return _of_each("gammaln", LogGamma(), x)


def digamma(x: Operand, /) -> Tensor:
    """The derivative of `gammaln`."""
    return _of_each("digamma", Polygamma(0), x)


def polygamma(n: int, x: Operand, /) -> Tensor:
    """Derivative number `n` of `digamma`."""
    if not 0 <= (n := as_integer("polygamma", "n", n)) <= _HIGHEST_ORDER:
        raise ValueError(f"polygamma needs an order from 0 to {_HIGHEST_ORDER}; got {n}")
    return _of_each("polygamma", Polygamma(n), x)


def i0(x: Operand, /) -> Tensor:
    """The modified Bessel function of the first kind, of order 0."""
    return _of_each("i0", BesselI(0), x)


def i1(x: Operand, /) -> Tensor:
    """The derivative of `i0`."""
    return _of_each("i1", BesselI(1), x)


def expit(x: Operand, /) -> Tensor:
    """`1 / (1 + exp(-x))`, the logistic function."""
    (node,) = promoted("expit", x, inexact=True)
    if node.dtype.is_complex:
        raise DTypeError(f"expit is not defined for {node.dtype}")
    return wrap(pw.sigmoid(node))


def logit(x: Operand, /) -> Tensor:
    """`log(x / (1 - x))`, the inverse of `expit`."""
    (p,), dtype = _widened("logit", x)
    # From a quarter upwards `2p - 1` is exact, which keeps the digits around the zero at a half.
    # Near the ends, logarithms without a quotient keep the slope at 0 and 1 infinite.
    is_outer = pw.less(p, 0.25) | pw.less(0.75, p)
    odds = pw.where(is_outer, pw.log(p) - pw.log1p(-p), pw.log1p((p * 2 - 1) / (1 - p)))
    return wrap(cast(odds, dtype))


def xlogy(x: Operand, y: Operand, /) -> Tensor:
    """`x * log(y)`, but 0 where `x` is 0 and `y` is not NaN.

    >>> rl.special.xlogy(rl.tensor([0.0, 2.0]), rl.tensor([0.0, 1.0])).tolist()
    [0.0, 0.0]
    """
    (a, b), dtype = _widened("xlogy", x, y)
    broadcast_shapes("xlogy", a.shape, b.shape)
    unbounded = pw.less_equal(b, 0) | pw.equal(b, math.inf)
    return wrap(cast(a * pw.log(pw.where(pw.equal(a, 0) & unbounded, 1, b)), dtype))


@overload
def logsumexp(
    a: Operand,
    axis: Axis = ...,
    b: Operand | None = ...,
    keepdims: bool = ...,
    return_sign: Literal[False] = ...,
) -> Tensor: ...
@overload
def logsumexp(
    a: Operand,
    axis: Axis = ...,
    b: Operand | None = ...,
    keepdims: bool = ...,
    *,
    return_sign: Literal[True],
) -> tuple[Tensor, Tensor]: ...
@spelled
def logsumexp(
    a: Operand,
    axis: Axis = None,
    b: Operand | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`log(sum(b * exp(a), axis))` without overflow.

    With `return_sign`, it is the logarithm of the sum's magnitude, and the sum's sign.

    >>> rl.special.logsumexp(rl.tensor([1000.0, -1000.0])).item()
    1000.0
    """
    if isinstance(b, bool):
        raise MisfitError("logsumexp takes weights as b")
    (x, *weights), dtype = _widened("logsumexp", a, *(() if b is None else (b,)))
    x = broadcast(x, broadcast_shapes("logsumexp", x.shape, *(w.shape for w in weights)))
    axes = tuple(sorted(normalize_axes("logsumexp", axis, x.ndim)))

    shift: Node | float = 0.0
    if x.size:
        counted = pw.where(pw.equal(weights[0], 0), -math.inf, x) if weights else x
        largest = Max(axes)(detached(counted))
        shift = pw.where(pw.less(pw.absolute(largest), math.inf), largest, 0)
    terms = pw.exp(x - shift)
    total = Sum(axes)(pw.scale(weights[0], terms) if weights else terms)

    def finished(node: Node) -> Tensor:
        kept = tuple(n for i, n in enumerate(node.shape) if keepdims or i not in axes)
        return wrap(cast(reshape(node, kept), dtype))

    if return_sign:
        return finished(pw.log(pw.absolute(total)) + shift), finished(pw.sign(total))
    return finished(pw.log(total) + shift)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing_function(name, "special")
