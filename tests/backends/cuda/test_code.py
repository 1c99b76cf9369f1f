"""The PTX that kernels become, and that the simulation notices what a GPU would."""

import ctypes
import re

import pytest

import rushlight as rl
from rushlight.backends.cuda import commands
from rushlight.backends.cuda.codegen.builder import PtxBuilder
from rushlight.backends.cuda.codegen.ptx import compile_ir
from rushlight.backends.gpu.builder import Address
from rushlight.codegen.values import I32, I64
from rushlight.runtime import cache
from tests.backends.cuda.simulation.device import KernelFaultError


def test_arithmetic_is_rounded_as_written_and_memory_moves_in_vectors(simulation, monkeypatch):
    x, found = rl.ones(1 << 18).materialize(), []
    monkeypatch.setattr(simulation, "on_load", found.append)
    commands._loaded.cache_clear()
    cache.clear()
    (rl.sqrt(x * x + x) / x).materialize()
    (ptx,) = (compile_ir(ir).decode() for ir in found)
    # The assembler contracts only those instructions that name no rounding.
    arithmetic = set(re.findall(r"\b(?:add|mul|fma|mad|div|sqrt)\S*\.f32", ptx))
    assert arithmetic == {"add.rn.f32", "mul.rn.f32", "div.rn.f32", "sqrt.rn.f32"}
    assert "ld.global.v4" in ptx and "st.global.v4" in ptx and ".local" not in ptx


def test_explain_shows_the_ir_that_is_loaded(simulation, monkeypatch):
    x, found = rl.ones((8, 8)).materialize(), []
    monkeypatch.setattr(simulation, "on_load", found.append)
    commands._loaded.cache_clear()
    cache.clear()
    text = rl.explain(y := rl.exp(x @ x)).llvm
    assert not found
    y.materialize()
    assert [text] == [f"; kernel 1\n{ir}" for ir in found]


def overrun(k, start):
    k.store(Address(0, start + k.thread().to(I64) * 4 + 4), [k.constant(I32, 0)])


def misalign(k, start):
    k.load(Address(0, start + 8), I32, 4)


def diverge(k, start):
    with k.when(k.thread() < 32):
        k.barrier()


@pytest.mark.parametrize(
    ("emit", "fault"), [(overrun, "not allocated"), (misalign, "misaligned"), (diverge, "barrier")]
)
def test_the_simulation_fails_a_faulty_kernel(simulation, emit, fault):
    k = PtxBuilder(64)
    emit(k, k.word())
    _memory, address = simulation.allocate(4 * 64)
    word = ctypes.c_int64(address)
    parameters = ctypes.pointer(word)
    with pytest.raises(KernelFaultError, match=fault):
        simulation.launch(simulation.load(k.text()), 1, 64, ctypes.addressof(parameters))()
