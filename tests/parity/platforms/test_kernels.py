"""The kernel tests again: on each target that can run here, and between guard pages."""

import shutil
import signal

import llvmlite.binding as llvm
import numpy as np
import pytest

import rushlight as rl
from rushlight.codegen.machine import NARROWER, host
from tests.parity.platforms import emulated_arm, emulated_avx512, guard_pages
from tests.robustness.processes import calling, output_of, run, started

NARROW_TESTS = ["tests/nn/test_quantized.py", "tests/backends/cpu/test_narrow_products.py"]
KERNEL_TESTS = [
    "tests/backends/test_kernels.py",
    "tests/backends/test_pointwise.py",
    "tests/backends/test_repeated_indices.py",
    "tests/array/test_attention.py",
    "tests/array/test_recurrence.py",
    *NARROW_TESTS,
    "tests/programs/test_programs.py::test_random_programs_agree_with_numpy",
]
ACCURACY_TESTS = ["tests/codegen/test_elementary.py", "tests/backends/cpu/test_repeatability.py"]
# Only a hang takes this long, even in an emulator.
PATIENCE_SECONDS = 3600


def run_kernel_tests(plugin, *options, target=""):
    """Gives pytest's report, whose header says what the code was generated for."""
    arguments = "-m", "pytest", "--device=cpu", "-p", plugin.__name__, *options
    environment = {"RUSHLIGHT_TARGET": target, "RUSHLIGHT_NUM_THREADS": "2"}
    with started(*arguments, *KERNEL_TESTS, **environment) as process:
        report = output_of(process, PATIENCE_SECONDS)
    print(report)
    return report


@pytest.mark.parametrize(
    ("vectors", "side"),
    [
        *((vectors, side) for vectors in ("AVX-512", "AVX2") for side in ("end", "start")),
        ("SSE2", "end"),
    ],
)
def test_x86_kernels_are_right_and_stay_inside_their_memory(vectors, side):
    features, target = llvm.get_host_cpu_features(), "" if vectors == "AVX-512" else vectors.lower()
    if not (all(map(features.get, NARROWER[target][1])) if target else host().has_masks):
        pytest.skip(f"this processor cannot run {vectors}")
    assert f"({vectors})" in run_kernel_tests(guard_pages, f"--guard={side}", target=target)


@pytest.mark.skipif(not llvm.get_host_cpu_features().get("avxvnni"), reason="it needs AVX-VNNI")
def test_narrow_products_are_right_with_256_bit_vnni():
    with started(
        "-m", "pytest", "--device=cpu", *NARROW_TESTS, RUSHLIGHT_TARGET="avx-vnni"
    ) as process:
        output_of(process, PATIENCE_SECONDS)


@pytest.mark.skipif(host().has_masks or not host().is_x86, reason="it is for narrower x86-64")
def test_avx512_kernels_are_right_on_a_narrower_processor():
    assert "(AVX-512)" in run_kernel_tests(emulated_avx512, *ACCURACY_TESTS)


@pytest.mark.skipif(not host().is_x86, reason="the kernel tests run natively here")
def test_arm_kernels_are_right_in_an_emulator():
    missing = [tool for tool in ("qemu-aarch64", emulated_arm.LINKER) if not shutil.which(tool)]
    assert not missing, "install qemu-user, binutils-aarch64-linux-gnu and libc6-arm64-cross"
    assert "(NEON)" in run_kernel_tests(emulated_arm)


def stray(kind, side, distance):
    """Run a plan whose memory of one `kind` has been pushed `distance` bytes into its guard."""

    def make(nbytes, count=1):
        block = guard_pages.Guarded(nbytes, side, count)
        block.address += distance if side == "end" else -distance
        return block

    rl.set_num_threads(1)
    x = rl.tensor(np.ones((128, 128), np.float32))
    guard_pages.GUARDS[kind](make)
    assert (x @ x.T @ x.T).numpy().min() == 128**2


@pytest.mark.parametrize("side", ["end", "start"])
@pytest.mark.parametrize("kind", guard_pages.GUARDS)
def test_the_guards_notice_a_stray_element(kind, side):
    run(stray, kind, side, 0)
    with calling(stray, kind, side, 4) as process:
        process.communicate()
    assert process.returncode == -signal.SIGSEGV
