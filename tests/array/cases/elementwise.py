"""Functions of each element."""

import numpy as np

import rushlight as rl
from tests.array.cases.table import (
    ANY,
    BOOL,
    COMPLEX,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMERIC,
    REAL,
    Input,
    case,
)

# Longer than one vector, and no multiple of one.
X, ROW = (3, 19), (19,)
POSITIVE, UNIT = Input(X, 0.5, 4), Input(X, -0.9, 0.9)
WHOLE = Input(X, prepare=np.round)


def with_specials(x):
    if x.dtype.kind in "fc" and x.size > 3:
        x.flat[:4] = [np.nan, np.inf, -np.inf, -0.0]
    return x


SPECIAL = Input(X, prepare=with_specials)


def like_numpy(names, *inputs, **options):
    return [case(name, getattr(np, name), *inputs, **options) for name in names.split()]


CASES = [
    *like_numpy("add multiply", X, ROW, dtypes=ANY),
    *like_numpy("subtract", X, ROW, dtypes=NUMERIC),
    *like_numpy("divide", ROW, POSITIVE, dtypes=NUMERIC),
    *like_numpy("floor_divide remainder", X, Input(ROW, 1, 3), dtypes=REAL),
    *like_numpy("maximum minimum", X, ROW, dtypes=REAL + BOOL),
    *like_numpy("atan2 hypot logaddexp", X, ROW, dtypes=REAL),
    *like_numpy("copysign", X, ROW),
    *like_numpy("nextafter", X, ROW, differentiable=False),
    *like_numpy("pow", POSITIVE, Input(ROW, 0, 3), dtypes=NUMERIC),
    *(
        case(
            "pow",
            lambda x, p=p: x**p,
            POSITIVE,
            ours=lambda x, p=p: x**p,
            label=str(p),
            dtypes=INEXACT,
        )
        for p in (2, 3, 0.5, -1, 1.5)
    ),
    *like_numpy(
        "equal not_equal", WHOLE, Input(ROW, prepare=np.round), dtypes=ANY, differentiable=False
    ),
    *like_numpy(
        "less less_equal greater greater_equal",
        WHOLE,
        Input(ROW, prepare=np.round),
        dtypes=REAL + BOOL,
        differentiable=False,
    ),
    *like_numpy(
        "logical_and logical_or logical_xor",
        WHOLE,
        ROW,
        dtypes=BOOL + NUMERIC,
        differentiable=False,
    ),
    *like_numpy("logical_not", WHOLE, dtypes=BOOL + NUMERIC, differentiable=False),
    *like_numpy("bitwise_and bitwise_or bitwise_xor", X, ROW, dtypes=INTEGERS + BOOL),
    *like_numpy("bitwise_invert", X, dtypes=INTEGERS + BOOL),
    *like_numpy("bitwise_left_shift bitwise_right_shift", X, Input(ROW, 0, 70), dtypes=INTEGERS),
    *like_numpy("positive negative abs sign square real conj round", X, dtypes=NUMERIC),
    *like_numpy("imag", X, dtypes=COMPLEX),
    *like_numpy("floor ceil trunc", X, dtypes=REAL),
    *like_numpy("round", Input(X, -90, 90), dtypes=(rl.float64, rl.int32), decimals=-1),
    *like_numpy("round", X, dtypes=(rl.float64, rl.float32), decimals=2),
    *like_numpy("isnan isinf isfinite", SPECIAL, dtypes=ANY, differentiable=False),
    *like_numpy("signbit", SPECIAL, dtypes=REAL, differentiable=False),
    *like_numpy("nan_to_num", SPECIAL, dtypes=NUMERIC, nan=1, posinf=7, neginf=-7),
    *like_numpy("exp expm1 sin cos atan sinh cosh tanh asinh", X, dtypes=NUMERIC),
    *like_numpy("sqrt log log1p log2 log10", POSITIVE, dtypes=NUMERIC),
    *like_numpy("tan asin acos atanh", UNIT, dtypes=INEXACT),
    *like_numpy("acosh", Input(X, 1.1, 4), dtypes=NUMERIC),
    case("reciprocal", lambda x: 1 / x, POSITIVE, dtypes=NUMERIC),
    case("rsqrt", lambda x: 1 / np.sqrt(x), POSITIVE, dtypes=NUMERIC),
    case("relu", lambda x: np.maximum(x, 0), X, dtypes=REAL),
    *like_numpy("clip", X, Input(ROW, 0, 1), Input(X, 2, 3), dtypes=REAL),
    *like_numpy("clip", X, dtypes=REAL, min=1, max=3),
    *like_numpy("isclose allclose", SPECIAL, SPECIAL, differentiable=False, atol=2, rtol=0.25),
    *like_numpy("isclose", SPECIAL, SPECIAL, dtypes=ANY, differentiable=False, equal_nan=True),
    case("where", np.where, Input(X, dtype=rl.bool), X, ROW, dtypes=ANY),
    case(
        "astype",
        lambda x: x.astype(np.int16),
        X,
        ours=lambda x: rl.astype(x, rl.int16),
        dtypes=REAL + BOOL,
        differentiable=False,
        label="int16",
    ),
    case(
        "astype",
        lambda x: x + 0j,
        X,
        ours=lambda x: rl.astype(x, rl.complex128),
        dtypes=FLOATS,
        gives=rl.complex128,
        label="complex128",
    ),
]
