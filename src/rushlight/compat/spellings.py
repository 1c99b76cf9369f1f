"""What becomes of a call in PyTorch's or NumPy's spelling that does not fit a function here.

It is translated where it can mean only one thing. Otherwise its error gives the replacement.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial, wraps
from importlib import import_module
from inspect import isroutine, signature
from math import prod
from types import ModuleType
from typing import Any, NoReturn, TypeVar, cast

import numpy as np

from rushlight.compat import numpy_spellings, torch_spellings
from rushlight.compat.options import option_checker
from rushlight.ir.shapes import Shape, normalize_axis
from rushlight.ir.symbols import Symbol

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough for every distinct shape of a large model.
_REMEMBERED_SHAPES = 4096

# Names for one parameter. A function takes any of them for the one that it has.
SYNONYMS = (
    ("axis", "axes", "dim", "dims"),
    ("axis1", "dim1"),
    ("axis2", "dim2"),
    ("start_axis", "start_dim"),
    ("end_axis", "end_dim"),
    ("in_axes", "in_dims"),
    ("out_axes", "out_dims"),
    ("keepdims", "keepdim"),
    ("correction", "ddof"),
    ("device", "map_location"),
    ("k", "diagonal"),
    ("max", "a_max"),
    ("min", "a_min"),
    ("num", "steps"),
    ("shape", "size"),
    ("shift", "shifts"),
    ("src", "value"),
    ("split_size", "split_size_or_sections"),
)
# Keywords that nothing here takes, and what to do instead.
KEYWORDS = {
    "compute_uv": "rl.linalg.svdvals(x)",
    "where": "rl.where(mask, x, rl.nan) with rl.nansum, rl.nanmean or the like",
    "out": "out[...] = result",
}
# With one of these, a call is PyTorch's and cannot be NumPy's.
_ONLY_PYTORCH = frozenset({"dim", "keepdim", "unbiased", "descending", "other"})
# For a function, the one that takes PyTorch's arguments, and whether their meanings clash.
_NAMESAKES: dict[Callable[..., Any], tuple[Callable[..., Any], bool]] = {}


@cache
def pytorch() -> ModuleType:
    """The functions with PyTorch's meaning. They are built on the layers above, and load late."""
    return import_module("rushlight.array.pytorch.functions")


def path_of(call: str) -> str:
    """The dotted name that `call` begins with, less its first part: `f.g` of `x.f.g(y)`."""
    return re.split(r"[^\w.]", call, maxsplit=1)[0].partition(".")[2]


_ADVISED = torch_spellings.METHODS | numpy_spellings.METHODS
# The methods of PyTorch or NumPy that do not exist.
METHODS = frozenset([*map(path_of, _ADVISED), *torch_spellings.ABSENT_METHODS.split()])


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


def _for_namesakes(name: str) -> list[str]:
    return _for_pytorch(torch_spellings.NAMESAKES, name) + _for_numpy(
        numpy_spellings.NAMESAKES, name
    )


def _for_absent(name: str) -> list[str]:
    """The advice for the first kind of name that this one is of."""
    kinds = torch_spellings.ABSENT.items()
    return [advice for advice, names in kinds if re.fullmatch(names.replace(" ", "|"), name)][:1]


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
    lines = _for_numpy(numpy_spellings.FORMULAS, path, "np.") + lines or _for_absent(path)
    if not lines and module in (None, "linalg"):
        theirs = vars(np.linalg if module else np).get(name)
        if isroutine(theirs) or isinstance(theirs, np.ufunc):
            lines = [f"np.{path} takes tensors, but gives arrays and no gradient."]
    return AttributeError(_with_advice(message, lines or [torch_spellings.LAST_RESORT]))


def ambiguous(name: str) -> TypeError:
    """The error for a call that PyTorch and NumPy both take, with different meanings."""
    message = f"this call of {name} differs between PyTorch and NumPy"
    return TypeError(_with_advice(message, _for_namesakes(name)))


class MissingMethod:
    """Stands in a class for one of `METHODS`. A `__getattr__` would slow every attribute."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        name = self._name
        lines = _for_method(name) or _for_absent(name)
        plain = name.removesuffix("_")
        if not lines and plain != name and hasattr(owner, plain):
            lines = [
                f"Assign the result of {plain}: x = x.{plain}(...), or x[...] = x.{plain}(...)."
            ]
        lines = lines or _for_absent(plain) or [torch_spellings.LAST_RESORT]
        raise AttributeError(_with_advice(f"Tensor has no attribute {name!r}", lines))


def _lengths(shape: Shape, dim: int | None = None) -> Any:
    return shape if dim is None else shape[normalize_axis("size", dim, len(shape))]


class Size(int):
    """NumPy's `size`, the number of elements. Called, it is PyTorch's: the shape or a length."""

    _shape: Shape

    def __call__(self, dim: int | None = None) -> Any:
        return _lengths(self._shape, dim)

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


@lru_cache(_REMEMBERED_SHAPES)
def size_of(shape: Shape) -> Size:
    count: Any = prod(shape)
    if type(count) is Symbol:
        return cast(Size, count.callable_as(partial(_lengths, shape)))
    size = Size(count)
    size._shape = shape
    return size


class MisfitError(TypeError):
    """Raised by a `spelled` function whose parameters took arguments that are PyTorch's."""


def spelled(function: Function) -> Function:
    """Have a call that does not fit be translated, or else name its replacement.

    A call that fits pays nothing for this. It also checks options, as `checked` does.
    """
    check = option_checker(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        try:
            return function(*args, **kwargs)
        except TypeError as error:
            # With no frame below this one, it was the arguments that did not fit.
            is_inside = error.__traceback__ is None or error.__traceback__.tb_next is not None
            if is_inside and not isinstance(error, MisfitError):
                raise
            problem = str(error)
        return _translated(call, args, kwargs, problem)

    return cast(Function, call)


def instead_of(
    *functions: Callable[..., Any], clashes: bool = False, name: str | None = None
) -> Callable[[Function], Function]:
    """Mark the function that takes PyTorch's calls of these `spelled` ones.

    If the name `clashes` with NumPy's, it takes only those calls that cannot be NumPy's.
    """

    def register(function: Function) -> Function:
        function.__name__ = function.__qualname__ = name or function.__name__.lstrip("_")
        namesake = spelled(function)
        _NAMESAKES.update(dict.fromkeys(functions, (namesake, clashes)))
        return namesake

    return register


@cache
def _renamings(function: Callable[..., Any]) -> dict[str, str]:
    known = signature(function).parameters
    return {
        other: name
        for names in SYNONYMS
        for name in names
        for other in names
        if name in known and other not in known
    }


def respelled(function: Callable[..., Any], options: dict[str, Any]) -> dict[str, Any]:
    """`options` under the names that `function` has for them."""
    renamings = _renamings(function)
    renamed = {renamings.get(word, word): value for word, value in options.items()}
    if len(renamed) < len(options):
        raise TypeError(f"{function.__name__} got one option under two names: {', '.join(options)}")
    return renamed


def _translated(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], problem: str
) -> Any:
    pytorch()
    namesake, clashes = _NAMESAKES.get(function, (None, False))
    is_pytorchs = clashes and (
        not _ONLY_PYTORCH.isdisjoint(kwargs)
        or any(type(x) is bool or hasattr(x, "requires_grad") for x in args[1:])
    )
    if namesake is not None and (not clashes or (is_pytorchs and "axis" not in kwargs)):
        return namesake(*args, **kwargs)
    if not is_pytorchs and (renamed := respelled(function, kwargs)).keys() != kwargs.keys():
        return function(*args, **renamed)
    repairs = [f"Use {KEYWORDS[word]} instead of {word}=." for word in kwargs if word in KEYWORDS]
    repairs += _for_namesakes(function.__name__)
    raise TypeError(_with_advice(problem, repairs) if repairs else problem)
