"""The module that runs an ONNX graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rushlight.array import api as rl
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.nn.module import Module
from rushlight.nn.parameter import Parameter
from rushlight.onnx.program import Program
from rushlight.onnx.values import Value, as_tensor
from rushlight.tensors.extension import common_device
from rushlight.tensors.tensor import Tensor


class Input(NamedTuple):
    """What a model says about one of its inputs. An axis of any length has a name instead."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None
    is_sequence: bool
    is_optional: bool


class Model(Module):
    """An ONNX graph. It takes its inputs in order or by name, and gives a tensor or a tuple.

    The keys of its `state_dict` are the names of the file's weights. It computes what was
    exported, so `train` and `eval` change nothing.
    """

    def __init__(
        self, program: Program, inputs: Sequence[Input], weights: Mapping[str, Tensor]
    ) -> None:
        super().__init__()
        self.inputs = tuple(inputs)
        self.output_names = tuple(program.outputs)
        self._program = program
        self._places: dict[str, tuple[Module, str]] = {}
        for name, weight in weights.items():
            self._places[name] = self._add_weight(name, weight)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(described.name for described in self.inputs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        given = self._matched(args, kwargs)
        weights = {name: getattr(*place) for name, place in self._places.items()}
        device = common_device("an ONNX model", *given, *weights.values())
        inputs = [
            _accepted(x, described, device) for x, described in zip(given, self.inputs, strict=True)
        ]
        outputs = [_fresh(x, device) for x in self._program.run(weights, device, inputs)]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def to(self, device: str | DType | None = None, dtype: DType | None = None) -> Self:
        if dtype is not None or isinstance(device, DType):
            raise DTypeError("an ONNX graph fixes its own dtypes", hint="Export it in that dtype.")
        return super().to(device)

    def __repr__(self) -> str:
        inputs = ", ".join(f"{x.name}: {x.dtype}{list(x.shape or ())}" for x in self.inputs)
        return f"Model({inputs}) -> {', '.join(self.output_names)}"

    def _add_weight(self, name: str, weight: Tensor) -> tuple[Module, str]:
        """Register `weight` at its dotted path. A part that is taken gets underscores."""
        *folders, leaf = name.split(".")
        owner: Module = self
        for part in folders:
            while not part or (hasattr(owner, part) and owner._roles.get(part) != "module"):
                part += "_"
            if not hasattr(owner, part):
                owner.add_module(part, Module())
            owner = getattr(owner, part)
        while not leaf or hasattr(owner, leaf):
            leaf += "_"
        if isinstance(weight, Parameter):
            owner.register_parameter(leaf, weight)
        else:
            owner.register_buffer(leaf, weight)
        return owner, leaf

    def _matched(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The arguments in the order of the inputs."""
        names = self.input_names
        unexpected = [name for name in kwargs if name not in names[len(args) :]]
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        missing = [x.name for x in self.inputs if given.get(x.name) is None and not x.is_optional]
        if unexpected or missing or len(args) > len(names):
            raise TypeError(
                f"this model takes the inputs {list(names)}; "
                f"got {len(args)} in order and {list(kwargs)} by name"
            )
        return [given.get(name) for name in names]


def _accepted(value: Any, described: Input, device: str) -> Value:
    if value is None:
        return None
    if described.is_sequence:
        each = described._replace(is_sequence=False, shape=None)
        return [_accepted(item, each, device) for item in value]
    name, dtype, shape, _, _ = described
    x = rl.asarray(value, device=device)
    if x.dtype is not dtype:
        # Python's numbers have a kind, but no width.
        has_width = isinstance(value, Tensor | np.ndarray | np.generic)
        if has_width or (x.dtype.is_float and not dtype.is_float):
            raise DTypeError(
                f"the input {name!r} must be {dtype}, not {x.dtype}", hint="Convert it with astype."
            )
        x = rl.asarray(value, dtype=dtype, device=device)
    if shape is not None and (
        len(shape) != x.ndim
        or any(isinstance(a, int) and a != b for a, b in zip(shape, x.shape, strict=True))
    ):
        raise ShapeError(f"the input {name!r} must have the shape {shape}, not {x.shape}")
    return x


def _fresh(value: Value, device: str) -> Any:
    """An output that shares no later write with an input, a weight or a constant."""
    if isinstance(value, list):
        return [_fresh(item, device) for item in value]
    return None if value is None else as_tensor(value, device).copy()
