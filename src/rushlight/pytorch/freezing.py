"""What is worked out once from constant weights, and kept for as long as they are.

It goes by the weights and not by the graph, since Dynamo calls one graph for all models of a kind.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary, finalize, ref

import torch

from rushlight.ir.buffer import Buffer, Layout
from rushlight.pytorch.memory import stamp

# By the `id` of a tensor: its stamp, and its buffer, which holds the packed copies.
_constants: dict[int, tuple[Hashable, Buffer]] = {}


def constant_buffer(x: torch.Tensor, layout: Layout) -> Buffer:
    known, now = _constants.get(id(x)), (stamp(x), layout)
    if known is None:
        finalize(x, _constants.pop, id(x), None)
    if known is None or known[0] != now:
        known = _constants[id(x)] = now, Buffer(layout, None, x.data_ptr())
    return known[1]


class Folded:
    """A function of constant tensors, which is called once for each set of them."""

    __name__ = "folded"

    def __init__(self, function: Callable[..., Sequence[Any]]) -> None:
        self._function = function
        # By the first tensor's storage. Weak references tell a tensor from one that took its place.
        self._results: WeakKeyDictionary[Any, tuple[Any, Any, Sequence[Any]]] = WeakKeyDictionary()

    def __call__(self, *tensors: torch.Tensor) -> Sequence[Any]:
        owner, stamps = tensors[0].untyped_storage(), [*map(stamp, tensors)]
        known, before, results = self._results.get(owner, ((), None, ()))
        if before != stamps or any(x() is not y for x, y in zip(known, tensors, strict=True)):
            results = self._function(*tensors)
            self._results[owner] = [*map(ref, tensors)], stamps, results
        return results
