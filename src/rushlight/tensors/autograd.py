"""Gradients as users meet them: `backward`, `.grad`, hooks and the tracking switch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, overload
from weakref import ref

from rushlight.compat.options import checked
from rushlight.compat.spellings import missing_function
from rushlight.ir.errors import DTypeError, GradientError, ShapeError
from rushlight.ir.modes import active_trace, grad_enabled, setting, sparing_modes
from rushlight.ir.node import Node
from rushlight.ir.ops.control.calls import require_whole_gradient
from rushlight.ir.ops.identities import detached
from rushlight.ir.ops.movement import broadcast
from rushlight.ir.ops.pointwise import cast
from rushlight.ir.ops.sources import constant
from rushlight.ir.passes.autodiff import gradients, history_of, run_hooks
from rushlight.lazy.evaluation import deferred, evaluate
from rushlight.lazy.histories import note_backward
from rushlight.lazy.holders import holder_of
from rushlight.runtime.garbage import uncollected
from rushlight.tensors import sparse
from rushlight.tensors.cell import Cell
from rushlight.tensors.grads import cell_grad, set_cell_grad
from rushlight.tensors.operands import common_device, wrap
from rushlight.tensors.switch import Decorated, Switch
from rushlight.tensors.tensor import Tensor

__all__ = ["HookHandle", "after_backward", "grad"]


# What is to run at the end of the `backward` in progress.
_queued: ContextVar[list[Callable[[], None]] | None] = ContextVar("queued", default=None)


class _GradMode(Switch):
    _variable = grad_enabled


class _FixedGradMode(_GradMode):
    """It takes no arguments, so as a decorator it needs no parentheses."""

    @overload
    def __new__(cls) -> Self: ...
    @overload
    def __new__(cls, function: Decorated, /) -> Decorated: ...  # type: ignore[misc]
    def __new__(cls, *decorated: Any) -> Any:
        if not all(map(callable, decorated)):
            raise TypeError(f"{cls.__name__} takes no mode. Use rl.set_grad_enabled(flag).")
        switch = super().__new__(cls)
        return switch(*decorated) if decorated else switch


class no_grad(_FixedGradMode):  # noqa: N801
    """A context, or a decorator, in which results do not require gradients."""

    _mode = False


class enable_grad(_FixedGradMode):  # noqa: N801
    """A context, or a decorator, that undoes an enclosing `no_grad`."""

    _mode = True


class set_grad_enabled(_GradMode):  # noqa: N801
    """Turn this thread's tracking on or off at once. As a context or a decorator, only within."""

    @checked
    def __init__(self, mode: bool) -> None:
        self._mode = bool(mode)
        self._call = grad_enabled.set(self._mode)

    def _undo_call(self) -> None:
        # A token refuses a second use, and any in a thread or task other than its own.
        with suppress(RuntimeError, ValueError):
            grad_enabled.reset(self._call)

    def __enter__(self) -> None:
        self._undo_call()
        super().__enter__()

    def __call__(self, function: Decorated) -> Decorated:
        self._undo_call()
        return super().__call__(function)


def is_grad_enabled() -> bool:
    """Whether this thread tracks gradients."""
    return grad_enabled.get()


def owns_grad(x: Tensor) -> bool:
    """Whether `x` shows all of its cell, so that the cell's gradient is its own."""
    return x._view is None or not x._view.steps


def _grad_cell(x: Tensor) -> Cell | None:
    """Where the `.grad` of `x` is kept, if it can have one."""
    return x._cell if owns_grad(x) else x._retained


def set_requires_grad(x: Tensor, flag: bool) -> None:
    if bool(flag) == x.requires_grad:
        return
    if not owns_grad(x):
        # The flag belongs to this handle, not to the tensor that it is a view of.
        x._cell, x._view = x._detached_parts(x._view)
        x._tracked_view = x._retained = None
    x._cell.set_variable(bool(flag))


def get_grad(x: Tensor) -> Tensor | None:
    if (cell := _grad_cell(x)) is None:
        return None
    grad = cell_grad(cell)
    return sparse.shown(cell) if grad is None and cell.sparse else grad


def set_grad(x: Tensor, value: Tensor | None) -> None:
    if value is not None:
        _require_like("grad", value, x)
        if value.dtype is not x.dtype:
            raise DTypeError(
                "grad needs its tensor's dtype", got={"grad": value.dtype, "tensor": x.dtype}
            )
    if (cell := _grad_cell(x)) is not None:
        sparse.assign(cell, value)
    elif value is not None:
        raise GradientError("a view has no .grad of its own", hint="Set that of its base.")


def zero_grad(x: Tensor, set_to_none: bool) -> None:
    """Drop the gradient of `x`, or make it zero if it has one."""
    if set_to_none:
        set_grad(x, None)
    elif sparse.is_sparse(x):
        sparse.clear_rows(x._cell)
    elif (grad := x.grad) is not None:
        x.grad = grad = grad.detach()
        grad[...] = 0


def grad_parts(x: Tensor) -> list[Tensor]:
    """The tensors that the gradient of `x` is kept in: none, one, or if it is sparse two."""
    cell = _grad_cell(x)
    cells = () if cell is None else (cell, *(cell.sparse or ()))
    return [part for part in map(cell_grad, cells) if part is not None]


@sparing_modes
def backward(output: Tensor, gradient: Tensor | None, *, retain: bool, create_graph: bool) -> None:
    queued: list[Callable[[], None]] = []
    with setting(grad_enabled, create_graph), deferred(), setting(_queued, queued):
        totals = _by_variable(_reverse(*_seeded([output], [gradient]), None, retain))
        totals = {cell: run_hooks(cell.grad_hooks or (), grad) for cell, grad in totals.items()}
        for cell, grad in totals.items():
            _add_to_grad(cell, grad)
    for callback in queued:
        callback()


def after_backward(callback: Callable[[], None]) -> None:
    """From a gradient hook: run `callback` once, when this `backward` has filled every `.grad`.

    Outside a `backward` it does nothing.
    """
    if (queued := _queued.get()) is not None and callback not in queued:
        queued.append(callback)


@uncollected
def _reverse(
    outputs: list[Node], seeds: list[Node], targets: set[Node] | None, retain: bool
) -> dict[Node, Node]:
    order = history_of(outputs, targets)
    retain = retain or grad_enabled.get()
    if (trace := active_trace.get()) is not None:
        trace.before_reverse(outputs, targets or ())
        if targets is None and not retain:
            trace.before_last_reverse(order)
    else:
        if targets is None:
            _compute_earlier_gradients(order)
        note_backward(order, retain=retain)
    return gradients(outputs, seeds, targets, order)


def _compute_earlier_gradients(history: list[Node]) -> None:
    """Compute each `.grad` that is about to be added to, since it keeps its activations alive."""
    cells = [holder_of(node) for node in history if node.op.starts_history]
    cells += [part for x in cells if x is not None and x.sparse for part in x.sparse]
    evaluate([x.grad._cell.node for x in cells if x is not None and isinstance(x.grad, Tensor)])


def _by_variable(found: dict[Node, Node]) -> dict[Cell, Node]:
    """The gradients of leaves, added up for each cell that still wants them."""
    totals: dict[Cell, Node] = {}
    for leaf, grad in found.items():
        if leaf.holder is not None and (cell := leaf.holder()) is not None and cell.is_variable:
            totals[cell] = totals[cell] + grad if cell in totals else grad
    return totals


def _add_to_grad(cell: Cell, grad: Node) -> None:
    if cell.sparse and sparse.add_rows(cell, grad):
        return
    if not grad_enabled.get():
        grad = detached(grad)
    total = cell_grad(cell)
    if total is None:
        set_cell_grad(cell, wrap(grad))
    elif grad_enabled.get():
        set_cell_grad(cell, wrap(total._node + grad))
    else:
        total._write(total._node + grad)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    only_inputs: bool = True,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs` for each of `inputs`, leaving every `.grad` alone.

    With `create_graph` the results can be differentiated again. With `allow_unused`, an input
    that the outputs do not depend on gets `None` instead of raising. As in PyTorch,
    `only_inputs` has no effect.
    """
    outputs, inputs = _listed(outputs), _listed(inputs)
    for x in (*outputs, *inputs):
        if not isinstance(x, Tensor):
            raise DTypeError(
                f"autograd.grad takes tensors or lists of them, and got a {type(x).__name__}",
                hint="rl.grad differentiates a function, for arguments nested in any way.",
            )
    weights = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    if len(weights) != len(outputs):
        raise ShapeError(
            "grad needs one of grad_outputs for each output",
            got={"outputs": len(outputs), "grad_outputs": len(weights)},
        )
    targets = [x._cell.leaves() if x.is_leaf and x.requires_grad else [x._node] for x in inputs]
    for position, (target, *_) in enumerate(targets):
        if not target.tracked:
            raise GradientError(f"input {position} of grad does not require gradients")
        require_whole_gradient(target)
    with setting(grad_enabled, create_graph), setting(_queued, None):
        found = _reverse(*_seeded(outputs, weights), set().union(*targets), bool(retain_graph))
        results = []
        for position, (x, nodes) in enumerate(zip(inputs, targets, strict=True)):
            shares = [found[node] for node in nodes if node in found]
            if not shares and not allow_unused:
                raise GradientError(
                    f"the outputs do not depend on input {position} of grad",
                    hint="Pass allow_unused=True to get None for it.",
                )
            hooks = x._cell.grad_hooks if x.is_leaf else None
            results.append(run_hooks(hooks or (), sum(shares[1:], shares[0])) if shares else None)
        with deferred():
            return tuple(g and wrap(g if create_graph else detached(g)) for g in results)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, Tensor) else [given]


def _seeded(
    outputs: Sequence[Tensor], weights: Sequence[Tensor | None]
) -> tuple[list[Node], list[Node]]:
    nodes, seeds = [output._node for output in outputs], []
    for output, node, weight in zip(outputs, nodes, weights, strict=True):
        if not node.tracked:
            raise GradientError(
                "this tensor does not depend on any that requires gradients",
                hint="Set requires_grad=True on its inputs, and compute it outside no_grad.",
            )
        if weight is None:
            seeds.append(broadcast(constant(1, node.dtype, node.device), node.shape))
        else:
            _require_like("gradient", weight, output)
            seeds.append(cast(weight._node, node.dtype))
    return nodes, seeds


def _require_like(role: str, given: Tensor, x: Tensor) -> None:
    if not isinstance(given, Tensor):
        raise DTypeError(f"{role} must be a tensor, not {type(given).__name__}")
    if given.shape != x.shape:
        raise ShapeError(
            f"{role} needs its tensor's shape", got={role: given.shape, "tensor": x.shape}
        )
    common_device(role, given, x)


class HookHandle:
    """Lets a hook be removed."""

    def __init__(self, hooks: list[Any], hook: object, before_last: bool = False) -> None:
        self._hooks, self._hook = hooks, hook
        hooks.insert(len(hooks) - before_last, hook)

    def remove(self) -> None:
        if self._hook in self._hooks:
            self._hooks.remove(self._hook)


def register_hook(x: Tensor, hook: Callable[[Tensor], Tensor | None]) -> HookHandle:
    if not callable(hook):
        raise DTypeError(f"a hook must be a function, not {type(hook).__name__}")

    def on_nodes(grad: Node) -> Node:
        shown = wrap(grad)
        replacement = hook(shown)
        if replacement is None:
            return shown._node
        _require_like("a hook's result", replacement, shown)
        return cast(replacement._node, grad.dtype)

    # A retained gradient is the one that the other hooks leave.
    hooks, cell = _hooks_of(x), _grad_cell(x)
    return HookHandle(hooks, on_nodes, before_last=cell is not None and cell.retain in hooks)


def retain_grad(x: Tensor) -> None:
    hooks, keeper = _hooks_of(x), _grad_cell(x)
    if keeper is None:
        keeper = x._retained = wrap(constant(0, x.dtype, x.device))._cell
    if x.is_leaf or keeper.retain in hooks:
        return
    weak = ref(keeper)

    def retain(grad: Node) -> Node:
        if (cell := weak()) is not None and _queued.get() is not None:
            _add_to_grad(cell, grad)
        return grad

    keeper.retain = retain
    hooks.append(retain)


def _hooks_of(x: Tensor) -> list[Callable[[Node], Node]]:
    if not x.requires_grad:
        raise GradientError("only a tensor that requires gradients can have them watched")
    if x.is_leaf:
        # A leaf gets a new node at each write, and its hooks must outlast that.
        if x._cell.grad_hooks is None:
            x._cell.grad_hooks = []
        return x._cell.grad_hooks
    node = x._node
    require_whole_gradient(node)
    if node.hooks is None:
        node.hooks = []
    return node.hooks


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise missing_function(name, "autograd")
