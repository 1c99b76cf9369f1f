"""Operators that make a tensor from a shape or from a few numbers."""

from __future__ import annotations

import math
from typing import Any

from rushlight.array import api as rl
from rushlight.array.chance.random import Generator, default_generator
from rushlight.ir.dtypes import DType, widened
from rushlight.ir.shapes import normalize_axis
from rushlight.ir.symbols import opaque
from rushlight.onnx.registry import operator
from rushlight.onnx.values import Array, Known, Value, as_number, lengths_of
from rushlight.tensors.tensor import Tensor


@operator("Shape", folds=False)
def shape_of(x: Array, *, start: int = 0, end: int | None = None) -> Known:
    lengths = x.shape[start:end]
    return lengths_of(x, lengths, (len(lengths),))


@operator("Size", folds=False)
def size_of(x: Array) -> Known:
    return lengths_of(x, (math.prod(x.shape),), ())


@operator("Identity", folds=False)
def identity(x: Value) -> Value:
    return x


@operator("ConstantOfShape")
def filled(shape: list[int], *, value: Known | None = None, device: str) -> Tensor:
    if value is None:
        return rl.zeros(tuple(shape), device=device)
    return rl.full(tuple(shape), as_number(value.tolist()), dtype=value.dtype, device=device)


@operator("Range")
def counted(
    start: Known, limit: Known, delta: Known, *, stash_type: int = 1, device: str
) -> Tensor:
    (first,), (end,), (step,), dtype = start.items, limit.items, delta.items, start.dtype
    count = _float_count(first, end, step, dtype) if dtype.is_float else -((first - end) // step)
    values = rl.arange(max(count, 0), dtype=widened(dtype), device=device)
    # Left as they are, plain positions are known to be in range.
    return (values if (first, step) == (0, 1) else values * step + first).astype(dtype)


@opaque
def _float_count(first: float, end: float, step: float, dtype: DType) -> int:
    """In the operands' own precision, where 0.3 / 0.1 may be exactly 3."""
    number = widened(dtype).numpy.type
    return math.ceil(float((number(end) - number(first)) / number(step)))


@operator("EyeLike")
def eye_like(x: Tensor, *, dtype: DType | None = None, k: int = 0) -> Tensor:
    rows, columns = x.shape
    return rl.eye(rows, columns, k=k, dtype=dtype or x.dtype, device=x.device)


@operator("OneHot", frozen=(2,))
def one_hot(indices: Tensor, depth: Any, values: Tensor, *, axis: int = -1) -> Tensor:
    count, axis = int(as_number(depth)), normalize_axis("OneHot", axis, indices.ndim + 1)
    places = rl.expand_dims(indices.astype(rl.int64), axis)
    classes = rl.arange(count, device=indices.device).reshape((count, *[1] * (indices.ndim - axis)))
    return rl.where((places == classes) | (places == classes - count), values[1], values[0])


@operator("RandomNormal", eager=True)
def normal(
    *,
    shape: list[int],
    dtype: DType = rl.float32,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: Generator = default_generator,
    device: str,
) -> Tensor:
    return seed.normal(mean, scale, tuple(shape), dtype=dtype, device=device)


@operator("RandomNormalLike", eager=True)
def normal_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: Generator = default_generator,
) -> Tensor:
    return seed.normal(mean, scale, x.shape, dtype=dtype or x.dtype, device=x.device)


@operator("RandomUniform", eager=True)
def uniform(
    *,
    shape: list[int],
    dtype: DType = rl.float32,
    low: float = 0.0,
    high: float = 1.0,
    seed: Generator = default_generator,
    device: str,
) -> Tensor:
    return seed.uniform(low, high, tuple(shape), dtype=dtype, device=device)


@operator("RandomUniformLike", eager=True)
def uniform_like(
    x: Tensor,
    *,
    dtype: DType | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: Generator = default_generator,
) -> Tensor:
    return seed.uniform(low, high, x.shape, dtype=dtype or x.dtype, device=x.device)


@operator("Dropout", since=10, eager=True)
def dropout(
    x: Tensor, ratio: Any = None, training_mode: Any = False, *, seed: Generator = default_generator
) -> tuple[Tensor, Tensor]:
    if not as_number(training_mode):
        return x, rl.ones_like(x, dtype=rl.bool)
    rate = 0.5 if ratio is None else as_number(ratio)
    if not 0 <= rate < 1:
        raise ValueError(f"Dropout needs a ratio in [0, 1); got {rate}")
    kept = seed.bernoulli(1 - rate, x.shape, device=x.device)
    return rl.where(kept, x * (1 / (1 - rate)), 0), kept


@operator("Dropout", eager=True)
def dropout_with_float_mask(x: Tensor, *, ratio: float = 0.5) -> tuple[Tensor, Tensor]:
    return x, rl.ones_like(x)
