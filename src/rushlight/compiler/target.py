"""All that the compiler knows about a device."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    # How many float32 elements one instruction works on.
    lanes: int
    # Whether it has instructions for float64. If not, that is emulated, and so is best avoided.
    has_float64: bool = True
    # On a GPU, the most threads in a block, and whether 32 of them can vote without the others.
    largest_block: int = 1
    has_ballots: bool = False
    # Whether contractions take 16-bit floats as they are. If not, operands are widened first.
    contracts_halves: bool = False
    # Whether a contraction's pointwise consumers can run before its store.
    has_epilogues: bool = True
    # Whether it has kernels for attention. If not, attention is planned as its definition.
    has_attention: bool = True
    # The widths, in vectors and best first, of the panels that its contractions like to read.
    panel_vectors: tuple[int, ...] = ()
