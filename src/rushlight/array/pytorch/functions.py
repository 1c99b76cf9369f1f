"""The names that `rl` has only for PyTorch's sake."""

# ruff: noqa: F403

import typing as _typing

from rushlight.array import api as _api
from rushlight.array.pytorch import cuda as cuda
from rushlight.array.pytorch.algebra import *
from rushlight.array.pytorch.creation import *
from rushlight.array.pytorch.draws import *
from rushlight.array.pytorch.elementwise import *
from rushlight.array.pytorch.indexing import *
from rushlight.array.pytorch.joining import *
from rushlight.array.pytorch.properties import *
from rushlight.array.pytorch.reductions import *
from rushlight.array.pytorch.views import *

half, float, double = _api.float16, _api.float32, _api.float64
short, int, long = _api.int16, _api.int32, _api.int64
cfloat, cdouble = _api.complex64, _api.complex128
dtype, Size = _api.DType, tuple

# Type checkers cannot follow a computed list, and without one they export these same names.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]
