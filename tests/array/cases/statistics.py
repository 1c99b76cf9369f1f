"""Reductions, searching, sorting, sets and products."""

from functools import partial

import numpy as np

import rushlight as rl
from tests.array.cases.table import ANY, BOOL, FLOATS, INTEGERS, NUMERIC, REAL, STRIDED, Input, case

X = (3, 4, 19)
NEAR_ONE = Input(X, 0.8, 1.25)
WHOLE = Input(X, prepare=np.round)
WITH_ZEROS = Input(
    (3, 5), 0.5, 2, prepare=lambda x: x * (np.arange(x.size) % 4 > 0).reshape(x.shape)
)
NOT_EMPTY = (*STRIDED, "broadcast", "0-d")


def same(name, *inputs, **options):
    return case(name, getattr(np, name), *inputs, **options)


def descending_order(x, axis):
    return np.argsort(-x.astype(float), axis=axis, stable=True)


def top_two(x, axis, largest):
    order = descending_order(x, axis) if largest else np.argsort(x, axis=axis, stable=True)
    first = np.take(order, [0, 1], axis=axis)
    return np.take_along_axis(x, first, axis), first


def in_float(function):
    return lambda x, **options: function(x.astype(float), **options)


def attended(q, k, v):
    weights = np.exp(q @ k.mT / np.sqrt(q.shape[-1]))
    return weights / weights.sum(-1, keepdims=True) @ v


def squashing_step(carries, slices, constants):
    state = rl.tanh(carries[0] * slices[0] + 1)
    return [state], [state]


def scanned(state, steps):
    (last,), (every,) = rl.scan(squashing_step, [state], [steps])
    return last, every


def looped(state, steps):
    states = [state := np.tanh(state * step + 1) for step in steps]
    return state, np.stack(states)


CASES = [
    case("attention", attended, *(Input((2, n, 4), -1, 1) for n in (5, 7, 7)), layouts=STRIDED),
    case("scan", looped, Input((3,), -1, 1), Input((5, 3), -1, 1), ours=scanned, layouts=STRIDED),
    same("sum", X, dtypes=ANY),
    same("sum", X, dtypes=ANY, axis=(0, 2), keepdims=True),
    same("sum", X, dtypes=ANY, axis=1),
    same("prod", NEAR_ONE, dtypes=ANY, axis=(0, 1)),
    same("prod", WITH_ZEROS, axis=1, label="zeros"),
    same("max", X, dtypes=REAL + BOOL, axis=2),
    same("min", X, dtypes=REAL + BOOL, axis=(1, 0)),
    same("mean", X, dtypes=ANY, axis=(0, -1)),
    same("var", X, dtypes=NUMERIC, axis=-1, correction=1),
    same("std", X, dtypes=NUMERIC, axis=(0, 1), keepdims=True),
    *(
        same(name, WHOLE, dtypes=BOOL + NUMERIC, differentiable=False, axis=(0,))
        for name in ("all", "any", "count_nonzero")
    ),
    same("cumulative_sum", X, dtypes=ANY, axis=1, include_initial=True),
    same("cumulative_sum", (19,), dtypes=ANY),
    same("cumulative_prod", NEAR_ONE, dtypes=ANY, axis=1, include_initial=True),
    same("cumulative_prod", WITH_ZEROS, axis=1, label="zeros"),
    same("diff", X, dtypes=ANY, n=2, axis=1),
    case(
        "diff",
        lambda x, y: np.diff(x, prepend=y),
        X,
        (3, 4, 2),
        ours=lambda x, y: rl.diff(x, prepend=y),
        label="prepend",
    ),
    same("cov", (4, 9), (9,), dtypes=NUMERIC, layouts=STRIDED),
    same("cov", (9, 4), rowvar=False, bias=True, layouts=STRIDED),
    same("bincount", Input((30,), 0, 6), dtypes=INTEGERS[:-1], minlength=4),
    same("bincount", Input((30,), 0, 6, rl.int64), (30,), label="weights"),
    same("argmax", WHOLE, dtypes=REAL + BOOL, differentiable=False, axis=2),
    same("argmin", WHOLE, dtypes=REAL + BOOL, differentiable=False, keepdims=True),
    same("nonzero", WHOLE, dtypes=ANY, differentiable=False),
    same("argwhere", WHOLE, dtypes=ANY, differentiable=False),
    *(
        same(
            "searchsorted",
            Input((9,), prepare=lambda x: np.sort(np.round(x))),
            WHOLE,
            dtypes=REAL,
            differentiable=False,
            layouts=(*STRIDED, "empty"),
            side=side,
        )
        for side in ("left", "right")
    ),
    same("sort", X, dtypes=REAL + BOOL, axis=1),
    same("argsort", WHOLE, dtypes=REAL + BOOL, differentiable=False, axis=2, stable=True),
    case(
        "argsort",
        descending_order,
        WHOLE,
        ours=partial(rl.argsort, descending=True),
        dtypes=REAL,
        differentiable=False,
        axis=1,
    ),
    case("topk", top_two, X, ours=partial(rl.topk, k=2), dtypes=REAL + BOOL, axis=2, largest=True),
    case("topk", top_two, X, ours=partial(rl.topk, k=2), dtypes=REAL, axis=1, largest=False),
    same("median", X, dtypes=REAL, axis=1),
    same("median", X, dtypes=REAL, layouts=NOT_EMPTY, keepdims=True),
    case(
        "quantile",
        in_float(np.quantile),
        X,
        dtypes=REAL,
        layouts=NOT_EMPTY,
        q=[0, 0.3, 1],
        axis=(0, 2),
    ),
    *(
        same("quantile", X, layouts=NOT_EMPTY, q=0.4, axis=2, method=method)
        for method in ("lower", "higher", "nearest", "midpoint")
    ),
    same("unique_all", WHOLE, dtypes=ANY, differentiable=False),
    same("unique_counts", WHOLE, dtypes=ANY, differentiable=False),
    same("unique_inverse", WHOLE, dtypes=ANY, differentiable=False),
    case("unique_values", np.unique, X, dtypes=ANY),
    same("isin", WHOLE, Input((3,), prepare=np.round), dtypes=ANY, differentiable=False),
    same("matmul", (3, 5), (5, 19), dtypes=ANY),
    same("matmul", (2, 3, 5), (5, 4), label="shared"),
    same("matmul", (2, 1, 4, 3), (5, 3, 2), label="batched"),
    same("matmul", (5,), (3, 5, 4), label="vector-first"),
    same("matmul", (3,), (3,), dtypes=FLOATS + INTEGERS, label="vectors"),
    same("tensordot", (3, 4, 5), (5, 2, 3), dtypes=NUMERIC, axes=((0, 2), (2, 0))),
    same("tensordot", (3, 4), (2,), axes=0),
    same("vecdot", X, (4, 1), dtypes=ANY, axis=-2),
]
