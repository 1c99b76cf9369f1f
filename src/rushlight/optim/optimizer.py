"""What every optimizer has: parameter groups, state, and a way to save both."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from rushlight.array import api as rl
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import DTypeError, GradientError
from rushlight.tensors import autograd
from rushlight.tensors.tensor import Tensor

Group: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]
Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]
Closure: TypeAlias = Callable[[], Any]

# PyTorch saves these with each group. They choose among its implementations of one formula.
_IMPLEMENTATION_KEYS = frozenset({"capturable", "differentiable", "foreach", "fused"})


class Optimizer(ABC):
    """Changes parameters according to their gradients.

    `params` are tensors, `(name, tensor)` pairs, or groups: dicts with `"params"` and the settings
    in which they differ from `defaults`. A subclass implements `step`, reads its settings from
    `param_groups`, and keeps what it remembers about a parameter in `state[parameter]`.
    """

    def __init__(self, params: Params, defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.state: defaultdict[Tensor, State] = defaultdict(dict)
        self.param_groups: list[Group] = []
        if isinstance(params, Tensor | Mapping) or not isinstance(params, Iterable):
            raise DTypeError(
                f"{self._name} takes a list of tensors or of groups, not {type(params).__name__}",
                hint="Pass model.parameters() or [tensor].",
            )
        given = self._in_order(params)
        if not given:
            raise ValueError(f"{self._name} got no parameters. Was the iterator used up already?")
        for group in given if isinstance(given[0], Mapping) else [{"params": given}]:
            self.add_param_group(group)

    @abstractmethod
    def step(self, closure: Closure | None = None) -> Any:
        """Update the parameters that have a gradient, and give the result of `closure`.

        `closure` is called first, to compute the loss and the gradients.
        """

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients, or without `set_to_none` fill them with zeros."""
        for param in self._parameters():
            autograd.zero_grad(param, set_to_none)

    def add_param_group(self, param_group: Group) -> None:
        """Optimize `param_group["params"]` too, with the defaults for the settings it lacks."""
        if not isinstance(param_group, Mapping) or "params" not in param_group:
            raise DTypeError(f'each group given to {self._name} must be a dict with "params"')
        if unsupported := _IMPLEMENTATION_KEYS.intersection(param_group) - self.defaults.keys():
            raise DTypeError(f"{self._name} has no setting {min(unsupported)!r}")
        given = param_group["params"]
        params = [given] if isinstance(given, Tensor) else self._in_order(given)
        group = {**self.defaults, **param_group, "params": params}
        if params and all(isinstance(entry, tuple) for entry in params):
            group["param_names"] = [name for name, _ in params]
            group["params"] = [param for _, param in params]
        self._check_parameters(group["params"])
        self._check_settings(group)
        self.param_groups.append(group)

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state, in PyTorch's layout: parameters go by their position.

        The tensors are the optimizer's own, so later steps change them.
        """
        positions = {param: position for position, param in enumerate(self._parameters())}
        return {
            "state": {i: dict(self.state[p]) for p, i in positions.items() if self.state.get(p)},
            "param_groups": [
                {**group, "params": [positions[param] for param in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy the settings and the state from a `state_dict`, or fail and change nothing."""
        if not {"state", "param_groups"} <= state_dict.keys():
            raise ValueError(
                f'an optimizer\'s state_dict has "state" and "param_groups", not {list(state_dict)}'
            )
        saved_groups = state_dict["param_groups"]
        sizes = [len(group["params"]) for group in self.param_groups]
        if (saved_sizes := [len(group["params"]) for group in saved_groups]) != sizes:
            raise ValueError(
                f"the saved groups have {saved_sizes} parameters, but {self._name} has {sizes}"
            )
        groups: list[Group] = []
        state: dict[Tensor, State] = {}
        for own, saved in zip(self.param_groups, saved_groups, strict=True):
            groups.append(self._restored_group(own, saved))
            for param, key in zip(own["params"], saved["params"], strict=True):
                if entries := state_dict["state"].get(key):
                    state[param] = self._restored_state(groups[-1], param, entries, key)
        # Schedules and users hold on to the groups, so they stay the same objects.
        for own, group in zip(self.param_groups, groups, strict=True):
            own.update(group)
        self.state = defaultdict(dict, state)

    def __repr__(self) -> str:
        lines = [f"{self._name}("]
        for group in self.param_groups:
            shown = [f"{k}={v!r}" for k, v in group.items() if k not in ("params", "param_names")]
            lines.append(f"  {len(group['params'])} tensors: {', '.join(shown)}")
        return "\n".join([*lines, ")"])

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _parameters(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    def _in_order(self, items: Iterable[Any]) -> list[Any]:
        if isinstance(items, set | frozenset):
            raise DTypeError(
                f"{self._name} cannot take a set, because saved state goes by position",
                hint="Pass a list.",
            )
        return list(items)

    def _check_parameters(self, params: Sequence[Any]) -> None:
        seen = set(self._parameters())
        for position, param in enumerate(params):
            if not isinstance(param, Tensor):
                raise DTypeError(f"{self._name} optimizes tensors, not {type(param).__name__}")
            if not param.is_leaf:
                raise GradientError(
                    f"parameter {position} given to {self._name} was computed from other tensors",
                    hint="Make it a leaf with .detach().requires_grad_().",
                )
            if param in seen:
                raise ValueError(f"parameter {position} was given to {self._name} twice")
            seen.add(param)

    def _check_settings(self, group: Group) -> None:  # noqa: B027
        """Raise if the settings of `group` make no sense."""

    def _require(self, condition: bool, rule: str, value: object) -> None:
        if not condition:
            raise ValueError(f"{self._name} needs {rule}, not {value!r}")

    def _require_range(self, name: str, value: Any, *, below: float = float("inf")) -> None:
        if not 0 <= value < below:
            limit = "" if below == float("inf") else f" and below {below}"
            raise ValueError(f"{self._name} needs {name} of at least 0{limit}, not {value}")

    def _restored_group(self, own: Group, saved: Mapping[str, Any]) -> Group:
        # Releases of PyTorch have added flags over time, but no numbers.
        missing = [k for k, v in self.defaults.items() if k not in saved and type(v) is not bool]
        if missing:
            raise ValueError(f"the state_dict is not from {self._name}: it has no {missing}")
        settings = {k: v for k, v in saved.items() if k not in _IMPLEMENTATION_KEYS}
        group = {**own, **settings, "params": own["params"]}
        self._check_settings(group)
        return group

    def _restored_state(self, group: Group, param: Tensor, saved: State, key: object) -> State:
        """A copy of the `saved` state that suits `param`, which the state_dict calls `key`."""
        return {name: _copied(value, param, name == "step") for name, value in saved.items()}


def _copied(value: Any, param: Tensor, keep_dtype: bool) -> Any:
    if isinstance(value, dict):
        return {key: _copied(item, param, keep_dtype) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_copied(item, param, keep_dtype) for item in value)
    if not isinstance(value, Tensor):
        return value
    dtype = value.dtype if keep_dtype or not value.dtype.is_float else widened(param.dtype)
    with rl.no_grad():
        return value.to(param.device).astype(dtype).copy()
