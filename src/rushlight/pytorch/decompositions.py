"""Operators that are rewritten as others while PyTorch traces."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch._prims_common import suggest_memory_format

from rushlight.pytorch.memory import stride_order
from rushlight.pytorch.operators import rule_for

aten = torch.ops.aten

# Outside Core ATen's table, these have decompositions that end in operators which are lowered.
_MORE = """
    _addmm_activation _batch_norm_no_update _batch_norm_with_update_functional batch_norm_backward
    dist linalg_vector_norm narrow_copy new_empty_strided permute_copy unbind_copy
    view_copy
"""


def is_draw(target: Any) -> bool:
    """Whether it uses a random generator. Attention has the tag too, for its dropout on GPUs."""
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())
    return is_tagged and rule_for(str(target)) is None


def _room(shape: list[int], order: list[int], p: float, *, device: torch.device) -> torch.Tensor:
    return torch.empty_permuted(shape, order, dtype=torch.bool, device=device)


def _draw(shape: list[int], order: list[int], p: float, *, device: torch.device) -> torch.Tensor:
    """Eager mode's draw for dropout, which depends on the order of the axes in memory."""
    return _room(shape, order, p, device=device).bernoulli_(p)


_kept = torch.library.custom_op(
    "rushlight::kept", _draw, mutates_args=(), tags=[torch.Tag.nondeterministic_seeded]
)
_kept.register_fake(_room)


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """The draw does not read `x`, so it can be made before the program that computes that."""
    if train is False or x.device.type != "cpu":
        return NotImplemented
    if p == 1:
        return x * 0, torch.zeros_like(x, dtype=torch.bool)
    kept = _kept(x.shape, stride_order(x), 1 - p, device=x.device)
    return aten.native_dropout_backward(x, kept, 1 / (1 - p)), kept


def _max_unpool(x: torch.Tensor, indices: torch.Tensor, size: list[int], *_: Any) -> Any:
    """PyTorch's own would check no index, and would not keep an image's channels last."""
    rank = len(size)
    room = x.new_zeros((*x.shape[:-rank], math.prod(size)))
    y = room.scatter(-1, indices.flatten(-rank), x.flatten(-rank)).unflatten(-1, size)
    return y.contiguous(memory_format=suggest_memory_format(x)) if rank == 2 else y


def _fixed_batch_norm(
    x: torch.Tensor, weight: Any, bias: Any, mean: Any, variance: Any, momentum: float, eps: float
) -> Any:
    """With frozen statistics, the scale and the shift are then folded."""
    wide = torch.promote_types(x.dtype, torch.float32)
    scale = torch.rsqrt(variance.to(wide) + eps)
    scale = scale if weight is None else scale * weight
    shift = -mean * scale if bias is None else bias - mean * scale
    shape = -1, *[1] * (x.ndim - 2)
    y = (x * scale.view(shape) + shift.view(shape)).to(x.dtype)
    return y, mean.new_zeros(0), mean.new_zeros(0)


@cache
def decompositions(is_frozen: bool) -> dict[Any, Any]:
    """PyTorch's own, except for what is lowered whole and for draws, which they would change."""
    more = {getattr(aten, name) for name in _MORE.split()}
    table = {
        **{
            op: x
            for op, x in decomposition_table.items()
            if getattr(op, "overloadpacket", 0) in more
        },
        **core_aten_decompositions(),
    }
    kept = {op: x for op, x in table.items() if rule_for(str(op)) is None and not is_draw(op)}
    unpooling = dict.fromkeys((aten.max_unpool2d.default, aten.max_unpool3d.default), _max_unpool)
    folding = {aten._native_batch_norm_legit_no_training.default: _fixed_batch_norm}
    return {
        **kept,
        **unpooling,
        **(folding if is_frozen else {}),
        aten.native_dropout.default: _dropout,
    }
