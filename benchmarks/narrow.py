"""Narrow arithmetic: products beside our own float32, and training beside PyTorch's autocast."""

import re
from dataclasses import replace
from functools import partial

from benchmarks.harness import OURS, measure, workers_for
from benchmarks.table import print_comparison, print_row
from benchmarks.workloads import TRAINING, Workload, normal
from rushlight.codegen.machine import host
from rushlight.compiler.target import BFLOAT16

# Rounding to 8 bits, as bfloat16 and int8 both do, moves results by about this much.
AGREEMENT = 3e-2
PRODUCTS = Workload(
    "narrow products, 1024 square",
    "narrow_products",
    partial(normal, x=(1024, 1024), w=(1024, 1024)),
    agreement=AGREEMENT,
)
STEPS = [
    replace(
        row,
        name=f"{row.name}, autocast",
        target=1.3,
        options={**row.options, "autocast": True},
        agreement=AGREEMENT,
    )
    for row in TRAINING
    if row.options["network"] in ("cnn", "transformer")
]


def print_narrow(options, timings):
    rows = [row for row in (PRODUCTS, *STEPS) if re.search(options.only, row.name)]
    has_bfloat16, peers = BFLOAT16 in host().micro_kernels, {*options.peers} & {"pytorch"}
    targets = {
        "bfloat16": 1.7 if has_bfloat16 else 0.95,
        "int8 with its scaling": 3 if host().has_vnni else 1.8,
    }
    with workers_for([OURS, *peers] if rows else [], options.threads) as workers:
        for row in rows:
            if row is not PRODUCTS and not (has_bfloat16 and peers):
                print_row(row.name, "", "it needs PyTorch and a bfloat16 instruction", "", "")
                continue
            timing = timings[row.name] = measure(row, workers, options.rounds, options.seconds)
            if row is not PRODUCTS:
                print_comparison(row.name, min(timing.ours.values()), timing.peers, row.target)
                continue
            wide = {f"{OURS} float32": timing.ours[f"{OURS} float32"]}
            for name, target in targets.items():
                print_comparison(f"matmul, {name}", timing.ours[f"{OURS} {name}"], wide, target)
