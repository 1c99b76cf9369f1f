"""Time the workloads beside the peers and print one table of speed-ups."""

import argparse
import json
import re
import statistics
from pathlib import Path

from benchmarks import costs
from benchmarks.harness import OURS, measure, workers_for
from benchmarks.workloads import SUITES
from rushlight.backends.cpu import describe
from rushlight.backends.cpu.threads import usable_cores

PEERS = ["pytorch", "jax", "onnxruntime"]


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.3g} us"


def verdict(speed_up, target):
    return "" if target is None else f"{target}" + ("" if speed_up >= target else " (missed)")


def print_row(*cells):
    padded = (cell.ljust(width) for cell, width in zip(cells, (34, 10, 40, 8, 12), strict=False))
    print(f"| {' | '.join(padded)} |", flush=True)


def report(workload, timing):
    peer = timing.fastest_peer
    ours = min(timing.ours.values())
    rival = f"{peer} {duration(timing.peers[peer])}"
    print_row(
        workload.name,
        duration(ours),
        rival,
        f"{timing.speed_up:.2f}",
        verdict(timing.speed_up, workload.target),
    )
    eager = {
        name: seconds for name, seconds in timing.peers.items() if name.startswith("pytorch eager")
    }
    if eager and (workload.kind == "training" or workload.name == "chain, 16M"):
        plain, peer = timing.ours[f"{OURS} plain"], min(eager, key=eager.get)
        rival = f"{peer} {duration(eager[peer])}"
        print_row("  as plain code", duration(plain), rival, f"{eager[peer] / plain:.2f}", "")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", help=f"any of {', '.join(SUITES)}, costs; by default all"
    )
    parser.add_argument("--only", default="", help="a pattern that workload names must contain")
    parser.add_argument("--peers", nargs="+", default=PEERS, choices=PEERS)
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=0.1, help="for each variant in each round")
    parser.add_argument("--json", type=Path, help="also write every median to this file")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    options = parser.parse_args()
    if options.device == "cuda":
        from benchmarks import gpu

        gpu.report(options)
        return
    suites = options.suites or [*SUITES, "costs"]
    if unknown := set(suites) - {*SUITES, "costs"}:
        parser.error(f"there is no suite {min(unknown)!r}")

    timings = {}
    with workers_for([OURS, *options.peers], options.threads) as workers:
        versions = ", ".join(f"{worker.library} {worker.version}" for worker in workers)
        print(f"{describe()['target']}, {options.threads} threads; {versions}\n")
        print_row("Workload", "Rushlight", "Fastest peer", "Speed-up", "Target")
        print_row(*["---"] * 5)
        for suite in (name for name in suites if name in SUITES):
            chosen = [
                workload for workload in SUITES[suite] if re.search(options.only, workload.name)
            ]
            for workload in chosen:
                timings[workload.name] = measure(workload, workers, options.rounds, options.seconds)
                report(workload, timings[workload.name])
            if suite == "matmul" and chosen:
                mean = statistics.geometric_mean(
                    timings[workload.name].speed_up for workload in chosen
                )
                print_row(
                    f"matmul, geometric mean of {len(chosen)}",
                    "",
                    "",
                    f"{mean:.2f}",
                    verdict(mean, 1.0),
                )
    if options.json:
        options.json.write_text(
            json.dumps({name: vars(timing) for name, timing in timings.items()}, indent=1)
        )
    if "costs" in suites:
        print()
        print_row("Cost", "Rushlight", "Held to", "Holds")
        print_row(*["---"] * 4)
        for *cells, holds in costs.rows():
            print_row(*cells, "yes" if holds else "no")


if __name__ == "__main__":
    main()
