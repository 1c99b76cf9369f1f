"""Tensors of a module that are computed from its others each time that they are read.

Such a module takes a subclass of its own class, with a property for each. Nothing is kept between
reads, so none is stale after a step, and other modules' attributes stay quick.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from rushlight.nn.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.tensors.extension import active_trace
from rushlight.tensors.tensor import Tensor


@dataclass(frozen=True)
class Rule(ABC):
    """How the attribute `name` is computed. All tensors stay in the module."""

    name: str

    @abstractmethod
    def value(self, module: Module) -> Tensor: ...

    def assign(self, module: Module, value: Any) -> None:
        raise AttributeError(
            f"{type(module).__name__}.{self.name} is computed from other parameters, such as "
            f"{self.name}_v. Write to those under rl.no_grad()."
        )


Kind = TypeVar("Kind", bound=Rule)


def rules_of(module: Module) -> tuple[Rule, ...]:
    return getattr(type(module), "_computed", ())


def plain_type(module: Module) -> Any:
    """The class that `module` was made as."""
    return getattr(type(module), "_plain", type(module))


def stored(operation: str, module: Module, name: str) -> Tensor:
    """The parameter or buffer `name`, which is about to be replaced by a rule."""
    owner = type(module).__name__
    if any(rule.name == name for rule in rules_of(module)):
        raise ValueError(f"{operation}: {owner}.{name} is already computed from other parameters")
    if not isinstance(tensor := getattr(module, name, None), Tensor) or name not in module._roles:
        raise ValueError(f"{operation}: {owner} has no parameter or buffer {name!r}")
    return tensor


def attach(module: Module, rule: Rule) -> None:
    """Have `rule` take the place of the tensor that it names."""
    delattr(module, rule.name)
    module.__class__ = _subclass(plain_type(module), (*rules_of(module), rule))


def find(operation: str, module: Module, name: str, kind: type[Kind]) -> Kind:
    for rule in rules_of(module):
        if rule.name == name and isinstance(rule, kind):
            return rule
    raise ValueError(f"{operation} finds nothing to remove from {type(module).__name__}.{name}")


def detach(module: Module, rule: Rule, tensor: Tensor) -> None:
    """Have `tensor` take the place of `rule`."""
    others = tuple(other for other in rules_of(module) if other != rule)
    module.__class__ = _subclass(plain_type(module), others)
    if isinstance(tensor, Parameter):
        module.register_parameter(rule.name, tensor)
    else:
        module.register_buffer(rule.name, tensor)


def _property(rule: Rule) -> property:
    def read(module: Module) -> Tensor:
        if (trace := active_trace.get()) is not None:
            trace.watch(module)  # It may be read without being called.
        return rule.value(module)

    return property(read)


@cache
def _subclass(plain: Any, rules: tuple[Rule, ...]) -> Any:
    if not rules:
        return plain
    by_name = {rule.name: rule for rule in rules}

    def assign(module: Module, name: str, value: Any) -> None:
        if name in by_name:
            by_name[name].assign(module, value)
        else:
            plain.__setattr__(module, name, value)

    def reduce(module: Module, protocol: int) -> Any:
        return _blank, (plain, rules), module.__getstate__()

    members: dict[str, Any] = {rule.name: _property(rule) for rule in rules}
    members.update(_plain=plain, _computed=rules, __module__=plain.__module__)
    return type(
        plain.__name__, (plain,), members | {"__setattr__": assign, "__reduce_ex__": reduce}
    )


def _blank(plain: type, rules: tuple[Rule, ...]) -> Any:
    return object.__new__(_subclass(plain, rules))
