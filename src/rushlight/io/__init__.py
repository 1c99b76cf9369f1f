"""Tensor files."""

from rushlight.io.files import load, save
from rushlight.io.reading import FileFormatError
from rushlight.io.stand_ins import StandIn

__all__ = ["FileFormatError", "StandIn", "load", "save"]
