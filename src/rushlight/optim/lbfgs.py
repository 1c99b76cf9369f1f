"""Limited-memory BFGS. The names in its state are PyTorch's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from rushlight.array import api as rl
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import DTypeError
from rushlight.optim.line_search import Trial, strong_wolfe
from rushlight.optim.optimizer import Closure, Group, Optimizer, Params, State
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import Update

# A step that found less curvature than this would make the estimated Hessian singular.
_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """A quasi-Newton method that estimates the inverse Hessian from its last `history_size` moves.

    One `step(closure)` makes up to `max_iter` moves and `max_eval` calls of `closure`, which must
    clear the gradients, compute them again and return the loss. `line_search_fn` is `None` or
    `"strong_wolfe"`. It reads values, so it cannot be compiled, and it takes a single group.

    >>> x = rl.tensor([5.0], requires_grad=True)
    >>> optimizer = LBFGS([x])
    >>> def closure():
    ...     optimizer.zero_grad()
    ...     loss = ((x - 2) ** 2).sum()
    ...     loss.backward()
    ...     return loss
    >>> optimizer.step(closure).item(), round(x.item(), 4)
    (9.0, 2.0)
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ValueError("LBFGS treats all parameters as one vector, so it takes one group")
        super().add_param_group(param_group)

    def _check_settings(self, group: Group) -> None:
        for name in self.defaults.keys() - {"line_search_fn"}:
            self._require_range(name, group[name])
        if group["history_size"] < 1:
            raise ValueError("LBFGS needs a history_size of at least 1")
        if (search := group["line_search_fn"]) not in (None, "strong_wolfe"):
            raise ValueError(f'line_search_fn must be None or "strong_wolfe", not {search!r}')
        if any(param.dtype.is_complex for param in group["params"]):
            raise DTypeError("LBFGS takes real parameters", hint="Optimize the two parts.")

    def step(self, closure: Closure | None = None) -> Any:
        """Make several moves, and give the loss from before the first."""
        if closure is None:
            raise TypeError("LBFGS.step needs a closure that computes the loss and the gradients")
        (group,) = self.param_groups
        objective = _Objective(group["params"], closure)
        with rl.no_grad():
            first_loss, loss, grad = objective.evaluate()
            state = self.state[group["params"][0]]
            try:
                self._descend(objective, loss, grad, state, group)
            finally:
                state["func_evals"] = state.get("func_evals", 0) + objective.evaluations
        return first_loss

    def _descend(
        self, objective: _Objective, loss: float, grad: Tensor, state: State, group: Group
    ) -> None:
        least_change = group["tolerance_change"]
        for iteration in range(1, group["max_iter"] + 1):
            if _largest(grad) <= group["tolerance_grad"]:
                return
            is_first = not state.get("n_iter")
            direction = _next_direction(grad, state, group["history_size"])
            # With no curvature known yet, the first move is kept short.
            length = group["lr"] / (max(1.0, rl.sum(rl.abs(grad)).item()) if is_first else 1)
            n_iter = state.get("n_iter", 0) + 1
            state.update(n_iter=n_iter, d=direction, t=length, prev_flat_grad=grad, prev_loss=loss)
            here = Trial(0.0, loss, grad, rl.sum(grad * direction).item())
            if here.slope > -least_change:
                return
            start = objective.position()
            if group["line_search_fn"] is None:
                objective.move(start, direction, length)
                if iteration == group["max_iter"]:
                    return
                _, loss, grad = objective.evaluate()
            else:
                budget = group["max_eval"] - objective.evaluations
                length, loss, grad, _ = objective.search(start, direction, here, length, budget)
                state["t"] = length
            if (
                objective.evaluations >= group["max_eval"]
                or _largest(direction) * abs(length) <= least_change
                or abs(loss - here.loss) < least_change
            ):
                return


class _Objective:
    """The loss as a function of all the parameters in one vector."""

    def __init__(self, params: Sequence[Tensor], closure: Closure) -> None:
        self._params, self._closure = params, closure
        self.evaluations = 0

    def evaluate(self) -> tuple[Any, float, Tensor]:
        """The loss as the closure gave it and as a number, and its gradient."""
        with rl.enable_grad():
            loss = self._closure()
        if loss is None:
            raise TypeError("the closure given to LBFGS.step must return the loss")
        self.evaluations += 1
        grad = _joined([rl.zeros_like(p) if p.grad is None else p.grad for p in self._params])
        is_tensor = isinstance(loss, Tensor)
        rl.materialize(grad, *([loss] if is_tensor else []))
        return loss, float(loss.item() if is_tensor else loss), grad

    def position(self) -> Tensor:
        return _joined(self._params)

    def move(self, start: Tensor, direction: Tensor, length: float) -> None:
        self._place(start + length * direction)

    def _place(self, position: Tensor) -> None:
        values, offset = [], 0
        for param in self._params:
            piece = position[offset : offset + param.size]
            values.append(piece.reshape(param.shape).astype(param.dtype))
            offset += param.size
        Update(self._params, values).write()
        rl.materialize(*self._params)

    def search(
        self, start: Tensor, direction: Tensor, here: Trial, length: float, budget: int
    ) -> Trial:
        """Move to a good point along `direction`."""

        def attempt(length: float) -> Trial:
            self.move(start, direction, length)
            _, loss, grad = self.evaluate()
            return Trial(length, loss, grad, rl.sum(grad * direction).item())

        try:
            best = strong_wolfe(attempt, here, length, _largest(direction), budget)
        except BaseException:
            self._place(start)  # A trial point may be far worse.
            raise
        self.move(start, direction, best.length)
        return best


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    return rl.concat([x.reshape(x.size).astype(widened(x.dtype)) for x in tensors])


def _largest(x: Tensor) -> float:
    return float(rl.max(rl.abs(x)).item())


def _next_direction(grad: Tensor, state: State, history_size: int) -> Tensor:
    """Learn from the last move, and give `-H @ grad` by the two-loop recursion."""
    if not state.get("n_iter"):
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
    else:
        change, move = grad - state["prev_flat_grad"], state["d"] * state["t"]
        curvature = rl.sum(change * move)
        if curvature.item() > _LEAST_CURVATURE:
            inverse, scale = 1 / curvature, curvature / rl.sum(change * change)
            rl.materialize(change, move, inverse, scale)
            latest = {"old_dirs": change, "old_stps": move, "ro": inverse}
            state.update(
                {k: [*state[k], x][-history_size:] for k, x in latest.items()}, H_diag=scale
            )

    # Running each turn at once lets histories of every length share two plans.
    history: list[tuple[Tensor, Tensor, Tensor]] = list(
        zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True)
    )
    direction = -grad
    weights: list[Tensor] = []
    for change, move, inverse in reversed(history):
        weights.append(rl.sum(move * direction) * inverse)
        direction = direction - weights[-1] * change
        rl.materialize(direction, weights[-1])
    diagonal: Tensor | float = state["H_diag"]
    direction = direction * diagonal
    for change, move, inverse in history:
        direction = direction + (weights.pop() - rl.sum(change * direction) * inverse) * move
        rl.materialize(direction)
    return direction.materialize()
