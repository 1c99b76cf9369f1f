"""The rules for options that mean the same in every function: flags, counts and ranges."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, signature
from numbers import Integral, Real
from typing import Any, TypeAlias, TypeVar, cast

from rushlight.ir.errors import DTypeError
from rushlight.ir.shapes import refuse_boolean

Function = TypeVar("Function", bound=Callable[..., Any])
Rule: TypeAlias = Callable[[str, str, Any], None]


def require_flag(operation: str, name: str, value: Any) -> None:
    """`"False"` is true to Python, and a 3 is most likely meant for the parameter next door."""
    if not (
        (isinstance(value, Integral) and value in (0, 1)) or getattr(value, "dtype", None) == "bool"
    ):
        raise DTypeError(f"{operation} needs True or False as {name}; got {value!r}")


def require_probability(operation: str, name: str, value: Any) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{operation} needs {name} between 0 and 1; got {value}")


def _require_not_negative(operation: str, name: str, value: Any) -> None:
    if not value >= 0:
        raise ValueError(f"{operation} needs {name} of at least 0; got {value}")


def _require_positive(operation: str, name: str, value: Any) -> None:
    if not value > 0:
        raise ValueError(f"{operation} needs {name} above 0; got {value}")


def _number(rule: Rule) -> Rule:
    """`rule` for a number. A tensor in its place is left unread."""

    def check(operation: str, name: str, value: Any) -> None:
        if isinstance(value, bool | str):
            raise DTypeError(f"{operation} needs a number as {name}; got {value!r}")
        if isinstance(value, float | Real):
            rule(operation, name, value)

    return check


_BY_TYPE: dict[str, Rule] = {"bool": require_flag, "int": refuse_boolean}
_BY_NAME: dict[str, Rule] = {
    **dict.fromkeys(("eps", "layer_norm_eps", "atol", "rtol"), _number(_require_not_negative)),
    **dict.fromkeys(("momentum", "dropout", "dropout_p"), _number(require_probability)),
    "base": _number(_require_positive),
}


def option_checker(function: Callable[..., Any]) -> Callable[[Any, Any], None]:
    """A check of `(args, kwargs)`, by the names and annotations of the function's parameters."""
    # Reading a signature is slow enough to leave out of `import rushlight`.
    rules: list[tuple[int, str, Any, Rule]] | None = None

    def check(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        nonlocal rules
        if rules is None:
            rules = _rules(function)
        for place, name, default, rule in rules:
            value = args[place] if place < len(args) else kwargs.get(name, default)
            if value is not default and value is not None:
                is_layer = function.__name__ == "__init__"
                rule(type(args[0]).__name__ if is_layer else function.__name__, name, value)

    return check


def _rules(function: Callable[..., Any]) -> list[tuple[int, str, Any, Rule]]:
    """The position, name, default and rule of each parameter that has one."""
    return [
        (sys.maxsize if p.kind is Parameter.KEYWORD_ONLY else place, p.name, p.default, rule)
        for place, p in enumerate(signature(function).parameters.values())
        if (rule := _BY_NAME.get(p.name) or _BY_TYPE.get(str(p.annotation).removesuffix(" | None")))
    ]


def checked(function: Function) -> Function:
    """Refuse a call whose options break their rules. `spelled` and `formula` do so too."""
    check = option_checker(function)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        check(args, kwargs)
        return function(*args, **kwargs)

    return cast(Function, call)
