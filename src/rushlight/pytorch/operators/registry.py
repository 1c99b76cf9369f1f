"""The table of rules, and what rules share.

A rule takes all of an operator's arguments by position, in the order of its schema, without those
that say where the result goes. A `dtype` is always that of the result, and results are cast to
their traced dtypes. A rule that raises leaves its node to PyTorch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

from rushlight.array import api as rl
from rushlight.ir.dtypes import INTEGER_RANGES, DType, bool_, int64
from rushlight.ir.ops.checks import Require
from rushlight.ir.symbols import example
from rushlight.tensors.operands import wrap
from rushlight.tensors.tensor import Tensor
from rushlight.transforms import vjp

Function = TypeVar("Function", bound=Callable[..., Any])


class Operands(Enum):
    """What is done to an operator's tensors before its rule sees them."""

    AS_GIVEN = auto()
    PROMOTED = auto()  # They and its numbers take the result's dtype.
    COMPARED = auto()  # They take the dtype that PyTorch compares them in.
    WIDENED = auto()  # 16-bit floats become float32, so that a formula is rounded only once.
    FACTORS = auto()  # As `WIDENED`, but they must all have one dtype.


class Rule(NamedTuple):
    function: Callable[..., Any]
    operands: Operands


RULES: dict[str, Rule] = {}


def rule_for(operator: str) -> Rule | None:
    """The rule for a name like "aten.max.dim", which may be that of all overloads of "max"."""
    overload = operator.removeprefix("aten.")
    return RULES.get(overload) or RULES.get(overload.rpartition(".")[0])


def rules(table: Mapping[str, Callable[..., Any]], operands: Operands = Operands.AS_GIVEN) -> None:
    """Register each function for the operators that its key names, with spaces between."""
    for names, function in table.items():
        RULES.update(dict.fromkeys(names.split(), Rule(function, operands)))


def rule(names: str, operands: Operands = Operands.AS_GIVEN) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        rules({names: function}, operands)
        return function

    return register


def as_dtype(x: Tensor, dtype: DType) -> Tensor:
    """PyTorch's cast, in which a float wraps around a narrow integer and does not saturate."""
    if x.dtype is dtype:
        return x
    if x.dtype.is_complex and not (dtype.is_complex or dtype is bool_):
        x = rl.real(x)
    if x.dtype.is_float and dtype.is_integer and dtype.itemsize < 4:
        x = x.astype(int64)
    return x.astype(dtype)


def number_like(number: Any, dtype: DType) -> Any:
    """A Python number as one of the kind of `dtype`, around which an integer wraps."""
    if dtype is bool_:
        return bool(number)
    if not dtype.is_integer:
        return number
    low, high = INTEGER_RANGES[dtype]
    number = number if type(example(number)) is int else int(number)
    return number if low <= number <= high else (number - low) % (high - low + 1) + low


def filled(shape: Any, value: Any, dtype: DType) -> Tensor:
    if isinstance(value, Tensor):
        return rl.broadcast_to(as_dtype(value, dtype), tuple(shape))
    return rl.full(tuple(shape), number_like(value, dtype), dtype, device="cpu")


def positions(length: int) -> Tensor:
    return rl.arange(length, device="cpu")


def required(holds: Tensor, rule: str) -> Tensor:
    """`holds`, which each run checks to be all true if a result depends on it."""
    return wrap(Require(rule)(holds._node))


def pulled_back(function: Callable[..., Any], grad: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
    """The gradients of `function` at `inputs`, by the engine's own rules."""
    gradients: tuple[Tensor, ...] = vjp(function, *inputs)[1](grad)
    return gradients
