"""Constraining a layer's tensor by making it a function of an unconstrained one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rushlight.array import api as rl
from rushlight.compat.options import checked
from rushlight.ir.errors import ShapeError
from rushlight.nn.containers import ModuleDict, ModuleList
from rushlight.nn.module import Layer, Module
from rushlight.nn.parameter import Parameter
from rushlight.nn.spellings import adviser
from rushlight.nn.utils import computed
from rushlight.tensors.extension import become
from rushlight.tensors.tensor import Tensor

__all__ = [
    "ParametrizationList",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]


def _inverse(parametrization: Module, value: Any) -> Any:
    with rl.no_grad():
        return getattr(parametrization, "right_inverse", lambda x: x)(value)


def _like(model: Tensor, value: Tensor) -> Tensor:
    """A copy of `value` that is a parameter, and is frozen, if `model` is."""
    value = value.detach().copy()
    return Parameter(value, model.requires_grad) if isinstance(model, Parameter) else value


class ParametrizationList(ModuleList):
    """The functions that give one tensor in turn, from `original`, or `original0` and so on."""

    def __init__(self, parametrization: Module, values: Tensor | Sequence[Tensor]) -> None:
        super().__init__([parametrization])
        if isinstance(values, Tensor):
            named = {"original": values}
        else:
            named = {f"original{number}": x for number, x in enumerate(values)}
        self._sources = tuple(named)
        for name, x in named.items():
            self._add(name, x, "parameter" if isinstance(x, Parameter) else "buffer")

    def originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._sources]

    def forward(self) -> Tensor:
        first, *others = self
        value: Tensor = first(*self.originals())
        for parametrization in others:
            value = parametrization(value)
        return value

    def right_inverse(self, value: Any) -> None:
        """Change the originals so that they give `value`."""
        for parametrization in reversed(list(self)):
            if not hasattr(parametrization, "right_inverse"):
                raise AttributeError(
                    f"{type(parametrization).__name__} has no right_inverse, so what it gives "
                    "cannot be assigned to. Write to its original under rl.no_grad()."
                )
            value = _inverse(parametrization, value)
        parts = [value] if isinstance(value, Tensor) else value
        with rl.no_grad():
            for original, part in zip(self.originals(), parts, strict=True):
                original[...] = part


@dataclass(frozen=True)
class _Parametrized(computed.Rule):
    def value(self, module: Any) -> Tensor:
        value: Tensor = module.parametrizations[self.name]()
        return value

    def assign(self, module: Any, value: Any) -> None:
        module.parametrizations[self.name].right_inverse(value)


def _require_alike(name: str, tensor: Tensor, value: Tensor) -> None:
    if (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
        raise ShapeError(
            f"a parametrization must keep the shape and dtype of {name}",
            got={name: f"{tensor.dtype} {tensor.shape}", "result": f"{value.dtype} {value.shape}"},
            hint="If the change is meant, pass unsafe=True.",
        )


@checked
def register_parametrization(
    module: Layer, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Layer:
    """From now on, reading the tensor gives `parametrization(original)`. Returns `module`.

    If it has a method `right_inverse`, that gives the first `original`, which may be several
    tensors, and the tensor can be assigned to.

    >>> layer = register_parametrization(rl.nn.Linear(2, 2, bias=False), "weight", rl.nn.Softplus())
    >>> list(layer.state_dict()), bool((layer.weight > 0).all())
    (['parametrizations.weight.original'], True)
    """
    owner: Any = module
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            tensor = getattr(module, tensor_name)
            _require_alike(tensor_name, tensor, parametrization(tensor))
        owner.parametrizations[tensor_name].append(parametrization)
        return module

    tensor = computed.stored("register_parametrization", module, tensor_name)
    values = _inverse(parametrization, tensor)
    is_single = isinstance(values, Tensor)
    parts = [_like(tensor, x) for x in ([values] if is_single else values)]
    if not unsafe:
        _require_alike(tensor_name, tensor, parametrization(*parts))
    if is_single and values is not tensor:
        become(tensor, parts[0].detach())  # It stays the object that an optimizer may hold.
    functions = ParametrizationList(parametrization, tensor if is_single else parts)
    if not is_parametrized(module):
        module.add_module("parametrizations", ModuleDict())
    owner.parametrizations[tensor_name] = functions
    computed.attach(module, _Parametrized(tensor_name))
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the tensor, or with no name any of the module's own, has a parametrization."""
    names = [rule.name for rule in computed.rules_of(module) if isinstance(rule, _Parametrized)]
    return bool(names) if tensor_name is None else tensor_name in names


@checked
def remove_parametrizations(
    module: Layer, tensor_name: str, leave_parametrized: bool = True
) -> Layer:
    """Store the tensor again, with its present value or else with its original's."""
    owner: Any = module
    rule = computed.find("remove_parametrizations", module, tensor_name, _Parametrized)
    tensor, *others = owner.parametrizations[tensor_name].originals()
    if others and not leave_parametrized:
        raise ValueError(f"{tensor_name} has several originals, so it needs leave_parametrized")
    if leave_parametrized:
        value = _like(tensor, rule.value(module))
        if others:
            tensor = value
        else:
            become(tensor, value.detach())
    del owner.parametrizations[tensor_name]
    if not owner.parametrizations:
        del owner.parametrizations
    computed.detach(module, rule, tensor)
    return module


def type_before_parametrizations(module: Module) -> type[Module]:
    """The class that `module` was made as."""
    kind: type[Module] = computed.plain_type(module)
    return kind


if not TYPE_CHECKING:
    __getattr__ = adviser(__name__)
