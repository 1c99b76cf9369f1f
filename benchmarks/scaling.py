"""A model, and no measurement, of training and decoding on more cores than this machine has.

Each kernel is timed on one thread, and cut into the tasks that its schedule has for the larger
number. Its tasks are taken to be equal, and memory bandwidth to be no limit.
"""

import re
import time
from collections import defaultdict

import numpy as np

import rushlight as rl
from benchmarks.libraries import rushlight as ours
from benchmarks.table import duration, print_header, print_row
from benchmarks.wide.workloads import WIDE
from benchmarks.workloads import MODELS, TRAINING
from rushlight.backends.cpu.runner import Header
from rushlight.backends.cpu.schedules import Schedule, anonymous
from rushlight.codegen.machine import host
from rushlight.compiler.ir.kernels import HostKernel, RecurrenceKernel
from rushlight.ir.modes import setting
from rushlight.runtime.execution import kernel_timer

# What it is assumed to cost to start all threads on a kernel, and to wait for the last.
BARRIER_SECONDS = 2e-6
TARGET, RUNS = 0.7, 3
ROWS = [
    row for row in (*TRAINING, *WIDE, *MODELS) if row.kind in ("training", "wide_training", "gpt2")
]


def _kernel_times(run):
    """Each kernel, its calls in a run, and its least time for them all."""
    runs = []
    for _ in range(RUNS):
        runs.append(times := defaultdict(list))
        with setting(kernel_timer, lambda _, kernel, start, seconds: times[kernel].append(seconds)):
            run()
    # The quickest call of all stands for the cost of timing one.
    floor = min(map(min, times.values()))
    totals = {x: min(sum(run[x]) for run in runs if x in run) for x in times}
    return [(x, len(times[x]), totals[x] - floor * len(times[x])) for x in times]


def _shared(kernel, calls, seconds, threads):
    """The time of `kernel` in tasks that threads share, on one thread alone, and at barriers."""
    if isinstance(kernel, HostKernel | RecurrenceKernel):
        return np.array([0, seconds, 0])
    launches = Schedule(anonymous(kernel)[1](), host(), threads, False).launches(())
    headers = [Header(*launches.words[at : at + len(Header._fields)]) for at in launches.starts]
    total, cycles = np.zeros(3), sum(x.tasks * x.cycles for x in headers)
    for header in headers:
        task = seconds * header.cycles / cycles
        if header.is_parallel:
            total += task * -(-header.tasks // threads), 0, calls * BARRIER_SECONDS
        else:
            total += 0, task * header.tasks, 0
    return total


def _python_seconds(run):
    """The time of a run outside its kernels."""

    def seconds():
        start, stamps = time.perf_counter(), []
        with setting(kernel_timer, lambda _, kernel, *times: stamps.append(times)):
            run()
        return time.perf_counter() - start - (sum(stamps[-1]) - stamps[0][0])

    return min(seconds() for _ in range(RUNS))


def print_model(options):
    rl.set_num_threads(1)
    print(f"A model of compiled steps on {options.model} threads, and not a measurement\n")
    print_header(
        "Workload", "One thread", "Shared, serial, barriers, Python", "Kernels", "With Python"
    )
    for row in ROWS:
        if not re.search(options.only, row.name):
            continue
        variants = getattr(ours, row.kind)(row.arrays(np.random.default_rng(0)), **row.options)
        run, _ = dict(variants)["compiled"]()
        for _ in range(ours.WARM_UP):
            run()
        kernels, python = _kernel_times(run), _python_seconds(run)
        alone = sum(seconds for *_, seconds in kernels)
        parts = sum(_shared(*kernel, options.model) for kernel in kernels)
        inside, whole = ((alone + x) / (parts.sum() + x) / options.model for x in (0, python))
        times = ", ".join(map(duration, (*parts, python)))
        missed = " (missed)" * bool(whole < TARGET)
        print_row(row.name, duration(alone), times, f"{inside:.0%}", f"{whole:.0%}{missed}")
