"""The rows of `pytorch`: each architecture in each mode, then the geometric means."""

import os
import re
from collections import defaultdict
from importlib.util import find_spec
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.harness import AGREEMENT, OURS, Timing, measure, workers_for
from benchmarks.table import duration, print_comparison, print_row, verdict
from benchmarks.workloads import Workload

# For each kind of row: its mode, its peer, and the targets of its geometric mean and of each row.
KINDS = {
    "inference": ("inference", "pytorch", 1.2, 0.9),
    "frozen": ("frozen", "pytorch", 1.2, 0.9),
    "frozen, OpenVINO": ("frozen", "openvino", 1.0, None),
    "bfloat16, OpenVINO": ("bfloat16", "openvino", 1.0, None),
    "training": ("training", "pytorch", 1.15, None),
    "first call": ("first call", "pytorch", 3.0, None),
}
# bfloat16 has 8 bits, and the libraries round in different places. PyTorch's own autocast moves
# MobileNetV2's output by 0.23 of its largest element.
NARROW_AGREEMENT = 0.3


def print_pytorch_models(options, timings):
    from benchmarks.pytorch_models.architectures import ARCHITECTURES

    speed_ups = defaultdict(list)
    for kind, (mode, peer, _, least) in KINDS.items():
        rows = {f"{name}, {kind}": name for name in ARCHITECTURES}
        for row in [row for row in rows if re.search(options.only, row)]:
            if peer == "openvino" and not find_spec(peer):
                print_row(row, "", "no peer: pip install --no-deps openvino", "", "")
                continue
            timing = timings[row] = _timing(row, rows[row], mode, peer, options)
            if timing.peers:
                print_comparison(row, min(timing.ours.values()), timing.peers, least)
                speed_ups[kind].append(timing.speed_up)
            else:
                print_row(row, duration(min(timing.ours.values())), "", "", "")
    for kind, found in speed_ups.items():
        if len(found) > 1:
            mean, title = geometric_mean(found), f"{kind}, geometric mean of {len(found)}"
            print_row(title, "", "", f"{mean:.2f}", verdict(mean, KINDS[kind][2]))


def _timing(row, name, mode, peer, options):
    settings = {"name": name, "mode": mode}
    if mode == "first call":
        peers = {} if options.eager else _first_call(peer, settings, options.threads)
        return Timing(_first_call(OURS, settings, options.threads), peers)
    against = ("pytorch eager",) if options.eager and peer == "pytorch" else ()
    agreement = NARROW_AGREEMENT if mode == "bfloat16" else AGREEMENT
    workload = Workload(
        row, "pytorch_model", lambda rng: {}, options=settings, against=against, agreement=agreement
    )
    with workers_for([OURS, peer], options.threads) as workers:
        return measure(workload, workers, options.rounds, options.seconds)


def _first_call(library, settings, threads):
    """In a new process, with empty caches."""
    with TemporaryDirectory() as folder:
        caches = dict.fromkeys(("RUSHLIGHT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"), folder)
        with patch.dict(os.environ, caches), workers_for([library], threads) as (worker,):
            found = worker.ask("prepare", "pytorch_model", {}, settings, ())
    return {f"{library} {variant}": float(seconds) for variant, seconds in found.items()}
