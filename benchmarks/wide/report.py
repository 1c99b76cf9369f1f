"""Time the wide suite, plain and compiled, or show one row's kernels."""

import re
from dataclasses import replace
from statistics import geometric_mean

import numpy as np

import rushlight as rl
from benchmarks.harness import OURS, measure, workers_for
from benchmarks.libraries import rushlight as ours
from benchmarks.table import duration, print_comparison, print_row, verdict
from benchmarks.wide.workloads import WIDE

PLAIN, COMPILED = f"{OURS} plain", f"{OURS} compiled"
# The peers that compile nothing, and so start at once.
EAGER = ("pytorch eager", "pytorch eager channels-last", "numpy eager")
# For the geometric means: of the better of plain and compiled, and of plain.
BEST_TARGET, PLAIN_TARGET = 1.5, 1.25


def _chosen(options):
    return [row for row in WIDE if re.search(options.only, row.name)]


def print_wide(options, timings):
    rows, best, plain = _chosen(options), [], []
    peers = [name for name in options.peers if name != "onnxruntime"]
    with workers_for([OURS, *peers] if rows else [], options.threads) as workers:
        for row in rows:
            row = replace(row, against=EAGER if options.eager else ())
            timing = timings[row.name] = measure(row, workers, options.rounds, options.seconds)
            for name, variant in ((row.name, PLAIN), ("  compiled", COMPILED)):
                if timing.peers:
                    print_comparison(name, timing.ours[variant], timing.peers, row.target)
                else:
                    print_row(name, duration(timing.ours[variant]), "", "", "")
            if timing.peers:
                best.append(timing.speed_up)
                plain.append(min(timing.peers.values()) / timing.ours[PLAIN])
    for name, speed_ups, target in (("better", best, BEST_TARGET), ("plain", plain, PLAIN_TARGET)):
        if len(speed_ups) > 1:
            mean = geometric_mean(speed_ups)
            title = f"wide, geometric mean of {len(speed_ups)}, {name}"
            print_row(title, "", "", f"{mean:.2f}", verdict(mean, target))


def print_profiles(options):
    """`rl.profile` of one call of each row, once it is warm."""
    rl.set_num_threads(options.threads)
    for row in _chosen(options):
        variants = getattr(ours, row.kind)(row.arrays(np.random.default_rng(0)), **row.options)
        run, _ = dict(variants)[options.profile]()
        for _ in range(ours.WARM_UP):
            with rl.profile() as profile:
                run()
        print(f"{row.name}\n{profile}\n")
