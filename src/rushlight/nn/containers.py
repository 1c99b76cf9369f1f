"""Modules that hold other modules, or parameters."""

from __future__ import annotations

import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

from rushlight.nn.module import Module, Role
from rushlight.nn.parameter import Parameter
from rushlight.tensors.extension import active_trace
from rushlight.tensors.tensor import Tensor

Part = TypeVar("Part")


class _Container(Module):
    _holds: ClassVar[Role] = "module"

    def _members(self) -> Mapping[str, object]:
        """The names of the parts. A container is read without being called, so it reports here."""
        if (trace := active_trace.get()) is not None:
            trace.watch(self)
        return self._roles

    def _names(self) -> list[str]:
        return [name for name, role in self._members().items() if role == self._holds]

    def _put(self, name: str, part: Any) -> None:
        if self._holds == "parameter" and isinstance(part, Tensor):
            part = part if isinstance(part, Parameter) else Parameter(part)
        self._add(name, part, self._holds)

    def __len__(self) -> int:
        return len(self._names())


class _Sequence(_Container, Generic[Part]):
    def __iter__(self) -> Iterator[Part]:
        parts = vars(self)
        return iter([parts[name] for name in self._names()])

    def _name_at(self, index: int) -> str:
        names = self._names()
        if not -len(names) <= operator.index(index) < len(names):
            raise IndexError(f"index {index} is out of range for {len(names)} {self._holds}s")
        return names[index]

    def _at(self, index: int) -> Any:
        """For a list, whose names are its positions: a loop need not list them each time."""
        name = str(operator.index(index))
        return getattr(self, name if name in self._members() else self._name_at(index))

    def __setitem__(self, index: int, module: Part) -> None:
        self._put(self._name_at(index), module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def _renumber(self, modules: list[Part]) -> None:
        for name in self._names():
            delattr(self, name)
        self.extend(modules)

    def extend(self, modules: Iterable[Part]) -> Self:
        index = len(self)
        for module in list(modules):
            while str(index) in self._roles:  # A slice of a `Sequential` keeps its old numbers.
                index += 1
            self._put(str(index), module)
        return self

    def append(self, module: Part) -> Self:
        return self.extend([module])

    def insert(self, index: int, module: Part) -> Self:
        *modules, added = self.append(module)
        modules.insert(index, added)
        self._renumber(modules)
        return self

    def pop(self, index: int) -> Part:
        module: Part = getattr(self, self._name_at(index))
        del self[index]
        return module

    def __iadd__(self, modules: Iterable[Part]) -> Self:
        return self.extend(modules)


class Sequential(_Sequence[Module]):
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


class ModuleList(_Sequence[Module]):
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
        return self._at(index)


class ParameterList(_Sequence[Parameter]):
    """A list of parameters that shows them to its owner. A plain tensor becomes one."""

    _holds = "parameter"

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return ParameterList(list(self)[index])
        return self._at(index)


class _Dict(_Container, MutableMapping[str, Part]):
    # It is a module first: compared and hashed by identity.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[str]:
        return iter(self._names())

    def __getitem__(self, key: str) -> Part:
        if self._members().get(key) != self._holds:
            raise KeyError(key)
        part: Part = getattr(self, key)
        return part

    def __setitem__(self, key: str, part: Part) -> None:
        self._put(key, part)

    def __delitem__(self, key: str) -> None:
        if key not in self:
            raise KeyError(key)
        delattr(self, key)


class ModuleDict(_Dict[Module]):
    """A dict of modules that, unlike a plain one, shows them to its owner."""

    def __init__(
        self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None
    ) -> None:
        super().__init__()
        self.update(modules or ())


class ParameterDict(_Dict[Tensor]):
    """A dict of parameters that shows them to its owner. A plain tensor becomes one."""

    _holds = "parameter"

    def __init__(
        self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None
    ) -> None:
        super().__init__()
        self.update(parameters or ())

    def update(self, parameters: Any = (), /, **named: Tensor) -> None:
        """As in PyTorch, on whose order an optimizer's state depends, a plain dict is sorted."""
        if isinstance(parameters, dict) and not isinstance(parameters, OrderedDict):
            parameters = sorted(parameters.items())
        super().update(parameters, **named)
