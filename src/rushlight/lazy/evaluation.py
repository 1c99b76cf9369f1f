"""Turning pending nodes into stored ones."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from contextvars import ContextVar
from threading import Lock

from rushlight.compiler import Program
from rushlight.ir.errors import TraceError, user_line
from rushlight.ir.modes import active_trace, setting, sparing_modes
from rushlight.ir.node import Node
from rushlight.ir.ops.movement import Transfer
from rushlight.ir.ops.sources import ARGUMENT
from rushlight.lazy import claims, provisional
from rushlight.lazy.backlog import SWEEP_BYTES, overdue
from rushlight.lazy.capture import Capture
from rushlight.lazy.holders import Backlog, current
from rushlight.runtime import cache
from rushlight.runtime.devices import backend
from rushlight.runtime.execution import execute

_deferred: ContextVar[bool] = ContextVar("deferred", default=False)


def deferred() -> setting[bool]:
    """Lift the bound on unread work, for code whose results are to be computed together."""
    return setting(_deferred, True)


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
    if active_trace.get() is not None:
        refuse_in_trace()
    roots = [x for x in nodes if x.data is None]
    with_dependents, nbytes = True, 0
    while roots:
        try:
            nbytes += _run(roots, with_dependents)
        except (MemoryError, TraceError) as error:
            # The fault may lie with work that only came along.
            if not with_dependents:
                if isinstance(error, MemoryError):
                    provisional.take_back(roots)
                raise
            with_dependents = False
        while roots and roots[-1].data is not None:
            roots.pop()
        if not roots:
            backlog = current.backlog
            # Counting from each plan cuts a long step at the same points each time.
            backlog.due = len(backlog.holders) + backlog.interval
            note_stored(nbytes)


def _run(roots: list[Node], with_dependents: bool) -> int:
    """Make progress towards storing `roots`, and give the bytes of the new results."""
    with (claim := Lock()):
        with claims.lock:
            local = _on_one_device(roots) if len(roots) > 1 or roots[0].data is not None else roots
            if not local:
                return 0
            capture = Capture(local, claim, with_dependents)
            for node in capture.nodes:
                if node.data is not None:
                    return 0  # A signal handler has computed it, and so cut the graph, meanwhile.
            rival = claims.rival(capture.data, capture.nodes) if claims.active else None
            if capture.donated and rival is None:
                claims.stake(claim)
        if rival is None and (program := cache.find(capture.key) or _compile(capture)):
            capture.nesting = program.nesting
            execute(program, capture.data, capture.commit, capture.nodes)
            if capture.donated:
                claims.withdraw(claim)
            return program.new_bytes
    transfers = [node for node in capture.nodes if isinstance(node.op, Transfer)]
    del capture, node  # Or all of its nodes would seem to be wanted later.
    if rival is not None:
        claims.wait_for(rival)
    else:
        _transfer(transfers)
    return 0


def _on_one_device(roots: list[Node]) -> list[Node]:
    pending = [x for x in roots if x.data is None]
    return [x for x in pending if x.device == pending[0].device]


def _compile(capture: Capture) -> Program | None:
    """The program for `capture`, unless something has to move between devices first."""
    if any(isinstance(node.op, Transfer) for node in capture.nodes):
        return None
    refuse_stand_ins(capture)
    return cache.add(capture.key, *capture.frozen())


def refuse_stand_ins(capture: Capture) -> None:
    if any(node.op is ARGUMENT for node in capture.nodes):
        raise TraceError(
            f"the value read at {user_line()} comes from inside a transformed function",
            hint="Return it from the function instead of keeping it somewhere else.",
        )


def _transfer(transfers: list[Node]) -> None:
    for node in transfers:
        for source in node.inputs:  # There is none if it has been stored meanwhile.
            evaluate((source,))
            moved = backend(node.device).upload(
                backend(source.device).download(source.data), share=True
            )
            with claims.lock:
                node.store(node.data or moved)


def note_stored(nbytes: int) -> None:
    """Count memory that has come in, since unread work may soon be all that keeps it alive."""
    backlog = current.backlog
    backlog.stored_bytes += nbytes
    if backlog.stored_bytes > SWEEP_BYTES or len(backlog.holders) > backlog.quiet_due:
        flush(backlog, is_midway=False)


@sparing_modes
def flush(backlog: Backlog, *, is_midway: bool = True) -> None:
    """Compute the unread results that cost more memory than they are worth."""
    if active_trace.get() is not None or _deferred.get():
        return
    with deferred():
        for results in overdue(backlog, is_midway=is_midway):
            # These errors belong to the line that reads the result, if one ever does.
            with suppress(MemoryError, TraceError):
                evaluate(results)
