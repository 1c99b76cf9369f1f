"""The operators by name. Each is a function whose signature says what it supports.

Inputs come by position, and arrive as their annotation says: a `Tensor`, an `Array` or `Value` as
it is, and otherwise on the host, as `Known` or as Python numbers. Those are its *settings*.

Attributes come by name, in snake case. One that the function does not name, or whose value is
outside its `Literal`, is refused when a model is loaded. One at its schema's default is not passed,
so the function's default must mean the same. A `seed` arrives as the node's own `Generator`. A
function may also ask for `device` and `output_count`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, TypeVar, get_args, get_type_hints

from rushlight.onnx.values import Known
from rushlight.tensors.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# Before it, broadcasting was asked for by attributes and followed other rules.
OLDEST_OPSET = 7
# A later revision of an operator may mean something else, so it is refused until someone checks.
NEWEST_OPSET = 29


class Takes(Enum):
    """The form in which an operator wants an input."""

    TENSOR = auto()
    NUMBERS = auto()
    KNOWN = auto()
    ANYTHING = auto()

    @property
    def is_on_host(self) -> bool:
        return self is Takes.NUMBERS or self is Takes.KNOWN


@dataclass(frozen=True)
class Operator:
    name: str
    since: int
    function: Callable[..., Any]
    # Whether equal inputs give equal results, so that known inputs give known ones.
    folds: bool
    # Whether it must run at each call: it reads values, draws, or makes tables from shapes.
    is_eager: bool
    # The position of a weight, and the operator that makes its last input from that alone.
    summary: tuple[int, str] | None
    # The positions of floating inputs that training must leave alone.
    frozen: tuple[int, ...]
    # How many of the operator's outputs it computes, if not all.
    most_outputs: int | None
    # Given a node's attributes, it names a combination of them that is not supported.
    objection: Callable[[Mapping[str, Any]], str | None] | None

    @cached_property
    def hints(self) -> dict[str, Any]:
        """The type of each parameter."""
        hints = get_type_hints(self.function)
        return {name: hints[name] for name in inspect.signature(self.function).parameters}

    @cached_property
    def _inputs(self) -> list[Takes]:
        found = []
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind is not parameter.KEYWORD_ONLY:
                options = (self.hints[name], *get_args(self.hints[name]))
                if Tensor in options:
                    found.append(Takes.ANYTHING if Known in options else Takes.TENSOR)
                else:
                    found.append(Takes.KNOWN if Known in options else Takes.NUMBERS)
        return found

    @property
    def arity(self) -> int:
        return len(self._inputs)

    def takes(self, position: int) -> Takes:
        return self._inputs[min(position, len(self._inputs) - 1)]

    def __reduce__(self) -> tuple[Any, ...]:
        return find, (self.name, self.since)


OPERATORS: dict[str, list[Operator]] = {}


def operator(
    name: str,
    *,
    since: int = OLDEST_OPSET,
    folds: bool = True,
    eager: bool = False,
    summary: tuple[int, str] | None = None,
    frozen: tuple[int, ...] = (),
    most_outputs: int | None = None,
    objection: Callable[[Mapping[str, Any]], str | None] | None = None,
) -> Callable[[Function], Function]:
    """Register a function as the operator `name`, from the opset `since` on."""

    def register(function: Function) -> Function:
        traits = folds and not eager, eager, summary, frozen, most_outputs, objection
        OPERATORS.setdefault(name, []).append(Operator(name, since, function, *traits))
        return function

    return register


def find(name: str, opset: int) -> Operator | None:
    """The revision of an operator that holds in `opset`."""
    revisions = [entry for entry in OPERATORS.get(name, ()) if entry.since <= opset]
    return max(revisions, key=lambda entry: entry.since, default=None)


def operator_of(name: str) -> Operator:
    """One of the operators that no file has, but that loading adds steps of."""
    return OPERATORS[name][0]
