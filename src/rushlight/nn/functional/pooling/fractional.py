"""Graham's fractional max pooling, whose windows lie at steps that are drawn for each channel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.array import api as rl
from rushlight.array.chance import random
from rushlight.compat.options import checked
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.nn.functional.arguments import (
    PerAxis,
    is_batched,
    per_axis,
    require_floats,
    require_shape,
)
from rushlight.nn.functional.pooling.adaptive import peaks_among
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor

Ratio = float | Sequence[float] | None


def checked_ratios(name: str, rank: int, size: PerAxis | None, ratio: Ratio) -> Sequence[float]:
    """The `output_ratio` of each axis, or none if an `output_size` is given in its place."""
    if (size is None) == (ratio is None):
        raise ValueError(f"{name} takes exactly one of output_size and output_ratio")
    if ratio is None:
        return ()
    ratios = ratio if isinstance(ratio, Sequence) else (ratio,) * rank
    if len(ratios) != rank or not all(0 < r < 1 for r in ratios):
        raise ValueError(f"{name} needs an output_ratio between 0 and 1 for each axis; got {ratio}")
    return ratios


def fractional_max_pool(
    input: Tensor,
    rank: int,
    kernel_size: PerAxis,
    output_size: PerAxis | None,
    output_ratio: Ratio,
    return_indices: bool,
    phases: Tensor | None,
) -> Any:
    """`fractional_max_pool2d` for any number of spatial axes."""
    name = f"fractional_max_pool{rank}d"
    require_floats(name, input, _random_samples=phases)
    x = input if is_batched(name, input, rank) else input[None]
    lengths, size = x.shape[2:], per_axis(name, "kernel_size", kernel_size, rank)
    if ratios := checked_ratios(name, rank, output_size, output_ratio):
        output_size = [int(n * ratio) for n, ratio in zip(lengths, ratios, strict=True)]
    counts = per_axis(name, "output_size", output_size, rank)
    if any(count + n - 1 > length for count, n, length in zip(counts, size, lengths, strict=True)):
        raise ShapeError(
            f"{name} needs room for each window to start at a place of its own",
            got={"input": input.shape, "kernel_size": size, "output_size": counts},
        )
    if phases is None:
        phases = random.uniform(size=(*x.shape[:2], rank), device=x.device)
    phases = phases[: len(x)]  # A layer's own serve smaller batches too.
    require_shape(name, (*x.shape[:2], rank), _random_samples=phases)
    found = [y if x is input else y[0] for y in _peaks(x, phases.detach(), size, counts)]
    return tuple(found) if return_indices else found[0]


@recorded_once
def _peaks(x: Tensor, phases: Tensor, size: Shape, counts: Shape) -> tuple[Tensor, Tensor]:
    members = []
    for axis, (length, n, count) in enumerate(zip(x.shape[2:], size, counts, strict=True)):
        # PyTorch lists an image's phases from the last axis, and a volume's from the first.
        phase = phases[:, :, 1 - axis if len(size) == 2 else axis, None, None]
        numbers, step = rl.arange(count, device=x.device), (length - n) / max(count - 1, 1)
        starts = ((numbers + phase) * step).astype(rl.int64) - (phase * step).astype(rl.int64)
        starts = rl.where(numbers == count - 1, length - n, starts)
        members.append(starts + rl.arange(n, device=x.device)[:, None])
    return peaks_among(x, members)


@checked
def fractional_max_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    output_size: PerAxis | None = None,
    output_ratio: Ratio = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """The maximum of each of `output_size` windows, which lie at random steps."""
    wanted = output_size, output_ratio, return_indices
    return fractional_max_pool(input, 2, kernel_size, *wanted, _random_samples)


@checked
def fractional_max_pool3d(
    input: Tensor,
    kernel_size: PerAxis,
    output_size: PerAxis | None = None,
    output_ratio: Ratio = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """The maximum of each of `output_size` windows, which lie at random steps."""
    wanted = output_size, output_ratio, return_indices
    return fractional_max_pool(input, 3, kernel_size, *wanted, _random_samples)
