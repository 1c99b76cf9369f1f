"""One run of a function, kept so that it can be differentiated in either direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from rushlight.ir.errors import DTypeError, GradientError
from rushlight.ir.modes import grad_enabled, setting
from rushlight.ir.node import LIVE, Node, ancestors, now
from rushlight.ir.ops.control.calls import Call
from rushlight.ir.ops.identities import copy, detached, variable
from rushlight.ir.ops.movement import zeros
from rushlight.ir.passes.autodiff import gradients
from rushlight.ir.primitive import Fusion, GetItem, MultiPrimitive
from rushlight.lazy.evaluation import deferred
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.modules import is_module
from rushlight.transforms.trees import Structure, flatten, tensor_nodes, unflatten


class Linearization:
    """`function(*primals)`, with the derivative of its `outputs` for its `inputs`.

    The inputs are nodes of this run's own, so nested runs cannot confuse theirs, even where a
    function closes over the very tensor that it is given.
    """

    def __init__(
        self, operation: str, function: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool
    ) -> None:
        leaves, self.input_structure = flatten(primals)
        if any(map(is_module, leaves)):
            raise DTypeError(
                f"{operation} differentiates for tensors, not for a module",
                hint="Pass dict(model.named_parameters()), and use it with nn.functional_call.",
            )
        given = tensor_nodes(operation, leaves)
        for x in given:
            if not x.dtype.is_inexact:
                raise DTypeError(
                    f"{operation} differentiates for floats, not {x.dtype}",
                    hint="Pass a float such as 2.0, or leave this argument out of the derivative.",
                )
        self._start, self._is_enabled = now(), grad_enabled.get()
        with setting(grad_enabled, True):
            self.inputs = [
                copy(x) if self._is_enabled and x.history is LIVE else variable(detached(x))
                for x in given
            ]
            result = function(*unflatten(self.input_structure, map(wrap, self.inputs)))
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise DTypeError(
                    f"with has_aux, {operation} needs a function that returns (output, aux)"
                )
            result, aux = result if has_aux else (result, None)
            leaves, self.output_structure = flatten(result)
            self.returned_tensors = all(isinstance(y, Tensor) for y in leaves)
            self.outputs = tensor_nodes(f"the result of a function given to {operation}", leaves)
        leaves, aux_structure = flatten(aux)
        self._outside = self._tracked_from_outside(
            [*self.outputs, *(x._node for x in leaves if isinstance(x, Tensor))]
        )
        with deferred():
            shown = [self._shown(x._node) if isinstance(x, Tensor) else x for x in leaves]
        self.aux = unflatten(aux_structure, shown)

    def _tracked_from_outside(self, roots: list[Node]) -> set[Node]:
        """What depends on something that required gradients before this run."""
        found: set[Node] = set()
        if self._is_enabled:
            start = self._start
            found.update(root for root in roots if root.tracked and root.serial <= start)
            for node in ancestors(roots, lambda node: node.tracked and node.serial > start):
                if any(x in found or (x.tracked and x.serial <= start) for x in node.inputs):
                    found.add(node)
        return found

    def _shown(self, node: Node) -> Tensor:
        return wrap(node if node in self._outside else detached(node))

    def value(self) -> Any:
        """What the function returned."""
        with deferred():
            return unflatten(self.output_structure, [self._shown(y) for y in self.outputs])

    def _tracks(self, given: Sequence[Node]) -> bool:
        """Whether anything outside could ask for the gradient of a derivative."""
        is_reached = not self._outside.isdisjoint(self.outputs)
        return grad_enabled.get() and (is_reached or any(x.tracked for x in given))

    def pull(self, cotangents: Sequence[Node]) -> list[Node]:
        """The product of `cotangents`, one for each output, with the Jacobian."""
        with setting(grad_enabled, self._tracks(cotangents)):
            return _transposed(self.outputs, cotangents, self.inputs)

    def push(self, tangents: Sequence[Node]) -> list[Node]:
        """The product of the Jacobian with `tangents`. It is the transpose of `pull`."""
        with setting(grad_enabled, True):
            probes = [variable(zeros(y.shape, y)) for y in self.outputs]
            pulled = _transposed(self.outputs, probes, self.inputs)
        with setting(grad_enabled, self._tracks(tangents)):
            pushed = _transposed(pulled, tangents, probes)
        _require_linear(pushed, probes)
        return pushed


def _transposed(outputs: Sequence[Node], seeds: Sequence[Node], inputs: list[Node]) -> list[Node]:
    pairs = [
        (y, g) for y, g in zip(outputs, seeds, strict=True) if y.tracked and y.dtype.is_inexact
    ]
    with deferred():
        found = gradients([y for y, _ in pairs], [g for _, g in pairs], set(inputs))
    results = [found.get(x) or zeros(x.shape, x) for x in inputs]
    return results if grad_enabled.get() else [detached(x) for x in results]


def _require_linear(pushed: list[Node], probes: list[Node]) -> None:
    """The derivative of a linear map does not depend on where it is taken."""
    if not probes:
        return
    between = ancestors(pushed, lambda node: node.serial > probes[0].serial)
    if not _reading(between, set(probes)).isdisjoint(pushed):
        raise GradientError(
            "forward-mode differentiation needs backward rules that are linear in the gradient",
            hint="A hook or a custom_gradient is not. Use vjp or grad.",
        )


def _reading(nodes: Sequence[Node], found: set[Node]) -> set[Node]:
    """`found`, and those of `nodes` that surely read them. A tuple may ignore an input."""
    reading: dict[Node, list[bool]] = {}  # For each call, which of its results do.
    for node in nodes:
        op = node.op
        if isinstance(op, GetItem) and node.inputs and node.inputs[0] in reading:
            if reading[node.inputs[0]][op.index]:
                found.add(node)
        elif found.isdisjoint(node.inputs[:1] if op.fusion is Fusion.IDENTITY else node.inputs):
            continue
        elif isinstance(op, Call):
            arguments, body, outputs = op.graph.instance()
            pairs = zip(arguments, node.inputs, strict=True)
            inside = _reading(body, {x for x, given in pairs if given in found})
            reading[node] = [y in inside for y in outputs]
        elif not isinstance(op, MultiPrimitive):
            found.add(node)
    return found


def as_tree(structure: Structure, nodes: Sequence[Node]) -> Any:
    """`nodes` as tensors. None is computed before all are held, since they share their work."""
    with deferred():
        return unflatten(structure, [wrap(node) for node in nodes])
