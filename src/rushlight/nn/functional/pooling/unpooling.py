"""Putting maxima back where pooling found them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.networks import primitives as neural
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.nn.functional.arguments import (
    PerAxis,
    is_batched,
    per_axis,
    require_floats,
    require_integers,
    require_shape,
)
from rushlight.nn.functional.convolution import transposed_lengths
from rushlight.tensors.tensor import Tensor
from rushlight.transforms import custom_gradient


def max_unpool(
    input: Tensor,
    rank: int,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None,
    padding: PerAxis,
    output_size: Sequence[int] | None,
) -> Tensor:
    """`max_unpool1d` for any number of spatial axes."""
    name = f"max_unpool{rank}d"
    require_floats(name, input)
    require_integers(name, "indices", indices)
    require_shape(name, input.shape, indices=indices)
    is_batched(name, input, rank)
    size = per_axis(name, "kernel_size", kernel_size, rank)
    steps = size if stride is None else per_axis(name, "stride", stride, rank)
    margins = per_axis(name, "padding", padding, rank, 0)
    lead, counts = input.shape[:-rank], input.shape[-rank:]
    lengths = transposed_lengths(counts, size, steps, margins, (1,) * rank)
    if output_size is not None:
        lengths = _wanted_lengths(name, output_size, lengths, steps)
    if any(n < 1 for n in lengths):
        raise ShapeError(
            f"the padding of {name} leaves no output",
            got={"input": input.shape, "padding": margins},
        )
    room, listed = prod(lengths), (*lead, prod(counts))
    places = check_indices(indices, 0, room, ("an unpooled size of", room)).reshape(listed)

    # As in PyTorch, each of several values with one index gets that place's gradient.
    @custom_gradient
    def placed(values: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        empty = rl.zeros((*lead, room), dtype=values.dtype, device=values.device)
        return rl.scatter(empty, -1, places, values), lambda g: neural.take_clipped(g, places, -1)

    flat: Tensor = placed(input.reshape(listed))
    return flat.reshape((*lead, *lengths))


def _wanted_lengths(name: str, output_size: Sequence[int], usual: Shape, steps: Shape) -> Shape:
    rank, given = len(usual), tuple(output_size)
    if len(given) not in (rank, rank + 1, rank + 2):
        raise ValueError(
            f"{name} needs a shape or its {rank} last axes as output_size; got {given}"
        )
    wanted = per_axis(name, "output_size", given[-rank:], rank)
    if any(abs(a - b) >= step for a, b, step in zip(wanted, usual, steps, strict=True)):
        raise ShapeError(
            f"{name} needs an output_size that is less than a stride away from {usual}",
            got={"output_size": wanted, "stride": steps},
        )
    return wanted


def max_unpool1d(
    input: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each value at the index that `max_pool1d` gave for it."""
    return max_unpool(input, 1, indices, kernel_size, stride, padding, output_size)


def max_unpool2d(
    input: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each value at the index that `max_pool2d` gave for it."""
    return max_unpool(input, 2, indices, kernel_size, stride, padding, output_size)


def max_unpool3d(
    input: Tensor,
    indices: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    output_size: Sequence[int] | None = None,
) -> Tensor:
    """Zeros, with each value at the index that `max_pool3d` gave for it."""
    return max_unpool(input, 3, indices, kernel_size, stride, padding, output_size)
