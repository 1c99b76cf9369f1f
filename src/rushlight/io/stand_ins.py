"""What takes the place of an object that only its own code could rebuild."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NoReturn

from rushlight.tensors.tensor import Tensor

# A module that holds itself has names without end. Real models have thousands.
_MOST_MODULES = 100_000


@dataclass(eq=False, repr=False)
class StandIn:
    """The data of an object in a file, without its behaviour.

    `name` is its class, or the function that would make it from `args`. `state` is usually a dict
    of its attributes. `items` and `entries` are its contents, if it was like a list or a dict.
    Indexing by key looks in `entries` and among the attributes.
    """

    name: str
    args: tuple[Any, ...] = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)
    entries: dict[Any, Any] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<stand-in for {self.name}>"

    def __getitem__(self, key: Any) -> Any:
        if key in self.entries:
            return self.entries[key]
        if key in self._attributes:
            return self._attributes[key]
        raise KeyError(f"{self} has no {key!r}, only {self.keys()}. See its args and state too.")

    def __contains__(self, key: object) -> bool:
        return key in self.entries or key in self._attributes

    def __iter__(self) -> NoReturn:
        raise TypeError(f"cannot iterate over {self}. See its keys(), args, state and items.")

    def keys(self) -> list[Any]:
        """The names of its attributes, and the keys of its entries."""
        return list({**self._attributes, **self.entries})

    def state_dict(self) -> dict[str, Any]:
        """The parameters and buffers of a pickled PyTorch module, under PyTorch's names."""
        if not self._is_module:
            raise TypeError(f"{self} is not a PyTorch module. Its keys are {self.keys()}.")
        found: dict[str, Any] = {}
        pending = [("", self)]
        for _ in range(_MOST_MODULES):
            prefix, module = pending.pop()
            weights, children = module._parts()
            found |= {prefix + name: x for name, x in weights.items() if x is not None}
            pending += [
                (f"{prefix}{name}.", child)
                for name, child in reversed(children.items())
                if isinstance(child, StandIn) and child._is_module
            ]
            if not pending:
                return found
        raise ValueError(f"{self} contains itself, or more than {_MOST_MODULES} modules")

    @property
    def _attributes(self) -> dict[Any, Any]:
        return self.state if isinstance(self.state, dict) else {}

    @property
    def _is_module(self) -> bool:
        return "_parameters" in self._attributes or self.name.startswith("__torch__.")

    def _parts(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A module's own weights, and what may be its children."""
        own = self._attributes
        if "_parameters" not in own:  # TorchScript keeps everything as plain attributes.
            return {name: x for name, x in own.items() if isinstance(x, Tensor)}, own
        transient = own.get("_non_persistent_buffers_set", ())
        buffers = {name: x for name, x in own["_buffers"].items() if name not in transient}
        return {**own["_parameters"], **buffers}, own["_modules"]
