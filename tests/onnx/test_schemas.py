"""Each operator's signature against ONNX's schemas, at every opset."""

import inspect
import re

import pytest
from onnx import defs, helper

import rushlight as rl
from rushlight.onnx.registry import NEWEST_OPSET, OLDEST_OPSET, OPERATORS, find
from rushlight.onnx.tensors import element_type
from tests.onnx.models import build, saved

# Defaults that the functions spell as "not given".
UNSET = {
    ("DequantizeLinear", "output_dtype"),
    ("QuantizeLinear", "output_dtype"),
    ("QuantizeLinear", "precision"),
    ("Dropout", "ratio"),
    ("MeanVarianceNormalization", "axes"),
    ("RNN", "activations"),
}


def revisions():
    newest = min(NEWEST_OPSET, defs.onnx_opset_version())
    for name in OPERATORS:
        opsets = [n for n in range(OLDEST_OPSET, newest + 1) if defs.has(name, n)]
        for opset in {max(defs.get_schema(name, n).since_version, OLDEST_OPSET) for n in opsets}:
            if operator := find(name, opset):
                yield operator, opset, defs.get_schema(name, opset)


def test_functions_have_the_inputs_and_the_defaults_of_their_schemas():
    for operator, opset, schema in revisions():
        parameters = inspect.signature(operator.function).parameters
        inspect.signature(operator.function).bind_partial(*schema.inputs)
        for key, described in schema.attributes.items():
            name, place = re.sub("(?=[A-Z])", "_", key).lower(), (operator.name, opset, key)
            assert name in parameters or not described.required, place
            if described.default_value.type and (operator.name, key) not in UNSET:
                theirs = helper.get_attribute_value(described.default_value)
                ours = parameters[name].default
                if isinstance(ours, rl.DType):
                    assert ours is element_type(theirs, key), place
                else:
                    theirs = theirs.decode() if isinstance(theirs, bytes) else pytest.approx(theirs)
                    assert ours == theirs, place


def test_every_attribute_may_be_given_at_its_default(tmp_path):
    kinds = defs.OpSchema.AttrType
    required = {kinds.INT: 1, kinds.INTS: [1], kinds.FLOATS: [1.0], kinds.STRING: "LEFT"}
    required[kinds.GRAPH] = build("() => (float[] x) {}").graph
    for operator, opset, schema in revisions():
        model = build("(float[] x) => (float[] y) {}", opset)
        node = helper.make_node(operator.name, ["x"] * schema.min_input, ["y"])
        for key, x in schema.attributes.items():
            if x.default_value.type:
                node.attribute.append(x.default_value)
            elif x.required:
                node.attribute.append(helper.make_attribute(key, required[x.type]))
            elif x.type in (kinds.INTS, kinds.FLOATS, kinds.STRINGS):
                node.attribute.append(helper.make_attribute(key, [], attr_type=int(x.type)))
        model.graph.node.append(node)
        assert rl.onnx.load(saved(model, tmp_path / "m")).output_names == ("y",)
