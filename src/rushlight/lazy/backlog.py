"""The bound on unread work, which keeps memory flat when nobody asks for a result.

A *sweep* walks a thread's pending results. The next waits until as much again has been recorded,
so each node costs a constant amount however large a model is.
"""

from __future__ import annotations

from dataclasses import dataclass

from rushlight.ir.buffer import Buffer
from rushlight.ir.node import LIVE, Node, by_age, now
from rushlight.lazy.holders import SWEEP_RESULTS, Backlog, holder_of

# There is also a sweep each time that this many bytes have been stored.
SWEEP_BYTES = 1 << 26
# Work runs once it has this many nodes. A forward pass of a few dozen layers fits.
MAX_NODES = 4096
# Results that are `_MUCH_SMALLER` than what they keep alive run at the second sweep that finds
# them, or at the first if that is more than `MAX_BYTES`.
MAX_BYTES, _MUCH_SMALLER = 1 << 28, 2
# What a node takes in Python's memory, and the work that is too light to be worth a plan.
NODE_BYTES, _LIGHT_BYTES = 500, 1 << 13


@dataclass(eq=False, slots=True)
class _Work:
    """Results that share pending nodes, and all that only pending work keeps alive for them."""

    oldest: int
    nodes: int = 0
    nbytes: int = 0
    joined: _Work | None = None

    def whole(self) -> _Work:
        work = self
        while work.joined is not None:
            work.joined = work.joined.joined or work.joined
            work = work.joined
        return work

    def is_overdue(self, results: list[Node], last_sweep: int) -> bool:
        if self.nodes > MAX_NODES:
            return True
        # Computing what has a history would free nothing.
        if self.nbytes <= _LIGHT_BYTES or any(x.history is LIVE for x in results):
            return False
        is_small = _MUCH_SMALLER * sum(x.nbytes for x in results) <= self.nbytes
        return is_small and (self.nbytes > MAX_BYTES or self.oldest < last_sweep)


def overdue(backlog: Backlog, *, is_midway: bool) -> list[list[Node]]:
    """Sweep `backlog`, and give the results to compute, in groups that share their work.

    Each turn of a loop that logs is then a group of its own, and all have the same plan.
    """
    held = {x.node: weak for weak in backlog.holders if (x := weak()) and x.node.data is None}
    backlog.holders = list(held.values())
    late, waiting = [], 0
    for work, results in _grouped(sorted(held, key=by_age)).items():
        if work.is_overdue(results, backlog.swept_at):
            late.append(results)
        else:
            waiting += work.nodes
    backlog.interval = max(SWEEP_RESULTS, waiting // 2)
    backlog.due = len(held) + backlog.interval
    # After a sweep in the middle of a step, its plan sweeps too, so the next step starts alike.
    backlog.quiet_due = 0 if is_midway else backlog.due
    backlog.stored_bytes, backlog.swept_at = -waiting * _LIGHT_BYTES, now()
    return late


def _grouped(results: list[Node]) -> dict[_Work, list[Node]]:
    """The work behind `results`, each with those of its results that lead to no other."""
    works: dict[Node, _Work] = {}
    last = dict.fromkeys(results)
    for result in results:
        work = works[result] = _Work(result.serial)
        reached, met = [result], set()
        for node in reached:
            work.nbytes += NODE_BYTES + (node.nbytes if type(node.data) is Buffer else 0)
            if node.data is None:
                work.nodes, work.oldest = work.nodes + 1, min(work.oldest, node.serial)
            elif result.history is LIVE:
                continue  # What lies behind stays for `backward`, and may be of any length.
            for source in node.inputs:
                if source in works:
                    met.add(works[source].whole())
                    last.pop(source, None)
                elif source.data is None or holder_of(source) is None:
                    works[source] = work
                    reached.append(source)
        for other in met - {work}:
            work.nodes, work.nbytes = work.nodes + other.nodes, work.nbytes + other.nbytes
            # A light recipe, such as a mask that every turn reads, connects nothing.
            if other.nbytes > _LIGHT_BYTES:
                other.joined, work.oldest = work, min(work.oldest, other.oldest)
    groups: dict[_Work, list[Node]] = {}
    for result in last:
        groups.setdefault(works[result].whole(), []).append(result)
    return groups
