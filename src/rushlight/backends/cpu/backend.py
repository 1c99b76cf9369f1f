"""Running plans on the CPU."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

from rushlight.backends import host, host_calls
from rushlight.backends.arenas import Arena, Arenas
from rushlight.backends.cpu import peaks, row_calls, runner
from rushlight.backends.cpu.runner import COUNT, IS_WAITING, NEXT, NEXT_TASK, SLICE_CYCLES
from rushlight.backends.cpu.table import Table, Words, llvm_ir
from rushlight.backends.cpu.threads import get_num_threads, pool
from rushlight.codegen import machine
from rushlight.compiler import Code, Frame, Plan
from rushlight.compiler.binding import bound
from rushlight.compiler.ir.kernels import HostKernel, Kernel
from rushlight.compiler.passes.link import bases_format
from rushlight.compiler.program import Peaks, Timer
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.dtypes import Number
from rushlight.ir.primitive import types_of
from rushlight.ir.symbols import Values

# Each run fills in the words from this byte on: the end of the header, and the bases.
_FILLED = 8 * NEXT

_arenas = Arenas(lambda nbytes: host.allocate(nbytes))
host.reserves.append(_arenas.idle.clear)


class CpuBackend(host.HostBackend):
    def __init__(self) -> None:
        self.target = machine.host().target

    def load(self, plan: Plan) -> Callable[[Values], Code]:
        fill = bases_format(plan, "Q" * (runner.BASES - NEXT)).pack_into
        return partial(_Code, plan, Table(plan, machine.host()), fill)

    def llvm_ir(self, plan: Plan) -> Iterator[tuple[int, str]]:
        return llvm_ir(plan, machine.host(), get_num_threads())

    def peaks(self, nbytes: int) -> Peaks:
        threads = get_num_threads()
        return Peaks(peaks.multiply_adds(threads), peaks.bandwidth(threads, nbytes))


class _Code(Code):
    """A plan's table for one set of extents, and the frames that are waiting to run it again."""

    def __init__(self, plan: Plan, table: Table, fill: Callable[..., None], values: Values) -> None:
        self._plan, self.table, self._fill, self._values = plan, table, fill, values
        self._words = table.bind(values, get_num_threads())
        self._idle: list[_Frame] = []

    @cached_property
    def _bound(self) -> tuple[Plan, list[tuple[Kernel, int]]]:
        both = self._plan, self.table.steps
        return bound(both, self._values) if self._values else both

    @property
    def plan(self) -> Plan:
        return self._bound[0]

    def kernel_at(self, step: int) -> Kernel:
        return self._bound[1][step][0]

    def host_kernel_at(self, step: int) -> HostKernel:
        """Like `kernel_at`, without the work of binding all the others."""
        kernel = self.table.steps[step][0]
        assert isinstance(kernel, HostKernel)
        return bound(kernel, self._values) if self._values else kernel

    def start(self, given: Sequence[Buffer | Number]) -> Frame:
        words, threads = self._words, pool.wanted or 1
        if words.threads != threads:
            words = self._words = self.table.bind(self._values, threads)
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(words)
        if frame.source is not words:
            frame = _Frame(words)
        workers = pool.staff(threads) if words.is_parallel else 1
        shared, start = words.shared_bytes, 0
        frame.code, frame.arena = self, None
        if shared or words.scratch_bytes:
            frame.arena = arena = _arenas.take(shared + workers * words.scratch_bytes)
            start = arena.address
        bases = [x.address if type(x) is Buffer else x for x in given]
        self._fill(frame.words, _FILLED, 0, workers, start + shared, 0, start, *bases)
        return frame


class _Frame(Frame):
    """A copy of a table, in which the runner keeps its place and works out addresses."""

    __slots__ = ("address", "arena", "code", "native", "source", "words")
    arena: Arena | None
    code: _Code

    def __init__(self, source: Words) -> None:
        self.source, self.native = source, runner.runner()
        self.words = (ctypes.c_int64 * len(source.words)).from_buffer_copy(source.words)
        self.address = self.words[runner.ORIGIN] = ctypes.addressof(self.words)

    @property
    def is_irreversible(self) -> bool:
        at, reversible = self.words[NEXT], self.code.table.reversible_steps
        return bool(
            at > reversible
            or at == self.words[COUNT]
            or (at == reversible and self.words[NEXT_TASK])
        )

    def run(self, timer: Timer | None) -> None:
        words, steps = self.words, self.code.table.steps
        while timer is None and words[NEXT] < len(steps):
            self._advance(SLICE_CYCLES)
        while timer is not None and (at := words[NEXT]) < len(steps):
            kernel, start = self.code.kernel_at(at), time.perf_counter()
            while words[NEXT] < len(steps) and steps[words[NEXT]][0] is steps[at][0]:
                self._advance(0)
            timer(kernel, start, time.perf_counter() - start)

    def _advance(self, budget: int) -> None:
        words = self.words
        self.native(self.address, pool.address, budget)
        if words[IS_WAITING]:
            kernel = self.code.host_kernel_at(words[NEXT])
            first = self.code.table.steps[words[NEXT]][1]
            _call_host(kernel, words[first : first + len(kernel.inputs) + len(kernel.outputs)])
            words[NEXT] += 1

    def close(self) -> None:
        arena, code = self.arena, self.code
        del self.arena, self.code
        if arena is not None:
            _arenas.idle.append(arena)
        code._idle.append(self)


def _call_host(kernel: HostKernel, addresses: Sequence[int]) -> None:
    node, count = kernel.node, len(kernel.inputs)
    types = [*((x.shape, x.dtype) for x in node.inputs), *types_of(node)]
    accesses = (*kernel.inputs, *kernel.outputs)
    buffers = [
        Buffer(Layout(shape, dtype, access.strides), None, address)
        for (shape, dtype), access, address in zip(types, accesses, addresses, strict=True)
    ]
    arrays = [host.as_array(buffer, writable=at >= count) for at, buffer in enumerate(buffers)]
    if (routine := row_calls.ROUTINES.get(type(node.op))) and arrays[0].size:
        routine(node.op, *arrays)
    else:
        host_calls.call(node, arrays[:count], arrays[count:])
