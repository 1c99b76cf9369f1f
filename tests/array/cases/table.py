"""What a row of the table of operation cases holds. `test_operations.py` runs the rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

import rushlight as rl

BOOL = (rl.bool,)
SIGNED = (rl.int8, rl.int16, rl.int32, rl.int64)
INTEGERS = (*SIGNED, rl.uint8, rl.uint16, rl.uint32, rl.uint64)
WIDE_FLOATS = (rl.float32, rl.float64)
FLOATS = (*WIDE_FLOATS, rl.float16, rl.bfloat16)
COMPLEX = (rl.complex64, rl.complex128)
INEXACT = FLOATS + COMPLEX
REAL = FLOATS + INTEGERS
NUMERIC = REAL + COMPLEX
ANY = NUMERIC + BOOL

# These lay the same values out differently, so they suit every operation.
STRIDED = ("transposed", "stepped")
# These change the inputs: the first axis repeats, every length of 3 becomes 0, or all axes go.
# Where the oracle then raises, the operation must raise too.
LAYOUTS = (*STRIDED, "broadcast", "empty", "0-d")


@dataclass(frozen=True)
class Input:
    """Values drawn evenly from `[low, high]` and passed through `prepare`.

    With a `dtype` of its own, as indices have, it ignores the dtype under test.
    """

    shape: tuple[int, ...]
    low: float = -4
    high: float = 4
    dtype: rl.DType | None = None
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray

    def sample(self, rng, dtype, shape):
        dtype = self.dtype or dtype
        if dtype is rl.bool:
            values = rng.random(shape) < 0.5
        elif dtype.is_integer:
            low = math.ceil(max(self.low, 0) if dtype.kind == "unsigned" else self.low)
            values = rng.integers(low, math.floor(self.high), shape, endpoint=True)
        else:
            values = rng.uniform(self.low, self.high, shape)
            if dtype.is_complex:
                values = values + 1j * rng.uniform(self.low, self.high, shape)
        return np.asarray(self.prepare(np.asarray(values))).astype(dtype.numpy)


@dataclass(frozen=True)
class Case:
    name: str
    label: str
    ours: Callable
    oracle: Callable
    inputs: tuple[Input, ...]
    dtypes: tuple[rl.DType, ...]
    layouts: tuple[str, ...]
    differentiable: bool
    gives: rl.DType | None
    slack: float

    def __str__(self):
        return f"{self.name}[{self.label}]" if self.label else self.name


def case(
    name,
    oracle,
    *inputs,
    ours=None,
    label="",
    dtypes=FLOATS,
    layouts=LAYOUTS,
    differentiable=True,
    gives=None,
    slack=1,
    **options,
):
    """A row for the public function `name`, such as "sum" or "linalg.solve".

    `inputs` are `Input`s or shapes. `ours`, by default that function, and `oracle` take them and
    `options`, and return an array or a sequence of arrays. The oracle sees floats as float64 and
    complex numbers as complex128. Its integer and boolean dtypes are expected as they are, and its
    floating ones in the precision under test (float32 for integers), unless `gives` names another.

    The first of `dtypes` is used for the layouts. Gradients are checked to second order in float64
    and complex128, where `dtypes` has them. `slack` multiplies the tolerances.
    """
    ours = ours or (lambda *args, **kwargs: attrgetter(name)(rl)(*args, **kwargs))
    return Case(
        name,
        label or ",".join(f"{key}={value}" for key, value in options.items()).replace(" ", ""),
        partial(ours, **options),
        partial(oracle, **options),
        tuple(x if isinstance(x, Input) else Input(x) for x in inputs),
        tuple(dtypes),
        tuple(layouts),
        differentiable,
        gives,
        slack,
    )
