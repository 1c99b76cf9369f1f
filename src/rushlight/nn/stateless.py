"""A module as a pure function of its tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rushlight.compat.options import checked
from rushlight.nn.functional.arguments import require_tensor
from rushlight.nn.module import Module
from rushlight.nn.state import StateError
from rushlight.tensors.extension import active_trace
from rushlight.tensors.tensor import Tensor


@checked
def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """`module(*args, **kwargs)` with the named tensors in the place of its own.

    With `tie_weights`, replacing a tied tensor replaces it under all its names. With `strict`,
    every parameter and buffer must be given. Other threads must leave the module alone meanwhile.

    >>> layer = rl.nn.Linear(2, 1, bias=False)
    >>> functional_call(layer, {"weight": rl.tensor([[1.0, 10.0]])}, rl.ones(2)).tolist()
    [11.0]
    """
    given = _merged(parameter_and_buffer_dicts)
    own: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    own.update(module.named_buffers(remove_duplicate=False))
    if unknown := [name for name in given if name not in own]:
        raise StateError(f"{type(module).__name__} has no tensor named {', '.join(unknown)}")
    if tie_weights:
        stand_ins = {own[name]: tensor for name, tensor in given.items()}
        if torn := [name for name, tensor in given.items() if stand_ins[own[name]] is not tensor]:
            raise StateError(
                f"{torn[0]} is tied to a tensor that was given another value",
                hint="Give it under one name, or pass tie_weights=False.",
            )
        given = {name: stand_ins[tensor] for name, tensor in own.items() if tensor in stand_ins}
    if strict and (missing := [name for name in own if name not in given]):
        raise StateError(f"functional_call was not given {', '.join(missing)}")

    places = []
    for name, tensor in given.items():
        path, _, attribute = name.rpartition(".")
        owner = module.get_submodule(path)
        if (trace := active_trace.get()) is not None:
            trace.watch(owner)  # As it is between calls.
        places.append((vars(owner), attribute, tensor, own[name]))
    try:
        for attributes, attribute, tensor, _ in places:
            attributes[attribute] = tensor
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for attributes, attribute, _, original in places:
            attributes[attribute] = original


def _merged(dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
    merged: dict[str, Tensor] = {}
    for tensors in [dicts] if isinstance(dicts, Mapping) else dicts:
        for name, tensor in tensors.items():
            require_tensor("functional_call", name, tensor)
            if name in merged:
                raise StateError(f"functional_call was given {name} twice")
            merged[name] = tensor
    return merged
