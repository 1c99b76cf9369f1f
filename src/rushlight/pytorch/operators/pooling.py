"""Pooling."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rushlight.array import api as rl
from rushlight.array.networks import primitives as neural
from rushlight.ir.shapes import Shape
from rushlight.nn.functional.pooling import adaptive, windows
from rushlight.pytorch.operators.products import per_axis
from rushlight.pytorch.operators.registry import Operands, pulled_back, rules
from rushlight.tensors.tensor import Tensor

Numbers = Sequence[int]


def _windows(
    rank: int,
    x: Tensor,
    size: Numbers,
    stride: Numbers,
    padding: Numbers,
    gaps: Numbers,
    ceil: bool,
) -> tuple[tuple[Shape, Shape, neural.Padding, Shape], Tensor]:
    """The geometry, and each window's positions in the flattened image. Padding is at -1."""
    size, stride, padding, gaps = (per_axis(n, rank) for n in (size, stride or size, padding, gaps))
    geometry = windows.window_geometry("max_pool", rank, x, size, stride, padding, gaps, ceil)
    places = windows.plane_positions(x, rank).astype(rl.int32)
    return geometry, neural.windows(places, *geometry, fill=-1)


def _max_pool(rank: int, x: Tensor, *settings: Any) -> tuple[Tensor, Tensor]:
    """The index is that of the last NaN, or else of the first winner."""
    (geometry, places), axes = _windows(rank, x, *settings), windows.last_axes(rank)
    least = -math.inf if x.dtype.is_float else rl.iinfo(x.dtype).min
    patches = neural.windows(x, *geometry, fill=least)
    peaks = rl.max(patches, axis=axes)
    won = (patches == peaks[(..., *[None] * rank)]) & (places >= 0)
    ranks = rl.where(rl.isnan(patches), ~places, rl.where(won, places, rl.iinfo(rl.int32).max))
    best = rl.min(ranks, axis=axes)
    return peaks, rl.where(best < 0, ~best, best)


def _max_pool_backward(rank: int, grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    (_, stride, padding, gaps), places = _windows(rank, x, *settings[:-1])
    within = (..., *[None] * rank)
    shares = rl.where(places == settings[-1].astype(rl.int32)[within], grad[within], 0)
    return neural.fold(shares, x.shape[-rank:], stride, padding, gaps)


def _avg_pool(
    rank: int, x: Tensor, size: Numbers, stride: Numbers, padding: Numbers, *settings: Any
) -> Tensor:
    size, stride, padding = (per_axis(n, rank) for n in (size, stride or size, padding))
    return windows.avg_pool(x, rank, size, stride, padding, *settings)


def _avg_pool_backward(rank: int, grad: Tensor, x: Tensor, *settings: Any) -> Tensor:
    return pulled_back(lambda x: _avg_pool(rank, x, *settings), grad, x)[0]


def _adaptive_avg_pool(rank: int, x: Tensor, size: Numbers) -> Tensor:
    return adaptive.adaptive_avg_pool(x, rank, tuple(size))


def _adaptive_avg_pool_backward(rank: int, grad: Tensor, x: Tensor) -> Tensor:
    return pulled_back(lambda x: _adaptive_avg_pool(rank, x, grad.shape[-rank:]), grad, x)[0]


def _adaptive_max_pool(rank: int, x: Tensor, size: Numbers) -> tuple[Tensor, Tensor]:
    peaks, first = adaptive.adaptive_max_pool(x, rank, tuple(size), True)
    marks = rl.where(rl.isnan(x), windows.plane_positions(x, rank), -1).astype(rl.float64)
    last_nan = adaptive.adaptive_max_pool(marks, rank, tuple(size), False).astype(rl.int64)
    return peaks, rl.where(last_nan < 0, first, last_nan)


def _adaptive_max_pool_backward(rank: int, grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    room = rl.flatten(rl.zeros_like(x), -rank)
    return rl.scatter_add(room, -1, *(rl.flatten(y, -rank) for y in (indices, grad))).reshape(
        x.shape
    )


for _rank in (2, 3):
    _table: dict[str, Callable[..., Any]] = {
        f"max_pool{_rank}d_with_indices": _max_pool,
        f"max_pool{_rank}d_with_indices_backward": _max_pool_backward,
        f"avg_pool{_rank}d": _avg_pool,
        f"avg_pool{_rank}d_backward": _avg_pool_backward,
        f"_adaptive_avg_pool{_rank}d": _adaptive_avg_pool,
        f"_adaptive_avg_pool{_rank}d_backward": _adaptive_avg_pool_backward,
        f"adaptive_max_pool{_rank}d": _adaptive_max_pool,
        f"adaptive_max_pool{_rank}d_backward": _adaptive_max_pool_backward,
    }
    rules({name: partial(x, _rank) for name, x in _table.items()}, Operands.WIDENED)
