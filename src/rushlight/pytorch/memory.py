"""PyTorch's tensors as the engine's buffers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import filterfalse
from operator import attrgetter
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from rushlight.backends.host import as_array
from rushlight.ir import dtypes
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.shapes import Axes, Shape, dense_strides

TORCH_DTYPES = {dtype: getattr(torch, dtype.name) for dtype in dtypes.ALL}
DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}
_CPU = torch.device("cpu")


def stride_order(x: torch.Tensor) -> Axes:
    """The axes from the outermost in memory to the innermost. It adds no guard on a traced `x`."""
    shape, strides = ([*map(optimization_hint, numbers)] for numbers in (x.shape, x.stride()))
    return tuple(sorted(range(x.ndim), key=lambda axis: (-strides[axis], shape[axis] == 1)))


def is_dense(traced: Any) -> bool:
    """Whether it is a tensor whose elements fill one stretch of memory."""
    if not isinstance(traced, torch.Tensor) or traced.layout is not torch.strided:
        return False
    shape = tuple(map(optimization_hint, traced.shape))
    found = zip(shape, traced.stride(), dense_strides(shape, stride_order(traced)), strict=True)
    return all(n == 1 or optimization_hint(stride) == dense for n, stride, dense in found)


def holds_its_values(traced: torch.Tensor) -> bool:
    """PyTorch puts off some work by setting a flag, and then memory has other values, or none."""
    return not (traced.is_conj() or traced.is_neg() or traced._is_zerotensor())


def eager_layout(traced: torch.Tensor, shape: Shape, order: Axes) -> Layout:
    """A dense layout for a result. Only the trace knows the strides of its axes of length 1."""
    pairs = zip(shape, dense_strides(shape, order), traced.stride(), strict=True)
    strides = [known if n <= 1 and type(known) is int else dense for n, dense, known in pairs]
    return Layout(shape, DTYPES[traced.dtype], tuple(strides))


def empty(layout: Layout) -> torch.Tensor:
    dtype = TORCH_DTYPES[layout.dtype]
    return torch.empty_strided(layout.shape, layout.strides, dtype=dtype, device=_CPU)


def copied(source: Buffer, layout: Layout) -> torch.Tensor:
    """A new tensor from `source`, which has its shape or is a vector in its memory order."""
    result = empty(layout)
    shape = source.layout.shape
    seen = layout if shape == layout.shape else Layout(shape, layout.dtype, (1,))
    if layout.nbytes:
        as_array(Buffer(seen, result, result.data_ptr()), writable=True)[...] = as_array(source)
    return result


def in_order(x: torch.Tensor | None, order: Axes) -> torch.Tensor | None:
    """`x`, or a copy of it, with its axes in that order in memory."""
    if x is None:  # A token that orders effects, which is traced as a tensor.
        return None
    strides = dense_strides(tuple(x.shape), order)
    return x if x.stride() == strides else x.new_empty_strided(x.shape, strides).copy_(x)


def stamps(tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    """They change when a tensor is replaced or written to, unless that goes through `.data`."""
    versioned = filterfalse(torch.Tensor.is_inference, tensors)
    return *map(torch.Tensor.data_ptr, tensors), *map(attrgetter("_version"), versioned)


def buffer(x: torch.Tensor, layout: Layout) -> Buffer:
    """The caller keeps `x` alive. A new buffer has no packed copy that could be stale."""
    return Buffer(layout, None, x.data_ptr())
