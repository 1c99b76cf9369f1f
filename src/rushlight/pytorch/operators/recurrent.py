"""One direction of one layer of an LSTM, as a native loop."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arithmetic.special import expit
from rushlight.array.networks import primitives as neural
from rushlight.pytorch.operators.registry import Operands, filled, pulled_back, rule
from rushlight.tensors.tensor import Tensor

Tensors = Sequence[Tensor]
# oneDNN's number for an LSTM.
LSTM = 2


def _step(state: Tensors, given: Tensors, weights: Tensors) -> tuple[Tensors, Tensors]:
    hidden, cell = state
    admit, keep, new, show = neural.pieces(
        given[0] + neural.linear(hidden, weights[0], None), 4, -1
    )
    cell = expit(keep) * cell + expit(admit) * rl.tanh(new)
    hidden = expit(show) * rl.tanh(cell)
    return (hidden, cell), (hidden,)


def _layer(reverse: bool, has_biases: bool, x: Tensor, *rest: Tensor) -> tuple[Tensor, ...]:
    """`(steps, batch, inputs)` gives every hidden state, and the last hidden and cell states."""
    from_input, from_hidden, bias, other_bias, hidden, cell = rest
    given = neural.linear(x, from_input, bias + other_bias if has_biases else None)
    state = [y.reshape(y.shape[-2:]) for y in (hidden, cell)]
    last, (every,) = rl.scan(_step, state, [given], [from_hidden], reverse=reverse)
    return every, last[0].reshape(hidden.shape), last[1].reshape(cell.shape)


@rule("mkldnn_rnn_layer", Operands.WIDENED)
def _lstm(*arguments: Any) -> tuple[Tensor, ...]:
    reverse, batch_sizes, mode, _, _, has_biases = arguments[7:13]
    if mode != LSTM or batch_sizes:
        raise NotImplementedError("only whole sequences of an LSTM")
    # The last result is oneDNN's workspace.
    return *_layer(reverse, has_biases, *arguments[:7]), filled([0], 0, rl.uint8)


@rule("mkldnn_rnn_layer_backward", Operands.WIDENED)
def _lstm_backward(*arguments: Any) -> tuple[Tensor, ...]:
    inputs, results, given = arguments[:7], arguments[7:10], arguments[10:13]
    reverse, _, _, _, has_biases = arguments[13:18]
    grads = [rl.zeros_like(y) if x is None else x for x, y in zip(given, results, strict=True)]
    return pulled_back(partial(_layer, reverse, has_biases), tuple(grads), *inputs)
