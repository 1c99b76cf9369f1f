"""Small ONNX files, written in ONNX's text form."""

import numpy as np
import onnx
from onnx import numpy_helper


def build(text, opset=18, **weights):
    """The model `(inputs) => (outputs) { nodes }`, which may be followed by functions."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> model '
    model = onnx.parser.parse_model(header + text)
    for name, values in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(np.asarray(values), name))
    return model


def saved(model, path):
    path.write_bytes(model.SerializeToString())
    return path
