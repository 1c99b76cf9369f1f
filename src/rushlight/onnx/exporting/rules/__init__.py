"""The ONNX form of each primitive. A composite that has none is written as its expansion."""

from rushlight.onnx.exporting.rules import arithmetic, movement, networks, spectra  # noqa: F401
