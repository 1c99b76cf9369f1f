"""`vmap`: a function of one example, run on many by the same few kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from rushlight.compat.spellings import spelled
from rushlight.ir.dtypes import uint64
from rushlight.ir.errors import DTypeError, ShapeError, TraceError, user_line
from rushlight.ir.modes import active_trace, setting, watcher
from rushlight.ir.node import Node, ancestors
from rushlight.ir.ops.movement import permute
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import iota
from rushlight.ir.passes.batching import batch, stand_in
from rushlight.ir.shapes import inverse, normalize_axis
from rushlight.ir.tracer import Trace
from rushlight.lazy.evaluation import deferred, evaluate
from rushlight.tensors.operands import node_of, wrap
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.checks import checks_behind
from rushlight.transforms.foreign_draws import call_without_draws
from rushlight.transforms.linearization import as_tree
from rushlight.transforms.modules import require_callable
from rushlight.transforms.trees import flatten, leaves_like, tensor_nodes, unflatten


@spelled
def vmap(function: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that acts like a loop of `function` over an axis, with the results stacked.

    `in_axes` is the axis to loop over, or a tuple with an entry for each argument: an axis, `None`
    to pass it whole, or such entries nested like it. Keyword arguments are mapped along axis 0.
    `out_axes` says likewise where the new axis goes.

    `function` runs once. Each example draws its own `rl.random` numbers, and a draw from
    `random` or `np.random`, which all would share, raises.

    >>> rl.vmap(lambda row, v: row @ v, in_axes=(0, None))(rl.eye(2) * 3, rl.ones(2)).tolist()
    [3.0, 3.0]
    """
    require_callable("vmap", function)

    @wraps(function, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten((args, kwargs))
        axes = leaves_like("in_axes", structure, (in_axes, 0), prefix=True)
        batches = {
            position: _axis_first(leaf, axis)
            for position, (leaf, axis) in enumerate(zip(leaves, axes, strict=True))
            if axis is not None
        }
        size, batched = _common_size(list(batches.values())), {}
        with setting(watcher, None), deferred():
            for position, values in batches.items():
                one = stand_in(values)
                batched[one], leaves[position] = values, wrap(one)
        trace = _Mapping(size, batched)
        recorded: list[Node] = []
        with trace.running(recorded.append):
            args, kwargs = unflatten(structure, leaves)
            shared = [x for x in leaves if not isinstance(x, Tensor)]
            leaves, structure = flatten(call_without_draws("vmap", function, args, kwargs, shared))
            outputs = tensor_nodes("the result of a function given to vmap", leaves)

        checks = checks_behind([*recorded, *outputs], trace.start)
        results = batch([*outputs, *checks], batched, size)
        axes = leaves_like("out_axes", structure, out_axes, prefix=True)
        placed = [
            _unmapped(y, batched) if axis is None else _axis_placed(values, axis)
            for y, values, axis in zip(outputs, results, axes, strict=False)
        ]
        tree = as_tree(structure, placed)
        _make_checks(results[len(outputs) :])
        return tree

    return mapped


class _Mapping(Trace):
    """Runs a function for one example. It may change only the tensors that it makes itself."""

    def __init__(self, size: int, batched: dict[Node, Node]) -> None:
        super().__init__("vmap")
        self._size, self._batched = size, batched
        self._older: set[Any] = set()

    def _is_older(self, cell: Any) -> bool:
        return cell in self._older or cell.node.serial <= self.start

    def before_change(self, cell: Any) -> None:
        if self._is_older(cell):
            self._older.add(cell)
        super().before_change(cell)

    def before_write(self, cell: Any) -> None:
        if self._is_older(cell):
            raise TraceError(
                f"{user_line()} writes to a tensor from outside vmap, which all examples share",
                hint="Return the new value, or write to a .copy(). Put batch norm in eval mode.",
            )
        super().before_write(cell)

    def before_grad(self, cell: Any, *, writing: bool) -> None:
        if writing and self._is_older(cell):
            raise TraceError(
                f"{user_line()} sets the .grad of a tensor from outside vmap",
                hint="Use rl.grad, which returns each example's gradient.",
            )
        super().before_grad(cell, writing=writing)

    def reserve_random(self, generator: Any, count: int, device: str) -> tuple[Node, Node]:
        with setting(active_trace, self.outer):
            key, first = generator._reserve(count * self._size, device)
        firsts = first + cast(iota(self._size, device), uint64) * count
        one = stand_in(firsts)
        self._batched[one] = firsts
        return key, one


def _axis_first(leaf: Any, axis: Any) -> Node:
    if not getattr(leaf, "ndim", 0):
        what = (
            "a 0-d array" if hasattr(leaf, "ndim") else f"an argument of type {type(leaf).__name__}"
        )
        raise ShapeError(
            f"vmap cannot map over {what}",
            hint="Give None in in_axes for an argument that all examples share.",
        )
    x = node_of("vmap", leaf)
    return permute(x, _moved_first("in_axes", axis, x.ndim))


def _axis_placed(x: Node, axis: Any) -> Node:
    return permute(x, inverse(_moved_first("out_axes", axis, x.ndim)))


def _moved_first(what: str, axis: Any, rank: int) -> tuple[int, ...]:
    if not hasattr(axis, "__index__"):
        raise DTypeError(f"vmap's {what} needs an integer or None for each tensor, not {axis!r}")
    axis = normalize_axis(f"vmap's {what}", axis, rank)
    return (axis, *range(axis), *range(axis + 1, rank))


def _common_size(batches: list[Node]) -> int:
    sizes = list(dict.fromkeys(x.shape[0] for x in batches))
    if not sizes:
        raise ValueError("vmap needs at least one tensor to map over")
    if len(sizes) > 1:
        raise ShapeError(
            "vmap needs mapped axes of one length",
            got={"lengths": sizes},
            hint="Give None in in_axes for an argument that all examples share.",
        )
    return sizes[0]


def _unmapped(y: Node, batched: dict[Node, Node]) -> Node:
    start = min(x.serial for x in batched)
    if any(x in batched for x in ancestors((y,), lambda node: node.serial >= start)):
        raise ValueError("vmap's out_axes is None for a result that differs between examples")
    return y


def _make_checks(checks: list[Node]) -> None:
    """A bad index raises at the call, as it would in a loop."""
    if active_trace.get() is None:
        evaluate(checks)
    elif (watch := watcher.get()) is not None:
        for check in checks:
            watch(check)
