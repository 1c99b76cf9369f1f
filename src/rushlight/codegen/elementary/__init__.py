"""The elementary functions as inline vector code, for float32 and float64.

Each reduces its argument to a short interval, on which a polynomial stands for it. No lane's
result depends on another's, so a scalar and a vector give the same bits.
"""

from rushlight.codegen.elementary.algebraic import fmod, hypot
from rushlight.codegen.elementary.circular import acos, asin, atan, atan2, cos, sin, tan
from rushlight.codegen.elementary.error_function import erf, erfc
from rushlight.codegen.elementary.exponentials import cosh, exp, expm1, sigmoid, sinh, tanh
from rushlight.codegen.elementary.logarithms import (
    acosh,
    asinh,
    atanh,
    log,
    log1p,
    log2,
    log10,
    power,
)

__all__ = [
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "cosh", "erf", "erfc", "exp",
    "expm1", "fmod", "hypot", "log", "log1p", "log2", "log10", "power", "sigmoid", "sin", "sinh",
    "tan", "tanh",
]  # fmt: skip
