"""Writes that belong to a training step, and are taken back if the step does not fit in memory.

Otherwise parameters and running statistics would wait for ever on a batch that is too large.
"""

from __future__ import annotations

from typing import NamedTuple
from weakref import ref

from rushlight.ir.modes import grad_enabled, setting, sparing_modes
from rushlight.ir.node import Node, ancestors, is_pending
from rushlight.lazy.holders import Holder, current

# Writes that have been computed are forgotten whenever there are this many more.
_FEW_WRITES = 1024


class _Write(NamedTuple):
    """`old` lives as long as `new` is pending, since `new` is computed from it."""

    holder: ref[Holder]
    old: ref[Node]
    new: ref[Node]


def note_write(holder: Holder, old: Node) -> None:
    """`holder` has just been given a value that is computed from its `old` one."""
    writes = current.backlog.provisional
    writes.append(_Write(ref(holder), ref(old), ref(holder.node)))
    if not len(writes) % _FEW_WRITES:
        unfinished()


def unfinished() -> list[Node]:
    """The values of this thread's provisional writes that are still pending."""
    writes = current.backlog.provisional
    writes[:] = [x for x in writes if (new := x.new()) is not None and new.data is None]
    return [holder.node for x in writes if (holder := x.holder()) and holder.node is x.new()]


@sparing_modes
def take_back(roots: list[Node]) -> None:
    """Undo the writes that share work with `roots`, which could not be computed."""
    failed, restored = set(ancestors(roots, is_pending)), dict[Holder, Node]()
    for write in reversed(current.backlog.provisional):
        holder, old, new = (weak() for weak in write)
        if holder is None or old is None or restored.get(holder, holder.node) is not new:
            continue
        own = ancestors([new], lambda node: node.data is None and node is not old)  # noqa: B023
        if not failed.isdisjoint(own):
            restored[holder] = old
    with setting(grad_enabled, False):
        for holder, old in restored.items():
            holder.write(old)
