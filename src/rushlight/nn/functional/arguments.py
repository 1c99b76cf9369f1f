"""The checks and conversions that many functions share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from rushlight.array.arguments import as_integers
from rushlight.array.arrangement.subscripts import refuse_snapshot
from rushlight.compat.options import option_checker
from rushlight.compat.options import require_probability as require_probability
from rushlight.compat.spellings import respelled, spelled
from rushlight.ir.dtypes import widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.tensors.extension import common_device, overwrite, substitutable
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
# One number for all spatial axes, or one for each.
PerAxis = int | Sequence[int]

_UNHASHABLE_DATA = (np.ndarray, list)


def require_tensor(operation: str, name: str, x: object) -> None:
    if not isinstance(x, Tensor):
        raise DTypeError(
            f"{operation} needs a tensor as {name}, not {type(x).__name__}",
            hint="Convert it with rl.asarray.",
        )


def require_floats(operation: str, input: Tensor, **others: Tensor | None) -> None:
    """Raise unless `input` is a floating tensor, and the others share its dtype and device."""
    require_tensor(operation, "input", input)
    dtype, device = input.dtype, input.device
    if not dtype.is_float:
        raise DTypeError(
            f"{operation} needs a floating input",
            got={"dtype": dtype},
            hint="Convert it with .astype(rl.float32).",
        )
    for name, other in others.items():
        if other is None:
            continue
        require_tensor(operation, name, other)
        if other.dtype is not dtype:
            raise DTypeError(
                f"{operation} needs its input and its {name} in one dtype",
                got={"input": dtype, name: other.dtype},
                hint=f"Convert a tensor with .astype, or a model with .to(rl.{dtype}).",
            )
        if other.device != device:
            common_device(operation, input, other)


def require_integers(operation: str, name: str, x: Tensor) -> None:
    require_tensor(operation, name, x)
    if not x.dtype.is_integer:
        raise DTypeError(
            f"{operation} needs integers as {name}",
            got={"dtype": x.dtype},
            hint="Convert them with .astype(rl.int64).",
        )


def require_shape(operation: str, shape: tuple[int, ...], **tensors: Tensor | None) -> None:
    for name, x in tensors.items():
        if x is not None and x.shape != shape:
            raise ShapeError(f"{operation} needs a {name} of shape {shape}", got={"shape": x.shape})


def require_axes(name: str, input: Tensor, *ndims: int) -> None:
    require_tensor(name, "input", input)
    if input.ndim not in ndims:
        raise ShapeError(
            f"{name} needs an input of {' or '.join(map(str, ndims))} axes",
            got={"input": input.shape},
        )


def is_batched(operation: str, input: Tensor, rank: int) -> bool:
    """Whether `input`, which has channels and `rank` spatial axes, has a batch axis too."""
    if input.ndim not in (rank + 1, rank + 2):
        raise ShapeError(
            f"{operation} needs an input of shape ([batch,] channels, {rank} spatial axes)",
            got={"input": input.shape},
        )
    return input.ndim == rank + 2


def per_axis(operation: str, name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """`value` as one integer, of at least `least`, for each of `rank` axes."""
    given = value if isinstance(value, tuple | list) else (value,)
    numbers = as_integers(operation, name, given) * (rank if len(given) == 1 else 1)
    if len(numbers) != rank or any(n < least for n in numbers):
        raise ValueError(
            f"{operation} needs a {name} of at least {least}, for all {rank} axes or for each; "
            f"got {value}"
        )
    return numbers


def hashable(option: Any) -> Any:
    """`option`, as a tuple if it is a list."""
    return tuple(option) if isinstance(option, list) else option


def formula(function: Function) -> Function:
    """Make one node of a function of a floating tensor, as `rl.fused` does.

    Its other floating arguments must have the dtype of the first. 16-bit floats are worked on in
    float32 and rounded once. Checks inside it cost nothing after the first call.
    """
    name, signature = function.__name__.strip("_"), inspect.signature(function)
    check = option_checker(function)

    @recorded_once
    @wraps(function)
    def recorded(*args: Any, **options: Any) -> Any:
        check(args, options := respelled(function, options))
        if not options.keys() <= signature.parameters.keys():
            spelled(function)(*args, **options)  # Raises, and names any replacement.
        given = signature.bind(*args, **options).arguments
        first = next(iter(given.values()))
        floats = {key: x for key, x in given.items() if isinstance(x, Tensor) and x.dtype.is_float}
        require_floats(name, first, **{key: x for key, x in floats.items() if x is not first})
        if not first.dtype.is_half:
            return function(*args, **options)
        results = function(**given | {k: x.astype(widened(x.dtype)) for k, x in floats.items()})
        if isinstance(results, Tensor):
            return results.astype(first.dtype)
        return tuple(y.astype(first.dtype) if y.dtype.is_float else y for y in results)

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        for x in (*args, *options.values()):
            if isinstance(x, _UNHASHABLE_DATA):
                require_tensor(name, "data", x)
        return recorded(*args, **options)

    return cast(Function, substitutable(call))


def may_write(function: Function) -> Function:
    """Give its parameter `inplace` a meaning: the result overwrites `input`, which is returned."""
    place = list(inspect.signature(function).parameters).index("inplace")

    @wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        result = function(*args, **options)
        if not (args[place] if place < len(args) else options.get("inplace")):
            return result
        input = args[0] if args else options["input"]
        if result is not input:
            refuse_snapshot(input)
            overwrite(input, result)
        return input

    return cast(Function, call)
