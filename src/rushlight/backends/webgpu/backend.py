"""Running plans through WebGPU. A plan with no host call is one submission."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.gpu.backend import GpuBackend, GpuCode, GpuFrame
from rushlight.backends.gpu.dispatch import Dispatch
from rushlight.backends.webgpu.bindings import Bound, Buffers
from rushlight.backends.webgpu.device import CORE_LIMITS, Launch, Parameters, WgpuDevice
from rushlight.backends.webgpu.wgsl.builder import HEADER_WORDS, WgslBuilder
from rushlight.compiler import Plan, Target
from rushlight.compiler.passes.link import ARENA, FIRST_GIVEN, Place, bases_format
from rushlight.ir.errors import DeviceError
from rushlight.ir.ops.composites.attention import FlashAttention

_ALIGNED_WORDS = CORE_LIMITS["min-uniform-buffer-offset-alignment"] // 8


class WebGpuBackend(GpuBackend[WgpuDevice]):
    has_dlpack = False

    def __init__(self) -> None:
        if (level := os.environ.get("RUSHLIGHT_WEBGPU", "")) not in ("", "core"):
            raise DeviceError(f"RUSHLIGHT_WEBGPU is {level!r}", hint='It may only be "core".')
        gpu = WgpuDevice(is_core=bool(level))
        target = Target(
            gpu.name,
            lanes=1,
            has_float64=gpu.features.float64,
            largest_block=CORE_LIMITS["max-compute-invocations-per-workgroup"],
            contracts_halves=True,
            native=(FlashAttention,),
        )
        super().__init__("webgpu", gpu, target)

    def code_for(self, plan: Plan) -> GpuCode:
        return _WebGpuCode(self, plan)

    def fill(self, address: int, memory: NDArray[np.uint8]) -> None:
        self.gpu.write(address, memory, is_alone=True)

    def spare_memory(self) -> None:
        self.gpu.pool.trim()

    def llvm_ir(self, plan: Plan) -> Iterator[tuple[int, str]]:
        buffers = Buffers(plan, self.target)
        for number, dispatch in buffers.linked.dispatches():
            bindings, form = (
                buffers.within(dispatch, self.gpu.max_bindings)[0].bindings,
                dispatch.form,
            )
            yield number, form.text(WgslBuilder(self.gpu.features, bindings, form.threads))


class _WebGpuCode(GpuCode):
    def __init__(self, backend: WebGpuBackend, plan: Plan) -> None:
        self.gpu, self._buffers = backend.gpu, Buffers(plan, backend.target)
        super().__init__(backend, plan, self._buffers.linked)
        self._listed, self._window = list[int](), 0
        # Which of the words are Python numbers, and their slots.
        self._numbers: list[tuple[int, int]] = []
        actions = (step.action for step in self.linked.steps)
        self.pieces = [[*self._launches(x)] if isinstance(x, Dispatch) else x for x in actions]
        self._words, self._listed = np.array(self._listed, np.int64), []
        self._at, self._slots = np.array(self._numbers, np.intp).reshape(-1, 2).T
        self._pack = bases_format(plan).pack
        self.parameters = Parameters(self._words.nbytes, 8 * self._window)

    def _launches(self, dispatch: Dispatch) -> Iterator[Launch]:
        buffers = self._buffers
        bound, staged = buffers.within(dispatch, self.gpu.max_bindings)
        for slot, place in staged.items():
            yield self._launch(buffers.copy(slot, Place(slot), place))
        yield (launch := self._launch(bound))
        for slot in {dispatch.places[n].slot for n in launch.pipeline.written} & staged.keys():
            yield self._launch(buffers.copy(slot, staged[slot], Place(slot)))

    def _launch(self, bound: Bound) -> Launch:
        (form, blocks, places, rest), listed, start = (
            bound.dispatch,
            self._listed,
            len(self._listed),
        )
        first = start + HEADER_WORDS
        self._numbers += [(first + n, x.slot) for n, x in enumerate(places) if x.is_number]
        listed += blocks, *[0] * (HEADER_WORDS - 1), *(x.offset for x in places), *rest
        listed += [0] * (-len(listed) % _ALIGNED_WORDS)
        self._window = max(self._window, len(listed) - start)
        return Launch(self.gpu.pipeline(form, bound.bindings), blocks, bound.slots, 8 * start)

    def frame(self, given: list[Any]) -> GpuFrame:
        sizes, words = self._buffers.sizes, self._words.copy()
        words[self._at] = np.frombuffer(self._pack(0, 0, *given), np.int64)[self._slots]
        own = (sizes[ARENA], *sizes[FIRST_GIVEN + len(given) :])
        leases, addresses = zip(
            *(self.backend.allocate(n) if n else (0, 0) for n in own), strict=True
        )
        return _WebGpuFrame(
            self, [0, addresses[0], *given, *addresses[1:]], leases, words.tobytes()
        )


class _WebGpuFrame(GpuFrame):
    def __init__(self, code: _WebGpuCode, bases: list[Any], leases: object, words: bytes) -> None:
        super().__init__(code, bases)
        self._code, self._leases, self._words = code, leases, words

    def pieces(self, is_stepwise: bool) -> list[Any]:
        return self._code.pieces

    def batch(self, pieces: list[Any]) -> Callable[[], None]:
        code, launches = self._code, [launch for piece in pieces for launch in piece]
        return code.gpu.submission(launches, self.bases, code.parameters, self._words)

    def close(self) -> None:
        self._leases = None
