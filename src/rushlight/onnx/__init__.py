"""ONNX models as modules."""

from rushlight.onnx.loading import load
from rushlight.onnx.model import Model

__all__ = ["Model", "load"]
