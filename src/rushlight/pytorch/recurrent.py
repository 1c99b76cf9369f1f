"""Keeping an LSTM's loop whole. Where gradients are wanted, PyTorch would unroll it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from rushlight.pytorch.operators.recurrent import LSTM


def keep_loops(module: fx.GraphModule) -> None:
    """Change Dynamo's graph, since decompositions come too late for this operator."""
    for node in module.graph.find_nodes(op="call_function", target=torch.lstm):
        # In a packed sequence, the second argument is the batch sizes.
        if isinstance(node.args[1], Sequence) and not node.kwargs:
            node.target = _lstm
            module.recompile()


def _lstm(x: torch.Tensor, state: Sequence[Any], weights: Sequence[Any], *settings: Any) -> Any:
    """`torch.lstm` as the operator for one layer and direction, which is lowered to a `scan`."""
    has_biases, layers, dropout, is_training, is_bidirectional, batch_first = settings
    has_projections = state[0].shape[-1] != state[1].shape[-1]
    if has_projections or x.device.type != "cpu" or torch.is_autocast_enabled("cpu"):
        return torch.lstm(x, state, weights, *settings)
    x, last, each = x.transpose(0, 1) if batch_first else x, list[Any](), 4 if has_biases else 2
    for layer in range(layers):
        x, outputs = torch.dropout(x, dropout, is_training) if layer else x, []
        for reverse in (False, True)[: 1 + is_bidirectional]:
            at = len(last)
            own = [*weights[at * each : (at + 1) * each]]
            own += [x.new_zeros(own[0].shape[:1])] * (4 - each)
            first = [y[at] for y in state]
            sizes = list[int](), LSTM, first[0].shape[-1], layers
            flags = True, is_bidirectional, False, is_training
            y, *ends, _ = torch.mkldnn_rnn_layer(x, *own, *first, reverse, *sizes, *flags)
            outputs.append(y)
            last.append(ends)
        x = torch.cat(outputs, -1)
    return x.transpose(0, 1) if batch_first else x, *map(torch.stack, zip(*last, strict=True))
