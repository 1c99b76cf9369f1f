"""The least time that a kernel could take, by the roofline model."""

from __future__ import annotations

from math import prod
from typing import Literal, NamedTuple

from rushlight.codegen.body import step_cost
from rushlight.compiler.ir.kernels import (
    BodyKernel,
    ContractionKernel,
    HostKernel,
    Kernel,
    QuantizedKernel,
    RecurrenceKernel,
)
from rushlight.compiler.program import Backend


class Limit(NamedTuple):
    """The `seconds` that one run needs for its arithmetic or for its memory, whichever is more."""

    seconds: float
    bound: Literal["arithmetic", "memory"]


def limit_of(kernel: Kernel, backend: Backend) -> Limit | None:
    if isinstance(kernel, HostKernel | RecurrenceKernel):
        return None
    if (peaks := backend.peaks(kernel.bytes_moved)) is None:
        return None
    return max(
        Limit(_instructions(kernel) / peaks.multiply_adds, "arithmetic"),
        Limit(kernel.bytes_moved / peaks.bandwidth, "memory"),
    )


def _instructions(kernel: Kernel) -> float:
    """Roughly its arithmetic, as so many float32 multiply-adds."""
    if not isinstance(kernel, BodyKernel):
        # One instruction may multiply four bytes in each lane.
        return kernel.flops / (8 if isinstance(kernel, QuantizedKernel) else 2)
    each = sum(step_cost(step) * max(step.dtype.bits / 32, 1) for step in kernel.arithmetic)
    if isinstance(kernel, ContractionKernel):
        each += prod(kernel.product.depth) * kernel.product.micro.total.bits / 32
    return each * prod(kernel.shape)
