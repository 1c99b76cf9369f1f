"""Choosing how a function is differentiated: by computing it again, or by a rule of one's own."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

from rushlight.compat.spellings import spelled
from rushlight.ir.errors import DTypeError, GradientError, ShapeError
from rushlight.ir.modes import grad_enabled
from rushlight.ir.node import Node, ancestors, now
from rushlight.ir.ops.control.checkpoint import checkpointed
from rushlight.ir.ops.control.custom_gradient import with_gradient
from rushlight.ir.ops.identities import copy
from rushlight.ir.ops.pointwise import cast, conjugate
from rushlight.ir.tracer import Trace, stand_ins_for
from rushlight.lazy.evaluation import deferred
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.linearization import as_tree
from rushlight.transforms.modules import is_module, require_callable, sharing_attributes, subclass
from rushlight.transforms.trees import Structure, flatten, leaves_like, tensor_nodes, unflatten

Function = Callable[..., Any]

# A forward pass may checkpoint its blocks anew each time, and a model has few kinds of block.
_CLASSES = 64


@spelled
def checkpoint(function: Function) -> Function:
    """`function`, whose intermediates are computed again for its gradient instead of being kept.

    Its Python code runs once, so random draws and running statistics are as they would be without.
    A module stays a module, with the same parameters.

    >>> rl.grad(rl.checkpoint(lambda x: rl.exp(x * x)))(0.0).item()
    0.0
    """
    require_callable("checkpoint", function)
    if is_module(function):
        kind: Any = type(function)
        twin: Function = sharing_attributes(_recomputing_class(kind), function)
        return twin

    @wraps(function, updated=())
    def recomputing(*args: Any, **kwargs: Any) -> Any:
        if not grad_enabled.get():
            return function(*args, **kwargs)
        start = now()
        with deferred():
            leaves, structure = flatten(function(*args, **kwargs))
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
        outputs = [leaves[place]._node for place in places]
        with deferred():
            for place, y, result in zip(places, outputs, checkpointed(outputs, start), strict=True):
                if result is not y:
                    leaves[place] = wrap(result)
        return unflatten(structure, leaves)

    return recomputing


@lru_cache(_CLASSES)
def _recomputing_class(kind: type) -> type:
    return subclass(kind, checkpoint, __call__=checkpoint(kind.__call__))


def custom_gradient(function: Function) -> Function:
    """A function with a derivative of your own. `function` returns `(value, backward)`.

    `backward(grad)` gets the gradient of `value` and returns a tuple with one for each positional
    argument, or `None` where it is zero. With one argument, it need not be in a tuple.

    >>> @rl.custom_gradient
    ... def straight_through(x):
    ...     return rl.round(x), lambda grad: grad
    >>> rl.grad(straight_through)(0.3).item()
    1.0
    """
    require_callable("custom_gradient", function)
    name = getattr(function, "__name__", type(function).__name__)

    @wraps(function, updated=())
    def with_rule(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = flatten(args)
        start = now()
        # Nodes of their own tell the arguments from the same tensors reached through a closure.
        own = {
            i: copy(x._node)
            for i, x in enumerate(leaves)
            if isinstance(x, Tensor) and x.requires_grad
        }
        receivers = {place: x for place, x in own.items() if x.tracked}
        with deferred():
            given = [wrap(receivers[i]) if i in receivers else x for i, x in enumerate(leaves)]
        result = function(*unflatten(structure, given), **kwargs)
        if not (isinstance(result, tuple) and len(result) == 2 and callable(result[1])):
            raise DTypeError(f"{name} has a custom_gradient, so it must return (value, backward)")
        leaves, value_structure = flatten(result[0])
        values = tensor_nodes(f"the value of {name}", leaves)
        _require_no_other_inputs(name, values, set(receivers.values()), start)
        if not (receivers and values):
            return result[0]

        seeds, start = stand_ins_for(values), now()
        with Trace(f"the backward of {name}").running():
            grads = result[1](as_tree(value_structure, [conjugate(seed) for seed in seeds]))
            shares = _shares(name, grads, structure, receivers)
        chosen = [receivers[place] for place in shares]
        return as_tree(
            value_structure, with_gradient(values, chosen, seeds, list(shares.values()), start)
        )

    return with_rule


def _shares(
    name: str, grads: Any, structure: Structure, receivers: dict[int, Node]
) -> dict[int, Node]:
    """What `backward` gave for each receiver."""
    assert structure is not None
    if len(structure[2]) == 1 and not (isinstance(grads, tuple) and len(grads) == 1):
        grads = (grads,)
    given = leaves_like(f"what the backward of {name} returns", structure, grads, prefix=True)
    shares = {}
    for place, x in receivers.items():
        if (share := given[place]) is None:
            continue
        if not isinstance(share, Tensor):
            raise DTypeError(
                f"the backward of {name} must give tensors, not {type(share).__name__}"
            )
        if share.shape != x.shape:
            raise ShapeError(
                f"the backward of {name} must give each gradient in its argument's shape",
                got={"argument": x.shape, "gradient": share.shape},
            )
        shares[place] = conjugate(cast(share._node, x.dtype))
    return shares


def _require_no_other_inputs(name: str, values: list[Node], own: set[Node], start: int) -> None:
    """Gradients for anything but the arguments would be lost unseen."""
    inside = ancestors(
        values, lambda node: node.tracked and node.serial > start and node not in own
    )
    read = (*values, *(x for node in inside for x in node.inputs))
    if grad_enabled.get() and any(x.tracked and x.serial <= start for x in read):
        raise GradientError(
            f"{name} has a custom_gradient, but uses a tensor that requires gradients and is not "
            "among its positional arguments",
            hint="Pass that tensor as an argument, or detach it.",
        )
