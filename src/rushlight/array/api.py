"""The public array names in one namespace: `from rushlight.array import api as rl`."""

# ruff: noqa: F403

import typing as _typing  # Type checkers know `TYPE_CHECKING` by that name only.
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from rushlight.array.analysis.nans import *
from rushlight.array.analysis.searching import *
from rushlight.array.analysis.sets import *
from rushlight.array.analysis.sorting import *
from rushlight.array.analysis.statistics import *
from rushlight.array.analysis.summaries import *
from rushlight.array.arithmetic.curves import *
from rushlight.array.arithmetic.elementwise import *
from rushlight.array.arithmetic.products import *
from rushlight.array.arrangement.indexing import *
from rushlight.array.arrangement.manipulation import *
from rushlight.array.arrangement.repetition import *
from rushlight.array.binding import bind_methods as _bind_methods
from rushlight.array.creation import *
from rushlight.array.datatypes import *
from rushlight.array.dlpack import *
from rushlight.array.networks.attention import attention as attention
from rushlight.array.networks.autocast import autocast as autocast
from rushlight.array.networks.scan import scan as scan
from rushlight.ir import dtypes as _dtypes
from rushlight.ir.dtypes import DType as DType
from rushlight.ir.dtypes import bfloat16 as bfloat16
from rushlight.ir.dtypes import complex64 as complex64
from rushlight.ir.dtypes import complex128 as complex128
from rushlight.ir.dtypes import float16 as float16
from rushlight.ir.dtypes import float32 as float32
from rushlight.ir.dtypes import float64 as float64
from rushlight.ir.dtypes import int8 as int8
from rushlight.ir.dtypes import int16 as int16
from rushlight.ir.dtypes import int32 as int32
from rushlight.ir.dtypes import int64 as int64
from rushlight.ir.dtypes import uint8 as uint8
from rushlight.ir.dtypes import uint16 as uint16
from rushlight.ir.dtypes import uint32 as uint32
from rushlight.ir.dtypes import uint64 as uint64
from rushlight.ir.errors import AxisError as AxisError
from rushlight.ir.errors import DeviceError as DeviceError
from rushlight.ir.errors import DTypeError as DTypeError
from rushlight.ir.errors import GradientError as GradientError
from rushlight.ir.errors import IndexingError as IndexingError
from rushlight.ir.errors import RushlightError as RushlightError
from rushlight.ir.errors import ShapeError as ShapeError
from rushlight.ir.errors import TraceError as TraceError
from rushlight.runtime.devices import devices as devices
from rushlight.runtime.devices import get_default_device as get_default_device
from rushlight.runtime.devices import set_default_device as set_default_device
from rushlight.tensors.autograd import enable_grad as enable_grad
from rushlight.tensors.autograd import is_grad_enabled as is_grad_enabled
from rushlight.tensors.autograd import no_grad as no_grad
from rushlight.tensors.autograd import set_grad_enabled as set_grad_enabled
from rushlight.tensors.laziness import eager as eager
from rushlight.tensors.laziness import materialize as materialize
from rushlight.tensors.printing import *
from rushlight.tensors.tensor import Tensor as Tensor

_bind_methods()

bool = _dtypes.bool_
newaxis = None

# Type checkers cannot follow a computed list, and without one they export these same names.
if not _typing.TYPE_CHECKING:
    __all__ = [name for name in dir() if not name.startswith("_")]
