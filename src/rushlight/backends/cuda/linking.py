"""A plan's steps, with cuBLAS for its contractions, and all of its temporaries in one arena."""

from __future__ import annotations

from collections.abc import Iterator

from rushlight.backends.cuda import products
from rushlight.backends.cuda.products import Gemm
from rushlight.backends.gpu.dispatch import Dispatch
from rushlight.backends.gpu.host_calls import HostCallStep
from rushlight.backends.gpu.linking import Linked
from rushlight.backends.gpu.loops import Placer
from rushlight.backends.gpu.templates import maps
from rushlight.compiler import Plan, Target
from rushlight.compiler.ir.kernels import ContractionKernel
from rushlight.compiler.passes.link import ARENA, Linker, Place

Action = Dispatch | Gemm | HostCallStep


class CudaLinked(Linked):
    def __init__(self, plan: Plan, target: Target) -> None:
        self._temporaries = plan.arena_bytes
        super().__init__(plan, target, Linker.of(plan))
        # Where a graph keeps its copies of the products' operands whose addresses keep changing.
        gemms = [step.action for step in self.steps if isinstance(step.action, Gemm)]
        self.staging = Place(ARENA, products.aligned(self._temporaries + self.workspace_bytes))
        needs = (gemm.staging_bytes(ARENA) for gemm in gemms)
        self.arena_bytes = self.staging.offset + max(needs, default=0)

    def product(self, kernel: ContractionKernel, place: Placer) -> Iterator[Action]:
        end = self._temporaries

        def scratch(nbytes: int) -> Place:
            nonlocal end
            start = products.aligned(end)
            end = start + nbytes
            self.reserve(end - self._temporaries)
            return Place(ARENA, start)

        for part in products.lowered(kernel, place, scratch):
            yield part if isinstance(part, Gemm) else maps.schedule(part)
