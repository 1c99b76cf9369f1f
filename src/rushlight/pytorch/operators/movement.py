"""Views, and operators that only rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arrangement.manipulation import narrowed
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import promote
from rushlight.nn import functional as F
from rushlight.pytorch.operators.registry import (
    as_dtype,
    filled,
    number_like,
    positions,
    pulled_back,
    rule,
    rules,
)
from rushlight.tensors.tensor import Tensor


def _at(x: Tensor, dim: int, part: int | slice) -> tuple[Any, ...]:
    """The subscript that takes `part` of one axis. With the ellipsis it is always a view."""
    return *[slice(None)] * (dim % x.ndim), part, ...


def _with(x: Tensor, key: Any, value: Tensor) -> Tensor:
    x = x.copy()
    x[key] = as_dtype(value, x.dtype)
    return x


def _slice_scatter(x: Tensor, source: Tensor, dim: int, *bounds: int | None) -> Tensor:
    return _with(x, _at(x, dim, slice(*bounds)), source)


def _select_scatter(x: Tensor, source: Tensor, dim: int, index: int) -> Tensor:
    return _with(x, _at(x, dim, index), source)


rules(
    {
        "_unsafe_view view.default": lambda x, size: rl.reshape(x, tuple(size)),
        "flip": lambda x, dims: rl.flip(x, axis=tuple(dims)) if x.ndim else x,
        "permute": rl.permute_dims,
        "repeat": lambda x, repeats: rl.tile(x, tuple(repeats)),
        "select.int": lambda x, dim, index: x[_at(x, dim, index)],
        "select_backward": lambda g, size, *at: _select_scatter(filled(size, 0, g.dtype), g, *at),
        "select_scatter": _select_scatter,
        "slice.Tensor": lambda x, dim, *bounds: x[_at(x, dim, slice(*bounds))],
        "slice_backward": lambda g, size, *at: _slice_scatter(filled(size, 0, g.dtype), g, *at),
        "slice_scatter": _slice_scatter,
        "t": lambda x: x.mT if x.ndim == 2 else x,
        "transpose.int": lambda x, a, b: rl.swapaxes(x, a, b) if x.ndim else x,
        "tril": lambda x, k: rl.tril(x, k=k),
        "triu": lambda x, k: rl.triu(x, k=k),
        "unbind.int": lambda x, dim: rl.unstack(x, axis=dim),
        "unsqueeze": lambda x, dim: rl.expand_dims(x, axis=dim),
    }
)


@rule("expand")
def _expand(x: Tensor, size: Sequence[int], implicit: bool) -> Tensor:
    lengths = (*[1] * (len(size) - x.ndim), *x.shape)
    return rl.broadcast_to(
        x, tuple([n if m == -1 else m for n, m in zip(lengths, size, strict=True)])
    )


@rule("squeeze")
def _squeeze(x: Tensor, dims: int | Sequence[int] | None = None) -> Tensor:
    """Axes of other lengths than 1 stay."""
    named = range(x.ndim) if dims is None else [dims] if isinstance(dims, int) else dims
    return rl.squeeze(x, axis=tuple([dim for dim in named if x.ndim and x.shape[dim] == 1]))


@rule("split_with_sizes")
def _split(x: Tensor, sizes: Sequence[int], dim: int) -> list[Tensor]:
    starts = accumulate(sizes, initial=0)
    return [narrowed(x, dim % x.ndim, *piece) for piece in zip(starts, sizes, strict=False)]


@rule("cat.default")
def _concat(pieces: Sequence[Tensor], dim: int) -> Tensor:
    """An empty vector joins anything."""
    dtype = pieces[0].dtype
    for x in pieces:
        dtype = promote(dtype, x.dtype)
    kept = [as_dtype(x, dtype) for x in pieces if x.shape != (0,)]
    return rl.concat(kept, axis=dim) if kept else pieces[0]


@rule("diagonal.default")
def _diagonal(x: Tensor, offset: int, first: int, second: int) -> Tensor:
    x = rl.moveaxis(x, (first, second), (-2, -1))
    rows, columns = x.shape[-2:]
    row, column = max(-offset, 0), max(offset, 0)
    count = max(min(rows - row, columns - column), 0)
    flat = x.reshape((*x.shape[:-2], rows * columns))
    return flat[..., row * columns + column :: columns + 1][..., :count]


@rule("diagonal_scatter")
def _diagonal_scatter(x: Tensor, source: Tensor, offset: int, first: int, second: int) -> Tensor:
    along = positions(source.shape[-1])
    key = ..., along + max(-offset, 0), along + max(offset, 0)
    changed = _with(rl.moveaxis(x, (first, second), (-2, -1)), key, source)
    return rl.moveaxis(changed, (-2, -1), (first, second))


@rule("unfold")
def _unfold(x: Tensor, dim: int, size: int, step: int) -> Tensor:
    if not x.ndim:
        return x.reshape((1,))[:size]
    windows = neural.windows(rl.moveaxis(x, dim, -1), (size,), (step,), ((0, 0),), (1,))
    return rl.moveaxis(windows, -2, dim % x.ndim)


@rule("unfold_backward")
def _unfold_backward(grad: Tensor, shape: Sequence[int], *geometry: int) -> Tensor:
    return pulled_back(lambda x: _unfold(x, *geometry), grad, filled(shape, 0, grad.dtype))[0]


@rule("constant_pad_nd")
def _pad(x: Tensor, widths: Sequence[int], value: Any) -> Tensor:
    return F.pad(x, widths, value=number_like(value, x.dtype))


def _add_padding(name: str, mode: str) -> None:
    def forward(x: Tensor, widths: Sequence[int]) -> Tensor:
        return F.pad(x, widths, mode)

    def backward(grad: Tensor, x: Tensor, widths: Sequence[int]) -> Tensor:
        return pulled_back(lambda x: forward(x, widths), grad, x)[0]

    for rank in (1, 2, 3):
        rules({f"{name}_pad{rank}d": forward, f"{name}_pad{rank}d_backward": backward})


_add_padding("reflection", "reflect")
_add_padding("replication", "replicate")
