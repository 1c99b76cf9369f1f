"""A kernel stays within reach of its constants, wherever the system maps it."""

import ctypes
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from rushlight.backends.cpu import jit
from rushlight.codegen import elementary
from rushlight.codegen.machine import host
from rushlight.codegen.objects import object_codes
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import F32, I64

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux maps pages")

# Linux gives each mapping the highest gap that fits. All gaps above a reservation of 5 GiB are
# filled, and then a few pages there are freed, so a kernel that takes several mappings is split.
CROWDED = """
import mmap
import numpy as np
from tests.backends.cpu.test_loading import exp_and_erf

def address(mapping):
    return np.frombuffer(mapping, np.uint8).ctypes.data

exp_and_erf(0.5)
wall, fillers = mmap.mmap(-1, 5 << 30, mmap.MAP_PRIVATE, mmap.PROT_READ), []
for free in range(1, 5):
    while address(page := mmap.mmap(-1, mmap.PAGESIZE)) > address(wall):
        fillers.append(page)
    del page, fillers[-free:]
    kept = exp_and_erf(free / 8)
"""


def exp_and_erf(shift):
    """Load and check a kernel with scalar constants, vector ones and a table."""
    from scipy.special import erf

    machine = jit.host()
    x, offsets = np.linspace(-2, 2, machine.lanes, dtype=np.float32), np.arange(machine.lanes)
    expected = np.exp(x + shift) + erf(x) + offsets + 30

    def emit(k):
        # Windows passes arguments in other registers, so the address is compiled in.
        place = Pointer(k.constant(I64, x.ctypes.data), F32)
        given = place.load(machine.lanes)
        listed = Pointer(k.table(F32, [10, 20, 30, 40]), F32)[given.lane(0).to(I64) & 3]
        smooth = elementary.exp(given + shift) + elementary.erf(given)
        place.store(smooth + k.vector(F32, offsets.tolist()) + listed)

    function = jit.Function(*object_codes([jit.ir_for(machine, emit, ())], machine))
    ctypes.CFUNCTYPE(None)(function.address)()
    np.testing.assert_allclose(x, expected, rtol=1e-6)
    return function


def test_a_kernel_loads_on_either_side_of_a_large_mapping(request):
    command = [sys.executable, "-c", CROWDED]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not host().is_x86, reason="its code is for x86-64")
def test_a_windows_kernel_finds_its_constants_in_its_own_section(monkeypatch):
    # Away from Windows, only JITLink takes such an object.
    linker = jit._linker(host(), 0)
    monkeypatch.setattr(jit, "_linker", lambda *_: linker)
    monkeypatch.setattr(jit, "host", lambda: replace(host(), triple="x86_64-pc-windows-msvc"))
    exp_and_erf(0.25)
