"""Writing a model as ONNX.

The model is traced with symbols for the lengths of its free axes. Its graph then holds for all the
lengths that meet the tape's conditions, and the file checks those that can fail.
"""

from rushlight.onnx.exporting.exporter import export

__all__ = ["export"]
