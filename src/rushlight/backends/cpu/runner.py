"""The native loop that runs a table of steps, which is made of int64 words."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from rushlight.backends.cpu import jit, threads
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import BOOL, I64, POINTER, Value

# The runner returns to Python after about this many cycles on each thread, a twentieth of a second.
SLICE_CYCLES = 150_000_000

# The header: the table's own address, its steps, the threads that they are for, each thread's bytes
# of scratch memory, and whether the next step waits for Python...
ORIGIN, COUNT, STEPS, THREADS, SCRATCH_STEP, IS_WAITING = range(6)
# ...then the next task and step, how many threads there is scratch memory for, and its address.
NEXT_TASK, NEXT, WORKERS, SCRATCH, BASES = range(6, 11)

# What a step's `function` can be, other than a kernel's address.
CALL_PYTHON, REPEAT = 0, 1


class Step(NamedTuple):
    """Apply `patches` up to `patches_end`, then run `tasks` tasks of `function`, of `cycles` each.

    Only `at_once` are run together, so that Ctrl-C is heard in a long kernel. `CALL_PYTHON` hands
    the step to the caller instead, unless word `link` has the address of a boolean that is false.
    `REPEAT` adds one to word `parameters`, and goes back to step `link` unless that is `tasks`.
    """

    function: Any
    parameters: Any
    patches: Any = 0
    patches_end: Any = 0
    tasks: Any = 1
    at_once: Any = 1
    cycles: Any = 1
    is_parallel: Any = False
    link: Any = 0


class Patch(NamedTuple):
    """Work out an address for this run. `place` and `base` are words, and the rest count bytes.

    With no `scale`, `place = base + offset`. Otherwise `place += scale * *(base + offset)`.
    """

    place: Any
    base: Any
    offset: Any
    scale: Any


def _emit_runner(k: KernelBuilder) -> None:
    """Run steps until the end, one for Python, or more than `budget` cycles."""
    table, pool = (Pointer(address, I64) for address in k.arguments[:2])
    budget = k.variable(k.arguments[2])
    with k.repeat() as leave_if:
        at = table[NEXT]
        leave_if(at.equals(table[COUNT]) | (budget.get() < 0))
        words = table + (table[STEPS] + at * len(Step._fields))
        step = Step(*(words[n] for n in range(len(Step._fields))))
        _apply_patches(k, table, step)
        is_call = step.function.equals(CALL_PYTHON)
        is_wanted = k.variable(is_call)
        with k.when(is_call & step.link.differs(0)):
            is_wanted.set(Pointer(table[step.link], BOOL)[0])
        table[IS_WAITING] = is_wanted.get().to(I64)
        leave_if(is_wanted.get())
        table[NEXT] = at + 1
        budget.set(budget.get() - 1)

        with k.when(step.function.equals(REPEAT)):
            counter = table + step.parameters
            counter[0] = counter[0] + 1
            with k.when(counter[0] < step.tasks):
                table[NEXT] = step.link
            with k.when(counter[0] >= step.tasks):
                counter[0] = 0
        with k.when(~is_call & step.function.differs(REPEAT)):
            first = table[NEXT_TASK]
            count = k.select(first + step.at_once < step.tasks, step.at_once, step.tasks - first)
            _run_tasks(k, table, pool, step, first, count)
            budget.set(budget.get() - count * step.cycles)
            table[NEXT_TASK] = 0
            with k.when(first + count < step.tasks):
                table[NEXT], table[NEXT_TASK] = at, first + count


def _apply_patches(k: KernelBuilder, table: Pointer, step: Step) -> None:
    with k.loop(step.patches, step.patches_end, len(Patch._fields)) as first:
        patch = Patch(*(table[first + n] for n in range(len(Patch._fields))))
        place, source = table + patch.place, table[patch.base] + patch.offset
        with k.when(patch.scale.equals(0)):
            place[0] = source
        with k.when(patch.scale.differs(0)):
            place[0] = place[0] + patch.scale * Pointer(source, I64)[0]


def _run_tasks(
    k: KernelBuilder, table: Pointer, pool: Pointer, step: Step, first: Value, count: Value
) -> None:
    """Run them on the pool, or on this thread if they are few or the pool is busy."""
    parameters, is_done = table[ORIGIN] + step.parameters * 8, k.variable(k.constant(BOOL, False))
    with k.when(step.is_parallel.differs(0)), threads.if_free(k, pool, table[WORKERS]):
        job = threads.Job(
            step.function, parameters, table[THREADS], table[SCRATCH], table[SCRATCH_STEP]
        )
        threads.emit_parallel_call(k, pool, job, first, count)
        is_done.set(k.constant(BOOL, True))
    with k.when(~is_done.get()), k.loop(first, first + count) as task:
        function, scratch = step.function.to(POINTER), table[SCRATCH].to(POINTER)
        k.run(function, parameters.to(POINTER), task, scratch)


@cache
def runner() -> Callable[[int, int, int], None]:
    """`run(table, pool, budget)`."""
    return jit.function(_emit_runner, (I64, I64, I64)).callable(3)
