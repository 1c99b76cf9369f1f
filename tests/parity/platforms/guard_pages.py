"""A pytest plugin under which a kernel that strays outside its memory crashes the process.

Every buffer, every temporary and each thread's scratch memory for each kernel lies against a page
that cannot be touched, and starts out as NaN. `--guard end` or `--guard start` picks the side.
"""

import ctypes
import mmap
from math import inf
from weakref import WeakKeyDictionary, finalize

from rushlight.backends import host
from rushlight.backends.cpu import backend, runner, schedules
from rushlight.codegen import machine
from rushlight.codegen.loops import round_up
from rushlight.compiler.passes.link import ZERO, Linker, Place
from rushlight.runtime import devices

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class Guarded:
    """`count` blocks of `nbytes`, the first at `address` and the others `step` apart."""

    def __init__(self, nbytes, side, count=1):
        room = round_up(nbytes, mmap.PAGESIZE)
        self.step = room + mmap.PAGESIZE
        self._memory = mmap.mmap(-1, count * self.step + mmap.PAGESIZE, mmap.MAP_PRIVATE)
        start = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        ctypes.memset(start, 0xFF, len(self._memory))
        for n in range(count + 1):
            assert _protect(start + n * self.step, mmap.PAGESIZE, 0) == 0
        self.address = start + mmap.PAGESIZE + (room - nbytes if side == "end" else 0)


def guard_buffers(make):
    def allocate(nbytes):
        block = make(nbytes)
        return block, block.address

    host.allocate, host._POOLED_FROM = allocate, inf


def guard_temporaries(make):
    usual_init, usual_locate, owned = Linker.__init__, Linker.locate, {}

    def init(self, plan, *places):
        usual_init(self, plan, *places)
        if id(plan) not in owned:
            # `int` holds a plan to these sizes.
            owned[id(plan)] = {x: make(int(x.nbytes)) for x in plan.memory.arena_offsets}
            finalize(plan, owned.pop, id(plan))
        self.guarded = owned[id(plan)]

    def locate(self, block):
        own = self.guarded.get(self._memory.home(block))
        return usual_locate(self, block) if own is None else Place(ZERO, own.address)

    Linker.__init__, Linker.locate = init, locate


def guard_scratch(make):
    needs, usual_advance = WeakKeyDictionary(), backend._Frame._advance

    def need_of(kernel, threads):
        if type(kernel) not in schedules.TEMPLATES:
            return 0
        if kernel not in needs:
            parts, _ = schedules.parts_of(schedules.anonymous(kernel)[1](), machine.host())
            launches = (schedules.TEMPLATES[type(x)](x, machine.host(), threads) for x in parts)
            needs[kernel] = max(launch.scratch_bytes for launch in launches)
        return needs[kernel]

    def one_step(self, budget):
        need = need_of(self.code.kernel_at(self.words[runner.NEXT]), self.source.threads)
        scratch = make(need, count=self.words[runner.WORKERS])
        self.words[runner.SCRATCH] = scratch.address
        self.words[runner.SCRATCH_STEP] = scratch.step
        usual_advance(self, 0)

    backend._Frame._advance = one_step


GUARDS = {"buffers": guard_buffers, "temporaries": guard_temporaries, "scratch": guard_scratch}


def pytest_addoption(parser):
    parser.addoption("--guard", choices=["end", "start"], default="end")


def pytest_report_header():
    return f"guarded: {devices.backend('cpu').target.name}"


def pytest_configure(config):
    for guard in GUARDS.values():
        guard(lambda nbytes, count=1: Guarded(nbytes, config.getoption("guard"), count))
