"""RNN, GRU and LSTM. The input's projection is one matmul, and the loop over time is native."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, TypeAlias

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.networks import primitives as neural
from rushlight.array.networks.scan import Tensors, scan
from rushlight.ir.errors import ShapeError
from rushlight.onnx.operators import activations as functions
from rushlight.onnx.registry import operator
from rushlight.tensors.tensor import Tensor

Activation: TypeAlias = Literal["Sigmoid", "Tanh", "Relu", "Softsign", "Softplus"]
Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Sigmoid": functions.sigmoid,
    "Tanh": rl.tanh,
    "Relu": functions.relu,
    "Softsign": functions.softsign,
    "Softplus": functions.softplus,
}


@dataclass(frozen=True)
class _Cell(ABC):
    """One step in time, for `scan`. Its constants are the hidden weights, bias and peepholes."""

    gates: ClassVar[int]
    default_activations: ClassVar[tuple[str, ...]]
    activations: tuple[str, ...]
    clip: float | None

    @abstractmethod
    def advance(self, state: Tensors, projected: Tensor, constants: Tensors) -> Tensors: ...

    def __call__(
        self, state: Tensors, slices: Tensors, constants: Tensors
    ) -> tuple[Tensors, Tensors]:
        new = self.advance(state, slices[0], constants)
        if len(slices) == 1:
            return new, new[:1]
        is_live = slices[1]  # A sequence that has ended keeps its state and gives zeros.
        kept = tuple(rl.where(is_live, a, b) for a, b in zip(new, state, strict=True))
        return kept, (rl.where(is_live, new[0], 0),)

    def gate(self, which: int, x: Tensor) -> Tensor:
        clipped = x if self.clip is None else rl.clip(x, -self.clip, self.clip)
        return _ACTIVATIONS[self.activations[which]](clipped)


@dataclass(frozen=True)
class _Plain(_Cell):
    gates, default_activations = 1, ("Tanh",)

    def advance(self, state: Tensors, projected: Tensor, constants: Tensors) -> Tensors:
        return (self.gate(0, projected + neural.linear(state[0], *constants)),)


@dataclass(frozen=True)
class _Gated(_Cell):
    gates, default_activations = 3, ("Sigmoid", "Tanh")
    linear_before_reset: bool

    def advance(self, state: Tensors, projected: Tensor, constants: Tensors) -> Tensors:
        (h,), (weight, bias), last = state, constants, slice(-state[0].shape[1], None)
        x_update, x_reset, x_new = rl.split(projected, 3, axis=1)
        if self.linear_before_reset:
            h_update, h_reset, h_new = rl.split(neural.linear(h, weight, bias), 3, axis=1)
            h_new = self.gate(0, x_reset + h_reset) * h_new
        else:
            both = neural.linear(h, weight[: last.start], bias[: last.start])
            h_update, h_reset = rl.split(both, 2, axis=1)
            h_new = neural.linear(self.gate(0, x_reset + h_reset) * h, weight[last], bias[last])
        update = self.gate(0, x_update + h_update)
        return ((1 - update) * self.gate(1, x_new + h_new) + update * h,)


@dataclass(frozen=True)
class _LongShortTerm(_Cell):
    gates, default_activations = 4, ("Sigmoid", "Tanh", "Tanh")

    def advance(self, state: Tensors, projected: Tensor, constants: Tensors) -> Tensors:
        (h, c), (weight, bias, *peepholes) = state, constants
        i, o, f, new = rl.split(projected + neural.linear(h, weight, bias), 4, axis=1)
        if peepholes:
            peep_i, peep_o, peep_f = rl.split(peepholes[0], 3)
            i, f = i + peep_i * c, f + peep_f * c
        c = self.gate(0, f) * c + self.gate(0, i) * self.gate(1, new)
        if peepholes:
            o = o + peep_o * c
        return self.gate(0, o) * _ACTIVATIONS[self.activations[2]](c), c


def _run(
    cell: _Cell,
    x: Tensor,
    weights: tuple[Tensor, Tensor, Tensor | None, Tensor | None],
    lengths: Tensor | None,
    initial: Sequence[Tensor | None],
    direction: Direction,
    hidden_size: int | None,
    batch_first: int,
) -> Tensors:
    """Every hidden state, `(time, directions, batch, hidden)`, and the final states."""
    inward, hidden, bias, peepholes = weights
    if batch_first:
        x, initial = (
            rl.swapaxes(x, 0, 1),
            [s if s is None else rl.swapaxes(s, 0, 1) for s in initial],
        )
    (steps, batch, _), width = x.shape, hidden_size or hidden.shape[-1]
    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    rows, each = cell.gates * width, len(cell.default_activations)
    names = cell.activations or cell.default_activations * len(reversals)
    if hidden.shape != (len(reversals), rows, width) or len(names) < each * len(reversals):
        raise ShapeError(
            f"a {direction} layer of width {width} does not suit its weights or activations",
            got={"R": hidden.shape, "activations": names},
        )
    live = []
    if lengths is not None:
        lengths = check_indices(lengths, 0, steps + 1, ("the lengths of", steps, "steps"))
        live = [(rl.arange(steps, device=x.device)[:, None] < lengths)[..., None]]
    zeros = rl.zeros((batch, width), dtype=x.dtype, device=x.device)
    if bias is None:
        bias = rl.zeros((len(reversals), 2 * rows), dtype=x.dtype, device=x.device)

    results = []
    for d, reverse in enumerate(reversals):
        final, (outputs,) = scan(
            replace(cell, activations=names[d * each : (d + 1) * each]),
            [zeros if s is None else s[d] for s in initial],
            [neural.linear(x, inward[d], bias[d, :rows]), *live],
            [hidden[d], bias[d, rows:], *([] if peepholes is None else [peepholes[d]])],
            reverse=reverse,
        )
        results.append((outputs, *final))
    every, *finals = (rl.stack(column) for column in zip(*results, strict=True))
    if batch_first:
        return rl.permute_dims(every, (2, 1, 0, 3)), *[rl.swapaxes(s, 0, 1) for s in finals]
    return rl.swapaxes(every, 0, 1), *finals


@operator("RNN")
def rnn(
    x: Tensor,
    inward: Tensor,
    hidden: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activations: Sequence[Activation] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> Tensors:
    cell, weights = _Plain(tuple(activations), clip), (inward, hidden, bias, None)
    return _run(cell, x, weights, lengths, [initial_h], direction, hidden_size, layout)


@operator("GRU")
def gru(
    x: Tensor,
    inward: Tensor,
    hidden: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    activations: Sequence[Activation] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> Tensors:
    cell = _Gated(tuple(activations), clip, bool(linear_before_reset))
    weights = inward, hidden, bias, None
    return _run(cell, x, weights, lengths, [initial_h], direction, hidden_size, layout)


@operator("LSTM")
def lstm(
    x: Tensor,
    inward: Tensor,
    hidden: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    activations: Sequence[Activation] = (),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: Literal[0] = 0,
    layout: Literal[0, 1] = 0,
) -> Tensors:
    cell, weights = _LongShortTerm(tuple(activations), clip), (inward, hidden, bias, peepholes)
    return _run(cell, x, weights, lengths, [initial_h, initial_c], direction, hidden_size, layout)
