"""`execute`: the one way in which a program reaches its device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from typing import Any, NamedTuple

from rushlight.compiler import Frame, Program
from rushlight.compiler.ir.kernels import Kernel
from rushlight.compiler.program import Backend, Packer
from rushlight.ir.buffer import Buffer, Layout
from rushlight.ir.dtypes import Number
from rushlight.runtime import constants
from rushlight.runtime.interrupts import uninterrupted


@dataclass
class Activity:
    """What the runtime has done in this process."""

    plans_made: int = 0
    # Programs that were had by binding an earlier plan to new extents.
    plans_bound: int = 0
    plans_run: int = 0


counters = Activity()


class RunContext(NamedTuple):
    """Where a kernel ran, and what stands for each operation of its program."""

    backend: Backend
    origins: Sequence[Any]


# While set, programs run kernel by kernel, and report `(context, kernel, start, seconds)` for each.
kernel_timer: ContextVar[Callable[[RunContext, Kernel, float, float], None] | None] = ContextVar(
    "kernel_timer", default=None
)
# A frame, its timer, its program, what that is given, and `commit`.
_Run = tuple[Frame, Any, Program, list[Any], Callable[[tuple[Buffer, ...]], None]]
# For each thread, the run in place that it is in the middle of.
_overwriting: dict[int, _Run] = {}


def execute(
    program: Program,
    arguments: Sequence[Buffer | Number],
    commit: Callable[[tuple[Buffer, ...]], None],
    origins: Sequence[Any] = (),
    into: Sequence[Buffer] | None = None,
) -> None:
    """Compute the results and pass them to `commit`, which must be safe to call again.

    If this raises, either `commit` has finished or every argument is unchanged. A result may be an
    argument's buffer: one with the same value, or a donated one. A program with fresh outputs
    writes `into` the caller's buffers, if given. `origins` name its operations for a profile.
    """
    counters.plans_run += 1
    given: list[Any] = [*arguments, *program.numbers]
    for position in program.packable:
        constants.count_use(given[position])
    for packer in program.packers:
        source = given[packer.packing.argument]
        given.append(packed_copy(source, packer.key) or _pack(source, packer))
    if into is None:
        for layout in program.new_layouts:
            given.append(program.backend.empty(layout))
    else:
        given += into
    frame, timer = program.code.start(given), kernel_timer.get()
    run = (
        frame,
        timer and partial(timer, RunContext(program.backend, origins)),
        program,
        given,
        commit,
    )
    try:
        if program.takeovers:
            _overwriting[get_ident()] = run
        _finish(run)
    except BaseException:
        if frame.is_irreversible:
            uninterrupted(partial(_finish, run))
        raise
    finally:
        if program.takeovers:
            _overwriting.pop(get_ident(), None)
    frame.close()


def _finish(run: _Run) -> None:
    frame, timer, program, given, commit = run
    frame.run(timer)
    for position, layout in program.takeovers:
        given[position].overwritten(layout)
    commit(tuple(map(given.__getitem__, program.results)))


def finish_interrupted() -> bool:
    """From a signal handler: finish the run beneath it, if that has left tensors half written."""
    run = _overwriting.get(get_ident())
    if run is None or not run[0].is_irreversible:
        return False
    _finish(_overwriting.pop(get_ident()))
    return True


def packed_copy(source: Buffer, key: str) -> Buffer | None:
    """The copy of `source` with a packing's `key`, if an earlier run has made it."""
    return (source.copies or {}).get(key)


def _pack(source: Buffer, packer: Packer) -> Buffer:
    (packing, key, program), dtype = packer, source.layout.dtype
    start = source.address + packing.offset * dtype.itemsize
    view = Buffer(Layout(packing.shape, dtype, packing.strides), source.owner, start)
    copy = program.backend.empty(program.new_layouts[0])
    execute(program, [view], lambda results: None, into=[copy])
    constants.keep_copy(source, key, copy)
    return copy
