"""Running plans on the CPU."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Iterator, Sequence

from rushlight.backends import host, host_calls
from rushlight.backends.arenas import Arena, Arenas
from rushlight.backends.cpu import runner
from rushlight.backends.cpu.runner import COUNT, IS_WAITING, NEXT, NEXT_TASK, SLICE_CYCLES
from rushlight.backends.cpu.table import Table, llvm_ir
from rushlight.backends.cpu.threads import get_num_threads, pool
from rushlight.codegen import machine
from rushlight.compiler import Code, Frame, Plan
from rushlight.compiler.ir.kernels import HostKernel
from rushlight.compiler.passes.link import bases_format
from rushlight.compiler.program import Timer
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.dtypes import Number
from rushlight.ir.primitive import types_of

# Each run fills in the words from this byte on: the end of the header, and the bases.
_FILLED = 8 * NEXT

_arenas = Arenas(lambda nbytes: host.allocate(nbytes))
host.reserves.append(_arenas.idle.clear)


class CpuBackend(host.HostBackend):
    def __init__(self) -> None:
        self.target = machine.host().target

    def load(self, plan: Plan) -> Code:
        return _Code(plan)

    def llvm_ir(self, plan: Plan) -> Iterator[tuple[int, str]]:
        return llvm_ir(plan, machine.host(), get_num_threads())


class _Code(Code):
    """A plan's table of steps, and the frames that are waiting to run it again."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._fill = plan, bases_format(plan, "Q" * (runner.BASES - NEXT)).pack_into
        self._table = Table(plan, machine.host(), get_num_threads())
        self._idle: list[_Frame] = []

    def start(self, given: Sequence[Buffer | Number]) -> Frame:
        table, threads = self._table, pool.wanted or 1
        if table.threads != threads:
            table = self._table = Table(self._plan, machine.host(), threads)
        try:
            frame = self._idle.pop()
        except IndexError:
            frame = _Frame(table)
        if frame.table is not table:
            frame = _Frame(table)
        workers = pool.staff(threads) if table.is_parallel else 1
        temporaries = self._plan.memory.arena_bytes
        frame.home, frame.arena = (
            self._idle,
            _arenas.take(temporaries + workers * table.scratch_bytes),
        )
        arena = frame.arena.address
        bases = [x.address if type(x) is Buffer else x for x in given]
        self._fill(frame.words, _FILLED, 0, workers, arena + temporaries, 0, arena, *bases)
        return frame


class _Frame(Frame):
    """A copy of a table, in which the runner keeps its place and works out addresses."""

    __slots__ = ("address", "arena", "home", "native", "table", "words")
    arena: Arena
    home: list[_Frame]

    def __init__(self, table: Table) -> None:
        self.table, self.native = table, runner.runner()
        self.words = (ctypes.c_int64 * (len(table.words) // 8)).from_buffer_copy(table.words)
        self.address = self.words[runner.ORIGIN] = ctypes.addressof(self.words)

    @property
    def is_irreversible(self) -> bool:
        at, reversible = self.words[NEXT], self.table.reversible_steps
        return bool(
            at > reversible
            or at == self.words[COUNT]
            or (at == reversible and self.words[NEXT_TASK])
        )

    def run(self, timer: Timer | None) -> None:
        words, steps = self.words, self.table.steps
        while (at := words[NEXT]) < len(steps):
            if timer is None:
                self._advance(SLICE_CYCLES)
                continue
            start = time.perf_counter()
            while words[NEXT] < len(steps) and steps[words[NEXT]][0] is steps[at][0]:
                self._advance(0)
            timer(steps[at][0], start, time.perf_counter() - start)

    def _advance(self, budget: int) -> None:
        words = self.words
        self.native(self.address, pool.address, budget)
        if words[IS_WAITING]:
            kernel, first = self.table.steps[words[NEXT]]
            assert isinstance(kernel, HostKernel)
            _call_host(kernel, words[first : first + len(kernel.inputs) + len(kernel.outputs)])
            words[NEXT] += 1

    def close(self) -> None:
        arena, home = self.arena, self.home
        del self.arena, self.home
        _arenas.idle.append(arena)
        home.append(self)


def _call_host(kernel: HostKernel, addresses: Sequence[int]) -> None:
    node, count = kernel.node, len(kernel.inputs)
    types = [*((x.shape, x.dtype) for x in node.inputs), *types_of(node)]
    accesses = (*kernel.inputs, *kernel.outputs)
    buffers = [
        Buffer(Layout(shape, dtype, access.strides), None, address)
        for (shape, dtype), access, address in zip(types, accesses, addresses, strict=True)
    ]
    arrays = [host.as_array(buffer, writable=at >= count) for at, buffer in enumerate(buffers)]
    host_calls.call(node, arrays[:count], arrays[count:])
