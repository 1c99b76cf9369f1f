"""Recording the nodes of an FX graph as Rushlight's operations."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._higher_order_ops.auto_functionalize import auto_functionalized, auto_functionalized_v2
from torch._higher_order_ops.effects import with_effects
from torch._ops import OpOverload
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.fx.experimental.symbolic_shapes import optimization_hint

from rushlight.ir.dtypes import DType, widened
from rushlight.ir.ops.sources import argument
from rushlight.ir.shapes import Shape
from rushlight.ir.symbols import example
from rushlight.pytorch.memory import DTYPES, TORCH_DTYPES
from rushlight.pytorch.operators import rule_for
from rushlight.pytorch.operators.registry import Operands, as_dtype, number_like
from rushlight.tensors.operands import wrap
from rushlight.tensors.recording import Pure
from rushlight.tensors.tensor import Tensor

aten = torch.ops.aten

# These say where a result goes, which is settled by its traced value.
_PLACEMENT = {"layout", "device", "pin_memory", "memory_format", "non_blocking"}
# These select, and take no part in promotion.
_SELECTORS = {"condition", "mask"}
_RESHAPES = {aten.view.default, aten.permute.default}
_ARITHMETIC = {
    *(aten.add.Tensor, aten.sub.Tensor, aten.mul.Tensor),
    *(aten.gelu.default, aten.relu.default, aten.silu.default),
    *(aten.native_layer_norm.default, aten._native_batch_norm_legit_no_training.default),
}
_WRAPPERS = {
    with_effects,
    auto_functionalized,
    auto_functionalized_v2,
    run_and_save_rng_state,
    run_with_rng_state,
}


def traced_value(node: fx.Node) -> Any:
    """What PyTorch's trace had for `node`: a fake tensor, a number or a sequence of those."""
    return node.meta.get("val")


def operator_of(node: fx.Node) -> Any:
    """What `node` calls. PyTorch wraps an operator that has effects, or whose draw is repeated."""
    if node.target in _WRAPPERS:
        return next(
            x for x in node.args if isinstance(x, OpOverload | torch._ops.HigherOrderOperator)
        )
    return node.target


def stand_in(shape: Shape, dtype: DType) -> Tensor:
    return wrap(argument(shape, dtype, "cpu"))


def lower(node: fx.Node, values: Mapping[fx.Node, Any]) -> Any:
    """The value of `node`, given those of its inputs."""
    args, kwargs = fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
    if node.target is operator.getitem:
        return args[0][args[1]]
    rule, traced = rule_for(str(node.target)), traced_value(node)
    assert rule is not None
    named = {
        x.name: args[at] if at < len(args) else kwargs.get(x.name, x.default_value)
        for at, x in enumerate(node.target._schema.arguments)
        if x.name not in _PLACEMENT
    }
    if "dtype" in named:
        named["dtype"] = DTYPES[traced.dtype]
    dtypes = {x.dtype for x in named.values() if isinstance(x, Tensor)}
    if rule.operands is Operands.FACTORS and len(dtypes) > 1:
        raise NotImplementedError("operands of two dtypes")
    is_given_sums = any(_is_unrounded(x, values[x]) for x in node.all_input_nodes)
    if rule.operands in (Operands.WIDENED, Operands.FACTORS):
        for name, x in named.items():
            named[name] = as_dtype(x, widened(x.dtype)) if isinstance(x, Tensor) else x
    elif rule.operands is Operands.COMPARED:
        _promote(named, _common_dtype(*args))
    elif rule.operands is Operands.PROMOTED:
        _promote(named, widened(DTYPES[traced.dtype]) if is_given_sums else DTYPES[traced.dtype])
    result = rule.function(*named.values())
    has_sums = rule.operands is Operands.FACTORS or (is_given_sums and node.target in _RESHAPES)
    is_half = has_sums and DTYPES[traced.dtype].is_half
    return result if is_half and _takes_sums(node) else _typed(result, traced)


def _is_unrounded(node: fx.Node, value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype is not DTYPES[traced_value(node).dtype]


def _takes_sums(node: fx.Node) -> bool:
    """Whether only arithmetic reads a 16-bit product, which can then have its float32 sums.

    That differs from eager mode by one rounding, as another order of those sums would.
    """
    if len(node.users) != 1:
        return False
    (reader,) = node.users
    return _takes_sums(reader) if reader.target in _RESHAPES else reader.target in _ARITHMETIC


def _common_dtype(*operands: Any) -> DType:
    """By PyTorch's rule, in which a tensor with no axes counts for less than one with some."""
    samples = [
        torch.empty((1,) * min(x.ndim, 1), dtype=TORCH_DTYPES[x.dtype], device="meta")
        if isinstance(x, Tensor)
        else example(x)
        for x in operands
    ]
    return DTYPES[torch.result_type(*samples)]


def _promote(named: dict[str, Any], dtype: DType) -> None:
    for name, x in named.items():
        if isinstance(x, Tensor) and name not in _SELECTORS:
            named[name] = as_dtype(x, dtype)
        elif isinstance(example(x), int | float):
            named[name] = number_like(x, dtype)


def _typed(result: Any, traced: Any) -> Any:
    if isinstance(traced, Sequence):
        return [_typed(*pair) for pair in zip(result, traced, strict=True)]
    is_tensor = isinstance(traced, torch.Tensor) and result is not None
    return as_dtype(result, DTYPES[traced.dtype]) if is_tensor else result


def obstacle(node: fx.Node) -> str | None:
    """What keeps `node` from being lowered, if anything. A trial on its traced shapes decides."""
    called = operator_of(node)
    name = str(called) if isinstance(called, OpOverload) else called.__name__
    values = [traced_value(x) for x in (node, *node.all_input_nodes)]
    for x in torch.utils._pytree.tree_leaves(values):
        if not isinstance(x, torch.Tensor):
            continue
        if x.device.type != "cpu":
            return f"work on the device {x.device.type!r}"
        if x.dtype not in DTYPES or x.layout is not torch.strided:
            return f"{name} on {x.layout if x.dtype in DTYPES else x.dtype}"
    if called is not node.target or rule_for(name) is None or called._schema.is_mutable:
        return name
    if any(x is None for x in values):
        return f"{name} on values that were not traced"
    try:
        with Pure(name).running():
            result = lower(node, {x: _sample(traced_value(x)) for x in node.all_input_nodes})
    except Exception as error:  # Eager mode may still have a meaning for it, or its own error.
        return f"{name} ({error})"
    is_tuple = isinstance(traced := values[0], Sequence)
    read = [x.args[1] for x in node.users] if is_tuple else []
    for ours, theirs in (
        [(result[at], traced[at]) for at in read] if is_tuple else [(result, traced)]
    ):
        if isinstance(theirs, torch.Tensor) and getattr(ours, "shape", None) != _shape(theirs):
            return f"{name} with a result of shape {_shape(theirs)}"
    return None


def _shape(x: torch.Tensor) -> Shape:
    return tuple(map(optimization_hint, x.shape))


def _sample(traced: Any) -> Any:
    if isinstance(traced, torch.Tensor):
        return stand_in(_shape(traced), DTYPES[traced.dtype])
    if isinstance(traced, torch.SymInt):
        return optimization_hint(traced)
    if isinstance(traced, torch.SymFloat | torch.SymBool):
        hint = traced.node.hint
        return traced.node.pytype(1) if hint is None else hint
    return traced
