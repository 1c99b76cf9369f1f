"""`Module`: a computation, with the parameters, buffers and other modules that it uses."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from rushlight.array import api as rl
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType, as_dtype
from rushlight.ir.errors import DTypeError
from rushlight.nn.parameter import Buffer, Parameter, settle
from rushlight.nn.spellings import METHODS, MissingMethod
from rushlight.nn.state import IncompatibleKeys, load_state
from rushlight.tensors import autograd
from rushlight.tensors.autograd import HookHandle
from rushlight.tensors.extension import active_trace, become
from rushlight.tensors.tensor import Tensor

# A "transient" is a buffer that is left out of the state dict.
Role = Literal["parameter", "buffer", "transient", "module"]
_TYPES: dict[Role, str] = {
    "parameter": "Parameter",
    "buffer": "tensor",
    "transient": "tensor",
    "module": "Module",
}
# Methods of `Module` that are such likely names for a part that one may hide them.
_HIDABLE = frozenset({"cpu", "cuda", "half", "bfloat16", "float", "double"})

Layer = TypeVar("Layer", bound="Module")


def _shorthand(target: str | DType) -> Callable[[Layer], Layer]:
    def convert(self: Layer) -> Layer:
        return self.to(target)

    convert.__doc__ = f"`to({target!r})`."
    return convert


class Module:
    """The base of layers and models. Assign parts in `__init__`, and use them in `forward`.

    >>> class Scale(rl.nn.Module):
    ...     def __init__(self, width):
    ...         super().__init__()
    ...         self.gain = rl.nn.Parameter(rl.ones(width))
    ...
    ...     def forward(self, x):
    ...         return x * self.gain
    >>> list(Scale(3).state_dict())
    ['gain']
    """

    # The methods that only PyTorch has name their replacements.
    vars().update({name: MissingMethod(name) for name in METHODS})
    # Buffers that a state dict may lack, and that then keep their values.
    _optional_state: tuple[str, ...] = ()

    def __init__(self) -> None:
        # Parts are ordinary attributes, which are quick to read. This says what each one is.
        self._roles: dict[str, Role] = {}
        self._forward_pre_hooks: list[Callable[..., Any]] = []
        self._forward_hooks: list[Callable[..., Any]] = []
        self.training = True

    # Calling.

    if TYPE_CHECKING:
        forward: Callable[..., Any]
    else:

        def forward(self, *args, **kwargs):
            """The computation. Call the module itself rather than this, so that hooks run."""
            raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if (trace := active_trace.get()) is not None:
            trace.watch(self)
        if not (self._forward_pre_hooks or self._forward_hooks):
            return self.forward(*args, **kwargs)
        for hook in tuple(self._forward_pre_hooks):
            if (changed := hook(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*args, **kwargs)
        for hook in tuple(self._forward_hooks):
            if (changed := hook(self, args, output)) is not None:
                output = changed
        return output

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, args)` before `forward`. What it returns replaces `args`."""
        return HookHandle(self._forward_pre_hooks, hook)

    def register_forward_hook(self, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, args, output)` after `forward`. What it returns replaces `output`."""
        return HookHandle(self._forward_hooks, hook)

    # Adding parts.

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter):
            self._register(name, value, "parameter")
        elif isinstance(value, Module):
            self._register(name, value, "module")
        elif isinstance(value, Buffer):
            self._register(name, value.detach(), "buffer" if value.persistent else "transient")
            settle(value)
        elif role := vars(self).get("_roles", {}).get(name):
            self._register(name, value, role)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        self._roles.pop(name, None)

    def _register(self, name: str, value: Any, role: Role) -> None:
        owner = type(self).__name__
        if "_roles" not in vars(self):
            raise AttributeError(f"call super().__init__() before assigning {owner}.{name}")
        if not name or "." in name:
            raise KeyError(f"a {role} needs a name without dots, not {name!r}")
        expected = {"parameter": Parameter, "module": Module}.get(role, Tensor)
        if value is not None and not isinstance(value, expected):
            if role == "module" and isinstance(value, type):
                hint = f"Make an instance: {value.__name__}(...)."
            elif role == "module":
                hint = "Group several modules as nn.Sequential(*modules)."
            elif isinstance(value, Tensor):
                hint = f"To change a parameter's values, write `{name}[...] = ` under rl.no_grad()."
            else:
                hint = "Convert it with rl.tensor."
            raise DTypeError(
                f"{owner}.{name} takes a {_TYPES[role]} or None, not {type(value).__name__}",
                hint=hint,
            )
        super().__setattr__(name, value)
        self._roles[name] = role

    def _add(self, name: str, value: Any, role: Role) -> None:
        if hasattr(self, name) and name not in self._roles and name not in _HIDABLE:
            raise KeyError(f"{type(self).__name__} already has an attribute {name!r}")
        self._register(name, value, role)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter, as assigning it would."""
        self._add(name, param, "parameter")

    @checked
    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add a tensor that `to` moves and, if `persistent`, that the state dict holds."""
        self._add(name, tensor, "buffer" if persistent else "transient")
        if tensor is not None:
            settle(tensor)

    def add_module(self, name: str, module: Module | None) -> None:
        """Add a child, as assigning it would."""
        self._add(name, module, "module")

    register_module = add_module

    @checked
    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put `module` at a dotted path, where with `strict` there must be one already."""
        if not target or not isinstance(module, Module):
            raise ValueError(
                f"set_submodule needs a path and a Module; got {target!r}, {type(module).__name__}"
            )
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if strict or hasattr(owner, name):
            owner.get_submodule(name)
        setattr(owner, name, module)

    # Finding parts.

    def _own(self, *roles: Role) -> list[tuple[str, Any]]:
        """The parts in `roles` that are not `None`, in the order of their first assignment."""
        parts = vars(self)
        return [
            (name, parts[name])
            for name, role in self._roles.items()
            if role in roles and parts[name] is not None
        ]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules that are attributes of this one, each once, with their names."""
        return _unique(iter(self._own("module")))

    def children(self) -> Iterator[Module]:
        """The modules directly inside this one."""
        return (child for _, child in self.named_children())

    @checked
    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all beneath it, parents first, with their dotted paths."""
        seen: set[int] = set()
        waiting: list[tuple[str, Module]] = [(prefix, self)]
        while waiting:
            path, module = waiting.pop()
            if not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield path, module
                waiting += [(_join(path, n), child) for n, child in module._own("module")[::-1]]

    def modules(self) -> Iterator[Module]:
        """This module and every one inside it, each once."""
        return (module for _, module in self.named_modules())

    def _named(
        self, roles: tuple[Role, ...], prefix: str, recurse: bool, unique: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(prefix=prefix, remove_duplicate=unique)
        parts = (
            (_join(path, name), part)
            for path, owner in (owners if recurse else [(prefix, self)])
            for name, part in owner._own(*roles)
        )
        return _unique(parts) if unique else parts

    @checked
    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted paths. A tied one comes once, under its first."""
        return self._named(("parameter",), prefix, recurse, remove_duplicate)

    @checked
    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter, frozen ones included; a tied one comes once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    @checked
    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted paths."""
        return self._named(("buffer", "transient"), prefix, recurse, remove_duplicate)

    @checked
    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each tensor from `register_buffer`, such as batch norm's running statistics."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def _part(self, target: str, *roles: Role) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if owner._roles.get(name) not in roles:
            raise AttributeError(f"{type(owner).__name__} has no {roles[0]} {name!r}")
        return getattr(owner, name)

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        parameter: Parameter = self._part(target, "parameter")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        buffer: Tensor = self._part(target, "buffer", "transient")
        return buffer

    def get_submodule(self, target: str) -> Module:
        """The module at a dotted path."""
        module = self
        for name in target.split(".") if target else ():
            if module._roles.get(name) != "module":
                raise AttributeError(f"{type(module).__name__} has no child {name!r}")
            module = getattr(module, name)
        return module

    # State.

    def _own_state(self) -> list[tuple[str, Tensor]]:
        """What it saves, and loads into."""
        return self._own("parameter") + self._own("buffer")

    def _state(self) -> dict[str, Tensor]:
        # Once for each module, so that one which is shared has the same tensors under all names.
        own = {id(owner): owner._own_state() for owner in self.modules()}
        return {
            _join(path, name): tensor
            for path, owner in self.named_modules(remove_duplicate=False)
            for name, tensor in own[id(owner)]
        }

    def state_dict(self, *, keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and persistent buffers by path, detached but sharing every write.

        For a snapshot, use `copy.deepcopy`, which takes no memory until the model changes.
        With `keep_vars` they are not detached.
        """
        return {name: x if keep_vars else x.detach() for name, x in self._state().items()}

    @checked
    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Write tensors or arrays into the parameters and buffers, keeping dtypes and devices.

        A wrong shape raises, and with `strict` so does a missing or an unexpected key; the module
        is then unchanged. A tied tensor needs only one of its names.
        """
        optional = {
            _join(path, name)
            for path, owner in self.named_modules(remove_duplicate=False)
            for name in owner._optional_state
        }
        return load_state(type(self).__name__, self._state(), state_dict, strict, optional)

    # Changing the whole tree.

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Choose between the training and the evaluation behaviour of dropout and batch norm."""
        if not isinstance(mode, bool):
            raise ValueError(f"train takes True or False, not {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`. Gradients are still tracked; `rl.no_grad` stops that."""
        return self.train(False)

    @checked
    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    @checked
    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradient of every parameter."""
        for parameter in self.parameters():
            autograd.zero_grad(parameter, set_to_none)

    def to(self, device: str | DType | None = None, dtype: DType | None = None) -> Self:
        """Move to a device, convert the floating tensors to a dtype, or both, in place.

        Parameters stay the same objects, so ties last and so do references to them.
        """
        if isinstance(device, DType):
            if dtype is not None:
                raise TypeError(f"to takes one dtype, not {device} and {dtype}")
            device, dtype = None, device
        if dtype is not None and not (dtype := as_dtype(dtype)).is_inexact:
            raise DTypeError(f"a module can be converted to a floating dtype only, not to {dtype}")

        def converted(x: Tensor) -> Tensor:
            wanted = dtype if dtype is not None and x.dtype.is_inexact else x.dtype
            if (wanted, device or x.device) != (x.dtype, x.device):
                x = rl.astype(x, wanted, device=device)
                settle(x)
            return x

        with rl.no_grad():
            # All are converted before any is replaced, so that a failure changes nothing.
            grads = {p: converted(p.grad) for p in self.parameters() if p.grad is not None}
            values = {x: converted(x) for x in (*self.parameters(), *self.buffers())}
            for parameter in self.parameters():
                if values[parameter] is not parameter:
                    become(parameter, values[parameter])
                    parameter.grad = grads.get(parameter)
        for module in self.modules():
            for name, buffer in module._own("buffer", "transient"):
                if not isinstance(buffer, Parameter):
                    setattr(module, name, values[buffer])
        return self

    cpu, cuda = _shorthand("cpu"), _shorthand("cuda")
    half, bfloat16 = _shorthand(rl.float16), _shorthand(rl.bfloat16)
    float, double = _shorthand(rl.float32), _shorthand(rl.float64)

    # Showing.

    def extra_repr(self) -> str:
        """The settings that `repr` shows: arguments kept as attributes, unless at their default."""
        shown = []
        for name, argument in inspect.signature(type(self).__init__).parameters.items():
            value = vars(self).get(name, argument.default)
            if isinstance(argument.default, bool) and isinstance(value, Tensor | None):
                value = value is not None  # The flag `bias` is kept as the parameter `bias`.
            if isinstance(value, int | float | str | tuple | None):
                each = value if isinstance(value, tuple) and value else (value,)
                if any(item != argument.default for item in each if not isinstance(item, Tensor)):
                    shown.append(f"{name}={value!r}")
        return ", ".join(shown)

    def __repr__(self) -> str:
        children = [f"({name}): {child!r}" for name, child in self._own("module")]
        if not children:
            return f"{type(self).__name__}({self.extra_repr()})"
        body = "\n".join(filter(None, [self.extra_repr(), *children]))
        return f"{type(self).__name__}(\n{textwrap.indent(body, '  ')}\n)"


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _unique(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, part in named:
        if id(part) not in seen:
            seen.add(id(part))
            yield name, part
