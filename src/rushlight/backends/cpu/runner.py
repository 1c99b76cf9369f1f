"""The native loop that runs a program: a table of steps, in int64 words."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from rushlight.backends.cpu import jit, threads
from rushlight.codegen.builder import KernelBuilder
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import BOOL, I64, POINTER

# A program begins with these words: whether the next step waits for Python, the number of steps,
# their address, each thread's bytes of scratch memory, the next step, and the scratch's address.
IS_WAITING, COUNT, STEPS, SCRATCH_STEP, NEXT, SCRATCH, HEADER_WORDS = range(7)

# What a step's `function` can be, other than a kernel's address.
CALL_PYTHON, REPEAT = 0, 1


class Step(NamedTuple):
    """Apply `patches` up to `patches_end`, then run `tasks` tasks of `function`.

    `CALL_PYTHON` hands the step to the caller instead, unless `first_task` points at the address of
    a boolean that is false. `REPEAT` adds one to the counter that
    `parameters` points at, and goes back to step `first_task` unless that has reached `tasks`.
    """

    function: Any
    parameters: Any
    first_task: Any
    tasks: Any
    patches: Any
    patches_end: Any
    cycles: Any
    is_parallel: Any


class Patch(NamedTuple):
    """Work out an address for this run. All four fields are in bytes.

    With no `scale`, `*place = *base + offset`. Otherwise `*place += scale * *(*base + offset)`.
    """

    place: Any
    base: Any
    offset: Any
    scale: Any


def _emit_runner(k: KernelBuilder) -> None:
    """Run steps until the end, one for Python, or more than `budget` cycles."""
    program, pool = (Pointer(address, I64) for address in k.arguments[:2])
    budget = k.variable(k.arguments[2])
    pool[threads.SCRATCH], pool[threads.SCRATCH_STEP] = program[SCRATCH], program[SCRATCH_STEP]
    with k.repeat() as leave_if:
        at = program[NEXT]
        leave_if(at.equals(program[COUNT]) | (budget.get() < 0))
        words = Pointer(program[STEPS], I64) + at * len(Step._fields)
        step = Step(*(words[n] for n in range(len(Step._fields))))
        with k.loop(step.patches, step.patches_end, 8 * len(Patch._fields)) as address:
            patch = Patch(*(Pointer(address, I64)[n] for n in range(len(Patch._fields))))
            place, source = Pointer(patch.place, I64), Pointer(patch.base, I64)[0] + patch.offset
            with k.when(patch.scale.equals(0)):
                place[0] = source
            with k.when(patch.scale.differs(0)):
                place[0] = place[0] + patch.scale * Pointer(source, I64)[0]
        is_call = step.function.equals(CALL_PYTHON)
        is_wanted = k.variable(is_call)
        with k.when(is_call & step.first_task.differs(0)):
            is_wanted.set(Pointer(Pointer(step.first_task, I64)[0], BOOL)[0])
        program[IS_WAITING] = is_wanted.get().to(I64)
        leave_if(is_wanted.get())
        program[NEXT] = at + 1
        budget.set(budget.get() - step.cycles)

        with k.when(step.function.equals(REPEAT)):
            counter = Pointer(step.parameters, I64)
            counter[0] = counter[0] + 1
            with k.when(counter[0] < step.tasks):
                program[NEXT] = step.first_task
            with k.when(counter[0] >= step.tasks):
                counter[0] = 0
        with k.when(step.is_parallel.differs(0)):
            threads.emit_parallel_call(
                k, pool, step.function, step.parameters, step.first_task, step.tasks
            )
        is_serial = step.is_parallel.equals(0) & step.function.differs(REPEAT)
        with k.when(is_serial), k.loop(step.first_task, step.first_task + step.tasks) as task:
            function, parameters, scratch = (
                x.to(POINTER) for x in (step.function, step.parameters, program[SCRATCH])
            )
            k.run(function, parameters, task, scratch)


@cache
def runner() -> tuple[Callable[[int, int, int], None], jit.Function]:
    """`run(program, pool, budget)`, and what keeps it loaded."""
    function = jit.function(_emit_runner, (I64, I64, I64))
    return function.callable(3), function
