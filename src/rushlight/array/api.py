"""The public array names in one namespace: `from rushlight.array import api as rl`."""

# ruff: noqa: F403

import typing as _typing  # Type checkers know `TYPE_CHECKING` by that name only.
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from rushlight.array.attention import attention as attention
from rushlight.array.autograd import enable_grad as enable_grad
from rushlight.array.autograd import is_grad_enabled as is_grad_enabled
from rushlight.array.autograd import no_grad as no_grad
from rushlight.array.autograd import set_grad_enabled as set_grad_enabled
from rushlight.array.creation import *
from rushlight.array.curves import *
from rushlight.array.datatypes import *
from rushlight.array.dlpack import *
from rushlight.array.elementwise import *
from rushlight.array.fused import fused as fused
from rushlight.array.indexing import *
from rushlight.array.laziness import eager as eager
from rushlight.array.laziness import materialize as materialize
from rushlight.array.manipulation import *
from rushlight.array.nans import *
from rushlight.array.printing import *
from rushlight.array.products import *
from rushlight.array.recurrence import scan as scan
from rushlight.array.repetition import *
from rushlight.array.searching import *
from rushlight.array.sets import *
from rushlight.array.sorting import *
from rushlight.array.statistics import *
from rushlight.array.summaries import *
from rushlight.array.tensor import Tensor as Tensor
from rushlight.graph import dtypes as _dtypes
from rushlight.graph.dtypes import DType as DType
from rushlight.graph.dtypes import bfloat16 as bfloat16
from rushlight.graph.dtypes import complex64 as complex64
from rushlight.graph.dtypes import complex128 as complex128
from rushlight.graph.dtypes import float16 as float16
from rushlight.graph.dtypes import float32 as float32
from rushlight.graph.dtypes import float64 as float64
from rushlight.graph.dtypes import int8 as int8
from rushlight.graph.dtypes import int16 as int16
from rushlight.graph.dtypes import int32 as int32
from rushlight.graph.dtypes import int64 as int64
from rushlight.graph.dtypes import uint8 as uint8
from rushlight.graph.dtypes import uint16 as uint16
from rushlight.graph.dtypes import uint32 as uint32
from rushlight.graph.dtypes import uint64 as uint64
from rushlight.graph.errors import AxisError as AxisError
from rushlight.graph.errors import DeviceError as DeviceError
from rushlight.graph.errors import DTypeError as DTypeError
from rushlight.graph.errors import GradientError as GradientError
from rushlight.graph.errors import IndexingError as IndexingError
from rushlight.graph.errors import RushlightError as RushlightError
from rushlight.graph.errors import ShapeError as ShapeError
from rushlight.graph.errors import TraceError as TraceError
from rushlight.runtime.devices import devices as devices
from rushlight.runtime.devices import get_default_device as get_default_device
from rushlight.runtime.devices import set_default_device as set_default_device

bool = _dtypes.bool_
newaxis = None

# Type checkers cannot follow a computed list, and without one they export these same names.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]
