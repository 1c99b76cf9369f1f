"""Distributions that are formulas of a few tensors. Each use of a formula records one node."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, ClassVar, TypeVar, cast

from rushlight.array import api as rl
from rushlight.array.chance.random import Generator
from rushlight.distributions.base import Distribution, as_operand
from rushlight.ir.dtypes import DType, promote, widened
from rushlight.ir.errors import DTypeError, ShapeError
from rushlight.ir.shapes import Shape, broadcast_shapes
from rushlight.tensors.operands import Operand, as_number, promoted, wrap
from rushlight.tensors.recording import recorded_once
from rushlight.tensors.tensor import Tensor

Method = TypeVar("Method", bound=Callable[..., Any])
Kind = TypeVar("Kind", bound="Family")


def formula(method: Method) -> Method:
    """A function of families and values that is recorded once for each signature.

    It sees the values, and twins of the families, in one dtype of at least their `_precision`.
    """

    @wraps(method)
    def call(*args: Any, **named: Any) -> Any:
        forms: list[Any] = []
        tensors: list[Tensor] = []
        for x in (*args, *named.values()):
            if isinstance(x, Family):
                forms.append((type(x), x._names))
                tensors += x._parameters()
            else:
                forms.append(None)
                tensors.append(as_operand(x, tensors[0]))
        return _applied(method, tuple(forms), *tensors)

    return cast(Method, call)


@recorded_once
def _applied(method: Callable[..., Tensor], forms: tuple[Any, ...], *tensors: Tensor) -> Tensor:
    dtype = rl.result_type(*tensors)
    wide = widened(dtype)
    for kind, _ in filter(None, forms):
        wide = promote(wide, kind._precision)
    given, args = (x.astype(wide) for x in tensors), []
    for form in forms:
        args.append(
            next(given) if form is None else twin_of(form[0], {k: next(given) for k in form[1]})
        )
    return method(*args).astype(dtype)


def twin_of(kind: type[Kind], parameters: dict[str, Tensor]) -> Kind:
    """A family whose parameters are NaN where they are out of range."""
    twin = object.__new__(kind)
    twin._names = tuple(parameters)
    twin._keep(parameters.values())
    checks = [twin.arg_constraints[name].check(x) for name, x in parameters.items()]
    pairs = zip(parameters.values(), checks, strict=True)
    # Adding it, unlike choosing it, makes the gradients NaN too.
    twin._keep([x + rl.where(holds, 0.0, math.nan).astype(x.dtype) for x, holds in pairs])
    return twin


class Family(Distribution):
    """Its parameters broadcast together, and are attributes that follow writes to those given."""

    arg_constraints: ClassVar[Any]
    # Sums of `gammaln` cancel, so the families that have them compute in float64.
    _precision: ClassVar[DType] = rl.float32
    # How many axes of the parameters are not the batch's.
    _rank: ClassVar[int] = 0
    _names: tuple[str, ...]  # Of the parameters that it was given.

    def __init__(self, validate_args: bool | None, **parameters: Any) -> None:
        given = {name: x for name, x in parameters.items() if x is not None}
        title = type(self).__name__
        if "logits" in parameters and ("logits" in given) == ("probs" in given):
            raise TypeError(f"{title} takes exactly one of probs= and logits=")
        if validate_args is not None:
            self._validate_args = validate_args
        self._names = tuple(given)
        self._keep(given.values())
        for name, x in given.items():
            number = None if isinstance(x, Tensor) else as_number(x)
            if number is not None and (rule := self.arg_constraints[name]).check(number) is False:
                raise ValueError(f"{title} needs {rule} as its {name}; got {x}")
        tensors = _together(title, [*given.values()])
        shape = tensors[0].shape
        if len(shape) < self._rank or 0 in shape[len(shape) - self._rank :]:
            raise ShapeError(f"{title} needs classes on the last axis", got={"shape": shape})
        self.batch_shape = shape[: len(shape) - self._rank]
        self._keep(tensors)
        if self._validate_args:
            pairs = zip(given, tensors, strict=True)
            self._keep([self._within(self.arg_constraints[name], name, x) for name, x in pairs])

    def _keep(self, parameters: Iterable[Any]) -> None:
        vars(self).update(zip(self._names, parameters, strict=True))

    def _parameters(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]

    @property
    def _first(self) -> Tensor:
        return self._parameters()[0]

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if "_names" not in attributes:  # Pickles of version 0.1.0 have both probs and logits.
            self._names = tuple([name for name in self.arg_constraints if name != "probs"])
            self._keep([attributes[name] for name in self._names])
            vars(self).pop("probs", None)

    def log_prob(self, value: Operand) -> Tensor:
        return self._log_prob(self._as_event(value, self._first))

    @formula
    def _log_prob(self, x: Tensor) -> Tensor:
        return rl.where(self._is_outside(x), -math.inf, self._log_density(x))

    def _is_outside(self, x: Tensor) -> Tensor:
        return cast(Tensor, ~(self.support.spans(x) | rl.isnan(x)))

    def _log_density(self, x: Tensor) -> Tensor:
        """`log_prob` within the support."""
        raise NotImplementedError

    def _noise(self, draw: Callable[..., Tensor], sample_shape: Shape) -> Tensor:
        """Standard draws for each element of a sample."""
        like = self._first
        size = (*sample_shape, *like.shape)
        return draw(size=size, dtype=widened(like.dtype), device=like.device)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        """By inverting the distribution function."""
        level = self._noise(generator.uniform, sample_shape)
        # 0 would give an infinite draw.
        level = rl.maximum(level, rl.finfo(level.dtype).eps / 4)
        return self._own(self.icdf(level))

    def _own(self, x: Tensor) -> Tensor:
        return x.astype(self._first.dtype, copy=False)

    def _expanded(self, shape: Shape) -> dict[str, Any]:
        whole = (*shape, *self._first.shape[len(self.batch_shape) :])
        twin = object.__new__(type(self))
        twin._names = self._names
        twin._keep([rl.broadcast_to(x, whole) for x in self._parameters()])
        return vars(twin)


def _together(title: str, given: list[Any]) -> list[Tensor]:
    """Real parameters in one dtype and shape."""
    first = given[0]
    if isinstance(first, Tensor) and first.dtype.is_float:
        wanted = first.shape, first.dtype, first.device
        if all(isinstance(x, Tensor) and (x.shape, x.dtype, x.device) == wanted for x in given[1:]):
            return given
    nodes = promoted(title, *given, inexact=True)
    if (dtype := nodes[0].dtype).is_complex:
        raise DTypeError(f"{title} needs real numbers", got={"dtype": dtype})
    shape = broadcast_shapes(title, *(x.shape for x in nodes))
    tensors = [
        x if isinstance(x, Tensor) and x.dtype is dtype else wrap(node)
        for x, node in zip(given, nodes, strict=True)
    ]
    return [x if x.shape == shape else rl.broadcast_to(x, shape) for x in tensors]


def weighted(weight: Tensor, logarithm: Tensor) -> Tensor:
    """`weight * logarithm`, to which an impossible outcome of weight zero adds nothing."""
    return weight * rl.where((weight == 0) & rl.isinf(logarithm), 0, logarithm)


def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`."""
    return rl.where(x > 0, x, 0) + rl.log1p(rl.exp(rl.where(x > 0, -x, x)))
