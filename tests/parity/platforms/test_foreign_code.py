"""Code for systems that cannot run here: it compiles, and needs only what their processes have."""

import numpy as np
import pytest

import rushlight as rl
from rushlight.backends.cpu import jit, runner, threads
from rushlight.backends.cpu.coff import in_one_section
from rushlight.backends.cpu.schedules import TEMPLATES
from rushlight.backends.cpu.table import llvm_ir
from rushlight.codegen.machine import NARROWER, Machine
from rushlight.codegen.objects import object_codes
from rushlight.codegen.values import I64, POINTER
from rushlight.compiler import compile_graph, plan
from rushlight.ir import dtypes
from rushlight.runtime import cache
from tests.array import test_attention, test_recurrence
from tests.backends import test_kernels, test_pointwise
from tests.nn import test_quantized
from tests.parity.platforms.symbols import sections_referred_to, undefined_symbols
from tests.programs.program import default_device

AVX512 = "x86-64-v4", (*NARROWER["avx2"][1], "avx512f", "avx512bw", "avx512dq", "avx512vl")
TARGETS = {
    "macOS arm64": ("arm64-apple-darwin23.0.0", "apple-m1", ()),
    "Windows arm64": ("aarch64-pc-windows-msvc", "generic", ("neon",)),
    "Windows SSE2": ("x86_64-pc-windows-msvc", *NARROWER["sse2"]),
    "Windows AVX-512": ("x86_64-pc-windows-msvc", *AVX512),
}
MACHINES = {name: Machine(*named, frozenset(flags)) for name, (*named, flags) in TARGETS.items()}

# Functions of C99, which glibc, macOS's libSystem and Windows's ucrtbase.dll all export. Python
# itself is linked to each of those. A compiler's own helpers, such as `__truncsfhf2`
# and `sincos`, are not among them.
C_LIBRARY = """
    acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp expm1 fmod hypot log log10 log1p
    log2 pow sin sinh tan tanh ceil ceilf floor floorf rint rintf trunc truncf
"""
# It marks an object that uses floats. No instruction refers to it, so it is never looked up.
COFF_MARKER = "_fltused"
# Exported by ntdll.dll, which is in every Windows process.
STACK_PROBE = "__chkstk"
CODE_SECTION = 1


@pytest.fixture(scope="module")
def graphs():
    """The work of the kernel tests: every pointwise row and cast, and every template."""
    found, rng, where = [], np.random.default_rng(0), "reference"

    def noting(graph, signature, *others):
        found.append((graph, signature))
        return compile_graph(graph, signature, *others)

    cache.clear()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cache, "compile_graph", noting)
        for dtype in dtypes.REAL:
            test_pointwise.test_casts_match_the_reference(where, dtype, rng)
            for approximate in (False, True):
                test_pointwise.test_the_table_matches_the_reference(where, dtype, approximate, rng)
        for dtype in ("int8", "float16", "float64"):
            test_kernels.test_reductions_of_other_dtypes(where, dtype, rng)
        for dtype in ("int32", "float16", "float64"):
            test_kernels.test_batched_matmul(where, dtype, (11, 23), rng)
        for layout in test_kernels.LAYOUTS:
            test_kernels.test_matmul_with_an_epilogue(where, (25, 1030, 48), layout, rng)
        for case in ("first layer", "deep", "depthwise"):
            test_kernels.test_convolution_and_its_gradients(where, case, rng)
        test_kernels.test_maps_over_views_are_exact(where, (700, 131), rng)
        test_kernels.test_rows_with_several_passes(where, (33, 64), 1, rng)
        test_kernels.test_scans_gathers_and_scatters(where, (19, 2100), rng)
        with default_device(where):
            sizes = 33, 129, 32, 7
            test_attention.test_values_and_gradients_match_the_formula(where, sizes, "all", rng)
            test_recurrence.test_scan_under_vmap(where, rng)
            for bits, activations in ((8, False), (4, True)):
                for shape in ((1, 96, 80), (27, 128, 200)):
                    test_quantized.test_products_at_each_width(
                        bits, 32, True, shape, activations, where, rng
                    )
            with rl.autocast(rl.bfloat16):
                (rl.randn(30, 64) @ rl.randn(64, 70)).numpy()
            for dtype in (rl.float32, rl.bfloat16):
                image, filters = rl.ones((1, 9, 9, 37), dtype), rl.ones((37, 1, 3, 3), dtype)
                image = image.materialize().permute(0, 3, 1, 2)
                rl.nn.functional.conv2d(image, filters.materialize(), groups=37).materialize()
            rl.randn(4, 1000).topk(3).indices.numpy()
            # Optimizers like to merge these two into one call that C does not have.
            x = rl.tensor([1.0, 2.0], dtype=rl.float64)
            rl.materialize(rl.sin(x[0]) + rl.cos(x[0]), 10 ** x[1], rl.sin(x) * rl.cos(x))
    return found


def sources_for(machine, graphs):
    """The IR of each function that running `graphs` on `machine` would load."""
    plans = [plan(*graph, machine.target) for graph in graphs]
    assert {type(kernel) for x in plans for kernel in x.kernels} >= TEMPLATES.keys()
    return [
        jit.ir_for(machine, runner._emit_runner, (I64,) * 3),
        jit.ir_for(machine, threads._emit_worker, (POINTER,)),
        *dict.fromkeys(ir for x in plans for _, ir in llvm_ir(x, machine, threads=2)),
    ]


@pytest.mark.parametrize("name", MACHINES)
def test_kernels_need_only_the_c_library(name, graphs, monkeypatch):
    machine, needed = MACHINES[name], set()
    sources = sources_for(machine, graphs)
    for ir in sources:
        (code,) = object_codes([ir], machine)
        if machine.is_windows:
            code = in_one_section(code)
            assert sections_referred_to(code) <= (set() if machine.is_x86 else {CODE_SECTION})
        needed |= undefined_symbols(code)
    print(f"{name}: {len(sources)} functions need {sorted(needed)}")
    assert {"sin", "cos"} <= needed
    windows_only = (COFF_MARKER, STACK_PROBE) if name.startswith("Windows") else ()
    assert not needed.difference(C_LIBRARY.split(), windows_only)


def emit_large_frame(k):
    k.run("a_function_from_elsewhere", k.stack(I64, 4096))


@pytest.mark.parametrize("name", MACHINES)
def test_only_windows_has_large_frames_probed(name):
    # Windows commits a stack page by page, so a frame that skipped a page would crash a worker.
    (code,) = object_codes([jit.ir_for(MACHINES[name], emit_large_frame, ())], MACHINES[name])
    probe = {STACK_PROBE} if name.startswith("Windows") else set()
    assert undefined_symbols(code) == {"a_function_from_elsewhere", *probe}


def test_code_with_an_unresolved_symbol_is_refused():
    with pytest.raises(RuntimeError, match="Symbols not found|Failed to materialize"):
        jit.function(emit_large_frame, ())
