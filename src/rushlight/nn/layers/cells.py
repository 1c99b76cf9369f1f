"""One step of each kind of recurrent network."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arguments import require_choice
from rushlight.array.networks import primitives as neural
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape
from rushlight.nn import functional as F
from rushlight.nn import init
from rushlight.nn.functional.arguments import require_floats
from rushlight.nn.module import Module
from rushlight.nn.parameter import blank
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor

State = tuple[Tensor, ...]


@dataclass(frozen=True)
class Rule:
    """A kind of cell."""

    gates: int
    # `(from_input, from_hidden, *state) -> state`, given the two projections of all the gates.
    update: Callable[..., State]
    # Whether it only ever adds the two projections, so that one of them can carry both biases.
    additive: bool


def _tanh(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> State:
    return (rl.tanh(from_input + from_hidden),)


def _relu(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> State:
    return (F.relu(from_input + from_hidden),)


def _gru(from_input: Tensor, from_hidden: Tensor, hidden: Tensor) -> State:
    x_reset, x_keep, x_new = neural.pieces(from_input, 3, axis=-1)
    h_reset, h_keep, h_new = neural.pieces(from_hidden, 3, axis=-1)
    new = rl.tanh(x_new + F.sigmoid(x_reset + h_reset) * h_new)
    return (new + F.sigmoid(x_keep + h_keep) * (hidden - new),)


def _lstm(from_input: Tensor, from_hidden: Tensor, hidden: Tensor, cell: Tensor) -> State:
    admit, keep, new, show = neural.pieces(from_input + from_hidden, 4, axis=-1)
    cell = F.sigmoid(keep) * cell + F.sigmoid(admit) * rl.tanh(new)
    return F.sigmoid(show) * rl.tanh(cell), cell


GRU_RULE, LSTM_RULE = Rule(3, _gru, additive=False), Rule(4, _lstm, additive=True)
_ELMAN_RULES = {"tanh": Rule(1, _tanh, additive=True), "relu": Rule(1, _relu, additive=True)}


def elman_rule(nonlinearity: str) -> Rule:
    require_choice("RNN", "nonlinearity", nonlinearity, tuple(_ELMAN_RULES))
    return _ELMAN_RULES[nonlinearity]


@recorded_once
def _updated(rule: Rule, from_input: Tensor, from_hidden: Tensor, *state: Tensor) -> State:
    """The update as one node, for a loop in Python. A native loop does better seeing inside."""
    return rule.update(from_input, from_hidden, *state)


def reset_uniformly(parameters: Iterable[Tensor], hidden_size: int) -> None:
    bound = 1 / math.sqrt(max(hidden_size, 1))
    for parameter in parameters:
        init.uniform_(parameter, -bound, bound)


def initial_state(name: str, input: Tensor, given: Any, shapes: list[Shape]) -> State:
    """What the user gave, checked against `shapes`, or else zeros."""
    if given is None:
        return tuple(rl.zeros(shape, dtype=input.dtype, device=input.device) for shape in shapes)
    if len(shapes) > 1 and not (isinstance(given, tuple | list) and len(given) == len(shapes)):
        raise TypeError(f"{name} takes its state as a pair (h, c), not a {type(given).__name__}")
    state = tuple(given) if len(shapes) > 1 else (given,)
    for part, shape in zip(state, shapes, strict=True):
        require_floats(name, input, state=part)
        if part.shape != shape:
            raise ShapeError(
                f"{name} needs a state of shape {shape}",
                got={"state": part.shape, "input": input.shape},
            )
    return state


class _Cell(Module):
    """Maps an input `([batch,] input_size)` and a state `([batch,] hidden_size)` to the next."""

    @property
    def _rule(self) -> Rule:
        raise NotImplementedError

    @checked
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        rows = self._rule.gates * hidden_size
        self.weight_ih = blank((rows, input_size), device, dtype)
        self.weight_hh = blank((rows, hidden_size), device, dtype)
        self.bias_ih = blank((rows,), device, dtype) if bias else None
        self.bias_hh = blank((rows,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_uniformly(self.parameters(), self.hidden_size)

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        name, parts = type(self).__name__, 2 if self._rule is LSTM_RULE else 1
        require_floats(name, input, weight=self.weight_ih)
        if input.ndim not in (1, 2) or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{name} needs an input ([batch,] {self.input_size})", got={"input": input.shape}
            )
        state = initial_state(name, input, hx, [(*input.shape[:-1], self.hidden_size)] * parts)
        from_input = F.linear(input, self.weight_ih, self.bias_ih)
        from_hidden = F.linear(state[0], self.weight_hh, self.bias_hh)
        state = _updated(self._rule, from_input, from_hidden, *state)
        return state if parts > 1 else state[0]


class RNNCell(_Cell):
    """One step of `RNN`: `cell(x, h) -> h`."""

    @checked
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)

    @property
    def _rule(self) -> Rule:
        return elman_rule(self.nonlinearity)


class GRUCell(_Cell):
    """One step of `GRU`: `cell(x, h) -> h`."""

    _rule = GRU_RULE


class LSTMCell(_Cell):
    """One step of `LSTM`: `cell(x, (h, c)) -> (h, c)`."""

    _rule = LSTM_RULE
