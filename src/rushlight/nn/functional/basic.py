"""Fully connected layers, lookups, dropout and padding."""

from __future__ import annotations

from collections.abc import Sequence

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.chance import random
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.ir.dtypes import int64
from rushlight.ir.errors import IndexingError, ShapeError
from rushlight.nn.functional.arguments import (
    may_write,
    require_floats,
    require_integers,
    require_probability,
    require_shape,
    require_tensor,
)
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor

# PyTorch's name for each way of padding, and NumPy's.
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x @ weight.T + bias`: `(..., k), (n, k), (n,) -> (..., n)`.

    >>> linear(rl.ones(3), rl.ones((2, 3)), rl.tensor([0.0, 1.0])).tolist()
    [3.0, 4.0]
    """
    require_floats("linear", input, weight=weight, bias=bias)
    shape = weight.shape
    if len(shape) != 2 or input.shape[-1:] != shape[1:]:
        raise ShapeError(
            "linear needs an input (..., in_features) and a weight (out_features, in_features)",
            got={"input": input.shape, "weight": shape},
        )
    if bias is not None and bias.shape != shape[:1]:
        require_shape("linear", shape[:1], bias=bias)
    return neural.linear(input, weight, bias)


def padding_row(padding_idx: int | None, count: int) -> int | None:
    """`padding_idx` counted from the front."""
    if padding_idx is None:
        return None
    if not -count <= padding_idx < count:
        raise IndexingError(f"padding_idx {padding_idx} is out of range for {count} embeddings")
    return padding_idx % count


def checked_rows(input: Tensor, count: int) -> Tensor:
    """`input` as indices of `count` embeddings."""
    require_integers("embedding", "input", input)
    return check_indices(input, 0, count, (count, "embeddings"))


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """Rows by index: `(...), (count, width) -> (..., width)`. Row `padding_idx` never learns."""
    require_tensor("embedding", "weight", weight)
    if weight.ndim != 2:
        raise ShapeError("embedding needs a weight of 2 axes", got={"weight": weight.shape})
    count = weight.shape[0]
    indices = checked_rows(input, count)
    rows = rl.take(weight, indices, axis=0)
    if (padding := padding_row(padding_idx, count)) is None:
        return rows
    return _frozen_where(rows, indices, padding)


@recorded_once
def _frozen_where(rows: Tensor, indices: Tensor, padding: int) -> Tensor:
    return rl.where((indices == padding)[..., None], rows.detach(), rows)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """`(...) -> (..., num_classes)` in int64. The default reads the largest label to find out.

    >>> one_hot(rl.tensor([2, 0]), 3).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    require_integers("one_hot", "labels", tensor)
    if num_classes == -1:
        num_classes = int(rl.max(tensor)) + 1
    labels = check_indices(tensor, 0, num_classes, (num_classes, "classes"))
    return (labels[..., None] == rl.arange(num_classes, device=tensor.device)).astype(int64)


def _dropped(name: str, input: Tensor, p: float, training: bool, shared_axes: int) -> Tensor:
    require_probability(name, "p", p)
    if not training or p == 0:
        return input
    require_floats(name, input)
    size = (*input.shape[: input.ndim - shared_axes], *(1,) * shared_axes)
    kept = random.bernoulli(1 - p, size=size, device=input.device)
    return rl.where(kept, input * (1 / (1 - p) if p < 1 else 0.0), 0)


@may_write
@checked
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and divide the rest by `1 - p`."""
    return _dropped("dropout", input, p, training, 0)


@may_write
@checked
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(batch, channels, height, width)`."""
    require_tensor("dropout2d", "input", input)
    if input.ndim != 4:
        raise ShapeError("dropout2d needs an input of 4 axes", got={"input": input.shape})
    return _dropped("dropout2d", input, p, training, 2)


def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Pad by `(before, after)` on the last axis, then on the one before, and so on.

    A negative width crops. `rl.pad` does the same job with NumPy's arguments.

    >>> pad(rl.tensor([[1, 2]]), (1, 0, 0, 1)).tolist()
    [[0, 1, 2], [0, 0, 0]]
    """
    require_tensor("pad", "input", input)
    require_choice("pad", "mode", mode, tuple(PAD_MODES))
    if value and mode != "constant":
        raise ValueError(f"pad takes a value only in mode 'constant'; got mode {mode!r}")
    if mode == "circular" and min(pad, default=0) < 0:
        raise ValueError(f"pad cannot crop in mode 'circular'; got {tuple(pad)}")
    widths = [(0, 0)] * (input.ndim - len(pad) // 2)
    widths += reversed(list(zip(pad[::2], pad[1::2], strict=False)))
    fits = len(pad) % 2 == 0 and len(widths) == input.ndim
    if not fits or any(n + sum(w) < 0 for n, w in zip(input.shape, widths, strict=True)):
        raise ShapeError(
            "pad needs a pair of widths for each padded axis, which crop no more than there is",
            got={"input": input.shape, "pad": tuple(pad)},
        )
    grown = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode == "constant":
        padded = rl.pad(input, grown, constant_values=value or 0)
    else:
        padded = rl.pad(input, grown, mode=PAD_MODES[mode])
    if grown == widths:
        return padded
    return padded[tuple(slice(max(-a, 0), b if b < 0 else None) for a, b in widths)]
