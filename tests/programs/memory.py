"""Runs a program in the loops that users write, and weighs what stays alive against eager code."""

import re
from contextlib import ExitStack, contextmanager
from unittest.mock import patch
from weakref import WeakSet

import numpy as np

import rushlight as rl
from rushlight.ir.buffer import Buffer
from rushlight.ir.node import Node
from rushlight.lazy import backlog, evaluation, histories, holders
from tests.programs.derivatives import Perturbation
from tests.programs.program import MismatchError, Program

# Enough turns for a loop that keeps them all to be far past the bound.
TURNS = 40
# The engine's limits are scaled to these many turns' worth: `MAX_BYTES`, and the gap between two
# sweeps. Work may wait for the second sweep that finds it.
LIMIT_TURNS, SWEEP_TURNS = 2, 2


@contextmanager
def _census():
    """Gives a function for the bytes of the buffers and nodes made since that are still alive."""
    alive = {Buffer: WeakSet(), Node: WeakSet()}

    def counted(kind):
        def init(self, *arguments, original=kind.__init__, **options):
            original(self, *arguments, **options)
            alive[kind].add(self)

        return patch.object(kind, "__init__", init)

    def weigh():
        return sum(x.layout.nbytes for x in alive[Buffer]) + len(alive[Node]) * backlog.NODE_BYTES

    with counted(Buffer), counted(Node):
        yield weigh


@contextmanager
def _limits(**constants):
    """Set the engine's constants in each module that has them, and start a new backlog."""
    with ExitStack() as stack:
        for name, value in constants.items():
            owners = [x for x in (backlog, evaluation, histories, holders) if hasattr(x, name)]
            assert owners, f"the engine has no {name}"
            for module in owners:
                stack.enter_context(patch.object(module, name, value))
        stack.enter_context(patch.object(holders.current, "backlog", holders.Backlog()))
        yield


def _eager_bytes(program):
    """The bytes of all the variables of one turn in the model, as if none were dropped."""
    lines = [re.sub(r"^(v\d+) = .*", r"\g<0>\ncheck(\1)", line) for line in program.lines]
    values = Program("\n".join(lines).splitlines()).expected(program.inputs())
    return sum(x.low.nbytes for x in values)


def accumulate(loss, kept):
    kept[:] = [sum(kept, loss)]


def log(loss, kept):
    kept.append(loss)


def accumulate_gradients(loss, kept):
    if loss.requires_grad:
        loss.backward()
    accumulate(loss.detach(), kept)


def train_and_log(loss, kept):
    if loss.requires_grad:
        loss.backward()
    log(loss, kept)


# Each loop, and whether it differentiates.
LOOPS = {accumulate: False, log: False, accumulate_gradients: True, train_and_log: True}


def _run_loop(moved, loop, turns):
    """The peak in bytes, the total of the losses, and the gradients."""
    weights = [rl.tensor(x, requires_grad=LOOPS[loop]) for x in moved.point]
    kept, peak = [], 0
    with _census() as weigh:
        for _ in range(turns):
            # Each turn has a batch of its own, which unread work keeps alive.
            inputs = [x * rl.tensor(np.ones(x.shape)) for x in weights]
            loss = moved.loss(moved.outputs(*inputs))
            peak = max(peak, weigh())
            loop(loss, kept)
            peak = max(peak, weigh())
    total = np.sum([x.item() for x in kept])
    return peak, [total, *(x.grad.numpy() for x in weights if x.grad is not None)]


def check_memory(program, loop=None):
    moved = Perturbation(program)
    moved.slopes(moved.modelled)
    loop = loop or program.choices().choice(list(LOOPS))
    with _census() as weigh:
        loss = moved.loss(moved.outputs(*(rl.tensor(x, requires_grad=True) for x in moved.point)))
        recorded = weigh()
    del loss
    # Eager code holds a turn's values and its tape, and as much again for their gradients.
    turn = (_eager_bytes(program) + recorded) * (1 + LOOPS[loop])
    results = TURNS * (backlog.NODE_BYTES + 8) if loop in (log, train_and_log) else 0
    bound = turn + results + (LIMIT_TURNS + 2 * SWEEP_TURNS) * turn
    once = _run_loop(moved, loop, 1)[1]
    with _limits(
        MAX_BYTES=LIMIT_TURNS * turn,
        SWEEP_BYTES=SWEEP_TURNS * sum(x.nbytes for x in moved.point),
        SWEEP_RESULTS=SWEEP_TURNS * len(program.lines),
        _LIGHT_BYTES=backlog.NODE_BYTES,
    ):
        peak, totals = _run_loop(moved, loop, TURNS)
        if peak > bound:
            # New plans have nodes too, with a bound of their own. Now they are all made.
            peak, totals = _run_loop(moved, loop, TURNS)
    if peak > bound:
        raise MismatchError(
            f"memory: {loop.__name__} held {peak} bytes, over {bound}; an eager turn holds {turn}"
        )
    for total, single in zip(totals, once, strict=True):
        if not np.allclose(total / TURNS, single, atol=1e-8 * (1 + np.abs(single).max(initial=0))):
            raise MismatchError(f"total: {loop.__name__} gave {total}, not {TURNS} times {single}")
