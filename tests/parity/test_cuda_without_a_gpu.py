"""The suite on a simulated GPU, and NVIDIA's assembler on every kernel that this produces."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cuda.pathfinder import find_nvidia_binary_utility

from rushlight.backends.cuda.codegen.ptx import ptx_for


@pytest.fixture(scope="module")
def simulated_run(tmp_path_factory):
    kernels = tmp_path_factory.mktemp("kernels")
    options = ["-p", "tests.backends.cuda.simulation", "--device=cuda", f"--kernels={kernels}"]
    command = [sys.executable, "-m", "pytest", "-q", "-n", "auto", *options, "tests"]
    run = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    return run, sorted(kernels.glob("*.ll"))


def test_the_suite_passes_on_the_simulation(simulated_run):
    run, _ = simulated_run
    assert run.returncode == 0, run.stdout[-20_000:] + run.stderr


def assemble(ptx, architecture):
    """The assembler's complaint, if it has one."""
    ptxas = find_nvidia_binary_utility("ptxas")
    command = [ptxas, "-Werror", f"-arch={architecture}", ptx, "-o", f"{ptx}.{architecture}"]
    run = subprocess.run(command, capture_output=True, text=True)
    return f"{ptx} for {architecture}: {run.stderr}" if run.returncode else None


def test_every_kernel_compiles_for_sm_80_and_sm_90(simulated_run):
    _, kernels = simulated_run
    assert len(kernels) > 1000
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        jobs = []
        for kernel in kernels:
            ptx = kernel.with_suffix(".ptx")
            ptx.write_bytes(ptx_for(kernel.read_text()))
            jobs += [pool.submit(assemble, ptx, target) for target in ("sm_80", "sm_90")]
    assert [job.result() for job in jobs if job.result()] == []
