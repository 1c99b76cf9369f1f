"""The GPU, through `wgpu`.

One thread makes every call. Ctrl-C never lands there, so nothing is submitted twice or by half.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from rushlight.backends.gpu.device import Device
from rushlight.backends.gpu.dispatch import Form
from rushlight.backends.host import format_bytes
from rushlight.backends.webgpu import adapter
from rushlight.backends.webgpu.pool import OFFSET_BITS, Pool
from rushlight.backends.webgpu.wgsl.arithmetic import Features
from rushlight.backends.webgpu.wgsl.builder import WgslBuilder
from rushlight.codegen.loops import ceil_div, round_up
from rushlight.extras import require
from rushlight.ir.errors import DeviceError

T = TypeVar("T")

# What the specification promises of every adapter.
CORE_LIMITS = {
    "max-buffer-size": 1 << 28,
    "max-storage-buffer-binding-size": 1 << 27,
    "max-storage-buffers-per-shader-stage": 8,
    "max-uniform-buffer-binding-size": 1 << 16,
    "min-uniform-buffer-offset-alignment": 256,
    "max-compute-workgroup-storage-size": 1 << 14,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroups-per-dimension": 65_535,
}
# Kernels count a buffer's bytes in 32 bits.
_LARGEST_BUFFER = (1 << 32) - 256
# So many kernels stay compiled, besides those that cached plans use, and so many bind groups.
_MAX_PIPELINES, _MAX_GROUPS = 2048, 1 << 14
# The host waits when it is this far ahead, since the queue holds a copy of all that is written.
# A submission counts as a write of the second size.
_AHEAD_BYTES, _SUBMISSION_BYTES = 1 << 28, 1 << 18


class Pipeline(NamedTuple):
    handle: Any
    layout: Any
    # The numbers of the places that the kernel writes.
    written: frozenset[int]


class Launch(NamedTuple):
    pipeline: Pipeline
    blocks: int
    # The base for each binding, and where its words begin among the `Parameters`, in bytes.
    slots: tuple[int, ...]
    start: int


class Parameters:
    """The words of all of a program's launches, none of which reads more than `window` bytes."""

    def __init__(self, nbytes: int, window: int) -> None:
        self.nbytes, self.window = nbytes + window, window
        self.buffer: Any = None
        self.group: Any = None
        self.written = b""


class WgpuDevice(Device):
    """If `is_core`, it keeps to the least that any adapter has."""

    def __init__(self, *, is_core: bool = False) -> None:
        found = adapter.find()
        wanted = [] if is_core else sorted({"shader-int64", "shader-f64"} & found.features)
        self.name = found.info["device"]
        self.features = Features(
            "shader-int64" in wanted, len(wanted) == 2, "llvmpipe" in self.name
        )
        self._full = require("wgpu", "webgpu").GPUOutOfMemoryError
        self._jobs = SimpleQueue[Callable[[], None]]()
        threading.Thread(target=self._serve, name="rushlight-webgpu", daemon=True).start()
        self._groups: dict[Any, Any] = {}
        self._ahead = self.submissions = self.waits = 0
        self._call(self._open, found, wanted, CORE_LIMITS if is_core else None)
        limits = self._device.limits
        sizes = limits["max-buffer-size"], limits["max-storage-buffer-binding-size"]
        self.capacity = min(*sizes, _LARGEST_BUFFER) & -256
        self.max_bindings = (
            limits["max-storage-buffers-per-shader-stage"] - self.features.cuts_loops
        )
        create = partial(self._call, self._buffer, "STORAGE|COPY_SRC|COPY_DST")
        self.pool = Pool(create, partial(self._call, self._groups.clear), self.capacity)
        self.pipeline = lru_cache(_MAX_PIPELINES)(self._pipeline)
        self._layout = cache(self._layout_for)

    def _open(self, found: Any, features: list[str], limits: dict[str, int] | None) -> None:
        self._device = found.request_device_sync(required_features=features, required_limits=limits)
        self._was_cut_short = self._buffer("STORAGE|COPY_SRC", 4)
        kinds = [{"type": "uniform", "has_dynamic_offset": True}, {"type": "storage"}]
        self._common_layout = self._group_layout(kinds[: 1 + self.features.cuts_loops])

    def _serve(self) -> None:
        while True:
            self._jobs.get()()

    def _call(self, function: Callable[..., T], *arguments: Any) -> T:
        outcome = SimpleQueue[Any]()

        def job() -> None:
            try:
                outcome.put(function(*arguments))
            except self._full:
                outcome.put(MemoryError(f"{self.name} is full"))
            except DeviceError as error:
                outcome.put(error)
            except Exception as error:
                problem = "was lost" if "lost" in str(error) else "failed"
                outcome.put(DeviceError(f'the device "webgpu" {problem}: {error}'))

        self._jobs.put(job)
        if isinstance(result := outcome.get(), Exception):
            raise result
        return result  # type: ignore[no-any-return]

    def attach(self) -> None:
        adapter.find()

    # Memory.

    def _buffer(self, usage: str, nbytes: int) -> Any:
        return self._device.create_buffer(size=nbytes, usage=usage)

    def allocate(self, nbytes: int) -> tuple[object, int]:
        if nbytes > self.capacity:
            raise MemoryError(
                f"one array on {self.name} holds at most {format_bytes(self.capacity)}"
            )
        return self.pool.take(nbytes)

    def _words_around(self, address: int, nbytes: int) -> tuple[Any, int, int]:
        """The buffer, and the offset and the size of the whole words that hold these bytes."""
        number, offset = divmod(address, 1 << OFFSET_BITS)
        return self.pool.buffers[number], offset & -4, round_up(offset % 4 + nbytes, 4)

    def write(self, address: int, source: NDArray[Any], *, is_alone: bool = False) -> None:
        """If `is_alone`, the rest of its last word need not be kept."""
        if not source.nbytes:
            return
        buffer, offset, size = self._words_around(address, source.nbytes)
        if size != source.nbytes:
            whole = np.zeros(size, np.uint8) if is_alone else self.read(address & -4, size)
            whole[address % 4 :][: source.nbytes] = source.view(np.uint8)
            source = whole
        self._call(self._write, buffer, offset, source)

    def _write(self, buffer: Any, offset: int, source: NDArray[Any]) -> None:
        self._keep_pace(source.nbytes)
        self._device.queue.write_buffer(buffer, offset, source)

    def read(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        if not nbytes:
            return np.empty(0, np.uint8)
        words = self._call(self._read, *self._words_around(address, nbytes))
        return np.frombuffer(words, np.uint8, nbytes, address % 4)

    def _read(self, buffer: Any, offset: int = 0, size: int = 4) -> Any:
        read, self._ahead, self.waits = self._device.queue.read_buffer, 0, self.waits + 1
        if self.features.cuts_loops and any(read(self._was_cut_short)):
            raise DeviceError(
                f'the device "webgpu" was lost: {self.name} cut short a kernel\'s loops',
                hint='It allows a thread 65,535 turns. Use a real GPU, or the device "cpu".',
            )
        return read(buffer, offset, size)

    def _keep_pace(self, nbytes: int) -> None:
        if self._ahead > _AHEAD_BYTES:
            self._read(self._was_cut_short)
        self._ahead += nbytes

    def seconds_for(self, queue: Callable[[], None]) -> float:
        self._call(self._read, self._was_cut_short)
        start = time.perf_counter()
        queue()
        self._call(self._read, self._was_cut_short)
        return time.perf_counter() - start

    # Kernels.

    def _pipeline(self, form: Form, bindings: tuple[int | None, ...]) -> Pipeline:
        text = form.text(k := WgslBuilder(self.features, bindings, form.threads))
        writes = tuple(x.is_written for x in k.bindings)
        return Pipeline(*self._call(self._compiled, text, writes), frozenset(k.written))

    def _compiled(self, text: str, writes: tuple[bool, ...]) -> tuple[Any, Any]:
        own, layout = self._layout(writes)
        stage = {"module": self._device.create_shader_module(code=text)}
        return self._device.create_compute_pipeline(layout=layout, compute=stage), own

    def _layout_for(self, writes: tuple[bool, ...]) -> tuple[Any, Any]:
        own = self._group_layout(
            [{"type": "storage" if x else "read-only-storage"} for x in writes]
        )
        layouts = [own, self._common_layout]
        return own, self._device.create_pipeline_layout(bind_group_layouts=layouts)

    def _group_layout(self, kinds: Sequence[Any]) -> Any:
        entries = [
            {"binding": n, "visibility": "COMPUTE", "buffer": x} for n, x in enumerate(kinds)
        ]
        return self._device.create_bind_group_layout(entries=entries)

    def _group(self, layout: Any, resources: Sequence[Any]) -> Any:
        entries = [{"binding": n, "resource": x} for n, x in enumerate(resources)]
        return self._device.create_bind_group(layout=layout, entries=entries)

    def submission(
        self, launches: list[Launch], bases: list[Any], parameters: Parameters, words: bytes
    ) -> Callable[[], None]:
        """What submits `launches` together. It does so once, however often it is called."""
        waiting = launches.copy()

        def submit() -> None:
            if waiting:
                self._keep_pace(_SUBMISSION_BYTES)
                self._provide(parameters, words)
                self._device.queue.submit([self._encoded(waiting, bases, parameters.group)])
                self.submissions += 1
                waiting.clear()

        return partial(self._call, submit)

    def _provide(self, parameters: Parameters, words: bytes) -> None:
        if parameters.group is None:
            parameters.buffer = self._buffer("UNIFORM|COPY_DST", parameters.nbytes)
            resources = [{"buffer": parameters.buffer, "size": parameters.window}]
            resources += [self._was_cut_short] * self.features.cuts_loops
            parameters.group = self._group(self._common_layout, resources)
        if words != parameters.written:
            self._write(parameters.buffer, 0, np.frombuffer(words, np.uint8))
            parameters.written = words

    def _encoded(self, launches: list[Launch], bases: list[Any], common: Any) -> Any:
        encoder, groups = self._device.create_command_encoder(), self._groups
        commands = encoder.begin_compute_pass()
        for (pipeline, layout, _), blocks, slots, start in launches:
            key = layout, *[bases[slot] >> OFFSET_BITS for slot in slots]
            if key not in groups:
                if len(groups) >= _MAX_GROUPS:
                    groups.clear()
                groups[key] = self._group(layout, [self.pool.buffers[n] for n in key[1:]])
            commands.set_pipeline(pipeline)
            commands.set_bind_group(0, groups[key])
            commands.set_bind_group(1, common, [start])
            rows = ceil_div(blocks, CORE_LIMITS["max-compute-workgroups-per-dimension"])
            commands.dispatch_workgroups(ceil_div(blocks, rows), rows)
        commands.end()
        return encoder.finish()
