"""Holders, which are where tensors keep their nodes, and what each thread has left unread."""

from __future__ import annotations

import threading
from collections import deque
from typing import Any
from weakref import ref

from rushlight.ir.node import Node

# Unread work is looked over each time that a thread has made this many results.
SWEEP_RESULTS = 1024


class Backlog:
    """A thread's holders whose values may be pending, and its progress towards the next sweep."""

    __slots__ = (
        "differentiated",
        "due",
        "holders",
        "interval",
        "provisional",
        "quiet_due",
        "stored_bytes",
        "swept_at",
    )

    def __init__(self) -> None:
        self.holders: list[ref[Any]] = []
        # So many `holders` call for a sweep at once, and so many for one after the next plan.
        self.due = self.quiet_due = self.interval = SWEEP_RESULTS
        self.stored_bytes = self.swept_at = 0
        self.provisional: list[Any] = []
        self.differentiated: deque[Any] = deque()


class _Current(threading.local):
    """When a thread ends, the next one to start inherits its backlog."""

    _orphans: deque[Backlog] = deque()  # noqa: RUF012

    def __init__(self) -> None:
        try:
            self.backlog = self._orphans.pop()
        except IndexError:
            self.backlog = Backlog()
        self._will = _Will(self.backlog, self._orphans)


class _Will:
    def __init__(self, backlog: Backlog, heirs: deque[Backlog]) -> None:
        self._backlog, self._heirs = backlog, heirs

    def __del__(self) -> None:
        self._heirs.append(self._backlog)


current = _Current()


class Holder:
    """A place outside the graph that has a node as its value. No two hold one node."""

    __slots__ = ("__weakref__", "backlog", "node")
    backlog: Backlog  # That of the thread which gave it its value.
    node: Node

    def hold(self, node: Node) -> None:
        self.backlog = backlog = current.backlog
        node.holder = weak = ref(self)
        if node.data is None:
            backlog.holders.append(weak)
        self.node = node

    def write(self, node: Node) -> None:
        """Take the value of `node`, as an assignment by the user would."""
        raise NotImplementedError


def holder_of(node: Node) -> Any:
    """The holder that has `node` now, if one does."""
    holder = None if node.holder is None else node.holder()
    return holder if holder is not None and holder.node is node else None


def held_dependents(sources: list[Node]) -> tuple[list[Node], bool]:
    """This thread's pending results that read `sources`, and whether another thread has any."""
    reached, seen, found, is_contended = [*sources], set(sources), [], False
    mine = current.backlog
    for node in reached:
        if node.data is None and (holder := holder_of(node)) is not None:
            if holder.backlog is not mine:
                is_contended = True
                continue
            found.append(node)
        for weak in node.readers:
            reader = weak()
            is_new = reader is not None and reader.data is None and reader not in seen
            if is_new and reader.device == node.device:  # type: ignore[union-attr]
                seen.add(reader)  # type: ignore[arg-type]
                reached.append(reader)  # type: ignore[arg-type]
    return found, is_contended
