"""Fully connected layers, lookups, dropout and padding."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from math import sqrt

from rushlight.array import api as rl
from rushlight.array import linalg
from rushlight.array.arguments import require_choice
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.chance import random
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.ir.dtypes import int64
from rushlight.ir.errors import IndexingError, ShapeError
from rushlight.nn.functional.activations import SELU_ALPHA, SELU_SCALE
from rushlight.nn.functional.arguments import (
    formula,
    may_write,
    require_axes,
    require_floats,
    require_integers,
    require_probability,
    require_shape,
    require_tensor,
)
from rushlight.tensors.extension import common_device
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.sparse import look_up
from rushlight.tensors.tensor import Tensor

# PyTorch's name for each way of padding, and NumPy's.
PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
# PyTorch's addition to a norm, which leaves a shortened row just within its limit.
_NORM_MARGIN = 1e-7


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


@formula
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`x1 @ weight[i] @ x2 + bias[i]`: `(..., j), (..., k), (n, j, k), (n,) -> (..., n)`."""
    require_floats("bilinear", input1, input2=input2, weight=weight, bias=bias)
    lead = input1.shape[:-1]
    if [input1.shape, input2.shape] != [(*lead, n) for n in weight.shape[1:]]:
        raise ShapeError(
            "bilinear needs inputs (..., in1) and (..., in2), and a weight (out, in1, in2)",
            got={"input1": input1.shape, "input2": input2.shape, "weight": weight.shape},
        )
    count, left, right = weight.shape
    require_shape("bilinear", (count,), bias=bias)
    halfway = neural.linear(input2, weight.reshape((count * left, right)), None)
    result = (halfway.reshape((*lead, count, left)) * input1[..., None, :]).sum(axis=-1)
    return result if bias is None else result + bias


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


@checked
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """Rows by index: `(...), (count, width) -> (..., width)`. Row `padding_idx` never learns.

    Rows that are longer than `max_norm` are first shortened, in `weight` itself.
    `scale_grad_by_freq` gives a row the mean of its gradients, and not their sum.
    With `sparse`, the gradient of `weight` holds only the rows that were looked up.
    """
    require_tensor("embedding", "weight", weight)
    if weight.ndim != 2:
        raise ShapeError("embedding needs a weight of 2 axes", got={"weight": weight.shape})
    count = weight.shape[0]
    indices = checked_rows(input, count)
    common_device("embedding", input, weight)
    if sparse and scale_grad_by_freq:
        raise ValueError("embedding takes sparse or scale_grad_by_freq, not both")
    if max_norm is not None:
        _limit_rows(weight, indices, max_norm, norm_type)
    rows = look_up(weight, indices) if sparse else rl.take(weight, indices, axis=0)
    if scale_grad_by_freq:
        listed, none = indices.reshape(-1), rl.zeros(count, dtype=int64, device=weight.device)
        rows = _sharing_gradients(
            rows, rl.index_add(none, 0, listed, rl.ones_like(listed))[indices]
        )
    if (padding := padding_row(padding_idx, count)) is None:
        return rows
    return _frozen_where(rows, indices, padding)


def _limit_rows(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    # A write ends the history of a tracked leaf, which an earlier lookup in this step still needs.
    with rl.no_grad(), ExitStack() as thaw:
        if weight.is_leaf and weight.requires_grad:
            thaw.callback(weight.requires_grad_(False).requires_grad_, True)
        weight[indices] = _shortened(weight[indices], max_norm, norm_type)


@formula
def _shortened(rows: Tensor, max_norm: float, norm_type: float) -> Tensor:
    norms = linalg.vector_norm(rows, axis=-1, keepdims=True, ord=norm_type)
    return rl.where(norms > max_norm, rows * (max_norm / (norms + _NORM_MARGIN)), rows)


@formula
def _sharing_gradients(rows: Tensor, uses: Tensor) -> Tensor:
    return rows.detach() + (rows - rows.detach()) / uses[..., None].astype(rows.dtype)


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


def _dropped(
    name: str, input: Tensor, p: float, training: bool, shared_axes: int, *, alpha: bool = False
) -> Tensor:
    require_probability(name, "p", p)
    if not training or p == 0:
        return input
    require_floats(name, input)
    size = (*input.shape[: input.ndim - shared_axes], *(1,) * shared_axes)
    kept = random.bernoulli(1 - p, size=size, device=input.device)
    if not alpha or p == 1:
        return rl.where(kept, input * (1 / (1 - p) if p < 1 else 0.0), 0)
    lowest = -SELU_ALPHA * SELU_SCALE
    return (rl.where(kept, input, lowest) - p * lowest) * (1 / sqrt((1 - p) * (1 + p * lowest**2)))


@may_write
@checked
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zero each element with probability `p`, and divide the rest by `1 - p`."""
    return _dropped("dropout", input, p, training, 0)


@may_write
@checked
def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `([batch,] channels, length)`."""
    require_axes("dropout1d", input, 2, 3)
    return _dropped("dropout1d", input, p, training, 1)


@may_write
@checked
def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `(batch, channels, height, width)`."""
    require_axes("dropout2d", input, 4)
    return _dropped("dropout2d", input, p, training, 2)


@may_write
@checked
def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """`dropout` of whole channels of `([batch,] channels, depth, height, width)`."""
    require_axes("dropout3d", input, 4, 5)
    return _dropped("dropout3d", input, p, training, 3)


@may_write
@checked
def alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`dropout` to the lowest value of `selu`, which keeps a mean of 0 and a variance of 1."""
    return _dropped("alpha_dropout", input, p, training, 0, alpha=True)


@may_write
@checked
def feature_alpha_dropout(
    input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """`alpha_dropout` of whole channels of `(batch, channels, ...)`."""
    name = "feature_alpha_dropout"
    require_tensor(name, "input", input)
    if input.ndim < 2 and training:
        raise ShapeError(f"{name} needs (batch, channels, ...)", got={"input": input.shape})
    return _dropped(name, input, p, training, input.ndim - 2, alpha=True)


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
