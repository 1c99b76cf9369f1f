"""Time the workloads beside the peers and print one table of speed-ups."""

import argparse
import json
import os
import re
import statistics
from importlib.metadata import version
from itertools import chain
from pathlib import Path

from benchmarks import costs
from benchmarks.harness import OURS, measure, workers_for
from benchmarks.language.report import print_language
from benchmarks.narrow import print_narrow
from benchmarks.pytorch_models.report import print_pytorch_models
from benchmarks.scaling import print_model
from benchmarks.shapes import costs as shape_costs
from benchmarks.shapes.report import print_streams
from benchmarks.table import print_header, print_row, print_timing, verdict
from benchmarks.wide.report import print_profiles, print_wide
from benchmarks.workloads import SUITES
from rushlight.backends.cpu import describe
from rushlight.backends.cpu.cores import usable_cores

ALL_SUITES = [*SUITES, "wide", "narrow", "language", "pytorch", "shapes", "costs"]
PEERS = ["pytorch", "jax", "onnxruntime", "numpy"]
PACKAGES = {"pytorch": "torch"}
# What holds Rushlight, PyTorch, JAX and NumPy to AVX2. ONNX Runtime has no such switch.
AVX2 = {
    "RUSHLIGHT_TARGET": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    **dict.fromkeys(("MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA"), "AVX2"),
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "OPENBLAS_CORETYPE": "Haswell",
}
# MKL leaves AVX-512 unused on AMD's processors, and glibc gives the peers' large temporaries back
# to the system at every step. Neither is Rushlight's merit, so a level field removes both.
LEVEL = {**AVX2, "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def print_fixed_shapes(suites, options, timings):
    with workers_for([OURS, *options.peers], options.threads) as workers:
        for suite, chosen in suites.items():
            for workload in chosen:
                timings[workload.name] = measure(workload, workers, options.rounds, options.seconds)
                print_timing(workload, timings)
            if suite == "matmul" and chosen:
                mean = statistics.geometric_mean(
                    timings[workload.name].speed_up for workload in chosen
                )
                name = f"matmul, geometric mean of {len(chosen)}"
                print_row(name, "", "", f"{mean:.2f}", verdict(mean, 1.0))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(ALL_SUITES)}; by default all")
    parser.add_argument("--only", default="", help="a pattern that workload names must contain")
    parser.add_argument("--peers", nargs="*", default=PEERS, choices=PEERS)
    parser.add_argument("--eager", action="store_true", help="skip the peers that compile")
    parser.add_argument(
        "--profile",
        nargs="?",
        const="plain",
        choices=["plain", "compiled"],
        help="show the kernels of the rows of `wide`, and time no peer",
    )
    parser.add_argument("--model", type=int, metavar="THREADS", help="model steps on so many cores")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, help="by default 5, or 3 for `wide` alone")
    parser.add_argument("--seconds", type=float, default=0.1, help="for each variant in each round")
    parser.add_argument("--steps", type=int, help="the most calls in a row of `shapes`")
    parser.add_argument("--warm", action="store_true", help="`shapes` has filled the kernel cache")
    parser.add_argument("--json", type=Path, help="also write every median to this file")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda", "webgpu"])
    parser.add_argument("--avx2", action="store_true", help="use no wider instructions")
    parser.add_argument("--level", action="store_true", help="`--avx2`, and malloc keeps memory")
    options = parser.parse_args()
    options.rounds = options.rounds or (3 if options.suites == ["wide"] else 5)
    if options.eager:
        options.peers = [name for name in options.peers if name != "jax"]
    os.environ.update(LEVEL if options.level else AVX2 if options.avx2 else {})
    os.environ["OPENBLAS_NUM_THREADS"] = str(options.threads)
    if options.profile or options.model:
        (print_model if options.model else print_profiles)(options)
        return
    if options.device != "cpu":
        from benchmarks import gpu

        gpu.report(options)
        return
    # `costs` runs only as a whole.
    suites = options.suites or [name for name in ALL_SUITES if name != "costs" or not options.only]
    if unknown := set(suites) - set(ALL_SUITES):
        parser.error(f"there is no suite {min(unknown)!r}")

    timings = {}
    libraries = (f"{name} {version(PACKAGES.get(name, name))}" for name in (OURS, *options.peers))
    print(f"{describe()['target']}, {options.threads} threads; {', '.join(libraries)}\n")
    print_header("Workload", "Rushlight", "Fastest peer", "Speed-up", "Target")
    chosen = {
        suite: [row for row in SUITES.get(suite, ()) if re.search(options.only, row.name)]
        for suite in suites
    }
    if any(chosen.values()):
        print_fixed_shapes(chosen, options, timings)
    if "wide" in suites:
        print_wide(options, timings)
    if "language" in suites:
        print_language(options, timings)
    if "narrow" in suites:
        print_narrow(options, timings)
    if "pytorch" in suites:
        print_pytorch_models(options, timings)
    if "shapes" in suites:
        print_streams(options, timings)
    if options.json:
        options.json.write_text(
            json.dumps({name: vars(timing) for name, timing in timings.items()}, indent=1)
        )
    limited = {"shapes": shape_costs.rows(options), "costs": costs.rows()}
    for number, (*cells, holds) in enumerate(chain(*(limited.get(name, ()) for name in suites))):
        if not number:
            print()
            print_header("Cost", "Rushlight", "Held to", "Holds")
        print_row(*cells, "yes" if holds else "no")


if __name__ == "__main__":
    main()
