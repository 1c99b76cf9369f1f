"""Convolutions, and the sliding windows that they are made of.

An input is `(batch, channels, *lengths)`, and may leave out the batch axis.
"""

from __future__ import annotations

from math import prod

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.array.networks import primitives as neural
from rushlight.array.networks.primitives import Padding
from rushlight.ir.dtypes import int64, widened
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.nn.functional.arguments import (
    PerAxis,
    is_batched,
    per_axis,
    require_floats,
    require_shape,
)
from rushlight.tensors.tensor import Tensor


def padding_widths(
    operation: str, padding: PerAxis | str, size: Shape, stride: Shape, dilation: Shape
) -> Padding:
    """`(before, after)` for each axis. Where "same" needs an odd total, the extra goes after."""
    if not isinstance(padding, str):
        return tuple([(n, n) for n in per_axis(operation, "padding", padding, len(size), 0)])
    require_choice(operation, "padding", padding, ("valid", "same"))
    if padding == "valid":
        return ((0, 0),) * len(size)
    if set(stride) != {1}:
        raise ValueError(f"{operation} needs a stride of 1 for padding='same'; got {stride}")
    totals = [(n - 1) * gap for n, gap in zip(size, dilation, strict=True)]
    return tuple((total // 2, total - total // 2) for total in totals)


def _window_counts(
    lengths: Shape, size: Shape, stride: Shape, padding: Padding, dilation: Shape
) -> Shape:
    return tuple(
        (length + sum(width) - (n - 1) * gap - 1) // step + 1
        for length, n, step, width, gap in zip(
            lengths, size, stride, padding, dilation, strict=True
        )
    )


def _require_filters(
    operation: str, rank: int, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int
) -> None:
    require_floats(operation, input, weight=weight, bias=bias)
    if weight.ndim != rank + 2 or groups < 1 or weight.shape[0] % groups or 0 in weight.shape[2:]:
        raise ShapeError(
            f"{operation} needs a weight of {rank + 2} axes, whose first divides among the groups",
            got={"weight": weight.shape, "groups": groups},
        )


def _require_channels(operation: str, x: Tensor, weight: Tensor, channels: int) -> None:
    if x.shape[1] != channels:
        raise ShapeError(
            f"{operation} needs {channels} input channels",
            got={"input": x.shape, "weight": weight.shape},
            hint="Channels come before the spatial axes; rl.moveaxis(x, -1, 1) puts them there.",
        )


def convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: PerAxis | str,
    dilation: PerAxis,
    groups: int,
) -> Tensor:
    """`conv1d`, `conv2d` or `conv3d`."""
    name = f"conv{rank}d"
    _require_filters(name, rank, input, weight, bias, groups)
    require_shape(name, weight.shape[:1], bias=bias)
    batched = is_batched(name, input, rank)
    x = input if batched else input[None]
    _require_channels(name, x, weight, weight.shape[1] * groups)
    steps, gaps = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
    widths = padding_widths(name, padding, weight.shape[2:], steps, gaps)
    y = neural.convolution(x, weight, bias, steps, widths, gaps, groups)
    return y if batched else y[0]


def convolve_transposed(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: PerAxis,
    output_padding: PerAxis,
    groups: int,
    dilation: PerAxis,
) -> Tensor:
    """`conv_transpose1d`, `conv_transpose2d` or `conv_transpose3d`."""
    name = f"conv_transpose{rank}d"
    _require_filters(name, rank, input, weight, bias, groups)
    require_shape(name, (weight.shape[1] * groups,), bias=bias)
    batched = is_batched(name, input, rank)
    x = input if batched else input[None]
    _require_channels(name, x, weight, weight.shape[0])
    steps, gaps = per_axis(name, "stride", stride, rank), per_axis(name, "dilation", dilation, rank)
    trims = per_axis(name, "padding", padding, rank, 0)
    extras = per_axis(name, "output_padding", output_padding, rank, 0)
    if any(extra >= max(step, gap) for extra, step, gap in zip(extras, steps, gaps, strict=True)):
        raise ValueError(
            f"{name} needs an output_padding below its stride or its dilation; got {extras}"
        )
    shortest = transposed_lengths(x.shape[2:], weight.shape[2:], steps, trims, gaps)
    lengths = tuple(length + extra for length, extra in zip(shortest, extras, strict=True))
    if any(n < 1 for n in lengths):
        raise ShapeError(
            f"the padding of {name} leaves no output", got={"input": x.shape, "padding": trims}
        )
    widths = tuple((n, n) for n in trims)
    if all(n == 1 for n in (groups, *gaps, *x.shape[2:])) and not any(trims + extras):
        y = _spread_point(x, weight, bias)
    else:
        y = neural.transposed_convolution(x, weight, bias, steps, widths, gaps, groups, lengths)
    return y if batched else y[0]


def _spread_point(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A generator's first layer, as a matmul. In a convolution all taps but one meet padding."""
    y = (x.flatten(1) @ weight.flatten(1)).reshape((x.shape[0], *weight.shape[1:]))
    return y if bias is None else y + bias.reshape((bias.size, *x.shape[2:]))


def transposed_lengths(
    counts: Shape, size: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Shape:
    """The shortest lengths that a convolution turns into `counts`."""
    return tuple(
        (count - 1) * step - 2 * trim + (n - 1) * gap + 1
        for count, n, step, trim, gap in zip(counts, size, stride, padding, dilation, strict=True)
    )


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate `(n, c, length)` with filters `(f, c / groups, *size)`."""
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate `(n, c, height, width)` with filters `(f, c / groups, *size)`."""
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate `(n, c, depth, height, width)` with filters `(f, c / groups, *size)`."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv1d`, with filters `(c, f / groups, *size)`."""
    return convolve_transposed(
        1, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv2d`, with filters `(c, f / groups, *size)`."""
    return convolve_transposed(
        2, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv3d`, with filters `(c, f / groups, *size)`."""
    return convolve_transposed(
        3, input, weight, bias, stride, padding, output_padding, groups, dilation
    )


def _patch_geometry(
    name: str, kernel_size: PerAxis, stride: PerAxis, padding: PerAxis, dilation: PerAxis
) -> tuple[Shape, Shape, Padding, Shape]:
    return (
        per_axis(name, "kernel_size", kernel_size, 2),
        per_axis(name, "stride", stride, 2),
        tuple((n, n) for n in per_axis(name, "padding", padding, 2, 0)),
        per_axis(name, "dilation", dilation, 2),
    )


def unfold(
    input: Tensor,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """Each patch as a column: `(n, c, height, width) -> (n, c * kh * kw, patches)`."""
    require_floats("unfold", input)
    is_batched("unfold", input, 2)
    geometry = _patch_geometry("unfold", kernel_size, stride, padding, dilation)
    patches = rl.moveaxis(neural.windows(input, *geometry), (-2, -1), (-4, -3))
    shape = patches.shape
    return patches.reshape((*shape[:-5], prod(shape[-5:-2]), prod(shape[-2:])))


def fold(
    input: Tensor,
    output_size: PerAxis,
    kernel_size: PerAxis,
    dilation: PerAxis = 1,
    padding: PerAxis = 0,
    stride: PerAxis = 1,
) -> Tensor:
    """The transpose of `unfold`: `(n, c * kh * kw, patches) -> (n, c, *output_size)`."""
    require_floats("fold", input)
    is_batched("fold", input, 1)
    lengths = per_axis("fold", "output_size", output_size, 2)
    size, steps, widths, gaps = _patch_geometry("fold", kernel_size, stride, padding, dilation)
    counts = _window_counts(lengths, size, steps, widths, gaps)
    *lead, rows, columns = input.shape
    if any(n < 1 for n in counts) or rows % prod(size) or columns != prod(counts):
        raise ShapeError(
            "fold needs a whole number of patches in each column, and a column for each position",
            got={"input": input.shape, "kernel_size": size, "positions": counts},
        )
    patches = input.reshape((*lead, rows // prod(size), *size, *counts))
    return neural.fold(rl.moveaxis(patches, (-4, -3), (-2, -1)), lengths, steps, widths, gaps)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    mask: Tensor | None = None,
) -> Tensor:
    """`conv2d` whose taps are moved by `offset` and weighed by `mask`, in torchvision's layout.

    `offset` is `(n, offset_groups * kh * kw * 2, *counts)`, down then right for each tap, and
    `mask` is `(n, offset_groups * kh * kw, *counts)`. Samples are bilinear, and zero outside.
    """
    name = "deform_conv2d"
    require_floats(name, input, offset=offset, weight=weight, bias=bias, mask=mask)
    shapes = {"input": input.shape, "offset": offset.shape, "weight": weight.shape}
    if (input.ndim, offset.ndim, weight.ndim) != (4, 4, 4):
        raise ShapeError(f"{name} needs tensors of 4 axes", got=shapes)
    size, steps, widths, gaps = _patch_geometry(name, weight.shape[2:], stride, padding, dilation)
    counts = _window_counts(input.shape[2:], size, steps, widths, gaps)
    (batch, channels, height, width), taps = input.shape, prod(size)
    parts = max(offset.shape[1] // (2 * taps), 1)
    if channels % weight.shape[1] or channels % parts:
        raise ShapeError(f"{name} needs channels that divide among its groups", got=shapes)
    require_shape(name, (batch, parts * taps * 2, *counts), offset=offset)
    require_shape(name, (batch, parts * taps, *counts), mask=mask)

    shifts = offset.astype(widened(offset.dtype)).reshape((batch, parts, 1, *size, 2, *counts))

    def neighbours(axis: int) -> list[tuple[Tensor, Tensor]]:
        """The pixel on each side of every sample along one axis, and its weight."""
        trailing = (1,) * (1 - axis)
        within = rl.arange(size[axis], device=input.device).reshape((-1, *trailing, 1, 1))
        between = rl.arange(counts[axis], device=input.device).reshape((-1, *trailing))
        shift = shifts[..., axis, :, :]
        whole = rl.floor(shift)
        first = within * gaps[axis] + between * steps[axis] - widths[axis][0] + whole.astype(int64)
        sides = (first, 1 - (shift - whole)), (first + 1, shift - whole)
        return [(at, part * ((at >= 0) & (at < input.shape[2 + axis]))) for at, part in sides]

    pixels = input.reshape((batch, parts, channels // parts, height * width))
    flat = (batch, parts, 1, taps * prod(counts))
    columns = neighbours(1)
    corners = [
        neural.take_clipped(pixels, (row * width + column).reshape(flat), 3)
        * (row_part * column_part).reshape(flat)
        for row, row_part in neighbours(0)
        for column, column_part in columns
    ]
    samples = sum(corners[1:], corners[0])
    if mask is not None:
        samples = samples * mask.reshape(flat)
    samples = samples.astype(input.dtype).reshape((batch, channels * taps, *counts))
    filters = weight.reshape((weight.shape[0], weight.shape[1] * taps, 1, 1))
    return conv2d(samples, filters, bias, groups=channels // weight.shape[1])
