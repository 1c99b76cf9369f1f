"""Linear and embedding layers whose weights are integers of 8 or 4 bits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from rushlight.array import api as rl
from rushlight.array.arithmetic import quantization
from rushlight.array.networks import panels
from rushlight.compat.options import checked
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.nn.functional.arguments import require_floats
from rushlight.nn.functional.basic import checked_rows
from rushlight.nn.layers.basic import Embedding, Linear
from rushlight.nn.layers.widening import BFloat16Linear, WideningLinear
from rushlight.nn.module import Module
from rushlight.nn.parameter import settle
from rushlight.tensors.tensor import Tensor

Model = TypeVar("Model", bound=Module)

# The largest groups that leave GPT-2's perplexity as it was. Their scales add an eighth.
GROUP_SIZE = 32
_SIZES = "width_and_group_size"


class QuantizedWeight(Module):
    """A `(rows, width)` matrix as levels. Each group has a scale, and perhaps a zero point.

    Its buffers are in panels. Its state is views of them in rows, `(rows, groups, bytes)`.
    """

    level_panels: Tensor
    scale_panels: Tensor
    zero_panels: Tensor | None
    # It has no elements, and the dtype of the floats that the matrix stands for.
    like: Tensor
    _optional_state = (_SIZES,)  # Version 0.1.0 did not save it.

    def __init__(self, weight: Tensor, bits: int, group_size: int, symmetric: bool) -> None:
        super().__init__()
        self.rows, self.width = weight.shape
        self.bits, self.group_size, self.symmetric = bits, group_size, symmetric
        filled = rl.pad(weight.detach(), [(0, 0), (0, -self.width % group_size)])
        groups = filled.reshape(len(filled), filled.shape[1] // group_size, group_size)
        levels, scale, zero_point = quantization.quantize_groups(groups, bits, symmetric)
        self.register_buffer("scale_panels", _in_order(panels.numbers_in_panels(scale)))
        zeros = None if zero_point is None else _in_order(panels.numbers_in_panels(zero_point))
        self.register_buffer("zero_panels", zeros)
        self.register_buffer("level_panels", _in_order(panels.levels_in_panels(levels, bits)))
        like = rl.zeros(0, dtype=weight.dtype, device=weight.device)
        self.register_buffer("like", like, persistent=False)

    @property
    def parts(self) -> list[Tensor]:
        return [
            x for x in (self.level_panels, self.scale_panels, self.zero_panels) if x is not None
        ]

    def _own_state(self) -> list[tuple[str, Tensor]]:
        values, *numbers = (panels.in_rows(x, self.rows) for x in self.parts)
        values = values[..., : self.group_size] if self.bits == 8 else values
        # Filling gives several sizes the same `values`. Loading compares shapes, so one holds them.
        sizes = rl.zeros((self.width, self.group_size, 0), dtype=rl.int8, device=values.device)
        named = zip(("scale", "zero_point"), numbers, strict=False)
        return [*named, ("values", values), (_SIZES, sizes)]

    def forward(self, rows: Tensor | None = None) -> Tensor:
        """The whole matrix in floats, or those of its `rows`."""
        groups = panels.floats(self.parts, self.bits, rows)[..., : self.group_size]
        matrix = groups.flatten(-2)[..., : self.width].astype(self.like.dtype)
        return matrix[: self.rows] if rows is None else matrix


def _in_order(x: Tensor) -> Tensor:
    """`x` stored in C order, even if it comes from a transposed weight."""
    settle(flat := x.flatten().copy())
    return flat.reshape(x.shape).copy()


class _Quantized(Module):
    # The name of its `QuantizedWeight`, which is `int8` or `int4`.
    _holder: str
    # What the layer was, and is again once an adapter is merged into it.
    _float_class: type[Module]

    @property
    def _matrix(self) -> QuantizedWeight:
        matrix: QuantizedWeight = getattr(self, self._holder)
        return matrix

    @property
    def weight(self) -> Tensor:
        """The floats that the levels stand for, computed when they are used. Read-only."""
        weight = self._matrix()
        return rl.broadcast_to(weight, weight.shape)


class QuantizedLinear(_Quantized):
    """What `quantize` turns a `Linear` into."""

    bias: Tensor | None
    _rounds_input: bool

    def forward(self, input: Tensor) -> Tensor:
        m = self._matrix
        widens = issubclass(self._float_class, WideningLinear)
        like = m.like.astype(input.dtype) if widens else m.like
        require_floats("linear", input, weight=like, bias=self.bias)
        if input.shape[-1:] != (m.width,):
            raise ShapeError(
                f"this layer needs an input (..., {m.width})", got={"input": input.shape}
            )
        sums = panels.linear(input, m.parts, m.bits, m.rows, m.group_size, self._rounds_input)
        return sums if self.bias is None else sums + self.bias


class QuantizedEmbedding(_Quantized):
    """What `quantize` turns an `Embedding` into."""

    def forward(self, input: Tensor) -> Tensor:
        rows: Tensor = self._matrix(checked_rows(input, self._matrix.rows))
        return rows


_COUNTERPARTS: dict[type[Module], type[_Quantized]] = {
    **dict.fromkeys((Linear, WideningLinear, BFloat16Linear), QuantizedLinear),
    Embedding: QuantizedEmbedding,
}


@checked
def quantize(
    model: Model,
    bits: int = 8,
    activations: bool = False,
    *,
    group_size: int | None = GROUP_SIZE,
    symmetric: bool = True,
    exclude: Iterable[str] = (),
) -> Model:
    """Store the weight of each `Linear` and `Embedding` in 8 or 4 `bits`, in place; give `model`.

    With `activations`, a `Linear` also rounds its input to 8 bits, and multiplies integers.
    There is a scale for each `group_size` weights of a row, or with `None` for each row. Tied
    weights stay tied. The modules at the paths in `exclude` keep their floats, as do your own
    subclasses of the two layers, and any weight tied to one of those. Quantised ones do not learn.

    >>> layer = quantize(rl.nn.Linear(64, 3))
    >>> [layer.state_dict()[name].shape for name in ("int8.scale", "int8.values")]
    [(3, 2, 1), (3, 2, 32)]
    """
    if not isinstance(model, Module):
        raise DTypeError(
            f"nn.quantize takes a module, not {type(model).__name__}",
            hint="For a tensor, use rl.quantize.",
        )
    if bits not in (8, 4):
        raise ValueError(f"quantize takes 8 or 4 bits, not {bits!r}")
    if group_size is not None and group_size < 1:
        raise ValueError(f"quantize needs a group_size of at least 1, not {group_size}")
    owners = _owners(model, [exclude] if isinstance(exclude, str) else exclude)
    if not owners:
        raise ValueError(f"{type(model).__name__} has no Linear or Embedding weight to quantise")

    # All are computed before any is replaced, so that a failure changes nothing.
    converted, holder = {}, f"int{bits:.0f}"
    for weight in owners:
        size = min(group_size or weight.shape[1], weight.shape[1]) or 1
        converted[weight] = QuantizedWeight(weight, int(bits), size, symmetric)
    for weight, layers in owners.items():
        for layer in layers:
            # A layer stays the same object, so its hooks last and so do references to it.
            delattr(layer, "weight")
            layer._float_class, layer.__class__ = type(layer), _COUNTERPARTS[type(layer)]
            layer._holder, layer._rounds_input = holder, activations
            setattr(layer, holder, converted[weight].train(layer.training))
    return model


def _owners(model: Module, exclude: Iterable[str]) -> dict[Tensor, list[Module]]:
    """The layers that hold each weight, for the weights that nothing else holds."""
    excluded = {id(module) for path in exclude for module in model.get_submodule(path).modules()}
    owners: dict[Tensor, list[Module]] = {}
    kept: set[Tensor] = set()
    for module in model.modules():
        # An embedding with a `max_norm` writes to its rows as it is used.
        is_fixed = getattr(module, "max_norm", None) is None
        is_chosen = type(module) in _COUNTERPARTS and is_fixed and id(module) not in excluded
        for name, parameter in module.named_parameters(recurse=False, remove_duplicate=False):
            if is_chosen and name == "weight":
                owners.setdefault(parameter, []).append(module)
            else:
                kept.add(parameter)
    return {weight: layers for weight, layers in owners.items() if weight not in kept}
