"""One update of the parameters, from one or more batches on one or more processes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from rushlight.array import api as rl
from rushlight.data.loader import Portion
from rushlight.distributed.collectives import all_gather, all_reduce, rank, world_size
from rushlight.distributed.parallel import reduce_gradients
from rushlight.nn import Module
from rushlight.optim import clip_grad_norm_
from rushlight.tensors.autograd import grad_parts
from rushlight.tensors.tensor import Tensor
from rushlight.train.outcomes import Outcome
from rushlight.train.state import generators
from rushlight.train.state.snapshots import Snapshot
from rushlight.transforms import compile

if TYPE_CHECKING:
    from rushlight.train.learner import Learner

# The loss that the update lowers, and what each of its batches gave.
Result = tuple[Tensor, list[Outcome]]
# For each batch, the total weight of the labels in each of its means.
Counts = Sequence[Sequence[Tensor | float]]

# Factors this near to 1 differ from it only by the rounding of float64.
_EVEN = 1e-12


def make_step(learner: Learner) -> Callable[[Sequence[Portion]], Result]:
    """A function that makes the update that its batches would give as one batch.

    Each batch's loss weighs by its share of the items. Where its share of the labels is another,
    a factor on each mean over labels makes up for that. The factors need the counts of all batches
    before the first `backward`, and in general only running the model gives those.
    """
    optimizer, shared = learner.optimizer, world_size() > 1
    is_cut = shared or learner.accumulate > 1
    was_uneven = False

    @lru_cache(1)
    def generators_in(epoch: int) -> generators.Found:
        return generators.find({"learner": learner})

    def differentiate(
        batches: list[Any], shares: list[float], factors: Tensor | None = None
    ) -> Result:
        optimizer.zero_grad()
        terms, outcomes = [], []
        for index, (batch, share) in enumerate(zip(batches, shares, strict=True)):
            outcome = learner.outcome(batch, None if factors is None else factors[index])
            term = outcome.loss if share == 1 else outcome.loss * share
            term.backward()
            terms.append(term.detach())
            outcomes.append(outcome._replace(loss=outcome.loss.detach()))
            if len(batches) > 1:
                # Finishing each batch before the next is what saves the memory.
                del outcome, term
                rl.materialize(terms[-1], *outcomes[-1].numbers(), *_gradients(parameters()))
        return sum(terms[1:], terms[0]), outcomes

    def count(batch: Any) -> list[Tensor | float]:
        return _counts(learner.outcome(batch))

    def weigh(batches: list[Any], shares: list[float]) -> Result:
        nonlocal was_uneven
        counts: Counts | None = learner.label_counts(batches)
        if counts is None:
            before = Snapshot(_owners(learner), generators_in(learner.position.epoch))
            if was_uneven:
                # Only the counts are read, so little or none of the model is computed.
                try:
                    counts = [list(map(float, count(batch))) for batch in batches]
                finally:
                    before.restore()
            else:
                # A run whose batches are all even never runs one twice.
                result = differentiate(batches, shares)
                counts = [_counts(outcome) for outcome in result[1]]
                if _factors(counts, shares, learner.device) is None:
                    return result
                was_uneven = True
                before.restore()
        return differentiate(batches, shares, _factors(counts, shares, learner.device))

    def parameters() -> list[Tensor]:
        return [x for group in optimizer.param_groups for x in group["params"]]

    def update(batches: list[Any], shares: list[float]) -> Result:
        results = []

        def closure() -> Tensor:  # LBFGS calls it more than once.
            loss, outcomes = find_gradients(batches, shares)
            if shared:
                reduce_gradients(parameters(), "sum")
                loss = all_reduce(loss.copy())
            if learner.clip_norm is not None:
                clip_grad_norm_(parameters(), learner.clip_norm)
            results.append((loss, outcomes))
            return loss

        optimizer.step(closure)
        return results[0]

    find_gradients: Callable[..., Result] = weigh if is_cut else differentiate
    # Comparing counts and sending gradients reads them, which a trace cannot do.
    if learner.compile and is_cut:
        differentiate, count = compile(differentiate), compile(count)
    elif learner.compile:
        update = compile(update)

    def step(group: Sequence[Portion]) -> Result:
        items = sum(portion.whole for portion in group)
        return update([x.batch for x in group], [x.size / items for x in group])

    return step


def _counts(outcome: Outcome) -> list[Tensor | float]:
    return [mean.total_weight for mean in outcome.means]


def _factors(counts: Counts, shares: list[float], device: str) -> Tensor | None:
    """`(batches, means)`: each mean's share of the labels of all ranks, over its batch's share of
    the items. It is `None` if they are all 1."""
    own = [
        (share, list(map(float, row)) if share else [])  # A rank with no items counts none.
        for share, row in zip(shares, counts, strict=True)
    ]
    ranks = all_gather(own)
    totals = np.zeros(max(len(row) for batches in ranks for _, row in batches))
    for batches in ranks:
        for _, row in batches:
            totals[: len(row)] += row
    factors = np.ones((len(ranks), len(own), len(totals)))
    for table, batches in zip(factors, ranks, strict=True):
        for line, (share, row) in zip(table, batches, strict=True):
            for k, count in enumerate(row):
                if totals[k]:
                    line[k] = (count or 1) / totals[k] / share
    if (abs(factors - 1) < _EVEN).all():
        return None
    return rl.asarray(factors[rank()], dtype=rl.float64, device=device)


def _owners(learner: Learner) -> list[object]:
    """The objects in which `compute` would keep state."""
    losses = learner.loss.modules() if isinstance(learner.loss, Module) else [learner.loss]
    return [learner, *learner.model.modules(), *losses]


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [part for x in parameters for part in grad_parts(x)]
