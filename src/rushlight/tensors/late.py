"""The modules that `Tensor`'s methods hand over to.

They need `Tensor`, so it cannot import them. `array/binding.py` binds them here once they exist.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rushlight.array import creation as creation
    from rushlight.array import datatypes as datatypes
    from rushlight.array import dlpack as dlpack
    from rushlight.array import inspection as inspection
    from rushlight.array.analysis import searching as searching
    from rushlight.array.analysis import sorting as sorting
    from rushlight.array.analysis import statistics as statistics
    from rushlight.array.arithmetic import elementwise as elementwise
    from rushlight.array.arithmetic import products as products
    from rushlight.array.arrangement import indexing as indexing
    from rushlight.array.arrangement import manipulation as manipulation
    from rushlight.array.arrangement import repetition as repetition
    from rushlight.array.arrangement import subscripts as subscripts
    from rushlight.tensors import autograd as autograd
    from rushlight.tensors import interop as interop
    from rushlight.tensors import laziness as laziness
    from rushlight.tensors import operands as operands
    from rushlight.tensors import printing as printing

_waiting: list[Callable[[], None]] = []


def when_bound(callback: Callable[[], None]) -> None:
    """Have `bind` call `callback`."""
    _waiting.append(callback)


def bind(*modules: ModuleType) -> None:
    """Make each of `modules` an attribute of this one, under the last part of its name."""
    globals().update({module.__name__.rpartition(".")[2]: module for module in modules})
    while _waiting:
        _waiting.pop()()
