"""Turning pending nodes into stored ones, through the plan cache."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from rushlight.backends.protocol import Executable
from rushlight.compiler.signature import Job
from rushlight.ir.errors import TraceError, user_line
from rushlight.ir.modes import active_trace
from rushlight.ir.node import LIVE, Buffer, Node, is_pending
from rushlight.ir.ops.identities import Detach
from rushlight.ir.ops.movement import Transfer
from rushlight.ir.passes.retention import make_job, worth_storing
from rushlight.ir.primitive import GetItem, MultiPrimitive
from rushlight.lazy.capture import Capture
from rushlight.runtime.devices import backend

# The plan cache holds at most this many plans, made from this many nodes in all.
MAX_PLANS = 256
MAX_PLANNED_NODES = 100_000


@dataclass
class Counters:
    """What the runtime has done in this process."""

    plans_made: int = 0
    plans_run: int = 0


@dataclass
class _Entry:
    executable: Executable
    # For each node that it stores: its position, and for a bundle its number of results.
    outputs: list[tuple[int, int | None]]
    node_count: int
    job: Job
    last_run: int = 0


counters = Counters()
# Shown the nodes that are about to be computed, and the job whose graph begins with their copies.
plan_watcher: ContextVar[Callable[[list[Node], Job], None] | None] = ContextVar(
    "plan_watcher", default=None
)
_plans: dict[tuple[Any, ...], _Entry] = {}


class _Guard:
    """The one lock around execution. A forked child gets a new one, since the owner is gone."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.RLock()


guard = _Guard()
if hasattr(os, "register_at_fork"):
    # Waiting for the lock keeps the child from inheriting a half-written tensor.
    os.register_at_fork(
        before=lambda: guard.lock.acquire(),
        after_in_parent=lambda: guard.lock.release(),
        after_in_child=guard.reset,
    )


def refuse_in_trace() -> None:
    """Raise if values cannot be read now."""
    if (trace := active_trace.get()) is not None:
        raise TraceError(
            f"{user_line()} needs a tensor's value, which is not known inside {trace.transform}",
            hint="Return the tensor and read it outside; choose with rl.where instead of `if`, "
            "and mask with rl.where instead of selecting a data-dependent shape.",
        )


def evaluate(nodes: Iterable[Node]) -> None:
    """Store all of `nodes`, with one plan for each device."""
    refuse_in_trace()
    with guard.lock:
        roots = list(filter(is_pending, nodes))
        while roots:
            local = roots if len(roots) == 1 else _on_first_device(roots)
            capture = Capture(local)
            try:
                _run(capture)
            except (MemoryError, TraceError):
                # The fault may lie with work that only came along.
                if len(capture.roots) == len(local):
                    raise
                _run(Capture(local, with_dependents=False))
            roots = list(filter(is_pending, roots))


def _on_first_device(nodes: list[Node]) -> list[Node]:
    return [node for node in nodes if node.device == nodes[0].device]


def _run(capture: Capture) -> None:
    entry = _plans.get(capture.key)
    if entry is None:
        transfers = [node for node in capture.nodes if isinstance(node.op, Transfer)]
        if transfers:
            _transfer(transfers)
            return
        entry = _prepare(capture)
    counters.plans_run = entry.last_run = counters.plans_run + 1
    nodes, outputs = capture.nodes, entry.outputs
    if (watch := plan_watcher.get()) is not None:
        watch(nodes, entry.job)

    def commit(buffers: Sequence[Buffer]) -> None:
        for spent in capture.donated:
            if spent.data is not None:
                spent.data.holders.clear()
                spent.data = None
        results = iter(buffers)
        for position, count in outputs:
            node = nodes[position]
            if count is None:
                node.store(next(results))
            else:
                node.store(tuple([next(results) for _ in range(count)]))
            if count is not None or node.history is LIVE:
                _share_with_readers(node)

    entry.executable.run(capture.data, commit)


def _share_with_readers(node: Node) -> None:
    """Store the picks of a bundle, and the detached twins that would keep a history alive."""
    for reader in node.live_readers():
        if isinstance(reader, Node) and reader.data is None:
            if isinstance(reader.op, GetItem):
                reader.store(node.data[reader.op.index])
            elif isinstance(reader.op, Detach):
                reader.store(node.data)


def _prepare(capture: Capture) -> _Entry:
    stored = worth_storing(capture)
    job = make_job(capture, stored)
    executable = backend(capture.nodes[0].device).prepare(job)
    outputs = []
    for position in stored:
        node = capture.nodes[position]
        is_bundle = isinstance(node.op, MultiPrimitive)
        outputs.append((position, len(node.op.result_types(*node.inputs)) if is_bundle else None))  # type: ignore[attr-defined]
    counters.plans_made += 1
    while _plans and (
        len(_plans) >= MAX_PLANS
        or sum(entry.node_count for entry in _plans.values()) > MAX_PLANNED_NODES
    ):
        del _plans[min(_plans.items(), key=lambda item: item[1].last_run)[0]]
    entry = _plans[capture.key] = _Entry(executable, outputs, len(capture.nodes), job)
    return entry


def _transfer(transfers: list[Node]) -> None:
    for node in transfers:
        if node.data is None:
            evaluate(node.inputs)
        if node.data is None:
            (source,) = node.inputs
            array = backend(source.device).download(source.data)
            node.store(backend(node.device).upload(array, share=True))


def clear_plans() -> None:
    """Forget every cached plan."""
    with guard.lock:
        _plans.clear()
