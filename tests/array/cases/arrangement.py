"""Creating, rearranging and indexing."""

import numpy as np

import rushlight as rl
from tests.array.cases.table import ANY, NUMERIC, STRIDED, Input, case

X, MATRIX = (3, 4, 5), (3, 4)
# Moving elements depends on their width at most.
WIDTHS = (rl.float32, rl.float64, rl.bfloat16, rl.int8, rl.bool, rl.complex128)


def same(name, *inputs, call=None, dtypes=WIDTHS, **options):
    """A function that NumPy has too. `call(xp, *inputs)` uses it from either namespace."""
    if call is None:
        return case(name, getattr(np, name), *inputs, dtypes=dtypes, **options)
    return case(
        name,
        lambda *xs: call(np, *xs),
        *inputs,
        ours=lambda *xs: call(rl, *xs),
        dtypes=dtypes,
        **options,
    )


def made(name, *args, **options):
    return same(
        name,
        call=lambda xp: getattr(xp, name)(*args, **options),
        dtypes=[rl.float32],
        label=str(args).replace(" ", ""),
    )


def indices(shape, length):
    return Input(shape, -length, length - 1, dtype=rl.int64)


def scattered(x, index, source, add):
    result = x.copy()
    for place in np.ndindex(index.shape):
        target = (place[0], index[place])
        result[target] = source[place] + (result[target] if add else 0)
    return result


def index_added(x, index, source):
    result = x.copy()
    np.add.at(result, (slice(None), index), 2 * source)
    return result


def written(key):
    def write(xp, x, value, *arrays):
        x = x.copy()
        x[key(*arrays)] = value
        return x

    return write


CASES = [
    made("zeros", (2, 3)),
    made("ones", 4),
    made("full", (2, 3), 1.5),
    made("full", (2,), -7),
    made("arange", 5),
    made("arange", 9, -4, -3),
    made("arange", 0.5, 2, 0.25),
    made("linspace", -1, 2, 7),
    made("linspace", 0, 1j, 4, endpoint=False),
    made("eye", 3, 5, k=1),
    case("empty", lambda: np.zeros((2, 3)), ours=lambda: rl.empty((2, 3)), dtypes=[rl.float32]),
    case("empty_like", np.zeros_like, X, dtypes=ANY, differentiable=False),
    same("zeros_like", X, dtypes=ANY, differentiable=False),
    same("ones_like", X, dtypes=ANY, differentiable=False),
    same("full_like", X, dtypes=ANY, differentiable=False, fill_value=3),
    same("linspace", (3,), (3,), dtypes=(rl.float32, rl.float64), num=4),
    case("tensor", np.array, X, dtypes=ANY, differentiable=False),
    same("asarray", MATRIX, MATRIX, call=lambda xp, a, b: xp.asarray([a, b])),
    case(
        "from_dlpack",
        np.array,
        X,
        ours=lambda x: rl.from_dlpack(x.numpy()),
        dtypes=(rl.float32, rl.uint16, rl.bool, rl.complex64),
        differentiable=False,
    ),
    same("tril", X, k=1),
    same("triu", X, k=-1),
    same("meshgrid", (3,), (4,), (2,)),
    same("meshgrid", (3,), (4,), indexing="ij"),
    same("reshape", X, shape=(-1, 10)),
    case(
        "flatten",
        lambda x: x.reshape(len(x), 20),
        X,
        ours=lambda x: rl.flatten(x, 1),
        dtypes=WIDTHS,
    ),
    same("permute_dims", X, axes=(2, 0, -2)),
    same("swapaxes", X, axis1=0, axis2=-1),
    same("matrix_transpose", X),
    same("moveaxis", X, call=lambda xp, x: xp.moveaxis(x, (0, 2), (2, 1))),
    same("expand_dims", X, axis=(0, -1)),
    same("squeeze", (3, 1, 4, 1)),
    same("squeeze", (3, 1, 4, 1), axis=1),
    same("flip", X, axis=(0, 2)),
    same("broadcast_to", (3, 1), shape=(2, 3, 4)),
    same("broadcast_arrays", (3, 1), (4,)),
    same("concat", X, (3, 2, 5), call=lambda xp, a, b: xp.concat([a, b, a], axis=1)),
    same("concat", X, (2,), call=lambda xp, a, b: xp.concat([a, b], axis=None), label="flat"),
    same("stack", X, X, call=lambda xp, a, b: xp.stack([a, b], axis=-1)),
    same("unstack", X, axis=1),
    same("split", X, indices_or_sections=2, axis=1),
    same("split", X, indices_or_sections=[1, -1, 9], axis=2),
    same("array_split", X, indices_or_sections=3, axis=2),
    same("roll", X, shift=7),
    same("roll", X, shift=(1, -2), axis=(0, 2)),
    same("tile", MATRIX, call=lambda xp, x: xp.tile(x, (2, 1, 3))),
    same("repeat", MATRIX, call=lambda xp, x: xp.repeat(x, 2)),
    same("repeat", MATRIX, Input((4,), 0, 3, rl.int64), axis=1),
    same("pad", MATRIX, pad_width=((1, 2), (0, 3)), layouts=(*STRIDED, "broadcast", "empty")),
    same("pad", MATRIX, pad_width=2, constant_values=(1, 2)),
    *(same("pad", MATRIX, pad_width=(2, 9), mode=mode) for mode in ("edge", "reflect", "wrap")),
    same("take", X, indices((2, 3), 4), axis=1),
    same("take", X, indices((7,), 60), layouts=STRIDED),
    same("take_along_axis", X, indices((3, 6, 1), 4), axis=1),
    case(
        "dynamic_slice",
        lambda x, i: x[:, i : i + 2],
        X,
        Input((), 0, 2, rl.int32),
        ours=lambda x, i: rl.dynamic_slice(x, i, 2, axis=1),
        dtypes=WIDTHS,
    ),
    case(
        "scatter",
        lambda *xs: scattered(*xs, add=False),
        MATRIX,
        indices((2, 6), 4),
        (3, 7),
        ours=lambda x, i, s: rl.scatter(x, 1, i, s),
        dtypes=WIDTHS[:4],
        layouts=STRIDED,
    ),
    case(
        "scatter_add",
        lambda *xs: scattered(*xs, add=True),
        MATRIX,
        indices((3, 6), 4),
        (3, 6),
        ours=lambda x, i, s: rl.scatter_add(x, 1, i, s),
        dtypes=ANY,
        layouts=(*STRIDED, "broadcast", "empty"),
    ),
    case(
        "index_add",
        index_added,
        X,
        indices((6,), 4),
        (3, 6, 5),
        ours=lambda x, i, s: rl.index_add(x, 1, i, s, alpha=2),
        dtypes=NUMERIC,
    ),
    same("getitem", X, call=lambda xp, x: x[1:, None, ::-2, 3], label="basic"),
    same(
        "getitem",
        X,
        indices((2, 1), 3),
        indices((6,), 5),
        call=lambda xp, x, i, j: x[i, 1:, j],
        label="arrays",
        layouts=STRIDED,
    ),
    same("getitem", X, Input((4, 5), dtype=rl.bool), call=lambda xp, x, m: x[:, m], label="mask"),
    same("setitem", X, (2,), call=written(lambda: np.s_[1:, ::-2, 3:]), label="basic"),
    same(
        "setitem", X, (9, 5), indices((9,), 4), call=written(lambda i: np.s_[:, i]), label="repeats"
    ),
    same("setitem", X, (5,), Input(MATRIX, dtype=rl.bool), call=written(lambda m: m), label="mask"),
]
