"""The data that programs start from."""

import ml_dtypes
import numpy as np

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = {
    name: np.dtype(ml_dtypes.bfloat16 if name == "bfloat16" else name)
    for name in ("bool", *INTEGERS, *FLOATS)
}


def is_float(dtype):
    return dtype.name in FLOATS


def sample(seed, shape, dtype, style):
    """An array in one of these styles.

    "small" values are few, so they tie and their sums are exact. "normal" ones are everyday
    numbers, and "wild" ones cover the whole type and its edges. An integer gives valid indices into
    an axis of that length.
    """
    rng, dtype = np.random.default_rng(seed), DTYPES[dtype]
    if isinstance(style, int):
        values = rng.integers(-style if dtype.kind == "i" else 0, style, shape)
    elif dtype.kind == "b":
        values = rng.random(shape) < (0.5 if style != "wild" else rng.choice([0.02, 0.98]))
    elif style == "small":
        values = rng.integers(0 if dtype.kind == "u" else -4, 5, shape)
    elif style == "normal":
        values = rng.normal(size=shape) if is_float(dtype) else rng.integers(-100, 100, shape)
    else:
        values = (_wild_floats if is_float(dtype) else _wild_integers)(rng, shape, dtype)
    with np.errstate(all="ignore"):
        return np.array(values).astype(dtype)


def _wild_integers(rng, shape, dtype):
    info = np.iinfo(dtype)
    edges = np.array([info.min, info.max, 0, 1, info.bits, -1 if info.min else 2], dtype)
    anything = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
    return np.where(rng.random(shape) < 0.3, rng.choice(edges, shape), anything)


def _wild_floats(rng, shape, dtype):
    info = ml_dtypes.finfo(dtype)
    edges = [0, np.inf, np.nan, 0.5, 1, 2.5, info.max, info.tiny, info.smallest_subnormal, 2.0**31]
    anything = rng.uniform(1, 2, shape) * 2.0 ** rng.integers(-30, 70, shape)
    anything = np.where(rng.random(shape) < 0.6, rng.normal(size=shape) * 10, anything)
    edges = np.array([float(edge) for edge in edges])
    values = np.where(
        rng.random(shape) < rng.choice([0.02, 0.3]), rng.choice(edges, shape), anything
    )
    return values * rng.choice([-1.0, 1.0], shape)
