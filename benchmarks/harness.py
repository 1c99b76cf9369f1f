"""Timing workloads fairly: a process for each library, taking turns, on the same inputs."""

import importlib
import multiprocessing
import os
import signal
import statistics
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

OURS = "rushlight"
# Results may differ by this fraction of their largest element, for the order of their sums.
AGREEMENT = 2e-3


def _serve(library, threads, pipe):
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    module = importlib.import_module(f"benchmarks.libraries.{library}")
    module.set_threads(threads)
    pipe.send("ready")
    runs = {}
    for request, *details in iter(pipe.recv, None):
        if request == "prepare":
            kind, arrays, options, wanted = details
            runs.clear()
            results = {}
            for variant, prepare in getattr(module, kind, lambda *_, **__: ())(arrays, **options):
                if not wanted or f"{library} {variant}" in wanted:
                    runs[variant], results[variant] = prepare()
            pipe.send(results)
        elif request == "open":
            from benchmarks.shapes.streams import STREAMS

            name, compiled, seed = details
            step, batches = STREAMS[name].start(library, compiled, seed)
            remaining = iter(batches)
            pipe.send(len(batches))
        elif request == "advance":
            pipe.send([timed(step, *batch) for batch in islice(remaining, *details)])
        else:
            variant, seconds = details
            _times(runs[variant], seconds / 4, calls=1)
            pipe.send(_times(runs[variant], seconds))


def timed(step, *batch):
    start = time.perf_counter()
    result = step(*batch)
    return time.perf_counter() - start, np.array(result)


def _times(run, seconds, calls=3):
    times, end = [], time.perf_counter() + seconds
    while len(times) < calls or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times


class Worker:
    """A library's process. It is stopped between requests, because idle thread pools spin."""

    def __init__(self, library, threads):
        self.library = library
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(library, threads, theirs))
        self._process.start()
        theirs.close()
        self._pipe.recv()

    def ask(self, *request):
        os.kill(self._process.pid, signal.SIGCONT)
        self._pipe.send(request)
        answer = self._pipe.recv()
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer

    def close(self):
        # A process that is killed leaves its semaphores and temporary files behind.
        if self._process.is_alive():
            os.kill(self._process.pid, signal.SIGCONT)
            with suppress(BrokenPipeError):
                self._pipe.send(None)
        self._pipe.close()
        self._process.join()


@contextmanager
def workers_for(libraries, threads):
    workers = []
    try:
        for library in libraries:
            workers.append(Worker(library, threads))
        yield workers
    finally:
        for worker in workers:
            worker.close()


@dataclass
class Timing:
    """The median seconds of each variant, named as `library variant`."""

    ours: dict[str, float]
    peers: dict[str, float]

    @property
    def speed_up(self):
        return min(self.peers.values()) / min(self.ours.values())


def require_agreement(row, results, most=AGREEMENT):
    """Stop unless every variant's result is close to the last one's."""
    expected = next(reversed(results.values()))
    for variant, result in results.items():
        if result.shape != expected.shape:
            raise SystemExit(f"{row}: {variant} has shape {result.shape}, not {expected.shape}")
        error = np.abs(result - expected).max() / np.abs(expected).max()
        if not error <= most:
            raise SystemExit(f"{row}: {variant} is off by {error:.2g}")


def measure(workload, workers, rounds, seconds):
    arrays, results = workload.arrays(np.random.default_rng(0)), {}
    for worker in workers:
        wanted = () if worker.library == OURS else workload.against
        prepared = worker.ask("prepare", workload.kind, arrays, workload.options, wanted)
        results.update({(worker, variant): result for variant, result in prepared.items()})
    named = {f"{worker.library} {variant}": x for (worker, variant), x in results.items()}
    require_agreement(workload.name, named, workload.agreement)

    times = {contestant: [] for contestant in results}
    for _ in range(rounds):
        for worker, variant in times:
            times[worker, variant] += worker.ask("time", variant, seconds)
    timing = Timing({}, {})
    for (worker, variant), found in times.items():
        side = timing.ours if worker.library == OURS else timing.peers
        side[f"{worker.library} {variant}"] = statistics.median(found)
    return timing
