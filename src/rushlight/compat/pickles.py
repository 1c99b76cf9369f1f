"""The paths that pickles name. They are stored data, so they must outlast the source's layout.

New pickles name public paths. `ModuleFinder` opens those, and the ones that version 0.1.0 wrote.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

_CHAPTERS = {
    "analysis": "nans searching sets sorting statistics summaries",
    "arithmetic": "curves einsum elementwise fft products quantization special",
    "arrangement": "indexing manipulation repetition",
    "chance": "distributions random",
    "networks": "attention",
}
# The modules of version 0.1.0 that a pickle may name, and where their contents are now.
_RELEASED = {
    **{f"array.{x}": f"array.{part}.{x}" for part, xs in _CHAPTERS.items() for x in xs.split()},
    "array.interop": "compat.pickles",
    "array.recurrence": "array.networks.scan",
    "array.tensor": "tensors.tensor",
    "graph.dtypes": "ir.dtypes",
    "graph.errors": "ir.errors",
}

_published: set[str] = set()


def _restore(kind: Any, *parts: Any) -> Any:
    """A tensor from a pickle of version 0.1.0."""
    x = object.__new__(kind)
    x.__setstate__((*parts, None))
    return x


def publish(path: str, namespace: Mapping[str, Any]) -> None:
    """Have pickles name the public classes and functions of `namespace` as those of `path`."""
    for name in namespace["__all__"]:
        thing = namespace.get(name)
        if not isinstance(thing, type | FunctionType) or thing.__qualname__ != name:
            continue
        # What two modules offer belongs to the lower one, which is published first.
        if thing.__module__.startswith("rushlight.") and thing.__module__ not in _published:
            thing.__module__ = path
    _published.add(path)


class ModuleFinder:
    """Lets pickle import modules under paths at which no file lies, such as `rushlight.random`."""

    def __init__(self, public: Mapping[str, str]) -> None:
        paths = {**public, **_RELEASED}
        self._paths = {f"rushlight.{old}": f"rushlight.{new}" for old, new in paths.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "rushlight.graph":
            return ModuleSpec(name, None, is_package=True)
        return ModuleSpec(name, self) if name in self._paths else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._paths[module.__name__])
