"""`detect_anomaly`: stopping at the line where a NaN begins."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from weakref import WeakSet, ref

from rushlight.ir.errors import user_line
from rushlight.ir.modes import active_trace, grad_enabled, setting, watcher
from rushlight.ir.node import LIVE, Node, ancestors, now
from rushlight.ir.ops import pointwise as pw
from rushlight.ir.ops.reductions import Max
from rushlight.ir.primitive import Fusion, GetItem, Gradients, MultiPrimitive, untuple
from rushlight.lazy.evaluation import evaluate
from rushlight.lazy.exchange import read

_SILENT = (Fusion.VIEW, Fusion.IDENTITY)
_is_detecting: ContextVar[bool] = ContextVar("is_detecting", default=False)


@contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise `FloatingPointError` at the first NaN in a result or a gradient, and name its line.

    Each operation runs at once and is checked, so this is slow. For a gradient's line to be known,
    the forward pass has to be in the block too.

    >>> with rl.detect_anomaly():  # doctest: +ELLIPSIS
    ...     rl.log(rl.tensor(-1.0))
    Traceback (most recent call last):
    FloatingPointError: log at ... made a NaN
    """
    start, outer = now(), watcher.get()
    seen: WeakSet[Node] = WeakSet()

    def check(node: Node) -> None:
        if outer is not None:
            outer(node)
        if active_trace.get() is not None:
            return
        line, name = user_line(), _name(node)
        made = ancestors((node,), lambda x: x.serial > start and x not in seen)
        given = [x for y in made for x in y.inputs if x.serial <= start or x in seen]
        seen.update(made)
        for step in made:
            if step.history is LIVE and step.inputs and not isinstance(step.op, MultiPrimitive):
                step.hooks = [*(step.hooks or ()), partial(_check_pullback, ref(step), line)]
        # Inputs come first, because a plan may reuse the memory of one that is overwritten.
        verb = "was given" if any(map(_has_nan, given)) else "made"
        if _has_nan(node):
            raise FloatingPointError(f"{name} at {line} {verb} a NaN")

    with setting(watcher, check), setting(_is_detecting, True):
        yield


def _name(node: Node) -> str:
    """What the user would call the operation, which may have ended with a reshape or a cast."""
    while node.inputs and (node.op.fusion in _SILENT or isinstance(node.op, pw.Cast)):
        node = node.inputs[0]
    return node.op.name


def _has_nan(node: Node) -> bool:
    if not (node.dtype.is_inexact and node.size):
        return False
    evaluate((node,))
    with setting(grad_enabled, False):
        return bool(read(Max(tuple(range(node.ndim)))(pw.not_equal(node, node))).any())


def _check_pullback(weak: ref[Node], line: str, grad: Node) -> Node:
    node = weak()
    if not _is_detecting.get() or active_trace.get() is not None:
        return grad
    if node is None or node.history is not LIVE or not node.dtype.is_inexact or _has_nan(grad):
        return grad
    with setting(grad_enabled, False):
        inputs, shares = _pulled_back(node, pw.conjugate(grad))
    for x, share in zip(inputs, shares, strict=True):
        if x.tracked and share is not None and _has_nan(share):
            raise FloatingPointError(f"the gradient of {_name(node)} at {line} made a NaN")
    return grad


def _pulled_back(node: Node, grad: Node) -> tuple[Sequence[Node], Gradients]:
    if not isinstance(node.op, GetItem):
        return node.inputs, node.op.pullback(grad, node, *node.inputs)
    (whole,) = node.inputs
    results = untuple(whole)
    grads = [grad if index == node.op.index else None for index in range(len(results))]
    return whole.inputs, whole.op.pullback(grads, results, *whole.inputs)
