"""From the messages of an ONNX graph to a `Program`. What is not supported is refused here."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import numpy as np

from rushlight.array.chance.random import Generator
from rushlight.extras import require
from rushlight.ir.dtypes import DType
from rushlight.onnx import operators  # noqa: F401  (Importing them fills the registry.)
from rushlight.onnx.ordering import label
from rushlight.onnx.program import Program
from rushlight.onnx.registry import NEWEST_OPSET, Operator, find, operator_of
from rushlight.onnx.steps import Step
from rushlight.onnx.tensors import element_type, read_tensor
from rushlight.onnx.values import Known

STANDARD_DOMAINS = ("", "ai.onnx")

_CONSTANT_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


class Translator:
    """Translates the graphs of the file `path`, and gathers all that it refuses in `refusals`."""

    def __init__(self, path: Path, opset: int) -> None:
        self._onnx, self._path, self._opset = require("onnx", "onnx"), path, opset
        self.refusals: list[str] = []

    def program(self, graph: Any) -> Program:
        """All of the graph's initializers are among the program's constants."""
        if graph.sparse_initializer:
            self.refusals.append("sparse initializers are not supported")
        constants = {x.name: Known(read_tensor(x, self._path)) for x in graph.initializer}
        # Old files list their weights among the inputs too.
        inputs = [x.name for x in graph.input if x.name not in constants]
        steps = []
        for node in graph.node:
            try:
                if node.op_type == "Constant" and node.domain in STANDARD_DOMAINS:
                    (name,), (attribute,) = node.output, node.attribute
                    constants[name] = self._constant(attribute)
                else:
                    steps.append(self._step(node))
            except NotImplementedError as refusal:
                self.refusals.append(str(refusal))
        steps = list(_with_summaries(steps, constants))
        return Program(inputs, constants, steps, [x.name for x in graph.output])

    def _constant(self, attribute: Any) -> Known:
        if attribute.name == "value":
            return Known(read_tensor(attribute.t, self._path))
        if attribute.name not in _CONSTANT_TYPES:
            raise NotImplementedError(
                f"the attribute {attribute.name} of Constant is not supported"
            )
        value = self._onnx.helper.get_attribute_value(attribute)
        return Known(np.array(value, _CONSTANT_TYPES[attribute.name]))

    def _step(self, node: Any) -> Step:
        name, defs = node.op_type, self._onnx.defs
        if node.domain not in STANDARD_DOMAINS:
            raise NotImplementedError(f"the operator {node.domain}.{name} is not supported")
        if (operator := find(name, self._opset)) is None:
            raise NotImplementedError(f"the operator {name} is not supported")
        if not defs.has(name, self._opset):
            raise ValueError(f"it uses {name}, which opset {self._opset} does not have")
        schema = defs.get_schema(name, self._opset)
        if schema.since_version > NEWEST_OPSET:
            raise NotImplementedError(f"revision {schema.since_version} of {name} is not supported")
        inputs, outputs = _without_trailing_gaps(node.input), _without_trailing_gaps(node.output)
        if (
            not schema.min_input <= len(inputs) <= schema.max_input
            or len(outputs) > schema.max_output
        ):
            raise ValueError(
                f"the node {label(node)} has {len(inputs)} inputs and {len(outputs)} outputs"
            )
        if len(outputs) > (most := operator.most_outputs or len(outputs)):
            raise NotImplementedError(
                f"the output {schema.outputs[most].name} of {name} is not supported"
            )
        given = [attribute.name for attribute in node.attribute]
        for key, described in schema.attributes.items():
            if described.required and key not in given:
                raise ValueError(f"the node {label(node)} lacks its attribute {key}")
        chosen = [x for x in node.attribute if not self._is_default(schema, x)]
        attributes = dict(self._attribute(operator, schema, x) for x in chosen)
        if operator.objection and (combination := operator.objection(attributes)):
            raise NotImplementedError(f"{name} with {combination} is not supported")
        return Step(operator, label(node), inputs, outputs, attributes)

    def _is_default(self, schema: Any, attribute: Any) -> bool:
        """Whether the node means the same without it. Some exporters spell out every attribute."""
        described = schema.attributes.get(attribute.name)
        if described is None or described.required or attribute.type != int(described.type):
            return False
        value_of, default = self._onnx.helper.get_attribute_value, described.default_value
        return bool(value_of(attribute) == (value_of(default) if default.type else []))

    def _attribute(self, operator: Operator, schema: Any, attribute: Any) -> tuple[str, Any]:
        subject = f"the attribute {attribute.name} of {operator.name}"
        name = re.sub("(?=[A-Z])", "_", attribute.name).lower()
        if name not in operator.hints or attribute.name not in schema.attributes:
            raise NotImplementedError(f"{subject} is not supported")
        if attribute.type != int(schema.attributes[attribute.name].type):
            raise ValueError(f"{subject} has a value of the wrong type")
        value, hint = self._onnx.helper.get_attribute_value(attribute), operator.hints[name]
        if attribute.type == attribute.GRAPH:
            return name, self.program(value)
        if attribute.type == attribute.TENSOR:
            return name, Known(read_tensor(value, self._path))
        if DType in (hint, *get_args(hint)):
            return name, element_type(value, subject)
        if hint is Generator:
            return name, Generator(int(value) % 2**64)
        if attribute.type == attribute.STRING:
            value = value.decode()
        elif attribute.type == attribute.STRINGS:
            value = [text.decode() for text in value]
        if allowed := _literals(hint):
            for item in value if isinstance(value, list) else [value]:
                if item not in allowed:
                    raise NotImplementedError(f"{subject} is not supported as {item!r}")
        return name, value


def _with_summaries(steps: Iterable[Step], constants: Container[str]) -> Iterator[Step]:
    """What an operator works out from a weight alone becomes a step, which keeps its result."""
    made = set()
    for step in steps:
        operator = step.operator
        if operator.summary and (weight := step.inputs[operator.summary[0]]) in constants:
            name = f"{weight}\0{operator.summary[1]}"
            if name not in made:
                made.add(name)
                yield Step(operator_of(operator.summary[1]), step.label, [weight], [name], {})
            step = step.reading(
                [*step.inputs, *[""] * (operator.arity - 1 - len(step.inputs)), name]
            )
        yield step


def _literals(hint: Any) -> Sequence[object]:
    """The values that the `Literal`s in a type list."""
    if get_origin(hint) is Literal:
        return get_args(hint)
    return [value for part in get_args(hint) for value in _literals(part)]


def _without_trailing_gaps(names: Iterable[str]) -> list[str]:
    found = list(names)
    while found and not found[-1]:
        found.pop()
    return found
