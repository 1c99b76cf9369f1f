"""Recurrent layers, whose loop over time runs natively."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from rushlight.array import api as rl
from rushlight.array.arrangement.bounds import check_indices
from rushlight.array.networks.scan import scan
from rushlight.compat.options import checked
from rushlight.ir.dtypes import DType
from rushlight.ir.errors import ShapeError
from rushlight.nn import functional as F
from rushlight.nn.functional.arguments import require_floats
from rushlight.nn.layers.cells import (
    GRU_RULE,
    LSTM_RULE,
    Rule,
    State,
    elman_rule,
    initial_state,
    reset_uniformly,
)
from rushlight.nn.module import Module
from rushlight.nn.parameter import blank
from rushlight.nn.utils.rnn import PackedSequence, packed_like, pad_packed_sequence
from rushlight.tensors.extension import substitutable
from rushlight.tensors.tensor import Tensor


@cache
def _step(rule: Rule, biased: bool, projected: bool) -> Callable[..., tuple[State, State]]:
    """The body of the loop. It is traced once for each function, so each is made once."""

    def step(state: State, slices: State, weights: State) -> tuple[State, State]:
        from_input, *running = slices
        from_hidden = F.linear(state[0], weights[0], weights[1] if biased else None)
        new = rule.update(from_input, from_hidden, *state)
        if projected:
            new = (F.linear(new[0], weights[-1]), *new[1:])
        if not running:
            return new, new[:1]
        kept = tuple(rl.where(running[0], a, b) for a, b in zip(new, state, strict=True))
        return kept, (rl.where(running[0], new[0], 0),)

    return step


class _Recurrent(Module):
    @property
    def _rule(self) -> Rule:
        raise NotImplementedError

    @checked
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        if min(input_size, hidden_size, num_layers) < 1:
            raise ValueError(
                f"{name} needs a positive input_size, hidden_size and num_layers; "
                f"got {input_size}, {hidden_size} and {num_layers}"
            )
        if proj_size and not (self._rule is LSTM_RULE and 0 < proj_size < hidden_size):
            raise ValueError(f"only LSTM takes a proj_size, below its hidden_size; got {proj_size}")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, dropout
        self.bidirectional, self.proj_size = bidirectional, proj_size

        rows, width = self._rule.gates * hidden_size, proj_size or hidden_size
        for layer in range(num_layers):
            inputs = width * (1 + bidirectional) if layer else input_size
            shapes: dict[str, tuple[int, ...]] = {
                "weight_ih": (rows, inputs),
                "weight_hh": (rows, width),
                **({"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}),
                **({"weight_hr": (proj_size, hidden_size)} if proj_size else {}),
            }
            for suffix in self._suffixes(layer):
                for role, shape in shapes.items():
                    self.register_parameter(role + suffix, blank(shape, device, dtype))
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _weight(self, name: str) -> Any:
        return getattr(self, name, None)

    def flatten_parameters(self) -> None:
        """Nothing: PyTorch's cuDNN layers need this call, and these do not."""

    def reset_parameters(self) -> None:
        reset_uniformly(self.parameters(), self.hidden_size)

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Any = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
    ) -> tuple[Any, Any]:
        """The last layer's output at each step, and the final state of each layer and direction.

        `input` is `(length, batch, input_size)`, `(batch, length, input_size)` with `batch_first`,
        or `(length, input_size)`. A state is `(layers * directions, [batch,] hidden_size)`.
        With `lengths`, each sequence stops at its own, and its output is zero from there on.
        """
        if not isinstance(input, PackedSequence):
            return self._run(input, hx, lengths, self.batch_first)
        if lengths is not None:
            raise ValueError(f"{type(self).__name__} takes a PackedSequence or lengths, not both")
        padded, lengths = pad_packed_sequence(input)
        output, state = self._run(padded, hx, lengths, False)
        return packed_like(input, output), state

    def _run(
        self, input: Tensor, hx: Any, lengths: Tensor | Sequence[int] | None, batch_first: bool
    ) -> tuple[Tensor, Any]:
        name = type(self).__name__
        require_floats(name, input, weight=self._weight("weight_ih_l0"))
        if input.ndim not in (2, 3) or input.shape[-1] != self.input_size:
            raise ShapeError(
                f"{name} needs an input of 2 or 3 axes, the last of length {self.input_size}",
                got={"input": input.shape},
            )
        swapped = batch_first and input.ndim == 3
        x = rl.swapaxes(input, 0, 1) if swapped else input
        widths = [self.proj_size or self.hidden_size]
        widths += [self.hidden_size] if self._rule is LSTM_RULE else []
        lead = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1])
        first = initial_state(name, input, hx, [(*lead, width) for width in widths])
        running = () if lengths is None else (_running(name, x, lengths),)
        if running:
            x = rl.where(running[0], x, 0)  # So that NaN as padding reaches no gradient.

        finals: list[State] = []
        for layer in range(self.num_layers):
            if layer:
                x = F.dropout(x, self.dropout, self.training)
            outputs = []
            for suffix in self._suffixes(layer):
                state = tuple(part[len(finals)] for part in first)
                state, output = self._sweep(suffix, x, state, running)
                finals.append(state)
                outputs.append(output)
            x = rl.concat(outputs, axis=-1) if self.bidirectional else outputs[0]
        last = tuple(rl.stack(parts) for parts in zip(*finals, strict=True))
        return rl.swapaxes(x, 0, 1) if swapped else x, last if len(last) > 1 else last[0]

    @substitutable
    def _sweep(self, suffix: str, x: Tensor, state: State, running: State) -> tuple[State, Tensor]:
        """One layer in one direction. All of its input is projected at once, outside the loop."""
        input_bias, hidden_bias = self._weight("bias_ih" + suffix), self._weight("bias_hh" + suffix)
        if input_bias is not None and self._rule.additive:
            input_bias, hidden_bias = input_bias + hidden_bias, None
        weights = (
            self._weight("weight_hh" + suffix),
            hidden_bias,
            self._weight("weight_hr" + suffix),
        )
        final, (output,) = scan(
            _step(self._rule, hidden_bias is not None, bool(self.proj_size)),
            state,
            (F.linear(x, self._weight("weight_ih" + suffix), input_bias), *running),
            tuple(weight for weight in weights if weight is not None),
            reverse=suffix.endswith("_reverse"),
        )
        return final, output


def _running(name: str, x: Tensor, lengths: Tensor | Sequence[int]) -> Tensor:
    """`(length, [batch,] 1)`, true until each sequence ends."""
    given, steps = rl.asarray(lengths, device=x.device), x.shape[0]
    if given.shape != x.shape[1:-1]:
        raise ShapeError(
            f"{name} needs one length for each sequence",
            got={"lengths": given.shape, "batch": x.shape[1:-1]},
        )
    ends = check_indices(given, 0, steps + 1, ("the lengths of sequences of", steps, "steps"))
    return (
        rl.arange(steps, device=x.device).reshape((steps, *(1,) * (x.ndim - 1))) < ends[..., None]
    )


class RNN(_Recurrent):
    """Elman's network: `h = tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`."""

    @checked
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: str | None = None,
        dtype: DType | None = None,
    ) -> None:
        self.nonlinearity = nonlinearity
        options = bias, batch_first, dropout, bidirectional
        super().__init__(input_size, hidden_size, num_layers, *options, 0, device, dtype)

    @property
    def _rule(self) -> Rule:
        return elman_rule(self.nonlinearity)


class GRU(_Recurrent):
    """Gated recurrent units. The weights hold the reset, update and new gates, in that order."""

    _rule = GRU_RULE


class LSTM(_Recurrent):
    """Long short-term memory, whose state is a pair `(h, c)`.

    The weights hold the input, forget, cell and output gates, in that order. With `proj_size`,
    `h` is projected to that width.

    >>> output, (h, c) = LSTM(3, 8, bidirectional=True)(rl.zeros((5, 2, 3)), lengths=[5, 1])
    >>> output.shape, h.shape
    ((5, 2, 16), (2, 2, 8))
    """

    _rule = LSTM_RULE
