"""ONNX models as modules, and modules as ONNX models."""

from rushlight.onnx.exporting import export
from rushlight.onnx.loading import load
from rushlight.onnx.model import Model

__all__ = ["Model", "export", "load"]
