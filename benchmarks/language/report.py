"""The rows of `language`: times beside llama.cpp's, then perplexity and the size of the file."""

import re
import statistics
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path
from pydoc_data.topics import topics
from tempfile import TemporaryDirectory

import rushlight as rl
from benchmarks.harness import OURS, Timing, workers_for
from benchmarks.language.tasks import WINDOW, WINDOWS
from benchmarks.table import duration, print_comparison, print_row

MODELS = {size: f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")}
# The speed-up that each timed task aims for, by width.
TARGETS = {
    "decoding": {16: 1.0, 8: 1.2, 4: 1.2},
    "prompt": {16: 1.5, 8: 2.0, 4: 1.3},
    "first token": {8: 1.0},
}
# The most that each of the others may be of the peer's, and how it is shown.
LIMITS = {"perplexity": (1.01, "{:.3f}".format), "file": (1.1, lambda n: f"{n / 1e6:.1f} MB")}
WIDTHS = (16, 8, 4)
NO_PEER = "no peer: pip install llama-cpp-python gguf"


def _rows(options, size):
    every = [
        (task, bits)
        for bits in WIDTHS
        for task in (*TARGETS, *LIMITS)
        if bits in TARGETS.get(task, WIDTHS)
    ]
    named = {f"SmolLM2-{size}, {bits}-bit, {task}": (task, bits) for task, bits in every}
    return {row: what for row, what in named.items() if re.search(options.only, row)}


def print_language(options, timings):
    has_peer = all(map(find_spec, ("llama_cpp", "gguf")))
    for size, name in MODELS.items():
        if not (rows := _rows(options, size)):
            continue
        try:
            source = rl.models.load(name, "auto").folder
        except OSError:
            print_row(f"SmolLM2-{size}", "", "could not be downloaded", "", "")
            continue
        # The prose of Python's own manual.
        prose = " ".join(f"{topics['objects']} {topics['execmodel']}".split())
        text = rl.models.load_tokenizer(source).encode(prose).ids[: WINDOW * WINDOWS]
        libraries = [OURS, "llamacpp"][: 1 + has_peer]
        with TemporaryDirectory() as files, workers_for(libraries, options.threads) as workers:
            for row, (task, bits) in rows.items():
                model = {"source": source, "bits": bits, "files": Path(files)}
                request = "prepare", "language", {"text": text, "task": task}, model, ()
                results = {worker: worker.ask(*request) for worker in workers}
                if task in LIMITS:
                    _print_limited(row, task, *(min(x.values()) for x in results.values()))
                else:
                    timings[row] = _timing(results, options)
                    _print_timed(row, timings[row], TARGETS[task][bits])


def _timing(variants, options):
    times = defaultdict(list)
    for _ in range(options.rounds):
        for worker in variants:
            for variant in variants[worker]:
                times[worker.library, variant] += worker.ask("time", variant, options.seconds)
    timing = Timing({}, {})
    for (library, variant), found in times.items():
        side = timing.ours if library == OURS else timing.peers
        side[f"{library} {variant}".strip()] = statistics.median(found)
    return timing


def _print_timed(row, timing, target):
    (ours,) = timing.ours.values()
    if timing.peers:
        print_comparison(row, ours, timing.peers, target)
    else:
        print_row(row, duration(ours), NO_PEER, "", "")


def _print_limited(row, task, ours, theirs=None):
    limit, shown = LIMITS[task]
    if theirs is None:
        print_row(row, shown(ours), NO_PEER, "", "")
    else:
        verdict = f"at most {limit}" + " (missed)" * (ours > limit * theirs)
        print_row(row, shown(ours), f"llamacpp {shown(theirs)}", f"{ours / theirs:.3f}", verdict)
