"""`Tensor` and the array functions, a file for each chapter."""

import sys
from types import ModuleType
from typing import NoReturn

# `tensor` must load first: its methods and the chapters refer to each other.
from rushlight.tensors import tensor as tensor


class _Package(ModuleType):
    """This package is also `rl.array`, which NumPy's users will call."""

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("rl.array is a package, not a function. Use rl.tensor(data).")


sys.modules[__name__].__class__ = _Package
