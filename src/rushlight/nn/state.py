"""Loading a state dict: all of it, or none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rushlight.array import api as rl
from rushlight.array.tensor import Tensor
from rushlight.backends.protocol import uninterrupted
from rushlight.graph.errors import RushlightError

# A wrong checkpoint can be wrong in hundreds of keys; this many show what kind of wrong.
_KEYS_SHOWN = 12


class StateError(RushlightError, RuntimeError):
    """A state dict that does not fit a module."""


class IncompatibleKeys(NamedTuple):
    """What a module has and a state dict lacks, and the other way round."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load_state(
    owner: str, targets: Mapping[str, Tensor], state: Mapping[str, Any], strict: bool
) -> IncompatibleKeys:
    """Write each entry of `state` into the target of the same name."""
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_state_dict takes a mapping, not {type(state).__name__}. "
            "Pass model.state_dict() or rl.load(path)."
        )
    # A tied tensor may come under several names.
    sources: dict[Tensor, list[str]] = {}
    for name, target in targets.items():
        if name in state:
            sources.setdefault(target, []).append(name)
    keys = IncompatibleKeys(
        [name for name, target in targets.items() if target not in sources],
        [name for name in state if name not in targets],
    )
    misfits = [
        f"{name} ({fault})"
        for target, names in sources.items()
        for name in names
        if (fault := _misfit(state[name], target))
    ]
    faults = {"missing": keys.missing_keys, "unexpected": keys.unexpected_keys} if strict else {}
    _refuse(owner, {**faults, "misshapen": misfits})

    with rl.no_grad():
        values = {target: _converted(state[names[0]], target) for target, names in sources.items()}
        conflicts = [
            f"{names[0]} and {name}"
            for target, names in sources.items()
            for name in names[1:]
            if not _equal(values[target], _converted(state[name], target))
        ]
        _refuse(owner, {"tied but different": conflicts})

        def commit() -> None:
            for target, value in values.items():
                target[...] = value

        uninterrupted(commit)
    return keys


def _misfit(value: object, target: Tensor) -> str | None:
    if not isinstance(value, Tensor | np.ndarray | np.generic):
        return f"a {type(value).__name__}, not a tensor"
    return None if value.shape == target.shape else f"{value.shape}, not {target.shape}"


def _converted(value: Any, target: Tensor) -> Tensor:
    """`value` as it will be stored. A tensor that needs no conversion lends its memory."""
    return rl.asarray(value, dtype=target.dtype, device=target.device, copy=True).materialize()


def _equal(a: Tensor, b: Tensor) -> bool:
    return bool(rl.all((a == b) | ((a != a) & (b != b))))


def _refuse(owner: str, faults: Mapping[str, list[str]]) -> None:
    lines = [
        f"\n  {kind}: {', '.join(map(str, keys[:_KEYS_SHOWN]))}"
        + (f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else "")
        for kind, keys in faults.items()
        if keys
    ]
    if lines:
        raise StateError(
            f"the state dict does not fit {owner}, which is unchanged:{''.join(lines)}"
        )
