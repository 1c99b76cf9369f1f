"""Python functions on the threads of the pool, for NumPy's routines that release the GIL.

Threads of another pool would compete with ours, which spin for a while after each kernel.
"""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache

from rushlight.backends.cpu import jit, threads
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import I64

# Called as a kernel is. Its parameters are a Python function.
_call_back = ctypes.CFUNCTYPE(None, ctypes.py_object, ctypes.c_int64, ctypes.c_void_p)(
    lambda function, task, scratch: function()
)


def _emit_call(k: KernelBuilder) -> None:
    """Call a function `tasks` times on the pool, unless that is busy."""
    pool, call_back, function, staff, tasks = k.arguments
    state, zero = Pointer(pool, I64), k.constant(I64, 0)
    # No scratch memory is needed, so there is enough for any number of workers.
    with threads.if_free(k, state, k.constant(I64, threads.MAX_THREADS)):
        job = threads.Job(call_back, function, staff, zero, zero)
        threads.emit_parallel_call(k, state, job, zero, tasks)


@cache
def _call_on_pool() -> Callable[..., None]:
    return jit.function(_emit_call, (I64,) * 5).callable(5)


def run_all(pieces: Sequence[Callable[[], object]]) -> None:
    """Call each of `pieces` once, in any order and on any thread."""
    remaining, errors = iter(pieces), list[BaseException]()

    def work() -> None:
        try:
            for piece in remaining:
                piece()
        except BaseException as error:  # Native code cannot pass it on, even if it is Ctrl-C.
            errors.append(error)
            deque(remaining, maxlen=0)

    staff = threads.get_num_threads()
    if (tasks := min(staff, len(pieces))) > 1:
        threads.pool.staff(staff)
        address = ctypes.cast(_call_back, ctypes.c_void_p).value
        _call_on_pool()(threads.pool.address, address, id(work), staff, tasks)
    work()
    if errors:
        raise errors.pop()
