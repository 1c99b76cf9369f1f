"""`load`: from a file to a model, and the choice of which of its constants are weights."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rushlight.extras import require
from rushlight.io.reading import blaming, first_bytes, handed_over
from rushlight.nn.parameter import Parameter
from rushlight.onnx.inlining import inlined
from rushlight.onnx.model import Input, Model
from rushlight.onnx.ordering import sort_model
from rushlight.onnx.program import Program
from rushlight.onnx.registry import OLDEST_OPSET, Takes
from rushlight.onnx.scheduling import MEASURING
from rushlight.onnx.steps import Step
from rushlight.onnx.tensors import element_type
from rushlight.onnx.translation import STANDARD_DOMAINS, Translator
from rushlight.runtime import devices
from rushlight.runtime.constants import expect_constant
from rushlight.tensors.tensor import Tensor


def load(path: str | os.PathLike[str], *, device: str | None = None) -> Model:
    """The ONNX model in a file, as a module whose floating weights are parameters.

    An unsupported operator, attribute or element type raises `FileFormatError`, as damage does.
    """
    onnx, file, device = require("onnx", "onnx"), Path(path), devices.resolve(device)
    first_bytes(file, 0)
    with blaming(file, "it is truncated, corrupt or not an ONNX model"):
        proto = onnx.load_model(file, format="protobuf", load_external_data=False)
        if not proto.graph.output or not proto.opset_import:
            raise ValueError("it is truncated or not an ONNX model: it has no outputs or no opset")
        sort_model(proto)
        proto = inlined(proto)
        graph = proto.graph
        translator = Translator(file, _opset(proto, onnx.defs.onnx_opset_version()))
        program = translator.program(graph)
        if translator.refusals:
            raise ValueError("; ".join(dict.fromkeys(translator.refusals)))
        if program.captured:
            raise ValueError(f"a function does not give {program.captured[0]!r}, which is needed")
        inputs = [_input(x.name, x.type) for x in graph.input if x.name in program.inputs]
        weights = _weights(program, [x.name for x in graph.initializer], device)
        constants = {name: x for name, x in program.constants.items() if name not in weights}
        program = Program(program.inputs, constants, program.steps, program.outputs)
        return Model(program, inputs, weights)


def _opset(proto: Any, newest: int) -> int:
    """The version of the standard operators. A model with none is refused for its operators."""
    versions = [x.version for x in proto.opset_import if x.domain in STANDARD_DOMAINS]
    opset: int = max(versions, default=OLDEST_OPSET)
    if opset < OLDEST_OPSET:
        raise ValueError(
            f"it has opset {opset}, and the oldest supported is {OLDEST_OPSET}. "
            "Convert it with onnx.version_converter."
        )
    if opset > newest:
        raise ValueError(f"it has opset {opset}, and the onnx package knows those up to {newest}")
    return opset


def _input(name: str, kind: Any) -> Input:
    is_optional, is_sequence = kind.HasField("optional_type"), False
    if is_optional:
        kind = kind.optional_type.elem_type
    if kind.HasField("sequence_type"):
        kind, is_sequence = kind.sequence_type.elem_type, True
    if not kind.HasField("tensor_type"):
        raise ValueError(f"the input {name!r} has the unsupported kind {kind.WhichOneof('value')}")
    tensor, shape = kind.tensor_type, None
    if tensor.HasField("shape"):
        shape = tuple(
            x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else x.dim_param or "?"
            for x in tensor.shape.dim
        )
    dtype = element_type(tensor.elem_type, f"the input {name!r}")
    return Input(name, dtype, shape, is_sequence, is_optional)


def _weights(program: Program, initializers: list[str], device: str) -> dict[str, Tensor]:
    """The initializers that become parameters or buffers. The others stay constants."""
    frozen = {
        step.inputs[position]
        for step in _all_steps(program)
        for position in step.operator.frozen
        if position < len(step.inputs)
    }
    settings, weights = _settings(program), {}
    for name in initializers:
        known = program.constants[name]
        tensor = handed_over(known.array, device)
        # Exporters write the numbers of a formula, such as an epsilon, with no axes.
        if name in settings or not tensor.shape:
            continue
        expect_constant(tensor._node.data)
        if tensor.dtype.is_float:
            weights[name] = tensor if name in frozen else Parameter(tensor)
        elif known.key is None:
            weights[name] = tensor
    return weights


def _all_steps(program: Program) -> Iterator[Step]:
    for step in program.steps:
        yield step
        for body in step.bodies.values():
            yield from _all_steps(body)


def _settings(program: Program) -> set[str]:
    """The constants that some operator reads as numbers, such as a scale, and their sources."""
    steps = list(_all_steps(program))
    known = set(program.constants)
    for step in steps:
        for body in step.bodies.values():
            known.update(body.constants)
        if step.operator.name in MEASURING or known.issuperset(step.reads):
            known.update(step.outputs)
    needed: set[str] = set()
    for step in reversed(steps):
        feeds = not needed.isdisjoint(step.outputs) and step.operator.name not in MEASURING
        for position, name in enumerate(step.inputs):
            if name in known and (feeds or step.operator.takes(position) is Takes.NUMBERS):
                needed.add(name)
    return needed
