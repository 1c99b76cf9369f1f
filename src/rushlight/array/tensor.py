"""`Tensor`: the operators and methods, each of which hands over to its chapter."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, Self

from numpy.typing import NDArray

from rushlight.array.handle import Handle


class Tensor(Handle):
    """An n-dimensional array whose operations are recorded now and computed when needed.

    Make one with `rl.tensor`, `rl.asarray` or a creation function such as `rl.zeros`.
    """

    __slots__ = ()
    # NumPy's operators defer to ours, so `array + tensor` is a tensor.
    __array_priority__ = 1000

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise TypeError("Tensor cannot be called. Use rl.tensor(data) or rl.zeros(shape).")

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return prod(self.shape)

    # Laziness and reading.

    @property
    def is_materialized(self) -> bool:
        """Whether reading it would compute nothing."""
        return laziness.is_materialized(self)

    def materialize(self) -> Self:
        """Compute it now, and return it."""
        laziness.materialize(self)
        return self

    def cache(self) -> Self:
        """Store it whenever a plan passes through it, and return it."""
        self._cell.node.keep = True
        return self

    def numpy(self) -> NDArray[Any]:
        """The values as a read-only NumPy array. It is no copy, yet later writes spare it."""
        return laziness.snapshot(self)

    # Gradients.

    @property
    def requires_grad(self) -> bool:
        """Whether gradients flow back through it."""
        return self._cell.node.history is not None

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        autograd.set_requires_grad(self, flag)

    def requires_grad_(self, flag: bool = True) -> Self:
        """Turn gradient tracking on or off, and return the tensor."""
        autograd.set_requires_grad(self, flag)
        return self

    @property
    def is_leaf(self) -> bool:
        """Whether it was not computed from a tensor that requires gradients."""
        return not self.requires_grad or (self._cell.is_variable and autograd.owns_grad(self))

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients that `backward` has sent here."""
        return autograd.get_grad(self)

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        autograd.set_grad(self, value)

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
    ) -> None:
        """Add its gradient to the `.grad` of every leaf that it depends on.

        `gradient` weighs its elements and defaults to ones. History is kept until a leaf is
        overwritten, so `retain_graph` has nothing to do.
        """
        autograd.backward(self, gradient, create_graph=create_graph)

    def detach(self) -> Tensor:
        """A tensor that shares these values, writes included, but not their history."""
        return Tensor._on(*self._detached_parts(self._view))

    def retain_grad(self) -> None:
        """Have `backward` fill `.grad`, although this is no leaf."""
        autograd.retain_grad(self)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> autograd.HookHandle:
        """Show `hook` each gradient of this tensor. What it returns replaces the gradient."""
        return autograd.register_hook(self, hook)


from rushlight.array import autograd, laziness  # noqa: E402
