"""The rows of `shapes` that are held to a limit. Each function yields them as `costs.rows` does."""

import json
import os
import re
import subprocess
import sys
from functools import partial
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.harness import OURS, require_agreement
from benchmarks.shapes.growth import JOBS


def _probe(options, name, *arguments, library=OURS, cache=None):
    environment = os.environ | ({"RUSHLIGHT_CACHE_DIR": cache} if cache else {})
    words = map(str, (name, library, options.threads, *arguments))
    command = [sys.executable, "-m", "benchmarks.shapes.probes", *words]
    return json.loads(subprocess.check_output(command, env=environment))


def _kernels(row, options):
    steps = min(max(options.steps or 120, 11), 120)
    with TemporaryDirectory() as empty:
        count = _probe(options, "late_kernels", steps, cache=empty)
    yield f"{row}, steps 11 to {steps}", f"{count} kernels", "under 20", count < 20


def _mobilenet(row, options):
    with TemporaryDirectory() as cache:
        cold, warm = (np.array(_probe(options, "mobilenet", cache=cache)) for _ in range(2))
    peer = np.array(_probe(options, "mobilenet", library="pytorch"))
    require_agreement(row, {"empty cache": cold[:, 1], "warm": warm[:, 1], "pytorch": peer[:, 1]})
    for name, seconds, limit in (
        ("first step, empty cache", cold[0, 0], 4),
        ("first step, warm cache", warm[0, 0], 1),
        ("short last batch", cold[-1, 0], 0.3),
    ):
        yield f"{row}, {name}", f"{seconds:.2f} s", f"{limit} s", seconds <= limit


def _growth(job, row, options):
    if not options.warm:
        _probe(options, "growth", job)
    ours, peer = (np.array(_probe(options, "growth", job, library=x)) for x in (OURS, "pytorch"))
    for found, expected in zip(ours[..., 1], peer[..., 1], strict=True):
        require_agreement(row, {OURS: found, "pytorch": expected})
    small, large = ours[..., 0]
    for name, ratio in (("first", large[0] / small[0]), ("again", large.min() / small.min())):
        yield f"{row}, {name}", f"{ratio:.1f} times", "12 times", ratio <= 12


def _serving(variant, row, options):
    gain = _probe(options, "serving", variant, options.steps or 24)
    yield row, f"{gain:.2f} times", "at least 1.5 times one thread", gain >= 1.5


COSTS = {
    "kernels for new graphs": _kernels,
    "MobileNetV2": _mobilenet,
    **{f"ten times the {job}": partial(_growth, job) for job in JOBS},
    **{f"two threads serving, {x}": partial(_serving, x) for x in ("plain", "compiled")},
}


def rows(options):
    for name, measure in COSTS.items():
        if re.search(options.only, name):
            yield from measure(name, options)
