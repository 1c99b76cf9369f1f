"""From a traced graph to a whole ONNX model: its inputs, weights, guards and outputs."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from rushlight.ir.dtypes import int64
from rushlight.ir.graph import Type
from rushlight.ir.node import Node
from rushlight.ir.ops.pointwise import imag, make_complex, real
from rushlight.ir.ops.sources import argument
from rushlight.onnx.exporting import rules  # noqa: F401  (Importing them registers them.)
from rushlight.onnx.exporting.axes import FreeAxis
from rushlight.onnx.exporting.conditions import Condition, LengthTape
from rushlight.onnx.exporting.errors import refusal
from rushlight.onnx.exporting.files import Draft
from rushlight.onnx.exporting.tracing import Subject, Traced
from rushlight.onnx.exporting.writer import Writer, code_of, opset_for, pruned
from rushlight.tensors.operands import wrap

_COMPARISONS = {
    operator.eq: "Equal",
    operator.ne: "Equal",
    operator.lt: "Less",
    operator.le: "LessOrEqual",
    operator.gt: "Greater",
    operator.ge: "GreaterOrEqual",
}


class Translation:
    """The nodes for `traced`. Making them may add conditions to the tape."""

    def __init__(
        self, subject: Subject, axes: Sequence[FreeAxis], tape: LengthTape, traced: Traced
    ) -> None:
        self._writer = w = Writer(tape)
        graph, known, self._axes = traced.graph, subject.weight_names(), axes
        self._inputs = [w.fresh(x.name) for x in subject.inputs]
        self._output_names = [*map(w.fresh, traced.output_names)]
        self._weights: dict[str, Node] = {}
        self._arguments: dict[str, Node] = {}
        for x in (*graph.arguments[: len(self._inputs)], *graph.results):
            code_of(x.dtype)
        arguments = [*map(self._declared, self._inputs, graph.arguments)]
        arguments += [self._weight(known.get(x, "table"), x) for x in traced.weights]
        w.slots.update({slot: self._length(*x.places[0]) for slot, x in enumerate(axes)})
        values = graph.record(arguments)
        w.lines.update(zip(values, traced.lines, strict=False))
        self._outputs = [values[number] for number in graph.outputs]
        self._results = [*map(w.name, self._outputs)]

    def _declared(self, name: str, like: Node | Type) -> Node:
        node = self._arguments[name] = argument(like.shape, like.dtype, like.device)
        self._writer.values[node] = name
        return node

    def _weight(self, name: str, value: Node) -> Node:
        if value.dtype.is_complex:
            parts = (self._weight(f"{name}.{part.name}", part(value)) for part in (real, imag))
            return make_complex(*parts)
        self._weights[name := self._writer.fresh(name)] = value
        return self._declared(name, value)

    def _length(self, number: int, axis: int) -> str:
        return self._writer.add("Shape", self._inputs[number], start=axis, end=axis + 1)

    def draft(self, conditions: Sequence[Condition]) -> Draft:
        """The model, which fails at run time unless `conditions` hold."""
        w, helper = self._writer, self._writer.onnx.helper
        zeros = [self._required(self._broken(x), w.tape.stated(x)) for x in conditions]
        for slot, axis in enumerate(self._axes):
            for place in axis.places[1:]:
                differs = w.add("Not", w.add("Equal", w.slot(slot), self._length(*place)))
                zeros.append(self._required(differs, f"one length for {axis.name}"))
        # A runtime skips what no output depends on.
        zero = reduce(lambda a, b: w.add("Add", a, b), zeros) if zeros else None
        for result, name in zip(self._results, self._output_names, strict=True):
            shape = [w.add("Add", w.add("Shape", result), zero)] if zero else []
            kind, options = ("Reshape", {"allowzero": 1}) if zero else ("Identity", {})
            w.nodes.append(helper.make_node(kind, [result, *shape], [name], name, **options))

        nodes = pruned(w.nodes, needed := set(self._output_names))
        weights = {name: wrap(x) for name, x in self._weights.items() if name in needed}
        inputs = [(name, self._arguments[name]) for name in (*self._inputs, *weights)]
        outputs = zip(self._output_names, self._outputs, strict=True)
        graph = helper.make_graph(
            nodes,
            "main",
            *(
                [w.declared(name, x.shape, x.dtype) for name, x in pairs]
                for pairs in (inputs, outputs)
            ),
            [x for x in w.initializers if x.name in needed],
        )
        model = helper.make_model_gen_version(
            graph,
            opset_imports=[helper.make_opsetid("", opset_for(nodes))],
            producer_name="rushlight",
        )
        self._check(model)
        return Draft(model, weights)

    def _broken(self, condition: Condition) -> str:
        w, slots = self._writer, (condition.left, condition.right)
        is_float = any(type(w.tape.values[slot]) is float for slot in slots)
        found = w.add(_COMPARISONS[condition.test], *[w.slot(x, as_float=is_float) for x in slots])
        return (
            w.add("Not", found) if condition.outcome != (condition.test is operator.ne) else found
        )

    def _required(self, is_broken: str, rule: str) -> str:
        """A zero. ONNX has no assertion, but an index out of range fails, and names its node."""
        w = self._writer
        zero = w.add("Gather", w.constant([0], int64), w.cast(is_broken, int64))
        w.nodes[-1].name = w.fresh(f"this model needs {rule}")
        return zero

    def _check(self, model: Any) -> None:
        onnx = self._writer.onnx
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise refusal(f"its checker says {str(error).strip().splitlines()[0]}") from None
