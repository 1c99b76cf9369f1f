"""Who may overwrite a buffer, and how other threads keep out of the way meanwhile.

`lock` is held only to look at the graph before a run, and to store the results after it. Between
the two, a run that overwrites buffers holds a *claim*: a lock of its own, which marks them. Only a
thread that needs one of those buffers waits for it. A trace claims the nodes that it writes.

Python's reference counts say who can still read a node or a buffer. So a tensor, a NumPy array, a
run in progress and another thread's local variable all keep a value from being overwritten.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Container, Iterable
from sys import getrefcount
from threading import Lock, RLock, get_ident
from typing import Any

from rushlight.ir.buffer import Buffer
from rushlight.ir.node import Node
from rushlight.runtime.execution import finish_interrupted

lock = RLock()
# The claims that may still be locked, each with its thread and the nodes that it covers.
active: dict[Lock, tuple[int, Container[Node]]] = {}
# A thread that waits to fork holds this. No new run starts meanwhile, or it might wait for ever.
_forking = Lock()


def references(objects: Iterable[Any]) -> list[int]:
    """How often each object is referred to, plus one for the counting itself."""
    return list(map(getrefcount, objects))


def stake(claim: Lock, nodes: Container[Node] = ()) -> None:
    """Make `claim`, which this thread has locked, known to the others."""
    active[claim] = get_ident(), nodes


def withdraw(claim: Lock) -> None:
    """Spare others the look at `claim`. One that Ctrl-C leaves behind is unlocked, so harmless."""
    active.pop(claim, None)


def donate(nodes: list[Node], claim: Lock | None) -> list[bool]:
    """Claim the buffers of `nodes` that nothing but their nodes refers to, and say which.

    With no `claim` it only says which, and leaves them as they are.
    """
    buffers = [node.data for node in nodes]
    for buffer in buffers:
        if claim and type(buffer) is Buffer:
            # Before counting, so that whoever comes by later shares it with no other node.
            buffer.claim = claim
    buffer, donated = None, []
    # Its node, the list and the counting make three.
    for buffer, count in zip(buffers, references(buffers), strict=True):
        is_buffer = type(buffer) is Buffer
        donated.append(is_buffer and count == 3 and not buffer.is_foreign)
        if claim and is_buffer and not donated[-1]:
            buffer.claim = None
        elif claim and is_buffer and buffer.layout.is_constant:
            buffer.overwritten(buffer.layout._replace(is_constant=False))
    return donated


def rival(data: Collection[Any], pending: Collection[Node] = ()) -> Lock | None:
    """A claim of another thread on one of the values `data`, or on one of the `pending` nodes."""
    for claim, (thread, nodes) in active.copy().items():
        if not claim.locked():
            withdraw(claim)
        elif any(x in nodes for x in pending) or any(
            getattr(x, "claim", None) is claim for x in data
        ):
            if thread != get_ident():
                return claim
            if finish_interrupted():
                return Lock()  # There is nothing to wait for, but the caller must look again.
    if _forking.locked() and all(thread != get_ident() for thread, _ in active.copy().values()):
        return _forking
    return None


def is_traced_elsewhere() -> bool:
    """Whether another thread is tracing, and so needs its nodes to keep their inputs."""
    me = get_ident()
    return any(nodes != () and thread != me for thread, nodes in active.copy().values())


def wait_for(claim: Lock) -> None:
    with claim:
        pass


def _before_fork() -> None:
    """Wait for the runs in place, or the child would inherit half-written tensors."""
    with _forking:
        stake(_forking)
        lock.acquire()
        while running := [
            claim
            for claim, (thread, nodes) in active.copy().items()
            if claim.locked() and thread != get_ident() and nodes == ()
        ]:
            lock.release()
            wait_for(running[0])
            lock.acquire()
        withdraw(_forking)


def _after_fork_in_child() -> None:
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    _forking._at_fork_reinit()  # type: ignore[attr-defined]
    active.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=lock.release, after_in_child=_after_fork_in_child
    )
