"""Tensor files."""

from rushlight.io.files import load, save
from rushlight.io.reading import FileFormatError

__all__ = ["FileFormatError", "load", "save"]
