"""The fused rows and training steps on a GPU, beside eager PyTorch on the same card.

No thread pool spins here, so the two libraries take turns in one process.
"""

import json
import re
import statistics
import time
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import cycle

import numpy as np
import torch

import rushlight as rl
from benchmarks.harness import AGREEMENT
from benchmarks.libraries import pytorch, rushlight
from benchmarks.workloads import ARRAYS, OTHER_SIZES, TRAINING, normal

TARGET = 1.5
# A fused row cycles through this many copies of its inputs, so that they are not all in the cache.
COPIES = 8
# It is called this many times before each wait.
QUEUED = 32
# Compiled steps have their graphs after this many calls.
WARM_UP = 20

_FUSED = [row for row in ARRAYS if not row.against]
# The rows above take a large GPU less time than Python needs to ask for them.
_TALL = partial(normal, x=(32768, 1024))
_LARGER = [
    replace(_FUSED[1], name="softmax, 32768 rows", arrays=_TALL),
    replace(_FUSED[2], name="layer norm, GELU, 32768 rows", arrays=partial(_TALL, w=1024, b=1024)),
]
SUITES = {"arrays": _FUSED + _LARGER, "training": TRAINING, "sizes": OTHER_SIZES}


def _function(kind, functional):
    return {
        "chain": lambda x: x * 2 + 1 - 3,
        "softmax": lambda x: functional.softmax(x, -1),
        "norm_gelu": lambda x, w, b: functional.gelu(functional.layer_norm(x, w.shape, w, b)),
    }[kind]


def _fused(workload, arrays):
    """For each variant: what to time, how many calls that makes, and the result."""

    def variant(function, upload, force):
        inputs = cycle([[upload(array) for array in arrays.values()] for _ in range(COPIES)])

        def run():
            for _ in range(QUEUED):
                result = force(function(*next(inputs)))
            torch.cuda.synchronize()
            return result

        return run, QUEUED, np.array(run().to("cpu").numpy())

    ours = _function(workload.kind, rl.nn.functional)
    theirs = _function(workload.kind, torch.nn.functional)
    yield "plain", variant(ours, rl.tensor, rl.Tensor.materialize)
    yield "compiled", variant(rl.compile(ours), rl.tensor, rl.Tensor.materialize)
    yield "pytorch", variant(theirs, partial(torch.tensor, device="cuda"), lambda result: result)


def _training(workload, arrays):
    """A step ends by reading its loss, which waits for it."""

    def variant(trainer, **settings):
        # Only the set-up is in here, since this context slows each of PyTorch's calls.
        with torch.device("cuda"):
            step = trainer(arrays, **settings, **workload.options)
        return step, 1, np.array([step() for _ in range(WARM_UP)][:3])

    yield "plain", variant(rushlight.trainer, compiled=False)
    yield "compiled", variant(rushlight.trainer, compiled=True)
    yield "pytorch", variant(pytorch.trainer)
    if workload.options["network"] == "cnn":
        yield "pytorch channels-last", variant(pytorch.trainer, channels_last=True)


def measure(workload, rounds, seconds):
    """The median seconds for one call of each variant."""
    arrays = workload.arrays(np.random.default_rng(0))
    variants = dict((_training if workload.kind == "training" else _fused)(workload, arrays))
    expected = variants["pytorch"][2]
    for name, (_, _, result) in variants.items():
        error = np.abs(result - expected).max() / np.abs(expected).max()
        if not error <= AGREEMENT:
            raise SystemExit(f"{workload.name}: {name} is off by {error:.2g}")

    times = {name: [] for name in variants}
    for _ in range(rounds):
        for name, (run, calls, _) in variants.items():
            run()
            end = time.perf_counter() + seconds
            while (start := time.perf_counter()) < end:
                run()
                times[name].append((time.perf_counter() - start) / calls)
    return {name: statistics.median(found) for name, found in times.items()}


def report(options):
    if unknown := set(options.suites) - set(SUITES):
        raise SystemExit(f"on cuda the suites are {', '.join(SUITES)}, not {min(unknown)}")
    rl.set_default_device("cuda")
    torch.backends.cudnn.benchmark = True
    versions = (f"{name} {version(name)}" for name in ("torch", "cupy-cuda13x", "llvmlite"))
    print(f"{torch.cuda.get_device_name()}; {', '.join(versions)}\n")
    print("| Workload | Plain | Compiled | Eager PyTorch | Speed-up, plain | compiled | Target |")
    print("|---" * 7 + "|")
    timings = {}
    for suite in options.suites or SUITES:
        for workload in (row for row in SUITES[suite] if re.search(options.only, row.name)):
            found = timings[workload.name] = measure(workload, options.rounds, options.seconds)
            ours = found["plain"], found["compiled"]
            peer = min(seconds for name, seconds in found.items() if name.startswith("pytorch"))
            target = ""
            if workload in (*_FUSED, TRAINING[0]):
                target = f"{TARGET}" + ("" if peer / min(ours) >= TARGET else " (missed)")
            times = (f"{seconds * 1e6:,.0f} us" for seconds in (*ours, peer))
            speed_ups = (f"{peer / seconds:.2f}" for seconds in ours)
            print("|", " | ".join((workload.name, *times, *speed_ups, target)), "|", flush=True)
    if options.json:
        options.json.write_text(json.dumps(timings, indent=1))
