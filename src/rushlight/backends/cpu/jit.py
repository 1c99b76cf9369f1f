"""Loading machine code into this process.

An instruction reaches only constants within 2 GiB of it (4 GiB on Arm), and LLVM aborts if they lie
further off, as they may when a large array is between two mappings. So each kernel is loaded as one
mapping. JITLink always does that. Windows has only the older linker, which maps each section apart.
"""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import count
from typing import Any
from weakref import finalize

import llvmlite.binding as llvm

from rushlight.backends.cpu.coff import in_one_section
from rushlight.codegen.builder import ENTRY, KernelBuilder
from rushlight.codegen.machine import Machine, host
from rushlight.codegen.objects import object_codes, target_machine
from rushlight.codegen.progress import with_progress
from rushlight.codegen.values import ValueType

# So many functions stay loaded, besides those that cached plans use. Each takes a few pages.
MAX_LOADED = 2048
# A linker keeps a few kilobytes for each function that it ever loaded, so it is replaced in time.
_FUNCTIONS_PER_LINKER = 128

_library_numbers = count()
# LLVM's target machine and linker serve one thread at a time, and a fork must not find them in use.
_llvm = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_llvm.acquire,
        after_in_parent=_llvm.release,
        after_in_child=_llvm._at_fork_reinit,  # type: ignore[attr-defined]
    )


class Function:
    """Loaded code, which is unloaded when nothing refers to this any more."""

    def __init__(self, code: bytes) -> None:
        machine = host()
        library = llvm.JITLibraryBuilder()
        library.add_object_img(in_one_section(code) if machine.is_windows else code)
        # Linking raises if the process lacks a symbol, so no code runs with one unresolved.
        library.add_current_process().export_symbol(ENTRY)
        number = next(_library_numbers)
        linker = _linker(machine, number // _FUNCTIONS_PER_LINKER)
        loaded = library.link(linker, f"kernel{number}")
        # At exit the code stays, since workers may still be running it.
        finalize(self, _unload, loaded, linker).atexit = False
        self.address: int = loaded[ENTRY]

    def callable(self, arguments: int) -> Callable[..., None]:
        """The function for Python to call, on 64-bit integers. It runs without the GIL."""
        call = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(self.address)
        call.function = self  # type: ignore[attr-defined]  # It keeps the code loaded.
        return call


def _unload(loaded: Any, linker: Any) -> None:
    """`linker` is passed so that it outlives `loaded`, in whatever order garbage is collected."""
    loaded.close()


@lru_cache(1)
def _linker(machine: Machine, generation: int) -> Any:
    return llvm.create_lljit_compiler(
        target_machine(machine), use_jit_link=not machine.is_windows, suppress_errors=True
    )


def ir_for(
    machine: Machine, emit: Callable[..., None], types: Sequence[ValueType], *options: Hashable
) -> str:
    k = KernelBuilder(machine, types)
    emit(k, *options)
    return k.text()


class Routine:
    """The function of arguments of `types` that `emit(k, *options)` writes, once it is loaded."""

    __slots__ = ("emit", "function", "options", "types")
    function: Function

    def __init__(
        self, emit: Callable[..., None], types: Sequence[ValueType], *options: Hashable
    ) -> None:
        self.emit, self.types, self.options = emit, types, options

    def ir(self, machine: Machine) -> str:
        return ir_for(machine, self.emit, self.types, *self.options)


# Equal arguments give the same routine, so each is compiled once.
routine = lru_cache(MAX_LOADED)(Routine)


def load(routines: Sequence[Routine], threads: int = 1) -> None:
    """Give each of `routines` its `function`."""
    if all(hasattr(x, "function") for x in routines):
        return
    with _llvm:
        missing = [x for x in dict.fromkeys(routines) if not hasattr(x, "function")]
        with closing(with_progress(missing)) as each:
            codes = object_codes((x.ir(host()) for x in each), host(), threads)
        for x, code in zip(missing, codes, strict=True):
            x.function = Function(code)


def function(
    emit: Callable[..., None], types: tuple[ValueType, ...], *options: Hashable
) -> Function:
    """The loaded function of one routine."""
    load([wanted := routine(emit, types, *options)])
    return wanted.function
