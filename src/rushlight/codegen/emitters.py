"""LLVM's code generator, on several threads at once.

It takes most of the time of compiling, and needs no Python. So helper threads run it while the
caller makes the next module.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable, Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from rushlight.codegen.machine import Machine

# Beyond this many, threads would only wait for the caller's next module.
_MAX_THREADS = 8

# llvmlite holds one lock around every call. This one is safe without it, for a module with a
# context of its own, and a target machine that no other thread is using.
_emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
_idle_machines: dict[Machine, list[Any]] = {}


def new_target_machine(machine: Machine) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.feature_string, opt=2, reloc="pic", codemodel="small"
    )


def emitted(modules: Iterable[Any], machine: Machine, threads: int) -> Iterator[tuple[int, bytes]]:
    """The number and the object code of each of `modules`, as they are finished."""
    waiting, finished = SimpleQueue[Any](), SimpleQueue[Any]()
    idle, helpers = _idle_machines.setdefault(machine, []), list[Thread]()

    def emit(number: int, module: Any) -> None:
        memory, error = None, ffi.OutputString()
        try:
            try:
                generator = idle.pop()
            except IndexError:
                generator = new_target_machine(machine)
            memory = _emit(generator, module, 1, error)
            idle.append(generator)
        finally:
            finished.put((number, memory, error, module))

    def help_out() -> None:
        while job := waiting.get():
            emit(*job)
        waiting.put(None)  # For the next helper, even one that Ctrl-C kept from being listed.

    try:
        for job in enumerate(modules):
            waiting.put(job)
            if len(helpers) < min(job[0], threads - 1, _MAX_THREADS):
                with suppress(RuntimeError):  # No thread can start while Python is exiting.
                    (helper := Thread(target=help_out, daemon=True)).start()
                    helpers.append(helper)
            while waiting.qsize() > 2 * len(helpers) and (job := _next(waiting)):
                emit(*job)
            yield from _collected(finished)
        while job := _next(waiting):
            emit(*job)
            yield from _collected(finished)
    finally:
        waiting.put(None)
        for helper in helpers:
            helper.join()
    yield from _collected(finished)


def _next(queue: SimpleQueue[Any]) -> Any:
    try:
        return queue.get_nowait()
    except Empty:
        return None


def _collected(finished: SimpleQueue[Any]) -> Iterator[tuple[int, bytes]]:
    while result := _next(finished):
        number, memory, error, _ = result
        if not memory:
            raise RuntimeError(f"LLVM could not compile a kernel: {error}")
        start, size = ffi.lib.LLVMPY_GetBufferStart(memory), ffi.lib.LLVMPY_GetBufferSize(memory)
        code = ctypes.string_at(start, size)
        ffi.lib.LLVMPY_DisposeMemoryBuffer(memory)
        yield number, code
