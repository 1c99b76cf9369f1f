"""Running plans on an NVIDIA GPU."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from rushlight.backends.arenas import Arenas
from rushlight.backends.cuda import routines
from rushlight.backends.cuda.codegen.builder import LARGEST_BLOCK, PtxBuilder
from rushlight.backends.cuda.commands import Commands, Piece, product_command
from rushlight.backends.cuda.device import Batch, Gpu
from rushlight.backends.cuda.linking import CudaLinked
from rushlight.backends.cuda.products import Gemm
from rushlight.backends.gpu.backend import GpuBackend, GpuCode, GpuFrame
from rushlight.backends.gpu.places import Array
from rushlight.compiler import Plan, Target
from rushlight.compiler.passes.link import FIRST_GIVEN, bases_format
from rushlight.ir.ops.composites.attention import FlashAttention
from rushlight.ir.primitive import Primitive


class CudaBackend(GpuBackend[Gpu]):
    def __init__(self, gpu: Gpu) -> None:
        target = Target(
            gpu.name,
            lanes=1,
            largest_block=LARGEST_BLOCK,
            has_ballots=True,
            contracts_halves=True,
            has_epilogues=False,
            native=(FlashAttention,),
        )
        super().__init__("cuda", gpu, target)
        self.arenas = Arenas(self.allocate)

    def code_for(self, plan: Plan) -> GpuCode:
        return _CudaCode(self, plan)

    def compute(self, op: Primitive, inputs: Sequence[Array], outputs: Sequence[Array]) -> bool:
        return routines.compute(self.gpu, op, inputs, outputs)

    def spare_memory(self) -> None:
        self.arenas.idle.clear()

    def llvm_ir(self, plan: Plan) -> Iterator[tuple[int, str]]:
        dispatches = CudaLinked(plan, self.target).dispatches()
        for number, form in dict.fromkeys((number, x.form) for number, x in dispatches):
            yield number, form.text(PtxBuilder(form.threads))


class _CudaCode(GpuCode):
    backend: CudaBackend
    linked: CudaLinked

    def __init__(self, backend: CudaBackend, plan: Plan) -> None:
        super().__init__(backend, plan, CudaLinked(plan, backend.target))
        self.commands = Commands(backend.gpu, self.linked)
        self.fill = bases_format(plan).pack_into
        self.words = np.empty(FIRST_GIVEN + len(plan.given), np.int64)

    def frame(self, given: list[Any]) -> GpuFrame:
        return _CudaFrame(self, given)


class _CudaFrame(GpuFrame):
    def __init__(self, code: _CudaCode, given: list[Any]) -> None:
        self._code, self._gpu = code, code.backend.gpu
        self._arena = code.backend.arenas.take(code.linked.arena_bytes)
        super().__init__(code, [0, self._arena.address, *given])

    def pieces(self, is_stepwise: bool) -> list[Piece]:
        commands, words = self._code.commands, self._code.words
        self._code.fill(words.data, 0, *self.bases)
        return commands.stepwise(words) if is_stepwise else commands.pieces(self.bases, words)

    def batch(self, pieces: list[Any]) -> Callable[[], None]:
        queue, bases = self._gpu.queue, self.bases
        commands = [product_command(queue, x, bases) if isinstance(x, Gemm) else x for x in pieces]
        return Batch(self._gpu, commands)

    def close(self) -> None:
        self._code.backend.arenas.idle.append(self._arena)
