"""Running a graph exactly as it was recorded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rushlight.backends.host import HostBackend, as_array
from rushlight.backends.reference.primitives import interpret
from rushlight.compiler import Code, Frame
from rushlight.compiler.program import Timer
from rushlight.ir.buffer import Buffer
from rushlight.ir.conversion import number_as_array
from rushlight.ir.dtypes import Number
from rushlight.ir.graph import Subgraph


class ReferenceBackend(HostBackend):
    def interpret(self, graph: Subgraph) -> Code:
        return _Interpreter(graph)


@dataclass
class _Interpreter(Code):
    graph: Subgraph

    def start(self, given: Sequence[Buffer | Number]) -> Frame:
        return _Run(self.graph, given)


@dataclass
class _Run(Frame):
    graph: Subgraph
    given: Sequence[Any]
    has_ended: bool = False

    @property
    def is_irreversible(self) -> bool:
        return self.has_ended

    def run(self, timer: Timer | None) -> None:
        if self.has_ended:
            return
        with np.errstate(all="ignore"):
            arrays = [
                as_array(x) if isinstance(x, Buffer) else number_as_array(x, node.dtype)
                for x, node in zip(self.given, self.graph.arguments, strict=False)
            ]
            results = interpret(self.graph, arrays)
        for buffer, result in zip(self.given[len(arrays) :], results, strict=True):
            as_array(buffer, writable=True)[...] = result
        self.has_ended = True
