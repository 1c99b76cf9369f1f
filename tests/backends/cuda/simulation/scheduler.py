"""Native code that runs a grid of simulated threads, and checks their memory accesses.

Blocks run from last to first, and each warp runs as far ahead as barriers let it. So a kernel that
relies on any other order gives a wrong result.
"""

from rushlight.backends.cpu import jit
from rushlight.backends.gpu.builder import WARP
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import I64, POINTER
from tests.backends.cuda.simulation import translation as t

# A launch's context has these int64 fields. `BOUNDS` is the address of `COUNT` sorted addresses, at
# which allocations begin and end in turn. A faulty access is sent to `SPARE` instead.
SAFE, BOUNDS, COUNT, SPARE, FAULT = range(5)
FAULTS = {
    1: "touched memory that is not allocated",
    2: "used a misaligned address",
    3: "has threads that disagree about a barrier or a shuffle",
    4: "has more state than a simulated thread can hold",
}


def _emit_check(k):
    context, (address, size) = Pointer(k.arguments[0], I64), k.arguments[1:]
    bounds, low, high = Pointer(context[BOUNDS], I64), k.variable(0), k.variable(context[COUNT])
    with k.repeat() as leave_if:
        leave_if(low.get() >= high.get())
        middle = (low.get() + high.get()) >> 1
        is_after = address >= bounds[middle]
        low.set(k.select(is_after, middle + 1, low.get()))
        high.set(k.select(is_after, high.get(), middle))
    fault = k.variable(1)
    with k.when((low.get() & 1).equals(1)), k.when(address + size <= bounds[low.get()]):
        fault.set(k.select((address & (size - 1)).equals(0), 0, 2))
    context[SAFE] = address
    with k.when(fault.get().differs(0)):
        context[SAFE], context[FAULT] = context[SPARE], fault.get()


def _emit_grid(k):
    entry, words, blocks, threads, records, check, context = k.arguments
    fields = Pointer(context, I64)

    def record(thread):
        return Pointer(records + thread * t.RECORD_BYTES, I64)

    def expect_alike(first, stop, step):
        with k.loop(first, stop, step) as thread:
            pause = record(thread)[t.PAUSE]
            with k.when(pause.differs(record(first)[t.PAUSE])):
                fields[FAULT] = 3
            with k.when(pause.equals(t.TOO_LARGE)):
                fields[FAULT] = 4

    def run_warp(first):
        with k.repeat() as leave_if:
            with k.loop(first, first + WARP) as thread:
                k.run(entry.to(POINTER), words.to(POINTER), record(thread).address)
            expect_alike(first, first + WARP, 1)
            leave_if(fields[FAULT].differs(0) | (record(first)[t.PAUSE] & 1).equals(0))
            votes = k.variable(0)
            with k.loop(WARP) as lane:
                votes.set(votes.get() | (record(first + lane)[t.OFFERED] & 1) << lane)
            with k.loop(first, first + WARP) as thread:
                record(thread)[t.VOTES] = votes.get()
                source = first + (record(thread)[t.LANE] & (WARP - 1))
                record(thread)[t.RECEIVED] = record(source)[t.OFFERED]

    with k.loop(blocks) as turn, k.when(fields[FAULT].equals(0)):
        with k.loop(threads) as thread:
            mine = record(thread)
            mine[t.THREAD], mine[t.BLOCK], mine[t.PAUSE] = thread, blocks - 1 - turn, t.FRESH
            mine[t.CHECK], mine[t.CONTEXT] = check, context
        with k.repeat() as leave_if:
            with k.loop(0, threads, WARP) as first:
                run_warp(first)
            expect_alike(0, threads, WARP)
            leave_if(fields[FAULT].differs(0) | record(0)[t.PAUSE].equals(t.DONE))


def run_grid(entry, words, blocks, threads, records, context):
    check, grid = jit.function(_emit_check, (I64,) * 3), jit.function(_emit_grid, (I64,) * 7)
    grid.callable(7)(entry, words, blocks, threads, records, check.address, context)
