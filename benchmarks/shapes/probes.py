"""Measurements that need a new process.

`python -m benchmarks.shapes.probes NAME LIBRARY THREADS ...` prints one.
"""

import importlib
import json
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.harness import require_agreement, timed
from benchmarks.shapes import loops
from benchmarks.shapes.growth import JOBS
from benchmarks.shapes.streams import STREAMS


def late_kernels(lib, steps):
    """How many kernels the graph network compiles after its tenth step."""
    from rushlight.codegen.objects import counters

    step, batches = STREAMS["graph network"].start()
    for batch in batches[:10]:
        step(*batch)
    early = counters.compiled
    for batch in batches[10 : int(steps)]:
        step(*batch)
    return counters.compiled - early


def mobilenet(lib):
    """The seconds and the loss of two full batches, and then of a short one."""
    step, rng = loops.mobilenet(lib, loops.plain), np.random.default_rng(0)
    labels = rng.integers(loops.CLASSES, size=43)
    x = rng.standard_normal((43, 3, 96, 96), np.float32)
    return [timed(step, labels[n : n + 16], x[n : n + 16]) for n in (0, 16, 32)]


def growth(lib, name):
    """The seconds and the result of four runs of a job, at its size and then at ten times that."""
    job, count = JOBS[name]
    job(lib, 2)()  # This pays for the imports.
    return [[timed(run) for _ in range(4)] for run in (job(lib, count), job(lib, 10 * count))]


def serving(lib, variant, requests):
    """The throughput of two threads that share a model, over that of one."""
    lib.set_threads(1)
    model = loops.initialised(lib, loops.minilm_sized(lib.nn)).eval()
    model = lib.compile(model) if variant == "compiled" else model
    texts = np.random.default_rng(0).integers(1, 30522, size=(int(requests), 1, 64))

    @lib.no_grad()
    def answer(tokens):
        return model(lib.tensor(tokens)).numpy()

    def serve(pool):
        return np.array(list(pool.map(answer, texts)))

    gains = []
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(2) as two:
        for _ in range(4):
            (alone, expected), (together, answers) = timed(serve, one), timed(serve, two)
            require_agreement("serving", {"two threads": answers, "one thread": expected})
            gains.append(alone / together)
    return statistics.median(gains[1:])


if __name__ == "__main__":
    name, library, threads, *arguments = sys.argv[1:]
    module = importlib.import_module(f"benchmarks.libraries.{library}")
    module.set_threads(int(threads))
    print(json.dumps(globals()[name](module, *arguments), default=np.ndarray.tolist))
