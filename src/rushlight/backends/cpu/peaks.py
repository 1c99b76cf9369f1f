"""The most arithmetic and memory traffic that the threads can sustain, measured when first asked.

Only a profile asks. No schedule depends on these, or runs would not repeat.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from rushlight.backends.cpu import jit
from rushlight.backends.cpu.callbacks import run_all
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.machine import host
from rushlight.codegen.pointers import LINE_BYTES, Pointer
from rushlight.codegen.values import F32, I64

# So many independent sums keep the multipliers busy, and fit in the fewest registers.
_SUMS = 12
# Each thread's work in one trial, which takes a few milliseconds. The best trial counts.
_TURNS, _SWEPT_BYTES, _TRIALS = 1 << 20, 1 << 27, 5
# Data of this size is far larger than most caches.
_UNCACHED_BYTES = 1 << 28


def _emit_sums(k: KernelBuilder) -> None:
    place, lanes = Pointer(k.arguments[0], F32), k.machine.lanes
    factor = place.load(lanes)
    sums = [k.variable(factor + float(n)) for n in range(_SUMS)]
    with k.loop(_TURNS):
        for total in sums:
            total.set(k.fma(total.get(), factor, factor))
    place.store(sum((total.get() for total in sums), factor) * 0.0)


def _emit_sweeps(k: KernelBuilder) -> None:
    address, count, sweeps = k.arguments
    floats, lanes = Pointer(address, F32), k.machine.lanes
    with k.loop(sweeps), k.loop(0, count, floats.per_line) as line:
        for place in (floats + line + n for n in range(0, floats.per_line, lanes)):
            place.store(place.load(lanes) + 1.0)


def _best_seconds(pieces: Sequence[Callable[[], object]]) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        run_all(pieces)
        return time.perf_counter() - start

    return min(seconds() for _ in range(_TRIALS))


@cache
def multiply_adds(threads: int) -> float:
    """In float32, a second."""
    run, lanes = jit.function(_emit_sums, (I64,)).callable(1), host().lanes
    zeros = np.zeros((threads, lanes), np.float32)
    seconds = _best_seconds([partial(run, row.ctypes.data) for row in zeros])
    return threads * _TURNS * _SUMS * lanes / seconds


def bandwidth(threads: int, nbytes: int) -> float:
    """The bytes a second that are read and written, in data of about that size.

    It is at least too large for a core's own cache, in which a kernel seldom finds its operands.
    """
    size = min(max(nbytes, 4 * host().l2_bytes * threads), _UNCACHED_BYTES)
    return _bandwidth(threads, 1 << size.bit_length() - 1)


@cache
def _bandwidth(threads: int, nbytes: int) -> float:
    run = jit.function(_emit_sweeps, (I64,) * 3).callable(3)
    share = nbytes // threads & -LINE_BYTES
    memory, sweeps = np.ones(nbytes + LINE_BYTES, np.uint8), max(_SWEPT_BYTES // share, 1)
    first = memory.ctypes.data + LINE_BYTES - 1 & -LINE_BYTES
    pieces = [partial(run, first + n * share, share // 4, sweeps) for n in range(threads)]
    return 2 * threads * share * sweeps / _best_seconds(pieces)
