"""The rows that the benchmark prints, in Markdown."""

from benchmarks.harness import OURS

# The share of its speed-up that a network must keep at other sizes.
KEPT = 0.8
# How much longer than its compiled form a plain loop may take, where that is its target.
PLAIN_SLACK = 1.15


def duration(seconds):
    if seconds >= 1:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.3g} us"


def verdict(speed_up, target):
    return "" if target is None else f"{target:.3g}" + ("" if speed_up >= target else " (missed)")


def print_row(*cells):
    padded = (cell.ljust(width) for cell, width in zip(cells, (40, 10, 40, 8, 13), strict=False))
    print(f"| {' | '.join(padded)} |", flush=True)


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_comparison(name, ours, peers, target):
    peer = min(peers, key=peers.get)
    speed_up, rival = peers[peer] / ours, f"{peer} {duration(peers[peer])}"
    print_row(name, duration(ours), rival, f"{speed_up:.2f}", verdict(speed_up, target))


def print_timing(workload, timings):
    timing, usual = timings[workload.name], timings.get(workload.name.split(",")[0])
    target = workload.target or (usual and KEPT * usual.speed_up)
    print_comparison(workload.name, min(timing.ours.values()), timing.peers, target)
    eager = {name: t for name, t in timing.peers.items() if name.startswith("pytorch eager")}
    if not (eager and workload.target and workload.kind == "training"):
        return
    plain, compiled = (timing.ours[f"{OURS} {variant}"] for variant in ("plain", "compiled"))
    print_comparison("  as a plain loop", plain, eager, 1.0)
    if workload.options["network"] in ("cnn", "transformer"):
        print_comparison(
            "  plain against compiled", plain, {f"{OURS} compiled": compiled}, 1 / PLAIN_SLACK
        )
