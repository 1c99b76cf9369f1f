"""Linear and embedding layers whose weights are int8."""

from __future__ import annotations

from collections.abc import Iterable
from math import prod
from typing import TypeVar

from rushlight.array import api as rl
from rushlight.array.arithmetic import quantization
from rushlight.compat.options import checked
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.nn import functional as F
from rushlight.nn.functional.arguments import require_floats
from rushlight.nn.layers.basic import Embedding, Linear
from rushlight.nn.module import Module
from rushlight.nn.parameter import settle
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor

Model = TypeVar("Model", bound=Module)

# The largest groups that leave GPT-2's perplexity as it was. Their scales add an eighth.
GROUP_SIZE = 32
# For up to this many rows, converting each weight as it is read beats storing a float copy.
_FEW_ROWS = 4


class QuantizedWeight(Module):
    """A `(rows, width)` matrix as int8 `values` of shape `(rows, groups, group_size)`.

    Each group has a `scale` and, unless it is symmetric, a `zero_point`. Zeros fill the last.
    """

    values: Tensor
    scale: Tensor
    zero_point: Tensor | None

    def __init__(self, weight: Tensor, group_size: int, symmetric: bool) -> None:
        super().__init__()
        self.width, self.group_size, self.symmetric = weight.shape[1], group_size, symmetric
        filled = rl.pad(weight.detach(), [(0, 0), (0, -self.width % group_size)])
        groups = filled.reshape(len(filled), filled.shape[1] // group_size, group_size)
        parts = quantization.quantize(groups, axis=2, group_size=group_size, symmetric=symmetric)
        for name in ("scale", "zero_point", "values"):
            part = getattr(parts, name)
            self.register_buffer(name, None if part is None else _in_row_order(part))

    def forward(self, rows: Tensor | None = None) -> Tensor:
        """The whole matrix in floats, or those of its `rows`."""
        parts = [x for x in (self.values, self.scale, self.zero_point) if x is not None]
        if rows is not None:
            parts = [
                F.embedding(rows, x.flatten(1)).reshape(*rows.shape, *x.shape[1:]) for x in parts
            ]
        return _dequantized(*parts).flatten(-2)[..., : self.width]


def _in_row_order(x: Tensor) -> Tensor:
    """`x` stored row after row, even if it comes from a transposed weight."""
    settle(flat := x.flatten().copy())
    return flat.reshape(x.shape).copy()


@recorded_once
def _dequantized(values: Tensor, scale: Tensor, zero_point: Tensor | None = None) -> Tensor:
    return quantization.dequantize(values, scale, zero_point, -1, values.shape[-1])


@recorded_once
def _products(x: Tensor, values: Tensor, scale: Tensor, zero_point: Tensor | None) -> Tensor:
    """`x @ weight.T` as a sum over groups, which is one kernel that reads the int8 values."""
    (outputs, groups, size), wide = values.shape, widened(x.dtype)
    rows = x.reshape(prod(x.shape[:-1]), x.shape[-1]).astype(wide)
    rows = rl.pad(rows, [(0, 0), (0, groups * size - x.shape[-1])])
    weight = _dequantized(values, scale, zero_point).astype(wide)
    sums = (weight[:, None] * rows.reshape(len(rows), groups, size)).sum(axis=(2, 3))
    return sums.T.reshape(*x.shape[:-1], outputs).astype(x.dtype)


class _Quantized(Module):
    int8: QuantizedWeight

    @property
    def weight(self) -> Tensor:
        """The floats that the int8 values stand for, computed when they are used. Read-only."""
        weight = self.int8()
        return rl.broadcast_to(weight, weight.shape)


class QuantizedLinear(_Quantized):
    """What `quantize` turns a `Linear` into."""

    bias: Tensor | None

    def forward(self, input: Tensor) -> Tensor:
        int8 = self.int8
        require_floats("linear", input, weight=int8.scale, bias=self.bias)
        if input.shape[-1:] != (int8.width,):
            raise ShapeError(
                f"this layer needs an input (..., {int8.width})", got={"input": input.shape}
            )
        if prod(input.shape[:-1]) > _FEW_ROWS:
            return F.linear(input, int8(), self.bias)
        sums = _products(input, int8.values, int8.scale, int8.zero_point)
        return sums if self.bias is None else sums + self.bias


class QuantizedEmbedding(_Quantized):
    """What `quantize` turns an `Embedding` into."""

    def forward(self, input: Tensor) -> Tensor:
        rows: Tensor = self.int8(input)
        return rows


_COUNTERPARTS: dict[type[Module], type[_Quantized]] = {
    Linear: QuantizedLinear,
    Embedding: QuantizedEmbedding,
}


@checked
def quantize(
    model: Model,
    *,
    group_size: int | None = GROUP_SIZE,
    symmetric: bool = True,
    exclude: Iterable[str] = (),
) -> Model:
    """Store the weight of each `Linear` and `Embedding` as int8, in place, and give `model`.

    There is a scale for each `group_size` weights of a row, or with `None` for each row. Tied
    weights stay tied. The modules at the paths in `exclude` keep their floats, as do subclasses of
    the two layers, and any weight that is tied to one of those. Quantised weights do not learn.

    >>> layer = quantize(rl.nn.Linear(64, 3))
    >>> {name: x.shape for name, x in layer.state_dict().items()}
    {'bias': (3,), 'int8.scale': (3, 2, 1), 'int8.values': (3, 2, 32)}
    """
    if not isinstance(model, Module):
        raise DTypeError(
            f"nn.quantize takes a module, not {type(model).__name__}",
            hint="For a tensor, use rl.quantize.",
        )
    if group_size is not None and group_size < 1:
        raise ValueError(f"quantize needs a group_size of at least 1, not {group_size}")
    owners = _owners(model, [exclude] if isinstance(exclude, str) else exclude)
    if not owners:
        raise ValueError(f"{type(model).__name__} has no Linear or Embedding weight to quantise")

    # All are computed before any is replaced, so that a failure changes nothing.
    converted = {}
    for weight in owners:
        size = min(group_size or weight.shape[1], weight.shape[1]) or 1
        converted[weight] = QuantizedWeight(weight, size, symmetric)
    for weight, layers in owners.items():
        for layer in layers:
            # A layer stays the same object, so its hooks last and so do references to it.
            delattr(layer, "weight")
            layer.__class__ = _COUNTERPARTS[type(layer)]
            layer.int8 = converted[weight].train(layer.training)
    return model


def _owners(model: Module, exclude: Iterable[str]) -> dict[Tensor, list[Module]]:
    """The layers that hold each weight, for the weights that nothing else holds."""
    excluded = {id(module) for path in exclude for module in model.get_submodule(path).modules()}
    owners: dict[Tensor, list[Module]] = {}
    kept: set[Tensor] = set()
    for module in model.modules():
        is_chosen = type(module) in _COUNTERPARTS and id(module) not in excluded
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            if is_chosen and name == "weight":
                owners.setdefault(parameter, []).append(module)
            else:
                kept.add(parameter)
    return {weight: layers for weight, layers in owners.items() if weight not in kept}
