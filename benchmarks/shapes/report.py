"""Time each stream in processes that have met none of its shapes, and print its rows."""

import re
from contextlib import ExitStack, closing

import numpy as np
from huggingface_hub import hf_hub_download

from benchmarks.harness import OURS, Timing, Worker, require_agreement
from benchmarks.shapes.streams import STREAMS
from benchmarks.table import print_comparison, print_row

# The share of its plain loop's speed that a compiled step must have.
COMPILED_TARGET = 0.9
PLAIN, COMPILED = (OURS, "plain"), (OURS, "compiled")


def _open(stack, stream, contestant, options, seed):
    """A new process with the stream's model, and how many calls it is to make."""
    library, variant = contestant
    worker = stack.enter_context(closing(Worker(library, options.threads)))
    count = worker.ask("open", stream.name, variant == "compiled", seed)
    return worker, min(count, options.steps or count)


def measure(stream, contestants, options):
    """The seconds of each `(library, variant)`, once their results agree."""
    for contestant in (x for x in contestants if x[0] == OURS and not options.warm):
        # Another process, on other data, fills the kernel cache.
        with ExitStack() as stack:
            worker, count = _open(stack, stream, contestant, options, seed=1)
            worker.ask("advance", count)

    with ExitStack() as stack:
        workers, calls = {}, {contestant: [] for contestant in contestants}
        for contestant in contestants:
            workers[contestant], count = _open(stack, stream, contestant, options, seed=0)
        # A turn starts with cold processor caches, so it has at least four calls.
        for turn in np.array_split(range(count), max(1, min(options.rounds, count // 4))):
            for contestant, worker in workers.items():
                calls[contestant] += worker.ask("advance", len(turn))

    for checked in list(zip(*calls.values(), strict=True))[: stream.checks]:
        results = (result for _, result in checked)
        named = dict(zip(map(" ".join, calls), results, strict=True))
        require_agreement(stream.name, named, stream.agreement)
    return {x: stream.summary([seconds for seconds, _ in found]) for x, found in calls.items()}


def _unavailable(files):
    """Why one of the files cannot be had, if so."""
    for model, file in files:
        try:
            hf_hub_download(model, file)
        except OSError as error:
            return f"{model} cannot be had ({type(error).__name__})"
    return None


def print_streams(options, timings):
    for stream in STREAMS.values():
        peer = stream.peer, "eager" if stream.peer == "pytorch" else "session"
        rows = [(stream.name, PLAIN, peer, stream.target)] if stream.peer in options.peers else []
        if stream.compiles:
            rows.append((f"{stream.name}, compiled", COMPILED, PLAIN, COMPILED_TARGET))
        rows = [row for row in rows if re.search(options.only, row[0])]
        if not rows:
            continue
        if reason := _unavailable(stream.files):
            for name, *_ in rows:
                print_row(name, "not run", reason, "", "")
            continue
        contestants = dict.fromkeys(x for _, ours, rival, _ in rows for x in (ours, rival))
        seconds = measure(stream, contestants, options)
        for name, ours, rival, target in rows:
            timings[name] = Timing(*({" ".join(x): seconds[x]} for x in (ours, rival)))
            print_comparison(name, seconds[ours], timings[name].peers, target)
