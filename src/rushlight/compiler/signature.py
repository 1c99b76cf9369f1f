"""What a back end is asked to prepare."""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.ir.graph import Graph
from rushlight.ir.shapes import Strides


@dataclass(frozen=True)
class Job:
    """A graph to run many times, on arguments that are laid out alike each time."""

    graph: Graph
    # For each argument its buffer's strides, or `None` if it is a Python number.
    strides: tuple[Strides | None, ...]
    # The arguments that nothing reads afterwards, so that results may take over their memory.
    donated: frozenset[int] = frozenset()
    # Whether each output must be C-ordered and in memory of its own.
    fresh_outputs: bool = False
    # The arguments that keep their values over many runs, so that packed copies of them pay.
    steady: frozenset[int] = frozenset()
