"""Running a graph exactly as it was recorded."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rushlight.backends.host import HostBackend, HostBuffer
from rushlight.backends.protocol import Commit, Executable, uninterrupted
from rushlight.backends.reference.primitives import interpret, number_as_array
from rushlight.compiler.signature import Job
from rushlight.ir.dtypes import Number
from rushlight.ir.graph import Graph
from rushlight.ir.node import Buffer


class ReferenceBackend(HostBackend):
    def prepare(self, job: Job) -> Executable:
        return _Interpreter(self, job.graph)


class _Interpreter(Executable):
    def __init__(self, backend: ReferenceBackend, graph: Graph) -> None:
        self._backend, self._graph = backend, graph

    def run(self, arguments: Sequence[Buffer | Number], commit: Commit) -> None:
        with np.errstate(all="ignore"):
            arrays = [
                given.array()
                if isinstance(given, HostBuffer)
                else number_as_array(given, node.dtype)
                for given, node in zip(arguments, self._graph.arguments, strict=True)
            ]
            results = [self._backend.upload(array) for array in interpret(self._graph, arrays)]
        uninterrupted(lambda: commit(results))
