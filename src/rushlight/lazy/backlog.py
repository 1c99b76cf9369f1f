"""The limits on pending work, which keep memory bounded when nobody reads a result."""

from __future__ import annotations

from contextvars import ContextVar
from weakref import ref

from rushlight.ir.modes import active_trace, setting
from rushlight.ir.node import BYTES_PER_TICK, LIVE, Buffer, Holder, Node, ancestors, is_pending
from rushlight.lazy.capture import held_dependents
from rushlight.lazy.evaluation import evaluate

# Work runs once it has this many nodes, or keeps this many ticks' worth of bytes alive (256 MiB).
# A forward pass of a few dozen layers fits, so it is still planned as a whole.
PENDING_LIMIT = 4096
# After this many bytes have come in, we look for those that only pending work keeps alive.
_SWEEP_BYTES = 1 << 26
# Less than this costs no more than the nodes that read it.
_NEGLIGIBLE_BYTES = 1 << 10

_deferred: ContextVar[bool] = ContextVar("deferred", default=False)
_recent: list[ref[Node]] = []
_recent_bytes = 0


def deferred() -> setting[bool]:
    """Lift the limits, for code that is about to evaluate all that it records."""
    return setting(_deferred, True)


def _may_run() -> bool:
    return active_trace.get() is None and not _deferred.get()


def relieve(node: Node) -> None:
    """Evaluate `node` if the work behind it, which may be past the limit, really is near it."""
    if node.data is not None or not _may_run():
        return
    work = ancestors((node,), is_pending)
    inputs = {x for pending in work for x in pending.inputs if isinstance(x.data, Buffer)}
    weight = len(work) + sum(x.nbytes for x in inputs if _is_abandoned(x)) // BYTES_PER_TICK
    if weight > PENDING_LIMIT * 3 // 4:
        evaluate((node,))
    else:
        for pending in work:
            pending.oldest = max(pending.oldest, node.serial - weight)


def note_stored(node: Node) -> None:
    """Watch a new value, in case many small unread results each keep one like it alive."""
    global _recent, _recent_bytes
    if (nbytes := node.nbytes) < _NEGLIGIBLE_BYTES:
        return
    _recent_bytes += nbytes
    if _recent_bytes > _SWEEP_BYTES and _may_run():
        earlier, _recent, _recent_bytes = _recent, [], 0
        for weak in earlier:
            if (old := weak()) is not None and old.data is not None and _is_abandoned(old):
                results = held_dependents((old,))
                if sum(x.nbytes for x in results) < old.nbytes and all(
                    x.history is not LIVE for x in results
                ):
                    evaluate(results)
    _recent.append(ref(node))


def _is_abandoned(node: Node) -> bool:
    """Whether no tensor has this value any more."""
    return not any(isinstance(reader, Holder) for reader in node.live_readers())
