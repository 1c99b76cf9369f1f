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

# The kinds of step.
CALL_PYTHON, REPEAT, LAUNCH = range(3)


class Step(NamedTuple):
    """Apply `patches` up to `patches_end`, which fill in the words from `addresses` on. Then...

    `LAUNCH` runs the `Header` whose number is in word `link`, unless that is 0. `CALL_PYTHON` hands
    the step to the caller, unless word `link` has the address of a boolean that is false. `REPEAT`
    adds one to word `addresses`, and goes back to step `link` unless that equals the next word.
    """

    kind: Any
    addresses: Any
    patches: Any = 0
    patches_end: Any = 0
    link: Any = 0


class Header(NamedTuple):
    """`tasks` calls of `function`, of `cycles` each, on the parameters that follow these words.

    Only `at_once` are run together, so that Ctrl-C is heard in a long kernel.
    """

    function: Any
    tasks: Any
    at_once: Any
    cycles: Any
    is_parallel: Any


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
        is_call = step.kind.equals(CALL_PYTHON)
        is_wanted = k.variable(is_call)
        with k.when(is_call & step.link.differs(0)):
            is_wanted.set(Pointer(table[step.link], BOOL)[0])
        table[IS_WAITING] = is_wanted.get().to(I64)
        leave_if(is_wanted.get())
        table[NEXT] = at + 1
        budget.set(budget.get() - 1)

        with k.when(step.kind.equals(REPEAT)):
            counter = table + step.addresses
            counter[0] = counter[0] + 1
            with k.when(counter[0] < counter[1]):
                table[NEXT] = step.link
            with k.when(counter[0] >= counter[1]):
                counter[0] = 0
        with k.when(step.kind.equals(LAUNCH)), k.when(table[step.link].differs(0)):
            start = table[step.link]
            launch = Header(*(table[start + n] for n in range(len(Header._fields))))
            # A kernel is given the address of its parameters, and then those of its operands.
            table[step.addresses] = table[ORIGIN] + (start + len(launch)) * 8
            first = table[NEXT_TASK]
            count = k.smaller(launch.at_once, launch.tasks - first)
            _run_tasks(k, table, pool, launch, table[ORIGIN] + step.addresses * 8, first, count)
            budget.set(budget.get() - count * launch.cycles)
            table[NEXT_TASK] = 0
            with k.when(first + count < launch.tasks):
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
    k: KernelBuilder,
    table: Pointer,
    pool: Pointer,
    launch: Header,
    parameters: Value,
    first: Value,
    count: Value,
) -> None:
    """Run them on the pool, or on this thread if they are few or the pool is busy."""
    is_done = k.variable(k.constant(BOOL, False))
    with k.when(launch.is_parallel.differs(0)), threads.if_free(k, pool, table[WORKERS]):
        job = threads.Job(
            launch.function, parameters, table[THREADS], table[SCRATCH], table[SCRATCH_STEP]
        )
        threads.emit_parallel_call(k, pool, job, first, count)
        is_done.set(k.constant(BOOL, True))
    with k.when(~is_done.get()), k.loop(first, first + count) as task:
        function, scratch = launch.function.to(POINTER), table[SCRATCH].to(POINTER)
        k.run(function, parameters.to(POINTER), task, scratch)


@cache
def runner() -> Callable[[int, int, int], None]:
    """`run(table, pool, budget)`."""
    return jit.function(_emit_runner, (I64, I64, I64)).callable(3)
