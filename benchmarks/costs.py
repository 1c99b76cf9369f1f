"""What a user pays besides a step's time: starting up, memory, compiling and growth."""

import json
import os
import pickle
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np

from benchmarks.harness import OURS
from benchmarks.workloads import TRAINING

ROUNDS = 3


def _run(*arguments, cache):
    environment = {**os.environ, "RUSHLIGHT_CACHE_DIR": cache}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout


def _median_seconds(*runs):
    times = [[] for _ in runs]
    for _ in range(ROUNDS):
        for run, found in zip(runs, times, strict=True):
            start = time.perf_counter()
            run()
            found.append(time.perf_counter() - start)
    return map(statistics.median, times)


def rows():
    """Yield `(cost, ours, what it is held to, whether that holds)`."""
    with TemporaryDirectory() as folder:
        warm, inputs = mkdtemp(dir=folder), {}
        for workload in TRAINING:
            path = inputs[workload.name.split()[0]] = Path(folder, workload.name)
            arrays = workload.arrays(np.random.default_rng(0))
            path.write_bytes(pickle.dumps((arrays, workload.options)))

        def probe(*arguments, cache=warm):
            return json.loads(_run("-m", "benchmarks.probes", *arguments, cache=cache))

        ours, base = _median_seconds(
            lambda: _run("-c", "import rushlight", cache=warm),
            lambda: _run("-c", "import numpy, llvmlite.binding", cache=warm),
        )
        yield (
            "import",
            f"{ours:.2f} s",
            f"twice NumPy with llvmlite, {base:.2f} s",
            ours <= 2 * base,
        )

        probe("first_step", OURS, inputs["CNN"])
        cold, ours, peer = _median_seconds(
            lambda: probe("first_step", OURS, inputs["CNN"], cache=mkdtemp(dir=folder)),
            lambda: probe("first_step", OURS, inputs["CNN"]),
            lambda: probe("first_step", "pytorch", inputs["CNN"]),
        )
        eager = f"pytorch eager, {peer:.2f} s"
        yield "first CNN step, empty cache", f"{cold:.2f} s", eager, cold <= peer
        yield "first CNN step, warm cache", f"{ours:.2f} s", f"a third of {eager}", ours <= peer / 3

        probe("first_step", OURS, inputs["transformer"])
        for name in ("CNN", "transformer"):
            ours, peer = (probe("memory_growth", x, inputs[name]) >> 20 for x in (OURS, "pytorch"))
            yield f"memory growth, {name}", f"{ours} MiB", f"pytorch, {peer} MiB", ours <= peer
        for name in ("MLP", "CNN"):
            count = probe("batch_sizes", OURS, inputs[name], cache=mkdtemp(dir=folder))
            yield f"batch sizes 11 to 100, {name}", f"{count} kernels", "under 9", count < 9
        for name, ratio in probe("scaling").items():
            yield f"ten times the {name}", f"{ratio:.1f} times", "12 times", ratio <= 12
        slowing, gained = probe("steady_state", OURS, inputs["MLP"])
        yield "MLP step 2,000 over step 20", f"{slowing:.2f}", "1, within 5%", slowing <= 1.05
        yield "memory, steps 200 to 2,000", f"{gained >> 10:+} KiB", "1 MiB", gained <= 1 << 20
        share = probe("python_share", inputs["MLP"])
        yield "Python's share of an MLP replay", f"{share:.1%}", "under 10%", share < 0.1
