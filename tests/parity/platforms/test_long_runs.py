"""Memory stays flat however long a process runs."""

import gc
import sys

import numpy as np
import pytest

import rushlight as rl
from rushlight.backends.cpu import jit
from rushlight.codegen.pointers import Pointer
from rushlight.codegen.values import I64
from rushlight.runtime import cache
from tests.robustness.processes import calling, memory_bytes, output_of
from tests.robustness.workloads import Training

MIB = 1 << 20
# Kernels and names that are first met late in a run. One object in every five calls is more.
SLACK_OBJECTS = 1_500
PATIENCE_SECONDS = 3600


def objects_outside_bounded_caches():
    cache.clear()
    for x in gc.get_objects():
        if type(x) is type(jit.routine) and x.cache_info().maxsize:
            x.cache_clear()
    gc.collect()
    return sys.getallocatedblocks()


def assert_flat(work, count, slack_bytes=4 * MIB):
    """After a tenth of the calls, only caches with a limit may grow, and only by `slack_bytes`."""
    for n in range(count):
        if n == count // 10:
            resident, objects = memory_bytes("VmRSS"), objects_outside_bounded_caches()
        work(n)
    nbytes, objects = memory_bytes("VmRSS") - resident, objects_outside_bounded_caches() - objects
    print(f"{nbytes / MIB:+.1f} MiB from {resident / MIB:.0f} MiB, and {objects:+} objects")
    assert nbytes < slack_bytes and objects < SLACK_OBJECTS


def plain_steps():
    training = Training(width=16)
    assert_flat(lambda n: training.step(), 100_000)


def compiled_steps():
    training = Training(compiled=True, width=16)
    assert_flat(lambda n: training.step().item(), 100_000)


def different_shapes():
    shapes = np.random.default_rng(0).permutation(list(np.ndindex(100, 100))) + 2

    def work(n):
        rows, columns = map(int, shapes[n])
        x = rl.tensor(np.ones((rows, columns), np.float32))
        assert (x @ x.T + 1).numpy()[-1, -1] == columns + 1

    # The caches of shapes and primitives take thousands of entries to fill.
    assert_flat(work, len(shapes), slack_bytes=16 * MIB)


def different_kernels():
    def emit(k, number):
        Pointer(k.arguments[0], I64)[0] = number

    # Without the cache, each is unloaded at once. llvmlite loses 2 KiB in each compilation.
    assert_flat(lambda n: jit.load([jit.Routine(emit, (I64,), n)]), 1_500, slack_bytes=8 * MIB)


@pytest.mark.parametrize("run", [plain_steps, compiled_steps, different_shapes, different_kernels])
def test_memory_stays_flat(run, tmp_path):
    cache = {"RUSHLIGHT_CACHE_DIR": str(tmp_path)} if run is different_kernels else {}
    with calling(run, **cache) as process:
        print(output_of(process, PATIENCE_SECONDS))
