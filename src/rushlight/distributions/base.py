"""What every distribution has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, TypeVar

from rushlight.array import api as rl
from rushlight.array.arguments import required
from rushlight.array.chance.draw_arguments import Size, shape_of
from rushlight.array.chance.random import Generator, default_generator
from rushlight.distributions.constraints import Constraint
from rushlight.ir.errors import ShapeError
from rushlight.ir.shapes import Shape, broadcast_shapes
from rushlight.tensors.extension import grad_enabled, setting
from rushlight.tensors.operands import Operand, wrap
from rushlight.tensors.tensor import Tensor

T = TypeVar("T")


class derived(Generic[T]):  # noqa: N801
    """A property that an attribute of the same name overrides, as when it was a parameter."""

    def __init__(self, getter: Callable[[Any], T]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        return self if instance is None else self._getter(instance)  # type: ignore[return-value]


class Distribution:
    """One independent distribution for each element of `batch_shape`, of draws of `event_shape`.

    Tensors are read to validate them only with `validate_args=True`, so that a distribution fuses
    with what computes it. Otherwise a parameter that is out of range gives NaN.
    """

    batch_shape: Shape = ()
    event_shape: Shape = ()
    has_rsample: ClassVar[bool | derived[bool]] = False
    arg_constraints: ClassVar[Mapping[str, Constraint] | derived[Any]] = {}
    support: Any
    _validate_args = False

    def __init__(
        self, batch_shape: Size = (), event_shape: Size = (), validate_args: bool | None = None
    ) -> None:
        name = type(self).__name__
        self.batch_shape = shape_of(name, batch_shape)
        self.event_shape = shape_of(name, event_shape)
        if validate_args is not None:
            self._validate_args = validate_args

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Set what a `validate_args` of `None` means."""
        Distribution._validate_args = bool(value)

    def sample(
        self,
        sample_shape: Size = (),
        *,
        size: Size = None,
        generator: Generator = default_generator,
    ) -> Tensor:
        """Draws of shape `(*sample_shape, *batch_shape, *event_shape)`, which carry no gradient.

        `size` is another name for `sample_shape`, as in `rl.random`.
        """
        sample_shape = sample_shape if size is None else size
        with setting(grad_enabled, False):
            if type(self).rsample is not Distribution.rsample:
                return self.rsample(sample_shape, **passing(generator))
            return self._draw(shape_of("sample", sample_shape), generator)

    def rsample(
        self,
        sample_shape: Size = (),
        *,
        size: Size = None,
        generator: Generator = default_generator,
    ) -> Tensor:
        """`sample`, through which gradients reach the parameters."""
        if not self.has_rsample:
            raise self._lacks("rsample", "Use sample, and differentiate log_prob.")
        return self._draw(shape_of("rsample", sample_shape if size is None else size), generator)

    def _draw(self, sample_shape: Shape, generator: Generator) -> Tensor:
        raise self._lacks("sample")

    def log_prob(self, value: Operand) -> Tensor:
        """The logarithm of the density or mass at `value`, which broadcasts with the batch."""
        raise self._lacks("log_prob")

    def cdf(self, value: Operand) -> Tensor:
        """The probability of a draw of at most `value`."""
        raise self._lacks("cdf")

    def icdf(self, value: Operand) -> Tensor:
        """The inverse of `cdf`."""
        raise self._lacks("icdf")

    def entropy(self) -> Tensor:
        """The mean of `-log_prob`, in nats."""
        raise self._lacks("entropy", "Estimate it as the mean of -log_prob over draws.")

    def perplexity(self) -> Tensor:
        """`exp(entropy())`."""
        return rl.exp(self.entropy())

    @property
    def mean(self) -> Tensor:
        """The mean of the draws."""
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        """The most likely draw."""
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        """The variance of each element of the draws."""
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        """The square root of `variance`."""
        return rl.sqrt(self.variance)

    def expand(self, batch_shape: Size) -> Distribution:
        """The same distribution with its parameters broadcast to a larger batch."""
        shape = shape_of("expand", batch_shape)
        if broadcast_shapes("expand", self.batch_shape, shape) != shape:
            raise ShapeError(
                "expand needs a shape that the batch broadcasts to",
                got={"batch_shape": self.batch_shape, "shape": shape},
            )
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), batch_shape=shape, **self._expanded(shape))
        return twin

    def _expanded(self, shape: Shape) -> dict[str, Any]:
        """The attributes that differ in a batch of `shape`."""
        raise self._lacks("expand")

    def _extended_shape(self, sample_shape: Size = ()) -> Shape:
        return (*shape_of("sample", sample_shape), *self.batch_shape, *self.event_shape)

    def _as_event(self, value: Operand, like: Tensor) -> Tensor:
        """`value` as a tensor that ends in `event_shape`, and if asked for, within the support."""
        value = as_operand(value, like)
        rank = len(self.event_shape)
        if rank and value.shape[-rank:] != self.event_shape:
            raise ShapeError(
                f"{type(self).__name__} needs values that end in its event_shape",
                got={"value": value.shape, "event_shape": self.event_shape},
            )
        return self._within(self.support, "values", value) if self._validate_args else value

    def _within(self, constraint: Constraint, role: str, x: Tensor) -> Tensor:
        """`x`, unless it breaks `constraint`. A trace finds that out when it runs."""
        rule = f"{type(self).__name__} needs {constraint} as its {role}"
        return wrap(required(rl.all(constraint.check(x))._node, rule, x._node))

    def _lacks(self, name: str, hint: str = "") -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {name}. {hint}".strip())

    def __repr__(self) -> str:
        event = f", event_shape={self.event_shape}" if self.event_shape else ""
        return f"{type(self).__name__}(batch_shape={self.batch_shape}{event})"


def passing(generator: Generator) -> dict[str, Any]:
    """The keywords for a `sample` that may be a user's, and so take no generator."""
    return {} if generator is default_generator else {"generator": generator}


def as_operand(value: Operand, like: Tensor) -> Tensor:
    """A Python number takes the dtype of `like`, as it would in arithmetic."""
    if isinstance(value, Tensor):
        return value
    dtype = like.dtype if isinstance(value, int | float) else None
    return rl.asarray(value, dtype=dtype, device=like.device)


def summed(x: Tensor, count: int) -> Tensor:
    """The sum over the last `count` axes."""
    return rl.sum(x, axis=tuple(range(-count, 0))) if count else x
