"""Loading a state dict: all of it, or none."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Mapping
from itertools import takewhile
from typing import TYPE_CHECKING, Any, NamedTuple, TypeGuard

import numpy as np

from rushlight.array import api as rl
from rushlight.ir.errors import RushlightError
from rushlight.tensors.tensor import Tensor
from rushlight.tensors.updates import all_at_once

if TYPE_CHECKING:
    from rushlight.io import StandIn

# A wrong checkpoint can be wrong in hundreds of keys; this many show what kind of wrong.
_KEYS_SHOWN = 12
# A wrong prefix shows in any few keys, and comparing all pairs would take quadratic time.
_KEYS_PROBED = 16


class StateError(RushlightError, RuntimeError):
    """A state dict that does not fit a module."""


class IncompatibleKeys(NamedTuple):
    """What a module has and a state dict lacks, and the other way round."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load_state(
    owner: str,
    targets: Mapping[str, Tensor],
    state: Mapping[str, Any],
    strict: bool,
    optional: Container[str],
) -> IncompatibleKeys:
    """Write each entry of `state` into the target of the same name.

    The `optional` names do not count as missing.
    """
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_state_dict takes a mapping, not {type(state).__name__}. "
            + (
                "For a module that was saved whole, pass its .state_dict()."
                if _is_stand_in(state)
                else "Pass model.state_dict() or rl.load(path)."
            )
        )
    # A tied tensor may come under several names.
    sources: dict[Tensor, list[str]] = {}
    for name, target in targets.items():
        if name in state:
            sources.setdefault(target, []).append(name)
    keys = IncompatibleKeys(
        [
            name
            for name, target in targets.items()
            if target not in sources and name not in optional
        ],
        [name for name in state if name not in targets],
    )
    misfits = [
        f"{name} ({fault})"
        for target, names in sources.items()
        for name in names
        if (fault := _misfit(state[name], target))
    ]
    faults = {"missing": keys.missing_keys, "unexpected": keys.unexpected_keys} if strict else {}
    hint = _nesting(targets, state, keys) or _prefix(targets, state, keys) if strict else None
    _refuse(owner, {**faults, "misshapen": misfits}, hint)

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

        all_at_once(commit)
    return keys


def _is_stand_in(value: object) -> TypeGuard[StandIn]:
    from rushlight.io import StandIn  # Only errors ask, so `import nn` need not wait for it.

    return isinstance(value, StandIn)


def _misfit(value: object, target: Tensor) -> str | None:
    if not isinstance(value, Tensor | np.ndarray | np.generic):
        if _is_stand_in(value):
            return f"only a stand-in for {value.name}, which rl.load cannot make into a tensor"
        return f"a {type(value).__name__}, not a tensor"
    # Early PyTorch had no tensors without axes, and saved a scalar with one.
    fits = value.shape == target.shape or (value.shape, target.shape) == ((1,), ())
    return None if fits else f"{value.shape}, not {target.shape}"


def _nesting(
    targets: Mapping[str, Tensor], state: Mapping[str, Any], keys: IncompatibleKeys
) -> str | None:
    """Advice for a whole checkpoint that was passed in place of its weights."""
    for key in keys.unexpected_keys if keys.missing_keys else ():
        inner = state[key]
        if _is_stand_in(inner) and "_parameters" in inner:
            return f"The entry {key!r} is a whole module. Pass state[{key!r}].state_dict()."
        if isinstance(inner, Mapping) and any(
            isinstance(x, Tensor | np.ndarray) and (name in targets or "." in str(name))
            for name, x in inner.items()
        ):
            return f"The weights seem to be nested. Pass state[{key!r}]."
    return None


def _prefix(
    targets: Mapping[str, Tensor], state: Mapping[str, Any], keys: IncompatibleKeys
) -> str | None:
    """Advice for keys that differ from the missing ones only in how they begin."""
    strays = {key: key.split(".") for key in keys.unexpected_keys if isinstance(key, str)}
    votes: Counter[tuple[str, str]] = Counter()
    for name in keys.missing_keys[:_KEYS_PROBED]:
        parts = name.split(".")
        for key, stray in strays.items():
            shared = sum(takewhile(bool, map(str.__eq__, reversed(stray), reversed(parts))))
            if shared and not _misfit(state[key], targets[name]):
                votes[".".join([*stray[:-shared], ""]), ".".join([*parts[:-shared], ""])] += 1
    if not votes:
        return None
    theirs, ours = max(votes, key=lambda pair: (votes[pair], -len("".join(pair))))
    renamed = {ours + key.removeprefix(theirs): key for key in strays if key.startswith(theirs)}
    found = sum(
        not _misfit(state[renamed[name]], targets[name])
        for name in renamed.keys() & keys.missing_keys
    )
    if 2 * found <= min(len(keys.missing_keys), len(strays)):
        return None  # Some layers of any two models end alike.
    if not ours:
        cause, key = f"have the extra prefix {theirs!r}", f"k.removeprefix({theirs!r})"
    elif not theirs:
        cause, key = f"lack the prefix {ours!r}", f"{ours!r} + k"
    else:
        cause = f"have the prefix {theirs!r} in place of {ours!r}"
        key = f"k.replace({theirs!r}, {ours!r}, 1)"
    return f"{found} of the keys {cause}. Pass {{{key}: v for k, v in state.items()}}."


def _converted(value: Any, target: Tensor) -> Tensor:
    """`value` as it will be stored. A tensor that needs no conversion lends its memory."""
    value = value if value.shape == target.shape else value.reshape(target.shape)
    return rl.asarray(value, dtype=target.dtype, device=target.device, copy=True).materialize()


def _equal(a: Tensor, b: Tensor) -> bool:
    return bool(rl.all((a == b) | ((a != a) & (b != b))))


def _refuse(owner: str, faults: Mapping[str, list[str]], hint: str | None = None) -> None:
    lines = [
        f"\n  {kind}: {', '.join(map(str, keys[:_KEYS_SHOWN]))}"
        + (f" and {len(keys) - _KEYS_SHOWN} more" if len(keys) > _KEYS_SHOWN else "")
        for kind, keys in faults.items()
        if keys
    ]
    if lines:
        lines += [f"\n{hint}"] if hint else []
        raise StateError(
            f"the state dict does not fit {owner}, which is unchanged:{''.join(lines)}"
        )
