"""One update of the parameters, from one or more batches on one or more processes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from rushlight.array import api as rl
from rushlight.array.tensor import Tensor
from rushlight.data.loader import Portion
from rushlight.distributed.collectives import all_reduce, world_size
from rushlight.distributed.parallel import reduce_gradients
from rushlight.optim import clip_grad_norm_
from rushlight.transforms import compile

if TYPE_CHECKING:
    from rushlight.train.learner import Learner

# The loss that the update lowers, and for each batch its own loss, output and target.
Result = tuple[Tensor, list[tuple[Tensor, Any, Any]]]


def make_step(learner: Learner) -> Callable[[Sequence[Portion]], Result]:
    """A function that makes one update. Every item in it weighs the same."""
    optimizer, shared = learner.optimizer, world_size() > 1

    def differentiate(batches: list[Any], shares: list[float]) -> Result:
        optimizer.zero_grad()
        terms, outcomes = [], []
        for batch, share in zip(batches, shares, strict=True):
            loss, output, target = learner.outcome(batch)
            term = loss if share == 1 else loss * share
            term.backward()
            terms.append(term.detach())
            outcomes.append((loss.detach(), output, target))
            if len(batches) > 1:
                # Finishing each batch before the next is what saves the memory.
                del loss, term
                rl.materialize(terms[-1], outcomes[-1][0], *_gradients(parameters()))
        return sum(terms[1:], terms[0]), outcomes

    def parameters() -> list[Tensor]:
        return [x for group in optimizer.param_groups for x in group["params"]]

    def update(batches: list[Any], shares: list[float]) -> Result:
        results = []

        def closure() -> Tensor:  # LBFGS calls it more than once.
            loss, outcomes = differentiate(batches, shares)
            if shared:
                reduce_gradients(parameters(), "sum")
                loss = all_reduce(loss.copy())
            if learner.clip_norm is not None:
                clip_grad_norm_(parameters(), learner.clip_norm)
            results.append((loss, outcomes))
            return loss

        optimizer.step(closure)
        return results[0]

    # Sending gradients reads them, which a trace cannot do.
    if learner.compile and shared:
        differentiate = compile(differentiate)
    elif learner.compile:
        update = compile(update)

    def step(group: Sequence[Portion]) -> Result:
        items = sum(portion.whole for portion in group)
        return update([x.batch for x in group], [x.size / items for x in group])

    return step


def _gradients(parameters: list[Tensor]) -> list[Tensor]:
    return [x.grad for x in parameters if x.grad is not None]
