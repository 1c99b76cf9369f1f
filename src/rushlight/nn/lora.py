"""Low-rank adaptation (LoRA): fine-tuning a small update to each of a model's frozen matrices."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TypeVar

from rushlight.array.networks.autocast import autocast
from rushlight.compat.options import checked
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import DTypeError
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.layers.basic import Linear
from rushlight.nn.module import Module
from rushlight.nn.parameter import Parameter, blank
from rushlight.nn.quantized import QuantizedLinear
from rushlight.tensors.tensor import Tensor

Model = TypeVar("Model", bound=Module)


class Adapter(Module):
    """`x @ (alpha / rank * B @ A).T`, which is zero at first. It learns in float32 or wider."""

    def __init__(self, weight: Tensor, rank: int, alpha: float, dropout: float) -> None:
        super().__init__()
        self.rank, self.alpha, self.dropout = rank, alpha, dropout
        (outputs, inputs), kind = weight.shape, (weight.device, widened(weight.dtype))
        self.A, self.B = blank((rank, inputs), *kind), blank((outputs, rank), *kind)
        init.like_linear(self.A, None)
        init.zeros_(self.B)

    def forward(self, input: Tensor) -> Tensor:
        x = F.dropout(input.astype(self.A.dtype), self.dropout, self.training)
        return F.linear(F.linear(x, self.A) * (self.alpha / self.rank), self.B)


def adapt(layer: Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
    """The forward hook of a layer with an adapter."""
    update: Tensor = layer.get_submodule("lora")(*args)
    return (output + update).astype(output.dtype)


def adapter_of(layer: Module) -> Adapter | None:
    adapter = vars(layer).get("lora")
    return adapter if isinstance(adapter, Adapter) else None


@checked
def add_lora(
    model: Model,
    rank: int = 8,
    alpha: float = 16,
    targets: Iterable[str] | None = None,
    dropout: float = 0.0,
) -> Model:
    """Freeze `model`, and give linear layers a trainable update `alpha / rank * B @ A`, in place.

    A target is the end of a path, such as `"q_proj"` or `"0.mlp.up_proj"`. The default is every
    linear layer whose weight is not tied to another's. They may be quantised. Each stays the same
    object, and gains the parameters `lora.A` and `lora.B`.

    >>> model = add_lora(rl.nn.Sequential(rl.nn.Linear(64, 32)), rank=2)
    >>> {name: x.shape for name, x in model.named_parameters() if x.requires_grad}
    {'0.lora.A': (2, 64), '0.lora.B': (32, 2)}
    """
    _require_module("add_lora", model)
    if rank < 1:
        raise ValueError(f"add_lora needs a rank of at least 1, not {rank}")
    layers = _chosen(model, [targets] if isinstance(targets, str) else targets)
    for path, layer in layers.items():
        if hasattr(layer, "lora"):
            raise ValueError(
                f"{path or 'the layer'} has an adapter already. Call merge_lora first."
            )
    adapters = [Adapter(layer.weight, rank, float(alpha), dropout) for layer in layers.values()]
    for module in model.modules():
        if not isinstance(module, Adapter):
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
    for layer, adapter in zip(layers.values(), adapters, strict=True):
        layer.add_module("lora", adapter.train(layer.training))
        layer._forward_hooks.insert(0, adapt)  # Other hooks see the adapted output.
    return model


def _chosen(model: Module, targets: Iterable[str] | None) -> dict[str, Linear | QuantizedLinear]:
    layers = {
        path: module
        for path, module in model.named_modules()
        if isinstance(module, Linear | QuantizedLinear)
    }
    if targets is None:
        holders = Counter(id(part) for module in model.modules() for part in _parts(module))
        chosen = {
            path for path, x in layers.items() if all(holders[id(part)] == 1 for part in _parts(x))
        }
    else:
        chosen = set()
        for target in targets:
            if not (found := {path for path in layers if f".{path}".endswith(f".{target}")}):
                names = sorted({path.rpartition(".")[2] for path in layers})
                raise ValueError(f"no linear layer is named {target!r}; the names are {names}")
            chosen |= found
    if not chosen:
        raise ValueError(f"add_lora found no linear layer to adapt in {type(model).__name__}")
    return {path: layer for path, layer in layers.items() if path in chosen}


def _parts(module: Module) -> list[object]:
    """What may hold a weight: a parameter, or for a quantised one a child."""
    return [*module.parameters(recurse=False), *module.children()]


@autocast(enabled=False)
def merged_weight(layer: Linear | QuantizedLinear) -> Tensor:
    """The floats of a layer's weight, with the update of its adapter if it has one."""
    weight = layer.weight.detach()
    if (adapter := adapter_of(layer)) is None:
        return weight
    update = adapter.B.detach() @ adapter.A.detach() * (adapter.alpha / adapter.rank)
    return (weight + update).astype(weight.dtype)


def merge_lora(model: Model) -> Model:
    """Add each adapter's update to its layer's weight, and remove the adapter, in place.

    A quantised layer becomes a float one, since rounding again would lose most of the update, and
    a tied weight is untied. The weights stay frozen.

    >>> list(merge_lora(add_lora(rl.nn.Linear(4, 4))).state_dict())
    ['weight', 'bias']
    """
    _require_module("merge_lora", model)
    layers = [
        x for x in model.modules() if isinstance(x, Linear | QuantizedLinear) and adapter_of(x)
    ]
    if not layers:
        raise ValueError(f"{type(model).__name__} has no adapter to merge")
    # A layer at a time, so that no weight is held twice. After each, the model computes the same.
    for layer in layers:
        weight = Parameter(merged_weight(layer), requires_grad=False)
        layer._forward_hooks.remove(adapt)
        delattr(layer, "lora")
        if isinstance(layer, QuantizedLinear):
            for name, _ in list(layer.named_children()):
                delattr(layer, name)
            layer.__class__ = layer._float_class  # type: ignore[assignment]
        layer.register_parameter("weight", weight)
    return model


def _require_module(operation: str, model: object) -> None:
    if not isinstance(model, Module):
        raise DTypeError(f"{operation} takes a module, not {type(model).__name__}")
