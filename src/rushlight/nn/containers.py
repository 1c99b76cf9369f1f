"""Modules that hold other modules."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, Self, overload

from rushlight.nn.module import Module
from rushlight.tensors.extension import active_trace


class _Container(Module):
    def _members(self) -> Mapping[str, object]:
        """The names of the parts. A container is read without being called, so it reports here."""
        if (trace := active_trace.get()) is not None:
            trace.watch(self)
        return self._roles

    def _names(self) -> list[str]:
        return [name for name, role in self._members().items() if role == "module"]

    def __len__(self) -> int:
        return len(self._names())


class _ModuleSequence(_Container):
    def __iter__(self) -> Iterator[Module]:
        parts = vars(self)
        return iter([parts[name] for name in self._names()])

    def _name_at(self, index: int) -> str:
        names = self._names()
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"index {index} is out of range for {len(names)} modules")
        return names[index]

    def __setitem__(self, index: int, module: Module) -> None:
        self.add_module(self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def _renumber(self, modules: list[Module]) -> None:
        for name in self._names():
            delattr(self, name)
        self.extend(modules)

    def extend(self, modules: Iterable[Module]) -> Self:
        index = len(self)
        for module in list(modules):
            while str(index) in self._roles:  # A slice of a `Sequential` keeps its old numbers.
                index += 1
            self.add_module(str(index), module)
        return self

    def append(self, module: Module) -> Self:
        return self.extend([module])

    def insert(self, index: int, module: Module) -> Self:
        *modules, added = self.append(module)
        modules.insert(index, added)
        self._renumber(modules)
        return self

    def pop(self, index: int) -> Module:
        module: Module = getattr(self, self._name_at(index))
        del self[index]
        return module

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)


class Sequential(_ModuleSequence):
    """Feed each module the output of the one before. They are numbered, or named by one mapping.

    >>> model = rl.nn.Sequential(rl.nn.Linear(4, 8), rl.nn.ReLU(), rl.nn.Linear(8, 2))
    >>> model(rl.ones((5, 4))).shape
    (5, 2)
    """

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, module)
        else:
            self.extend(modules)

    def __getitem__(self, index: int | slice) -> Module:
        if isinstance(index, slice):
            return Sequential({name: getattr(self, name) for name in self._names()[index]})
        module: Module = getattr(self, self._name_at(index))
        return module

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_ModuleSequence):
    """A list of modules that, unlike a plain one, shows them to its owner."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())

    @overload
    def __getitem__(self, index: int) -> Module: ...
    @overload
    def __getitem__(self, index: slice) -> ModuleList: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return ModuleList(list(self)[index])
        # Its names are its positions, so a loop over indices need not list them each time.
        name = str(operator.index(index))
        return getattr(self, name if name in self._members() else self._name_at(index))


class ModuleDict(_Container, MutableMapping[str, Module]):
    """A dict of modules that, unlike a plain one, shows them to its owner."""

    # It is a module first: compared and hashed by identity.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(modules or ())

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __getitem__(self, key: str) -> Module:
        if self._members().get(key) != "module":
            raise KeyError(key)
        module: Module = getattr(self, key)
        return module

    def __setitem__(self, key: str, module: Module) -> None:
        self.add_module(key, module)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        delattr(self, key)
