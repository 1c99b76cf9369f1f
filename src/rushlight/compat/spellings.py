"""The errors for PyTorch's and NumPy's spellings, worded from the tables of replacements."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import wraps
from inspect import isroutine, signature
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from rushlight.compat import numpy_spellings, torch_spellings
from rushlight.compat.options import option_checker

Function = TypeVar("Function", bound=Callable[..., Any])

KEYWORDS = {
    "dim": "axis=",
    "dims": "axis=",
    "keepdim": "keepdims=",
    "ddof": "correction=",
    "unbiased": "correction=int(unbiased)",
    "start_dim": "start_axis=",
    "end_dim": "end_axis=",
    "in_dims": "in_axes=",
    "out_dims": "out_axes=",
    "diagonal": "k=",
    "steps": "num=",
    "map_location": "device=",
    "shifts": "shift=",
    "as_tuple": "rl.nonzero(x) for a tuple, or rl.argwhere(x) for a matrix",
    "a_min": "min=",
    "a_max": "max=",
    "compute_uv": "rl.linalg.svdvals(x)",
    "where": "rl.where(mask, x, rl.nan) with rl.nansum, rl.nanmean or the like",
    "out": "out[...] = result",
}


def path_of(call: str) -> str:
    """The dotted name that `call` begins with, less its first part: `f.g` of `x.f.g(y)`."""
    return re.split(r"[^\w.]", call, maxsplit=1)[0].partition(".")[2]


METHODS = frozenset(map(path_of, torch_spellings.METHODS | numpy_spellings.METHODS))


def _for_pytorch(table: Mapping[str, str], path: str) -> list[str]:
    return [
        f"For PyTorch's {call}, use: {code}"
        for call, code in table.items()
        if f".{path_of(call)}".endswith(f".{path}")
    ]


def _for_numpy(table: Mapping[str, str], path: str, prefix: str = "") -> list[str]:
    lines = []
    for call, code in table.items():
        if path_of(prefix + call) == path:
            used = dict.fromkeys(re.findall(r"\w+", call))
            kinds = numpy_spellings.VARIABLES
            legend = "".join(f", {name} {kinds[name]}" for name in used if name in kinds)
            lines.append(
                f"For NumPy's {prefix}{call}{legend.replace(',', ', with', 1)}, use: {code}"
            )
    return lines


def _for_method(name: str) -> list[str]:
    return _for_pytorch(torch_spellings.METHODS, name) + _for_numpy(numpy_spellings.METHODS, name)


def _with_advice(message: str, lines: list[str]) -> str:
    return "\n".join([f"{message}.", *lines])


def missing_function(name: str, module: str | None = None) -> AttributeError:
    """The error for `rl.name`, or for `rl.module.name`."""
    path = f"{module}.{name}" if module else name
    owner = f"rushlight.{module}" if module else "rushlight"
    message = f"module {owner!r} has no attribute {name!r}"
    if counterpart := (torch_spellings.COUNTERPARTS | numpy_spellings.COUNTERPARTS).get(path):
        return AttributeError(f"{message}. Use {counterpart}.")
    lines = _for_pytorch(torch_spellings.FUNCTIONS, path) or _for_method(path)
    if lines := _for_numpy(numpy_spellings.FORMULAS, path, "np.") + lines:
        return AttributeError(_with_advice(message, lines))
    if module in (None, "linalg"):
        theirs = vars(np.linalg if module else np).get(name)
        if isroutine(theirs) or isinstance(theirs, np.ufunc):
            message += f". np.{path} takes tensors, but gives arrays and no gradient."
    return AttributeError(message)


class MissingMethod:
    """Stands in a class for one of `METHODS`. A `__getattr__` would slow every attribute."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        raise AttributeError(
            _with_advice(f"Tensor has no attribute {self._name!r}", _for_method(self._name))
        )

    def __set__(self, instance: object, value: object) -> NoReturn:
        self.__get__(instance)


class Size(int):
    """A number of elements, which explains itself when called as PyTorch's `size()`."""

    __slots__ = ()

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        lines = _for_pytorch(torch_spellings.NAMESAKES, "size")
        raise TypeError(_with_advice("size is the number of elements, not a method", lines))

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


def spelled(function: Function) -> Function:
    """Make a call in PyTorch's spelling raise an error that names the replacement.

    It also checks options, as `checked` does.
    """
    check = option_checker(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            # With no frame below this one, it was the arguments that did not fit.
            if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                raise
            known = signature(function).parameters
            keywords = KEYWORDS | ({"dim": "axes=", "dims": "axes="} if "axes" in known else {})
            repairs = [
                f"Use {keywords[word]} instead of {word}=."
                for word in kwargs
                if word in KEYWORDS and word not in known
            ]
            repairs += _for_pytorch(torch_spellings.NAMESAKES, function.__name__)
            if not repairs:
                raise
            raise TypeError(_with_advice(str(error), repairs)) from None

    return cast(Function, call)
