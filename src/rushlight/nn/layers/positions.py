"""Layers that mark positions in a sequence. They have no parameters and no longest length."""

from __future__ import annotations

from rushlight.compat.options import checked
from rushlight.ir.errors import ShapeError
from rushlight.nn import functional as F
from rushlight.nn.functional.arguments import require_floats
from rushlight.nn.module import Module
from rushlight.tensors.tensor import Tensor


class SinusoidalPositions(Module):
    """Add `functional.sinusoidal_positions` to `(..., length, width)`, starting at `offset`."""

    @checked
    def __init__(self, base: float = 10000.0) -> None:
        super().__init__()
        self.base = base

    def forward(self, input: Tensor, offset: int | Tensor = 0) -> Tensor:
        require_floats("SinusoidalPositions", input)
        if input.ndim < 2:
            raise ShapeError(
                "SinusoidalPositions needs (..., length, width)", got={"input": input.shape}
            )
        length, width = input.shape[-2:]
        return input + F.sinusoidal_positions(
            length, width, base=self.base, offset=offset, dtype=input.dtype, device=input.device
        )


class RotaryPositions(Module):
    """`functional.rotary_positions`, for queries and keys of shape `(..., length, width)`."""

    @checked
    def __init__(self, base: float = 10000.0, interleaved: bool = False) -> None:
        super().__init__()
        self.base, self.interleaved = base, interleaved

    def forward(self, input: Tensor, offset: int | Tensor = 0) -> Tensor:
        return F.rotary_positions(
            input, base=self.base, offset=offset, interleaved=self.interleaved
        )
