"""Finding the random generators that a run can draw from, and reading and setting their states."""

from __future__ import annotations

import random as python_random
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import islice
from types import (
    BuiltinMethodType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from rushlight.array.chance import random
from rushlight.data.collate import map_columns
from rushlight.tensors.tensor import Tensor

Found = dict[str, Any]
States = dict[str, Any]
_Steps = Iterator[tuple[str, object]]

_KINDS = (random.Generator, python_random.Random, np.random.RandomState, np.random.BitGenerator)
_PLAIN = (Tensor, np.ndarray, np.generic, str, bytes, int, float, type(None), ModuleType)
# A longer list or dict is data, whose items are alike. If the first has no generator, none has.
_FEW_ITEMS = 256
# What a library's own globals hold is not the run's state.
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_GLOBAL: Found = {
    "rushlight": random.default_generator,
    "python": python_random.getstate.__self__,  # type: ignore[attr-defined]
    "numpy": np.random.get_state.__self__,  # type: ignore[attr-defined]
}


def find(roots: Mapping[str, object]) -> Found:
    """The global generators and those that `roots` lead to, each under its shortest path.

    The search follows attributes, items, closures, and the globals that the user's code names.
    """
    found, seen = dict(_GLOBAL), {id(x): x for x in _GLOBAL.values()}
    queue: deque[tuple[str, object]] = deque(roots.items())
    sampled: list[tuple[str, _Steps]] = []
    while queue:
        path, x = queue.popleft()
        if isinstance(x, np.random.Generator):
            x = x.bit_generator
        if id(x) not in seen and not isinstance(x, _PLAIN):
            seen[id(x)] = x
            if isinstance(x, _KINDS) and not isinstance(x, python_random.SystemRandom):
                found[path] = x
            queue += _attributes(path, x)
            if isinstance(x, dict | list | tuple | deque):
                items = _items(path, x)
                queue += islice(items, 1 if len(x) > _FEW_ITEMS else None)
                if len(x) > _FEW_ITEMS:
                    sampled.append((queue[-1][0], items))
        while sampled and not queue:
            first, rest = sampled.pop()
            if any(name.startswith(first) for name in found):
                queue += rest
    return found


def _items(path: str, container: Any) -> _Steps:
    pairs = dict.items(container) if isinstance(container, dict) else enumerate(container)
    for position, (key, item) in enumerate(list(pairs)):  # A loader's thread may add to it.
        yield f"{path}[{key if isinstance(key, str | int) else position!r}]", item


def _attributes(path: str, x: Any) -> _Steps:
    if isinstance(x, FunctionType):
        yield from _variables(path, x)
    elif isinstance(x, type):
        if _is_users(sys.modules.get(x.__module__)):
            yield from ((f"{x.__name__}.{name}", item) for name, item in list(vars(x).items()))
        yield from ((base.__name__, base) for base in x.__bases__)
        return
    elif isinstance(x, MethodType | BuiltinMethodType | staticmethod | classmethod | property):
        yield from ((path, getattr(x, name, None)) for name in ("__self__", "__func__", "fget"))
    elif isinstance(x, partial):
        yield f"{path}.arguments", (x.func, x.args, x.keywords)
    kind = type(x)
    yield kind.__name__, kind
    if kind.__dictoffset__:
        yield from ((f"{path}.{name}", item) for name, item in list(vars(x).items()))
    for base in kind.__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if isinstance(slot, MemberDescriptorType):
                yield f"{path}.{name}", getattr(x, name, None)


def _variables(path: str, function: FunctionType) -> _Steps:
    """What a function reads that is not passed to it."""
    yield f"{path}.defaults", (function.__defaults__, function.__kwdefaults__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            yield f"{path}.{name}", cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue
    if not _is_users(sys.modules.get(function.__module__)):
        return
    names, scopes = dict.fromkeys(_names(function.__code__)), [function.__globals__]
    for scope in scopes:
        for name in filter(scope.__contains__, names):
            yield name, (item := scope[name])
            is_module = isinstance(item, ModuleType) and _is_users(item)
            if is_module and all(vars(item) is not x for x in scopes):
                scopes.append(vars(item))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _is_users(module: ModuleType | None) -> bool:
    name = getattr(module, "__name__", "").partition(".")[0]
    is_installed = (getattr(module, "__file__", None) or "").startswith(_LIBRARIES)
    return name == "__main__" or not (is_installed or name in ("rushlight", "builtins"))


def states_of(found: Found) -> States:
    """The state of each generator, as `rl.save` can hold it."""
    return {path: _state_of(generator) for path, generator in found.items()}


def _state_of(generator: Any) -> Any:
    if isinstance(generator, python_random.Random):
        version, words, spare = generator.getstate()
        return version, np.array(words, np.uint32), spare
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.get_state() if isinstance(generator, random.Generator) else generator.state


def restore(found: Found, states: States) -> None:
    """Give each generator its entry of `states`, if it has one."""
    for path in found.keys() & states.keys():
        generator, state = found[path], map_columns(_on_host, states[path])
        if isinstance(generator, python_random.Random):
            generator.setstate((state[0], tuple(state[1].tolist()), state[2]))
        elif isinstance(generator, np.random.BitGenerator):
            generator.state = state
        else:
            generator.set_state(state)


def _on_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value


def moved(before: States, after: States) -> set[str]:
    """The generators that were drawn from, but for our default, which loaders leave alone."""

    def plain(state: Any) -> Any:
        return map_columns(lambda x: x.tolist() if hasattr(x, "tolist") else x, state)

    paths = before.keys() & after.keys() - {"rushlight"}
    return {path for path in paths if plain(before[path]) != plain(after[path])}
