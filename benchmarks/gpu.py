"""The fused rows and training steps on a GPU, beside eager PyTorch on the same card.

No thread pool spins here, so the two libraries take turns in one process. WebGPU's work is also
counted, which is all that a software adapter is good for.
"""

import json
import re
import statistics
import time
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from itertools import cycle
from unittest import mock

import numpy as np
import torch

import rushlight as rl
from benchmarks.harness import AGREEMENT
from benchmarks.libraries import pytorch, rushlight
from benchmarks.workloads import ARRAYS, OTHER_SIZES, TRAINING, matmul, normal
from rushlight.backends.webgpu import adapter
from rushlight.backends.webgpu.device import Pipeline
from rushlight.runtime import cache
from rushlight.runtime.devices import backend

# The speed-ups over PyTorch that are aimed at.
CUDA_TARGET, WEBGPU_TARGETS = 1.5, {"matmul": 0.5, "training": 0.7}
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
_MATMULS = [matmul(n, n, n) for n in (1024, 4096)]
SUITES = {
    "arrays": _FUSED + _LARGER,
    "matmul": _MATMULS,
    "training": TRAINING,
    "sizes": OTHER_SIZES,
}


def _function(kind, functional):
    return {
        "matmul": lambda a, b: a @ b,
        "chain": lambda x: x * 2 + 1 - 3,
        "softmax": lambda x: functional.softmax(x, -1),
        "norm_gelu": lambda x, w, b: functional.gelu(functional.layer_norm(x, w.shape, w, b)),
    }[kind]


def _peer():
    return torch.accelerator.current_accelerator(check_available=True)


def _wait():
    backend(rl.get_default_device()).gpu.seconds_for(lambda: None)


def _fused(workload, arrays):
    """For each variant: what to time, how many calls that makes, and the result."""

    def variant(function, upload, force, wait=_wait):
        inputs = cycle([[upload(array) for array in arrays.values()] for _ in range(COPIES)])

        def run():
            for _ in range(QUEUED):
                result = force(function(*next(inputs)))
            wait()
            return result

        return run, QUEUED, np.array(run().to("cpu").numpy())

    ours = _function(workload.kind, rl.nn.functional)
    theirs = _function(workload.kind, torch.nn.functional)
    yield "plain", variant(ours, rl.tensor, rl.Tensor.materialize)
    yield "compiled", variant(rl.compile(ours), rl.tensor, rl.Tensor.materialize)
    if _peer():
        upload = partial(torch.tensor, device=_peer())
        yield "pytorch", variant(theirs, upload, lambda x: x, torch.accelerator.synchronize)


def _training(workload, arrays):
    """A step ends by reading its loss, which waits for it."""

    def variant(trainer, **settings):
        # Only the set-up is in here, since this context slows each of PyTorch's calls.
        with torch.device(_peer() or "cpu"):
            step = trainer(arrays, **settings, **workload.options)
        return step, 1, np.array([step() for _ in range(WARM_UP)][:3])

    yield "plain", variant(rushlight.trainer, compiled=False)
    yield "compiled", variant(rushlight.trainer, compiled=True)
    if _peer():
        yield "pytorch", variant(pytorch.trainer)
    if _peer() and workload.options["network"] == "cnn":
        yield "pytorch channels-last", variant(pytorch.trainer, channels_last=True)


def measure(workload, rounds, seconds):
    """The median seconds for one call of each variant."""
    arrays = workload.arrays(np.random.default_rng(0))
    variants = dict((_training if workload.kind == "training" else _fused)(workload, arrays))
    expected = variants.get("pytorch", variants["plain"])[2]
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


def count(workload):
    """The submissions, dispatches and bytes of one steady call. No kernel is compiled or run."""
    arrays, device = workload.arrays(np.random.default_rng(0)), backend("webgpu")
    submitted, plans, code_for = [], [], device.code_for

    def watched(plan):
        code = code_for(plan)
        code.frame = mock.Mock(
            wraps=code.frame, side_effect=lambda _: plans.append(plan) or mock.DEFAULT
        )
        return code

    with (
        mock.patch.object(device, "code_for", watched),
        mock.patch.object(device.gpu, "pipeline", return_value=Pipeline(0, 0, frozenset())),
        mock.patch.object(device.gpu, "submission", lambda x, *_: partial(submitted.append, x)),
    ):
        if workload.kind == "training":
            call = rushlight.trainer(arrays, compiled=True, **workload.options)
        else:
            function, inputs = (
                _function(workload.kind, rl.nn.functional),
                [*map(rl.tensor, arrays.values())],
            )

            def call():
                function(*inputs).materialize()

        for _ in range(3):
            del submitted[:], plans[:]
            call()
    cache.clear()
    moved = sum(kernel.bytes_moved for plan in plans for kernel in plan.kernels)
    return sum(map(bool, submitted)), sum(map(len, submitted)), moved


def _print_counts(workloads):
    print("| Workload | Submissions | Dispatches | MB read and written |\n" + "|---" * 4 + "|")
    for workload in workloads:
        try:
            submissions, dispatches, moved = count(workload)
        except MemoryError as error:
            print(f"| {workload.name} | {error} | | |")
        else:
            print(f"| {workload.name} | {submissions} | {dispatches} | {moved / 1e6:,.0f} |")


def _target(device, workload):
    if device == "cuda":
        return CUDA_TARGET if workload in (*_FUSED, TRAINING[0]) else None
    return WEBGPU_TARGETS.get(workload.kind)


def _print_times(workloads, options):
    torch.backends.cudnn.benchmark = True
    print("| Workload | Plain | Compiled | Eager PyTorch | Speed-up, plain | compiled | Target |")
    print("|---" * 7 + "|")
    timings = {}
    for workload in workloads:
        found = timings[workload.name] = measure(workload, options.rounds, options.seconds)
        ours = found["plain"], found["compiled"]
        cells = [f"{seconds * 1e6:,.0f} us" for seconds in ours]
        if peers := [seconds for name, seconds in found.items() if name.startswith("pytorch")]:
            peer, target = min(peers), _target(options.device, workload)
            cells += f"{peer * 1e6:,.0f} us", *(f"{peer / seconds:.2f}" for seconds in ours)
            cells += [f"{target}" + " (missed)" * (peer / min(ours) < target)] if target else []
        print("|", " | ".join([workload.name, *cells, *[""] * (6 - len(cells))]), "|", flush=True)
    if options.json:
        options.json.write_text(json.dumps(timings, indent=1))


def report(options):
    if unknown := set(options.suites) - set(SUITES):
        raise SystemExit(f"on a GPU the suites are {', '.join(SUITES)}, not {min(unknown)}")
    rl.set_default_device(options.device)
    rows = (row for suite in options.suites or SUITES for row in SUITES[suite])
    workloads = [row for row in rows if re.search(options.only, row.name)]
    packages = {"cuda": ("cupy-cuda13x", "llvmlite"), "webgpu": ("wgpu",)}[options.device]
    versions = (f"{name} {version(name)}" for name in ("torch", *packages))
    print(f"{backend(options.device).gpu.name}; {', '.join(versions)}\n")
    if options.device == "webgpu":
        _print_counts(workloads)
        print()
        if adapter.is_software():
            print("The adapter is software, so speed is not measured.")
            return
    _print_times(workloads, options)
