"""Nested state as a flat set of named arrays and a JSON tree that says where each belongs.

In the tree, numbers, strings, booleans, `None` and lists stand for themselves. Anything else is an
object with one of the keys `dict`, `tuple`, `complex`, `bytes` and `tensor`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rushlight.array import api as rl
from rushlight.io.stand_ins import StandIn
from rushlight.ir import dtypes
from rushlight.ir.errors import DTypeError
from rushlight.tensors.tensor import Tensor

# Safetensors keeps its header's own data under this name.
_RESERVED_NAME = "__metadata__"


class Flattened:
    """`state` as a `tree` and the `tensors` that it names, each by its dotted path."""

    def __init__(self, state: object) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._enclosing: set[int] = set()
        self.tree = self._encode(state, ())

    def _encode(self, value: object, path: tuple[object, ...]) -> Any:
        if isinstance(value, np.generic | np.ndarray) and not _is_savable(value):
            raise DTypeError(
                f"cannot save {_place(path)}, which has NumPy's dtype {value.dtype}",
                hint="Convert it to numbers, strings or lists of those.",
            )
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, np.ndarray):
            value = rl.asarray(value)
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, Tensor):
            return {"tensor": self._named(value, path)}
        if isinstance(value, complex):
            return {"complex": [value.real, value.imag]}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, StandIn):
            raise DTypeError(
                f"cannot save {_place(path)}, which is a stand-in for {value.name}",
                hint="Delete it, or replace it with the data that you need from it.",
            )
        if not isinstance(value, Mapping | list | tuple):
            raise DTypeError(
                f"cannot save {_place(path)}, which is of type {type(value).__name__}",
                hint="Save its .state_dict()."
                if hasattr(value, "state_dict")
                else "A state holds tensors, numbers, strings, None, lists, tuples and dicts.",
            )
        if id(value) in self._enclosing:
            raise ValueError(f"cannot save {_place(path)}, which contains itself")
        self._enclosing.add(id(value))
        encoded = self._encode_container(value, path)
        self._enclosing.remove(id(value))
        return encoded

    def _encode_container(self, container: Any, path: tuple[object, ...]) -> Any:
        if not isinstance(container, Mapping):
            items = [self._encode(item, (*path, index)) for index, item in enumerate(container)]
            return items if isinstance(container, list) else {"tuple": items}
        pairs = []
        for given, item in container.items():
            key = given.item() if isinstance(given, np.generic) else given
            if not isinstance(key, str | int):
                raise DTypeError(f"cannot save {_place(path)}: its key {key!r} is no str or int")
            pairs.append([key, self._encode(item, (*path, key))])
        return {"dict": pairs}

    def _named(self, tensor: Tensor, path: tuple[object, ...]) -> str:
        name = ".".join(map(str, path)) if path else "tensor"
        while name in self.tensors or name == _RESERVED_NAME:
            name += "'"
        self.tensors[name] = tensor
        return name


def _is_savable(value: np.generic | NDArray[Any]) -> bool:
    if isinstance(value, np.generic):
        return value.dtype.kind not in "Mm"  # A time would lose its unit.
    return any(value.dtype.name == dtype.name for dtype in dtypes.ALL)


def _place(path: tuple[object, ...]) -> str:
    return "state" + "".join(f"[{key!r}]" for key in path)


def rebuilt(tree: Any, take: Callable[[str], Tensor]) -> Any:
    """The state that `tree` describes, with each tensor from `take(name)`."""
    match tree:
        case list():
            return [rebuilt(item, take) for item in tree]
        case {"dict": list(pairs)}:
            return {key: rebuilt(item, take) for key, item in pairs}
        case {"tuple": list(items)}:
            return tuple([rebuilt(item, take) for item in items])
        case {"tensor": str(name)}:
            return take(name)
        case {"complex": [real, imag]}:
            return complex(real, imag)
        case {"bytes": str(digits)}:
            return bytes.fromhex(digits)
        case dict():
            raise ValueError(f"its description of the state has an unknown entry {list(tree)}")
    return tree
