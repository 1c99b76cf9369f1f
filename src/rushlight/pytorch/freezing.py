"""What is worked out once from constant weights, and kept for as long as they are.

It goes by the weights and not by the graph, since Dynamo calls one graph for all models of a kind.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from operator import call, is_
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, finalize, ref

import torch

from rushlight.ir.buffer import Buffer, Layout
from rushlight.pytorch.memory import DTYPES, stamps

# By the `id` of a tensor: its stamp, and its buffer, which holds the packed copies.
_constants: dict[int, tuple[Hashable, Buffer]] = {}


def constant_buffer(x: torch.Tensor) -> Buffer:
    layout = Layout(tuple(x.shape), DTYPES[x.dtype], x.stride(), is_constant=True)
    known, now = _constants.get(id(x)), (stamps([x]), layout)
    if known is None:
        finalize(x, _constants.pop, id(x), None)
    if known is None or known[0] != now:
        known = _constants[id(x)] = now, Buffer(layout, None, x.data_ptr())
    return known[1]


class Weights(NamedTuple):
    """What holds for as long as no frozen input of a graph is replaced or written to."""

    # The values that depend on those inputs alone.
    folded: Sequence[Any]
    # For each segment, the buffers of its constant inputs.
    buffers: dict[object, list[Buffer]]


class Frozen:
    """From a graph's frozen inputs to their `Weights`. `fold` takes the first `count` of them."""

    __name__ = "frozen"

    def __init__(self, fold: Callable[..., Sequence[Any]], count: int) -> None:
        self._fold, self._count = fold, count
        # By the first tensor's storage. Weak references tell a tensor from one that took its place.
        self._known: WeakKeyDictionary[Any, tuple[Any, Any, Weights]] = WeakKeyDictionary()

    def __call__(self, *tensors: torch.Tensor) -> Weights:
        owner, now = tensors[0].untyped_storage(), stamps(tensors)
        if owner in self._known:
            known, before, weights = self._known[owner]
            if before == now and all(map(is_, map(call, known), tensors)):
                return weights
        weights = Weights(self._fold(*tensors[: self._count]), {})
        self._known[owner] = [*map(ref, tensors)], now, weights
        return weights
