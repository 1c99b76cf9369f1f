"""The model that is being exported, and its graph at any lengths."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from rushlight.array import api as rl
from rushlight.ir.errors import DTypeError, user_line
from rushlight.ir.graph import Graph, cut
from rushlight.ir.modes import grad_enabled, product_precision, setting
from rushlight.ir.node import Node
from rushlight.ir.ops.sources import ARGUMENT, SCALAR, argument
from rushlight.ir.shapes import Shape
from rushlight.ir.tracer import Trace
from rushlight.nn.module import Module
from rushlight.onnx.exporting.builtins import symbolic_builtins
from rushlight.onnx.exporting.errors import refusal
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.transforms.trees import flatten, unflatten

# How a model says that it does not take some inputs.
REJECTIONS = ValueError, LookupError, TypeError, RuntimeError, ArithmeticError, AssertionError


class Input(NamedTuple):
    name: str
    # Which of the model's arguments it is, or is a part of.
    position: int
    example: Tensor


class Traced(NamedTuple):
    """A graph of the inputs and then of `weights`, with the line that each operation came from."""

    graph: Graph
    weights: Sequence[Node]
    lines: Sequence[str]
    output_names: Sequence[str]


class _Export(Trace):
    """Refuses what a file could not repeat."""

    def before_write(self, cell: Any) -> None:
        if cell.node.serial <= self.start:
            raise refusal(
                f"{user_line()} writes to a tensor that outlives the call",
                "Take such state as an input, and return its new value.",
            )

    def reserve_random(self, generator: Any, count: int, device: str) -> None:
        raise refusal(f"{user_line()} draws random numbers", "Take them as an input.")


class Subject:
    """A model with its example arguments. Those that are not arrays stay as they are."""

    def __init__(self, model: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self._model, owner = model, getattr(model, "__self__", model)
        self._modules = list(owner.modules()) if isinstance(owner, Module) else []
        self._functions = [model, *{type(module).forward for module in self._modules}]
        self._leaves, self._structure = flatten(arguments)
        self.inputs = [
            Input(name, position, rl.asarray(x))
            for position, (role, given) in enumerate(zip(_roles(model), arguments, strict=False))
            for name, x in _named(role, given)
            if isinstance(x, Tensor | np.ndarray)
        ]

    def weight_names(self) -> dict[Node, str]:
        """The name of each parameter and buffer, by its value."""
        pairs = (x for m in self._modules[:1] for x in (*m.named_parameters(), *m.named_buffers()))
        return {x._node: name for name, x in pairs}

    def outputs(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        remaining = iter(inputs)
        given = [next(remaining) if isinstance(x, Tensor | np.ndarray) else x for x in self._leaves]
        with self._evaluating():
            results = dict(_named("output", self._model(*unflatten(self._structure, given))))
        strays = [type(x).__name__ for x in results.values() if not isinstance(x, Tensor)]
        if strays or not results:
            raise DTypeError(
                f"export needs a model that returns tensors, not {strays[0] if strays else None}"
            )
        return results

    def traced(self, shapes: Sequence[Shape], substitutes: Mapping[Any, Any]) -> Traced:
        trace, lines = _Export("export"), dict[Node, str]()
        trace.substitutes = substitutes
        # They are newer than the trace, so the model may write to its inputs.
        stand_ins = [
            argument(shape, x.example.dtype, x.example.device)
            for x, shape in zip(self.inputs, shapes, strict=True)
        ]

        def note(node: Node) -> None:
            lines.setdefault(node, user_line())

        def is_inside(node: Node) -> bool:
            is_data = node.op is ARGUMENT or (node.data is not None and node.op is not SCALAR)
            return node.serial > trace.start and not is_data

        with trace.running(note), symbolic_builtins(self._functions):
            outputs = self.outputs([*map(wrap, stand_ins)])
            part = cut([y._node for y in outputs.values()], stand_ins, is_inside)
        # A node that no tensor held is a part of the next one that some tensor did.
        noted = [lines.get(x, "") for x in reversed(part.nodes)]
        origins: Iterator[str] = accumulate(noted, lambda later, own: own or later)
        weights = part.arguments[len(stand_ins) :]
        return Traced(part.freeze(), weights, [*origins][::-1], [*outputs])

    def takes(self, shapes: Sequence[Shape]) -> bool:
        try:
            self.traced(shapes, {})
        except REJECTIONS:
            return False
        return True

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Afterwards the modules are as they were, so none keeps a table made from stand-ins."""
        before = [dict(vars(module)) for module in self._modules]
        try:
            for module in self._modules[:1]:
                module.eval()
            with setting(grad_enabled, False), setting(product_precision, None):
                yield
        finally:
            for module, attributes in zip(self._modules, before, strict=True):
                vars(module).clear()
                vars(module).update(attributes)


def _roles(model: Callable[..., Any]) -> Iterator[str]:
    """The names of the model's arguments, without end."""
    parameters = inspect.signature(model.forward if isinstance(model, Module) else model).parameters
    names = [x.name for x in parameters.values() if x.kind <= x.POSITIONAL_OR_KEYWORD]
    yield from names or ["input"]
    yield from (f"input_{position}" for position in range(len(names) or 1, 1 << 62))


def _named(name: str, tree: Any) -> list[tuple[str, Any]]:
    """The leaves of `tree`. Those of a flat dict or a named tuple go by their keys."""
    leaves, structure = flatten(tree)
    if structure is None:
        return [(name, tree)]
    kind, keys, children = structure
    keys = keys or getattr(kind, "_fields", None)
    if keys and all(child is None for child in children):
        return list(zip(map(str, keys), leaves, strict=True))
    return [(f"{name}_{number}", leaf) for number, leaf in enumerate(leaves)]
