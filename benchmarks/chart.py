"""Draw speed-ups: `python -m benchmarks.chart OUTPUT.svg RUN.json ...`, from `--json` files."""

import json
import statistics
import sys
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.harness import Timing
from benchmarks.workloads import ARRAYS, MATMULS, MODELS, TRAINING


def speed_ups(path):
    timings = json.loads(Path(path).read_text())
    found = {name: Timing(**x).speed_up for name, x in timings.items() if x["peers"]}
    mean = statistics.geometric_mean(found[workload.name] for workload in MATMULS)
    return {
        **{workload.name: found[workload.name] for workload in ARRAYS},
        f"matmul, mean of {len(MATMULS)}": mean,
        **{workload.name: found[workload.name] for workload in TRAINING + MODELS},
    }


def draw(output, *paths):
    runs = [speed_ups(path) for path in paths]
    lowest = {name: min(run[name] for run in runs) for name in runs[0]}
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    colours = ["#2a6f97" if ratio >= 1 else "#c8553d" for ratio in lowest.values()]
    bars = axes.barh(list(lowest), [ratio - 1 for ratio in lowest.values()], left=1, color=colours)
    axes.bar_label(bars, [f"{ratio:.2f}" for ratio in lowest.values()], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    ticks = [0.25, 0.5, 1, 2, 4, 8, 16]
    axes.set(xlim=(ticks[0], ticks[-1]), xlabel="the fastest peer's time over Rushlight's")
    axes.set_xticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    draw(*sys.argv[1:])
