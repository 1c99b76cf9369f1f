"""The thread pool.

Each thread has a range of tasks behind an atomic counter, and when its own is empty it takes from
the others'. The caller is thread 0 and waits only for tasks that have been claimed, so a worker
that is asleep, descheduled or lost in a fork costs time and never a hang. Neighbouring kernels give
a thread the same share, so it finds its data in its own cache.

Workers are native threads, which touch Python only in `callbacks`. They spin briefly, then sleep on
a lock. The pool serves one kernel at a time, and a caller that finds it busy runs its own alone.
"""

from __future__ import annotations

import ctypes
import operator
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rushlight.backends.cpu import jit
from rushlight.backends.cpu.cores import usable_cores
from rushlight.backends.host import allocate
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import I32, I64, POINTER, U8, Value

MAX_THREADS = 1024
# A few milliseconds, which bridge the Python between two steps of a training loop.
_SPINS = 120_000

# The pool's shared state is int64 words. Those that different threads write are 128 bytes apart.
_LINE = 16
_FUNCTION, _PARAMETERS, _THREADS, _SCRATCH, _SCRATCH_STEP, _ACQUIRE, _RELEASE = range(7)
_IS_BUSY, _STARTED = 8, 9
_UNFINISHED = _LINE
# Each thread's own line: its tasks as `end << 32 | next`, and how it is woken.
_FIRST_THREAD = 2 * _LINE
_TASKS, _ASLEEP, _LOCK, _NUMBER = range(4)


def _line_of(state: Pointer, thread: Value) -> Pointer:
    return state + (thread * _LINE + _FIRST_THREAD)


def _has_task(tasks: Value) -> Value:
    return tasks & 0xFFFF_FFFF < tasks >> 32


def _pause(k: KernelBuilder) -> None:
    if k.machine.is_x86:
        k.run("llvm.x86.sse2.pause")
    else:
        k.run("llvm.aarch64.isb", "i32 15")


def _work(k: KernelBuilder, state: Pointer, me: Value) -> None:
    """Run tasks until none is left to claim."""
    threads, finished = (state + _THREADS).load_acquire(), k.variable(0)
    with k.loop(threads) as turn, k.repeat() as leave_if:
        tasks = _line_of(state, (me + turn) % threads) + _TASKS
        leave_if(~_has_task(tasks.load_acquire()))
        claimed = tasks.atomically("add", 1)
        leave_if(~_has_task(claimed))
        # Only now is it certain which job this is, and that the job waits for us.
        scratch = Pointer(state[_SCRATCH], U8) + me * state[_SCRATCH_STEP]
        parameters = state[_PARAMETERS].to(POINTER)
        k.run(state[_FUNCTION].to(POINTER), parameters, claimed & 0xFFFF_FFFF, scratch.address)
        finished.set(finished.get() + 1)
    with k.when(finished.get() > 0):
        (state + _UNFINISHED).atomically("sub", finished.get())


def _emit_worker(k: KernelBuilder) -> None:
    mine = Pointer(k.arguments[0], I64)
    me = mine[_NUMBER]
    state = mine + -(me * _LINE + _FIRST_THREAD)
    with k.repeat():
        spins = k.variable(0)
        with k.repeat() as leave_if:
            leave_if(_has_task((mine + _TASKS).load_acquire()))
            _pause(k)
            spins.set(spins.get() + 1)
            with k.when(spins.get() > _SPINS):
                (mine + _ASLEEP).atomically("xchg", 1)
                k.call(state[_ACQUIRE].to(POINTER), I32, mine[_LOCK].to(POINTER), "i32 1")
                spins.set(0)
        _work(k, state, me)


class Job(NamedTuple):
    """The pool's first words."""

    function: Value
    parameters: Value
    threads: Value
    scratch: Value
    scratch_step: Value


@contextmanager
def if_free(k: KernelBuilder, state: Pointer, workers: Value) -> Iterator[None]:
    """Code that has the pool to itself, for a caller with scratch memory for so many `workers`."""
    with k.when((state + _IS_BUSY).atomically("xchg", 1).equals(0)):
        # Any worker that has ever run a task may stray into a later job.
        with k.when((state + _STARTED).load_acquire() <= workers):
            yield
        (state + _IS_BUSY).store_release(0)


def emit_parallel_call(
    k: KernelBuilder, state: Pointer, job: Job, first: Value, count: Value
) -> None:
    """Run tasks `first` to `first + count` of a kernel on the pool, and wait for them."""
    threads = job.threads
    for word, value in enumerate(job):
        state[word] = value
    (state + _UNFINISHED).store_release(count)
    with k.loop(threads) as thread:
        begin, end = (first + (count * n + threads - 1) // threads for n in (thread, thread + 1))
        line = _line_of(state, thread)
        (line + _TASKS).store_release(end << 32 | begin)
        is_needed = (line + _ASLEEP).load_acquire().differs(0) & (begin < end)
        with k.when(is_needed):
            (line + _ASLEEP).store_release(0)
            k.run(state[_RELEASE].to(POINTER), line[_LOCK].to(POINTER))
    _work(k, state, k.constant(I64, 0))
    with k.repeat() as leave_if:
        leave_if((state + _UNFINISHED).load_acquire().equals(0))
        _pause(k)


class Pool:
    """The shared state and the workers, which live as long as the process."""

    def __init__(self) -> None:
        words = _FIRST_THREAD + MAX_THREADS * _LINE
        memory, address = allocate(8 * words + 64)
        _keep_forever(memory)
        self.address = address + 127 & -128
        self.state = (ctypes.c_int64 * words).from_address(self.address)
        self.wanted: int | None = None
        self.forget_workers()

    def forget_workers(self) -> None:
        ctypes.memset(self.address, 0, ctypes.sizeof(self.state))
        # Python's portable threads and locks, which need no GIL.
        for word, name in (
            (_ACQUIRE, "PyThread_acquire_lock"),
            (_RELEASE, "PyThread_release_lock"),
        ):
            self.state[word] = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
        self.started = self.state[_STARTED] = 1
        self._starting = threading.RLock()

    def staff(self, threads: int) -> int:
        """Have at least `threads` threads. Gives how many might touch scratch memory."""
        while self.started < threads:
            with self._starting:
                if (number := self.started) < threads:
                    # Counted first: after Ctrl-C, two with one number would share scratch memory.
                    self.started = self.state[_STARTED] = number + 1
                    self._start(number)
        return self.started

    def _start(self, number: int) -> None:
        pointer = ctypes.c_void_p
        new_lock = ctypes.PYFUNCTYPE(pointer)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, pointer, ctypes.c_int)(self.state[_ACQUIRE])
        start = ctypes.PYFUNCTYPE(ctypes.c_ulong, pointer, pointer)(
            ("PyThread_start_new_thread", ctypes.pythonapi)
        )
        worker, line = jit.function(_emit_worker, (POINTER,)), _FIRST_THREAD + number * _LINE
        _keep_forever(worker)
        self.state[line + _NUMBER], self.state[line + _LOCK] = number, new_lock()
        acquire(self.state[line + _LOCK], 1)
        # If the system has no thread to give, the others take this one's tasks.
        start(worker.address, self.address + 8 * line)


def _keep_forever(thing: object) -> None:
    """Workers may still be running while the interpreter frees everything at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(thing))


pool = Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool.forget_workers)


def get_num_threads() -> int:
    """How many threads kernels run on, the calling one included."""
    if pool.wanted is None:
        chosen = os.environ.get("RUSHLIGHT_NUM_THREADS")
        if chosen and not chosen.strip().isdecimal():
            raise ValueError(f"RUSHLIGHT_NUM_THREADS must be a whole number, not {chosen!r}")
        set_num_threads(int(chosen) if chosen else min(usable_cores(), MAX_THREADS))
    assert pool.wanted is not None
    return pool.wanted


def set_num_threads(count: int) -> None:
    """Run kernels on `count` threads. Results do not depend on it."""
    if not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    pool.wanted = int(count)
