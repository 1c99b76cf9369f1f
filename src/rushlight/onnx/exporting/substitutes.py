"""What an export records in the place of library functions that ONNX has operators for.

Runtimes have kernels for those. Their own formulas also ask less about lengths than ours do.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from inspect import unwrap
from typing import Any, TypeVar

import numpy as np

from rushlight.array import api as rl
from rushlight.array.arrangement import subscripts
from rushlight.array.networks import primitives as neural
from rushlight.ir.dtypes import float32, int32, int64, widened
from rushlight.ir.node import Node
from rushlight.ir.ops import reductions
from rushlight.ir.ops.identities import InRange
from rushlight.ir.shapes import Shape, collapsed, with_extent
from rushlight.ir.symbols import Symbol, larger, pinned, smaller
from rushlight.nn import functional as F
from rushlight.nn.functional import normalization
from rushlight.nn.functional.arguments import per_axis
from rushlight.nn.functional.convolution import transposed_lengths
from rushlight.nn.functional.pooling import adaptive, windows
from rushlight.nn.layers import recurrent
from rushlight.onnx.exporting.rules.networks import Operator
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

SUBSTITUTES: dict[Callable[..., Any], Callable[..., Any]] = {}

# By the number of gates: the operator, and which of our gates each of its own is.
_RECURRENCES = {1: ("RNN", (0,)), 3: ("GRU", (1, 0, 2)), 4: ("LSTM", (0, 3, 1, 2))}


def _replaces(original: Callable[..., Any]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        SUBSTITUTES[unwrap(original)] = function
        return function

    return register


def _results(kind: str, shapes: Sequence[Shape], *inputs: Any, **attributes: Any) -> list[Tensor]:
    """An operator's results, in the dtype of its first input. A tuple is a vector of lengths."""
    forms = tuple(... if isinstance(x, Tensor) else x for x in inputs)
    types = tuple((shape, inputs[0].dtype) for shape in shapes)
    op = Operator(kind, forms, tuple(attributes.items()), types)
    return [*map(wrap, op.results(*[x._node for x in inputs if isinstance(x, Tensor)]))]


def _applied(kind: str, x: Tensor, *others: Any, **attributes: Any) -> Tensor:
    return _results(kind, [x.shape], x, *others, **attributes)[0]


def _or_filled(given: Tensor | None, value: float, shape: Shape, like: Tensor) -> Tensor:
    return rl.full(shape, value, dtype=like.dtype, device=like.device) if given is None else given


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    return _or_filled(weight, 1, x.shape[1:2], x), _or_filled(bias, 0, x.shape[1:2], x)


@_replaces(F.gelu)
def _gelu(input: Tensor, approximate: str = "none") -> Tensor:
    return _applied("Gelu", input, approximate=approximate)


@_replaces(F.leaky_relu)
def _leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return _applied("LeakyRelu", input, alpha=float(negative_slope))


@_replaces(F.elu)
def _elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return _applied("Elu", input, alpha=float(alpha))


@_replaces(F.hardswish)
def _hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return _applied("HardSwish", input)


@_replaces(F.relu6)
def _relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return _applied("Clip", input, *[_or_filled(None, bound, (), input) for bound in (0, 6)])


@_replaces(normalization._layer_norm)
def _layer_norm(x: Tensor, shape: Shape, weight: Any, bias: Any, eps: float) -> Tensor:
    weight = _or_filled(weight, 1, shape, x)
    return _applied("LayerNormalization", x, weight, bias, axis=-len(shape), epsilon=float(eps))


@_replaces(normalization._rms_norm)
def _rms_norm(x: Tensor, shape: Shape, weight: Any, eps: float | None) -> Tensor:
    epsilon = float(rl.finfo(widened(x.dtype)).eps if eps is None else eps)
    weight = _or_filled(weight, 1, shape, x)
    return _applied("RMSNormalization", x, weight, axis=-len(shape), epsilon=epsilon)


@_replaces(F.group_norm)
def _group_norm(
    input: Tensor, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    options = {"num_groups": int(num_groups), "epsilon": float(eps)}
    return _applied("GroupNormalization", input, *_affine(input, weight, bias), **options)


@_replaces(normalization._channel_norm)
def _instance_norm(x: Tensor, weight: Any, bias: Any, eps: float, across_batch: bool) -> Any:
    if across_batch:
        return NotImplemented
    return _applied("InstanceNormalization", x, *_affine(x, weight, bias), epsilon=float(eps))


@_replaces(normalization._fixed_norm)
def _batch_norm(x: Tensor, mean: Tensor, var: Tensor, weight: Any, bias: Any, eps: float) -> Tensor:
    return _applied(
        "BatchNormalization", x, *_affine(x, weight, bias), mean, var, epsilon=float(eps)
    )


def _pooled(kind: str, x: Tensor, rank: int, *geometry: Any, **options: Any) -> Tensor:
    """`geometry` is the size, stride, padding, dilation and `ceil_mode`, as they were given."""
    size, steps, widths, gaps = windows.window_geometry(kind, rank, x, *geometry)
    spans = zip(x.shape[-rank:], size, steps, widths, gaps, strict=True)
    counts = [(n + sum(pad) - (k - 1) * gap - 1) // step + 1 for n, k, step, pad, gap in spans]
    if set(gaps) != {1}:
        options["dilations"] = gaps
    if geometry[-1]:
        options["ceil_mode"] = 1
    batch, pads = x if x.ndim == rank + 2 else x[None], tuple(pad for pad, _ in widths) * 2
    options.update(kernel_shape=tuple(map(int, size)), strides=tuple(map(int, steps)), pads=pads)
    (y,) = _results(kind, [(*batch.shape[:2], *counts)], batch, **options)
    return y if batch is x else y[0]


@_replaces(windows.max_pool)
def _max_pool(x: Tensor, rank: int, *geometry: Any) -> Any:
    *geometry_proper, return_indices = geometry
    return NotImplemented if return_indices else _pooled("MaxPool", x, rank, *geometry_proper)


@_replaces(windows.avg_pool)
def _avg_pool(
    x: Tensor,
    rank: int,
    size: Any,
    stride: Any,
    padding: Any,
    ceil: bool,
    padded: bool,
    divisor: Any,
) -> Any:
    if divisor is not None:
        return NotImplemented
    geometry = size, stride, padding, 1, ceil
    return _pooled("AveragePool", x, rank, *geometry, count_include_pad=int(padded))


@_replaces(adaptive.adaptive_avg_pool)
def _adaptive_avg_pool(x: Tensor, rank: int, output_size: Any) -> Any:
    counts, lead = adaptive.bin_counts("adaptive_avg_pool", rank, x, output_size), x.ndim - rank
    if lead == 2 and all(n == 1 for n in counts):
        return _results("GlobalAveragePool", [(*x.shape[:2], *counts)], x)[0]
    if Symbol not in map(type, (*x.shape[lead:], *counts)):
        return NotImplemented
    for axis, count in enumerate(counts, lead):
        x = adaptive.bin_means(x, axis, count)
    return x


@_replaces(neural.transposed_convolution)
def _transposed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Shape,
    padding: neural.Padding,
    dilation: Shape,
    groups: int,
    lengths: Shape,
) -> Any:
    before, after = zip(*padding, strict=True)
    shortest = transposed_lengths(x.shape[2:], weight.shape[2:], stride, before, dilation)
    extras = tuple(pinned(n - least) for n, least in zip(lengths, shortest, strict=True))
    if before != after or not all(0 <= n < step for n, step in zip(extras, stride, strict=True)):
        return NotImplemented
    options = {"strides": stride, "pads": before + after, "dilations": dilation, "group": groups}
    shape = (x.shape[0], weight.shape[1] * groups, *lengths)
    return _results("ConvTranspose", [shape], x, weight, bias, output_padding=extras, **options)[0]


@_replaces(F.interpolate)
def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    lengths, factors = input.shape[2:], None
    if size is None:
        given = (
            scale_factor if isinstance(scale_factor, Sequence) else [scale_factor] * len(lengths)
        )
        factors = [Fraction(float(f)) for f in given]
        # Only then is the product with a length exact, in any runtime.
        if any(f.denominator > 16 for f in factors):
            return NotImplemented
        size = [n * f.numerator // f.denominator for n, f in zip(lengths, factors, strict=True)]
    counts = per_axis("interpolate", "size", size, len(lengths))
    if mode == "area":
        return adaptive.adaptive_avg_pool(input, len(lengths), counts)
    is_whole = factors is not None and all(f.denominator == 1 for f in factors)
    factors = None if (recompute_scale_factor or align_corners) and not is_whole else factors
    if mode.startswith("nearest") and not is_whole:
        return _nearest(input, counts, factors, 0.5 * (mode == "nearest-exact"))
    # A factor between 1 and 2 leaves some lengths as they are, and runtimes differ on those.
    if antialias or any(1 < f < 2 for f in factors or ()):
        return NotImplemented
    options = {
        "mode": next(kind for kind in ("nearest", "linear", "cubic") if kind in mode),
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
    }
    if options["mode"] == "nearest":
        options.update(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    shape = (*input.shape[:2], *counts)
    scales = factors and rl.asarray(np.array([1, 1, *factors], np.float32), device=input.device)
    return _results("Resize", [shape], input, None, scales, None if factors else shape, **options)[
        0
    ]


def _nearest(x: Tensor, counts: Shape, factors: Sequence[Fraction] | None, shift: float) -> Tensor:
    """By `Gather`: runtimes' `Resize` rounds otherwise, and so takes other pixels at boundaries."""
    for axis, count in enumerate(counts, 2):
        step = float(1 / factors[axis - 2]) if factors else x.shape[axis] / count
        places = (rl.arange(count, device=x.device).astype(float32) + shift) * step
        indices = places.astype(int64).reshape(with_extent((1,) * x.ndim, axis, count))
        x = neural.take_clipped(x, indices, axis)
    return x


@_replaces(recurrent._Recurrent._sweep)
def _sweep(layer: Any, suffix: str, x: Tensor, state: Any, running: Any) -> Any:
    if layer.proj_size or x.dtype is not float32:
        return NotImplemented
    (kind, gates), width = _RECURRENCES[layer._rule.gates], layer.hidden_size

    def reordered(*roles: str) -> Tensor:
        parts = [neural.pieces(getattr(layer, role + suffix), len(gates), 0) for role in roles]
        return rl.concat([pieces[gate] for pieces in parts for gate in gates])[None]

    options: dict[str, Any] = {"direction": "reverse" if suffix.endswith("reverse") else "forward"}
    if kind == "GRU":
        options["linear_before_reset"] = 1
    elif kind == "RNN":
        options["activations"] = (layer.nonlinearity.title(),)
    batch = x if x.ndim == 3 else x[:, None]
    steps, count, _ = batch.shape
    every, *last = _results(
        kind,
        [(steps, 1, count, width), *[(1, count, width)] * len(state)],
        *(batch, reordered("weight_ih"), reordered("weight_hh")),
        reordered("bias_ih", "bias_hh") if layer.bias else None,
        rl.sum(running[0], axis=0, dtype=int32).reshape((count,)) if running else None,
        *[part.reshape((1, count, width)) for part in state],
        hidden_size=width,
        **options,
    )
    last = [part.reshape(state[0].shape) for part in last]
    if running:  # For an empty sequence, runtimes give zeros and not its first state.
        last = [rl.where(running[0][0], new, old) for new, old in zip(last, state, strict=True)]
    return tuple(last), every.reshape((*x.shape[:-1], width))


@_replaces(reductions.arg_extremum)
def _arg_extremum(extremum: reductions.Extremum, x: Node) -> Node:
    axes, given = extremum.axes, wrap(x)
    flat = rl.flatten(given.astype(int32) if x.dtype is rl.bool else given, axes[0], axes[-1])
    assert flat.ndim == x.ndim - len(axes) + 1, "the axes are neighbours"
    kind = "ArgMax" if isinstance(extremum, reductions.Max) else "ArgMin"
    types = ((with_extent(flat.shape, axes[0], 1), int64),)
    (found,) = Operator(kind, (...,), (("axis", axes[0]),), types).results(flat._node)
    return InRange(flat.shape[axes[0]])(wrap(found).reshape(collapsed(x.shape, axes))._node)


@_replaces(subscripts._clipped)
def _clipped(start: Any, stop: Any, step: Any, length: Any) -> Any:
    """The start, the length and the step of a slice, by arithmetic that ONNX has."""
    if Symbol not in map(type, (start, stop, step, length)):
        return NotImplemented
    step = 1 if step is None else operator.index(step)
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def place(bound: Any, default: Any) -> Any:
        if bound is None:
            return default
        bound = bound if type(bound) is Symbol else operator.index(bound)
        if type(bound) is int and bound == 0:
            return 0
        if type(bound) is Symbol and bound.least < 0:
            is_negative = smaller(larger(-bound, 0), 1)
            return smaller(larger(bound + is_negative * length, low), high)
        return larger(bound + length, low) if bound < 0 else smaller(bound, high)

    first, last = (low, high) if step > 0 else (high, low)
    first, last = place(start, first), place(stop, last)
    return first, larger(-((first - last) // step), 0), step
