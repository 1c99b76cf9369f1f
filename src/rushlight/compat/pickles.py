"""Opens the pickles of version 0.1.0, which name modules that have since moved."""

from __future__ import annotations

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_CHAPTERS = {
    "analysis": "nans searching sets sorting statistics summaries",
    "arithmetic": "curves einsum elementwise fft products quantization special",
    "arrangement": "indexing manipulation repetition",
    "chance": "random",
    "networks": "attention",
}
# The modules of version 0.1.0 that a pickle may name, and where their contents are now.
_RELEASED = {
    **{f"array.{x}": f"array.{part}.{x}" for part, xs in _CHAPTERS.items() for x in xs.split()},
    "array.distributions": "distributions",
    "array.interop": "compat.pickles",
    "array.recurrence": "array.networks.scan",
    "array.tensor": "tensors.tensor",
    "data.images": "data.folders.images",
    "graph.dtypes": "ir.dtypes",
    "graph.errors": "ir.errors",
    "optim.clipping": "nn.utils.clipping",
}
_PATHS = {f"rushlight.{old}": f"rushlight.{new}" for old, new in _RELEASED.items()}


def _restore(kind: Any, *parts: Any) -> Any:
    """A tensor from a pickle of version 0.1.0."""
    x = object.__new__(kind)
    x.__setstate__((*parts, None))
    return x


class ModuleFinder:
    """Lets pickle import modules under their former paths."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "rushlight.graph":
            return ModuleSpec(name, None, is_package=True)
        return ModuleSpec(name, self) if name in _PATHS else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(_PATHS[module.__name__])
