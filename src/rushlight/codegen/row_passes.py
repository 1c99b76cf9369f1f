"""How often a row is passed over, since what follows a reduction must wait for all of the row."""

from __future__ import annotations

from collections.abc import Iterable

from rushlight.codegen.body import step_cost
from rushlight.compiler.ir.kernels import WRITES, Body

# A value that a later pass over the row needs is kept if it costs more instructions than this.
_RECOMPUTED = 6


def row_passes(body: Body) -> list[list[int]]:
    """For each pass over a row, its reductions, scans and writes."""
    # How many passes must be over before each step's value is known.
    waits: list[int] = []
    passes: dict[int, list[int]] = {}
    for at, step in enumerate(body):
        wait = max((waits[arg] for arg in step.args), default=0)
        waits.append(wait + (step.op == "reduce"))
        if step.op in ("reduce", "scan") or (step.op in WRITES and not step.per_row):
            passes.setdefault(wait, []).append(at)
    return [passes[wait] for wait in sorted(passes)]


def kept_values(body: Body) -> dict[int, int]:
    """The steps that are better kept for later passes than computed again, and by which pass."""
    first_pass: dict[int, int] = {}
    kept: dict[int, int] = {}
    for number, goals in enumerate(row_passes(body)):
        costs: list[int] = []
        for at, step in enumerate(body):
            afresh = step_cost(step) + sum(costs[arg] for arg in step.args)
            costs.append(0 if step.per_row else 1 if at in kept else afresh)
        wanted = {arg for goal in goals for arg in body[goal].args}
        for at in reversed(range(len(body))):
            if at in wanted and not body[at].per_row and at not in kept:
                # Of a complex number, it is the parts that are kept.
                is_worth_keeping = costs[at] > _RECOMPUTED and not body[at].dtype.is_complex
                if first_pass.setdefault(at, number) < number and is_worth_keeping:
                    kept[at] = first_pass[at]
                else:
                    wanted.update(body[at].args)
    return kept


def ready_steps(body: Body, known: Iterable[int]) -> list[int]:
    """The steps of the whole row that wait for no reduction beyond the `known` steps."""
    known, ready = set(known), []
    for at, step in enumerate(body):
        if step.per_row and step.op != "reduce" and at not in known and known.issuperset(step.args):
            known.add(at)
            ready.append(at)
    return ready
