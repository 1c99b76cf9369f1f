"""`execute`: the one way in which a program reaches its device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from typing import Any

from rushlight.compiler import Frame, Program
from rushlight.compiler.ir.kernels import Kernel
from rushlight.compiler.passes.prepack import Packing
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
# While set, programs run kernel by kernel, and report `(origins, kernel, start, seconds)` for each.
kernel_timer: ContextVar[Callable[[Sequence[Any], Kernel, float, float], None] | None] = ContextVar(
    "kernel_timer", default=None
)
# For each thread, the run in place that it is in the middle of, and how to finish it.
_overwriting: dict[int, tuple[Frame, Callable[[], None]]] = {}


def execute(
    program: Program,
    arguments: Sequence[Buffer | Number],
    commit: Callable[[tuple[Buffer, ...]], None],
    *,
    into: Sequence[Buffer] | None = None,
    origins: Sequence[Any] = (),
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
    for packing, packer in program.packers:
        given.append(_prepacked(given[packing.argument], packing, packer))
    given += map(program.backend.empty, program.new_layouts) if into is None else into
    frame, timer = program.code.start(given), kernel_timer.get()

    def finish() -> None:
        frame.run(timer and partial(timer, origins))
        for position, layout in program.takeovers:
            given[position].overwritten(layout)
        commit(tuple(map(given.__getitem__, program.results)))

    try:
        if program.takeovers:
            _overwriting[get_ident()] = frame, finish
        finish()
    except BaseException:
        if frame.is_irreversible:
            uninterrupted(finish)
        raise
    finally:
        if program.takeovers:
            _overwriting.pop(get_ident(), None)
    frame.close()


def finish_interrupted() -> bool:
    """From a signal handler: finish the run beneath it, if that has left tensors half written."""
    run = _overwriting.get(get_ident())
    if run is None or not run[0].is_irreversible:
        return False
    _overwriting.pop(get_ident())[1]()
    return True


def packed_copy(source: Buffer, packing: Packing) -> Buffer | None:
    """The copy of `source` that `packing` describes, if an earlier run has made it."""
    return (source.copies or {}).get(packing[1:])


def _prepacked(source: Buffer, packing: Packing, packer: Program) -> Buffer:
    if (copy := packed_copy(source, packing)) is None:
        dtype = source.layout.dtype
        start = source.address + packing.offset * dtype.itemsize
        view = Buffer(Layout(packing.shape, dtype, packing.strides), source.owner, start)
        copy = packer.backend.empty(packer.new_layouts[0])
        execute(packer, [view], lambda results: None, into=[copy])
        constants.keep_copy(source, packing[1:], copy)
    return copy
