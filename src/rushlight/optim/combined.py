"""Several optimizers where one is expected."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from rushlight.array import api as rl
from rushlight.ir.errors import DTypeError
from rushlight.optim.optimizer import Closure, Group, Optimizer


class Combined(Optimizer):
    """`optimizers` of different parameters as one, for a `Learner` or a schedule.

    >>> table, head = rl.nn.Embedding(9, 4, sparse=True), rl.nn.Linear(4, 1)
    >>> both = Combined(rl.optim.SparseAdam(table.parameters()), rl.optim.Adam(head.parameters()))
    >>> len(both.param_groups)
    2
    """

    def __init__(self, *optimizers: Optimizer) -> None:
        if not optimizers or not all(isinstance(x, Optimizer) for x in optimizers):
            raise DTypeError("Combined takes optimizers, each as an argument of its own")
        self.optimizers = optimizers
        if len(set(params := self._parameters())) < len(params):
            raise ValueError("the optimizers given to Combined share a parameter")
        first, *others = (x.defaults for x in optimizers)
        self.defaults = {k: v for k, v in first.items() if all(k in x for x in others)}
        self.state = defaultdict(dict)  # It stays empty: each optimizer keeps its own.

    @property
    def param_groups(self) -> list[Group]:  # type: ignore[override]
        """The groups of all the optimizers, in order."""
        return [group for x in self.optimizers for group in x.param_groups]

    def step(self, closure: Closure | None = None) -> Any:
        with rl.enable_grad():
            loss = None if closure is None else closure()
        for optimizer in self.optimizers:
            optimizer.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none)

    def add_param_group(self, param_group: Group) -> None:
        raise TypeError("Combined has no groups of its own. Add it to one of its optimizers.")

    def state_dict(self) -> dict[str, Any]:
        return {"optimizers": [x.state_dict() for x in self.optimizers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        saved, count = state_dict.get("optimizers", ()), len(self.optimizers)
        self._require(len(saved) == count, f"a state_dict of {count} optimizers", len(saved))
        before = self.state_dict()
        try:
            for optimizer, state in zip(self.optimizers, saved, strict=True):
                optimizer.load_state_dict(state)
        except ValueError:
            self.load_state_dict(before)
            raise
        self.state = defaultdict(dict)  # A new one tells the schedules of the load.
